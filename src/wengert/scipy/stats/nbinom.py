"""The negative binomial distribution: the failures before the `n`th success."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.control.special.family import where
from wengert._impl.control.special.gamma import (
    lgamma_difference,
)
from wengert._impl.control.special.logarithms import xlog1py, xlogy
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed


@strongly_typed
@real_formula
def logpmf(k: Any, n: Any, p: Any, loc: Any = 0) -> NDArray:
    """The logarithm of the probability of `k`."""
    k = k - loc
    count = where(k < 0, 0, k)
    ways = lgamma_difference(n, count) - lax.lgamma(count + 1)
    return where(k < 0, -math.inf, ways + xlogy(n, p) + xlog1py(count, -p))


@strongly_typed
@real_formula
def pmf(k: Any, n: Any, p: Any, loc: Any = 0) -> NDArray:
    """The probability of `k`."""
    return lax.exp(logpmf(k, n, p, loc))


__all__ = ["logpmf", "pmf"]
