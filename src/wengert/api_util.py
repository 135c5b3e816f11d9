"""Flattening the arguments of wrapped functions."""

from wengert.compat._src.api_util import (
    argnums_partial,
    debug_info,
    flatten_axes,
    flatten_fun,
    flatten_fun_nokwargs,
    shaped_abstractify,
)
from wengert.compat._src.util import safe_map

__all__ = [
    "argnums_partial",
    "debug_info",
    "flatten_axes",
    "flatten_fun",
    "flatten_fun_nokwargs",
    "safe_map",
    "shaped_abstractify",
]
