"""Abstract values, under their old path."""

from wengert.core import ShapedArray, raise_to_shaped

__all__ = ["ShapedArray", "raise_to_shaped"]
