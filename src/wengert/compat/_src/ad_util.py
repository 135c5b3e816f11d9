"""Symbolic zeros, and the primitive that makes them."""

from wengert._impl.transforms.tangents import SymbolicZero, Zero
from wengert.interpreters.ad import add_jaxvals, add_jaxvals_p, zeros_like_aval, zeros_like_jaxval
from wengert.lax import stop_gradient_p

__all__ = [
    "SymbolicZero",
    "Zero",
    "add_jaxvals",
    "add_jaxvals_p",
    "stop_gradient_p",
    "zeros_like_aval",
    "zeros_like_jaxval",
]
