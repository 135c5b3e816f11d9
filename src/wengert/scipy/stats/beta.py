"""The beta distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from wengert import lax
from wengert._impl.library.special.family import cases, where
from wengert._impl.library.special.incomplete_beta import betainc, betaincc, log_beta_tail
from wengert._impl.library.special.inverses import betainccinv, betaincinv
from wengert._impl.library.special.saddle_point import log_beta_density
from wengert._impl.numpy.promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats._tails import log_power, near_zero, placed


def _on_support(z: Any, below: float, above: float, tail: Callable[[Any], Any]) -> Any:
    """Outside the support it avoids the ends, where the slope can be infinite."""
    return cases((z < 0, below), (z > 1, above), default=tail(where((z < 0) | (z > 1), 0.5, z)))


@strongly_typed
@real_formula
def logpdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z, rest = near_zero(x, loc, scale)
    outside = (z < 0) | (z > 1)
    z = where(outside, 0.5, z)
    inside = log_beta_density(a, b, z) + (log_power(a - 1, rest) - lax.log(scale))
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
    return _on_support((x - loc) / scale, 0, 1, lambda z: betainc(a, b, z))


@strongly_typed
@real_formula
def sf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    return _on_support((x - loc) / scale, 1, 0, lambda z: betaincc(a, b, z))


@strongly_typed
@real_formula
def logcdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `cdf`."""
    return _on_support((x - loc) / scale, -math.inf, 0, lambda z: log_beta_tail(a, b, z, 0))


@strongly_typed
@real_formula
def logsf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `sf`."""
    return _on_support((x - loc) / scale, 0, -math.inf, lambda z: log_beta_tail(a, b, z, 1))


@real_formula
def ppf(q: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `cdf` is `q`."""
    return placed(betaincinv(a, b, q), loc, scale)


@real_formula
def isf(q: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `sf` is `q`."""
    return placed(betainccinv(a, b, q), loc, scale)


__all__ = ["isf", "ppf", "cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
