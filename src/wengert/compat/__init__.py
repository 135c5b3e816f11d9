"""Running programs and libraries that were written for JAX."""

from wengert.compat.alias import install

__all__ = ["install"]
