"""The type of a mutable reference. No value has it."""

from wengert._impl.api.unsupported import AbstractRef

__all__ = ["AbstractRef"]
