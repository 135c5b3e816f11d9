"""The beta distribution."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.control.special.family import cases, where
from wengert._impl.control.special.gamma import (
    log_beta,
)
from wengert._impl.control.special.logarithms import xlog1py, xlogy
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats._tails import log_probability


def _standard_cdf(z: Any, a: Any, b: Any) -> Any:
    """Outside the support it avoids the ends, where the slope can be infinite."""
    inside = lax.betainc(a, b, where((z < 0) | (z > 1), 0.5, z))
    return cases((z < 0, 0), (z > 1, 1), default=inside)


@strongly_typed
@real_formula
def logpdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z = (x - loc) / scale
    outside = (z < 0) | (z > 1)
    z = where(outside, 0.5, z)
    inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - (log_beta(a, b) + lax.log(scale))
    density = where(outside, -math.inf, inside)
    return where((a <= 0) | (b <= 0) | (scale <= 0), math.nan, density)


@strongly_typed
@real_formula
def pdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, a, b, loc, scale))


@strongly_typed
@real_formula
def cdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value of at most `x`."""
    z = (x - loc) / scale
    return _standard_cdf(z, a, b)


@strongly_typed
@real_formula
def sf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    rest = (scale - (x - loc)) / scale
    return _standard_cdf(rest, b, a)


@strongly_typed
@real_formula
def logcdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, a, b, loc, scale), sf(x, a, b, loc, scale))


@strongly_typed
@real_formula
def logsf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `sf`."""
    return log_probability(sf(x, a, b, loc, scale), cdf(x, a, b, loc, scale))


__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
