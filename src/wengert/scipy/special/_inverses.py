"""Inverses of the error function's complement and of distribution functions."""

from __future__ import annotations

import math
from typing import Any

import wengert.numpy as jnp
from wengert._impl.library.special import inverses, lambert, normal
from wengert._impl.numpy.promotion import NDArray, promote_args_inexact
from wengert.scipy._formula import real_formula


@real_formula
def erfcinv(y: Any) -> NDArray:
    """The inverse of `erfc`."""
    return 0 - math.sqrt(0.5) * normal.ndtri(0.5 * y)


@real_formula
def ndtri_exp(y: Any) -> NDArray:
    """The inverse of `log_ndtr`."""
    return inverses.ndtri_exp(y)


@real_formula
def gammaincinv(a: Any, y: Any) -> NDArray:
    """The `x` at which `gammainc(a, x)` is `y`."""
    return inverses.gammaincinv(a, y)


@real_formula
def gammainccinv(a: Any, y: Any) -> NDArray:
    """The `x` at which `gammaincc(a, x)` is `y`."""
    return inverses.gammainccinv(a, y)


@real_formula
def betaincinv(a: Any, b: Any, y: Any) -> NDArray:
    """The `x` at which `betainc(a, b, x)` is `y`."""
    return inverses.betaincinv(a, b, y)


@real_formula
def betainccinv(a: Any, b: Any, y: Any) -> NDArray:
    """The `x` at which `1 - betainc(a, b, x)` is `y`."""
    return inverses.betainccinv(a, b, y)


def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> NDArray:
    """The solution of `w exp(w) = z` on the branch `k`, which is complex, as SciPy's is.

    `tol` is a hint: the result has the precision of its dtype.
    """
    if jnp.result_type(k).kind not in "iu":
        raise TypeError(f"The branch of lambertw is an integer, got {jnp.result_type(k)}.")
    (z,) = promote_args_inexact("lambertw", z)
    dtype = jnp.result_type(z, 1j)
    return lambert.lambertw(*jnp.broadcast_arrays(z.astype(dtype), jnp.asarray(k).astype(dtype)))
