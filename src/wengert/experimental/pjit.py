"""The older name of `jit` with shardings."""

import wengert.numpy  # noqa: F401  (it gives arrays their methods)
from wengert._impl.api.jit import jit as pjit

__all__ = ["pjit"]
