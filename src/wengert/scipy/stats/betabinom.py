"""The beta-binomial distribution."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.control.special.family import where
from wengert._impl.control.special.gamma import (
    lgamma_difference,
    log_binomial,
)
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed


@strongly_typed
@real_formula
def logpmf(k: Any, n: Any, a: Any, b: Any, loc: Any = 0) -> NDArray:
    """The logarithm of the probability of `k`."""
    k = lax.floor(k - loc)
    outside = (k < 0) | (k > n)
    k = where(outside, 0, k)
    rising = lgamma_difference(a, k) + lgamma_difference(b, n - k) - lgamma_difference(a + b, n)
    mass = where(outside, -math.inf, log_binomial(n, k) + rising)
    return where((n < 0) | (a <= 0) | (b <= 0), math.nan, mass)


@strongly_typed
@real_formula
def pmf(k: Any, n: Any, a: Any, b: Any, loc: Any = 0) -> NDArray:
    """The probability of `k`."""
    return lax.exp(logpmf(k, n, a, b, loc))


__all__ = ["logpmf", "pmf"]
