"""Interfaces that JAX calls experimental."""

import wengert.numpy  # noqa: F401  (it gives arrays their methods)
from wengert._impl.api.jaxpr_tools import primal_dtype_to_tangent_dtype as primal_tangent_dtype
from wengert._impl.control.callbacks import io_callback

__all__ = ["io_callback", "primal_tangent_dtype"]
