"""The multinomial distribution."""

from __future__ import annotations

import math
from typing import Any

import wengert.numpy as jnp
from wengert import lax
from wengert._impl.control.special.logarithms import xlogy
from wengert.numpy._promotion import NDArray, ensure_arrays, promote_args_inexact, promote_shapes

__all__ = ["logpmf", "pmf"]


def logpmf(x: Any, n: Any, p: Any) -> NDArray:
    """The logarithm of the probability of the counts along the last axis of `x`, in `n` trials."""
    x, n = ensure_arrays("multinomial.logpmf", x, n)
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise ValueError(
            f"x and n must be of integer type; got x.dtype={x.dtype}, n.dtype={n.dtype}"
        )
    (p,) = promote_args_inexact("multinomial.logpmf", p)
    counts, p = promote_shapes("multinomial.logpmf", x.astype(p.dtype), p)
    mass = lax.lgamma(n.astype(p.dtype) + 1) + (xlogy(counts, p) - lax.lgamma(counts + 1)).sum(-1)
    return jnp.where((x.sum(-1) == n) & (x >= 0).all(-1), mass, -math.inf)


def pmf(x: Any, n: Any, p: Any) -> NDArray:
    """The probability of the counts `x`."""
    return lax.exp(logpmf(x, n, p))
