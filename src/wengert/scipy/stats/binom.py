"""The binomial distribution."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.control.special.family import where
from wengert._impl.control.special.gamma import (
    log_binomial,
)
from wengert._impl.control.special.logarithms import xlog1py, xlogy
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula


@real_formula
def logpmf(k: Any, n: Any, p: Any, loc: Any = 0) -> NDArray:
    """The logarithm of the probability of `k`."""
    k = k - loc
    outside = (k < 0) | (k > n)
    k = where(outside, 0, k)
    return where(outside, -math.inf, log_binomial(n, k) + xlogy(k, p) + xlog1py(n - k, -p))


@real_formula
def pmf(k: Any, n: Any, p: Any, loc: Any = 0) -> NDArray:
    """The probability of `k`."""
    return lax.exp(logpmf(k, n, p, loc))


__all__ = ["logpmf", "pmf"]
