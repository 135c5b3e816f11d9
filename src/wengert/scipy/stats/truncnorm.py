"""The normal distribution, truncated to `a <= (x - loc) / scale <= b`."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.control.special.family import cases, where
from wengert._impl.control.special.gamma import (
    HALF_LOG_2PI,
)
from wengert._impl.control.special.normal import log_ndtr
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats._tails import log1mexp


def _log_ndtr(x: Any) -> Any:
    """`log_ndtr`, through which no derivative passes at an infinite bound."""
    infinite = abs(x) == math.inf
    return cases(
        (x == -math.inf, -math.inf), (infinite, 0), default=log_ndtr(where(infinite, 0, x))
    )


def _log_mass(a: Any, b: Any) -> Any:
    """The logarithm of the standard normal probability of [a, b], reckoned in the left tail."""
    flip, empty = a + b > 0, a == b
    low, high = _log_ndtr(where(flip, -b, a)), _log_ndtr(where(flip, -a, b))
    return where(empty, -math.inf, high + log1mexp(where(empty, -1, low - high)))


def _log_shares(x: Any, a: Any, b: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
    """The logarithms of the probabilities below and above `x`."""
    z = (x - loc) / scale
    z = cases((z < a, a), (z > b, b), default=z)
    total = where(a < b, _log_mass(a, b), math.nan)
    return _log_mass(a, z) - total, _log_mass(z, b) - total


def _better(share: Any, other: Any) -> Any:
    """The logarithm `share`, from that of its complement if that is the smaller."""
    return where(other < -1, log1mexp(where(other < -1, other, -1)), share)


@strongly_typed
@real_formula
def logpdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z = (x - loc) / scale
    inside = -0.5 * lax.square(z) - (lax.log(scale) + HALF_LOG_2PI + _log_mass(a, b))
    return where(a < b, where((z < a) | (z > b), -math.inf, inside), math.nan)


@strongly_typed
@real_formula
def pdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, a, b, loc, scale))


@strongly_typed
@real_formula
def cdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value of at most `x`."""
    return lax.exp(logcdf(x, a, b, loc, scale))


@strongly_typed
@real_formula
def logcdf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `cdf`."""
    below, above = _log_shares(x, a, b, loc, scale)
    return _better(below, above)


@strongly_typed
@real_formula
def sf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    return lax.exp(logsf(x, a, b, loc, scale))


@strongly_typed
@real_formula
def logsf(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `sf`."""
    below, above = _log_shares(x, a, b, loc, scale)
    return _better(above, below)


__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
