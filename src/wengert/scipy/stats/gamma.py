"""The gamma distribution."""

from __future__ import annotations

import math
from typing import Any

from wengert import lax
from wengert._impl.library.special.family import where
from wengert._impl.library.special.gamma import lgamma1p
from wengert._impl.library.special.incomplete_gamma import log_gamma_tail
from wengert._impl.library.special.inverses import gammainccinv, gammaincinv
from wengert._impl.library.special.saddle_point import log_gamma_density
from wengert._impl.numpy.promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats._tails import log1mexp, log_power, near_zero, placed


def _above(tail: Any, a: Any, rest: Any) -> Any:
    """The probability above `z`, from that above its stand-in."""
    return tail - (1 - tail) * lax.expm1(log_power(a, rest))


@strongly_typed
@real_formula
def logpdf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z, rest = near_zero(x, loc, scale)
    outside = (z < 0) | (z == math.inf)
    z = where(outside, 1, z)
    inside = log_gamma_density(a, z, z - a) + (log_power(a - 1, rest) - lax.log(scale))
    return where(outside, -math.inf, inside)


@strongly_typed
@real_formula
def pdf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, a, loc, scale))


@strongly_typed
@real_formula
def cdf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value of at most `x`."""
    z, rest = near_zero(x, loc, scale)
    return where(z < 0, 0, lax.igamma(a, where(z < 0, 1, z)) * lax.exp(log_power(a, rest)))


@real_formula
def sf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    z, rest = near_zero(x, loc, scale)
    return where(z < 0, 1, _above(lax.igammac(a, where(z < 0, 1, z)), a, rest))


@strongly_typed
@real_formula
def logcdf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `cdf`."""
    z, rest = near_zero(x, loc, scale)
    return where(z < 0, -math.inf, log_gamma_tail(a, where(z < 0, 1, z), 0) + log_power(a, rest))


@real_formula
def logsf(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `sf`."""
    z, rest = near_zero(x, loc, scale)
    tail = log_gamma_tail(a, where(z < 0, 1, z), 1)
    is_tiny = (rest < 0) & (a < 2)  # with a larger shape, the lower tail underflows
    power = where(is_tiny, a, 1)
    below = power * (lax.log(where(is_tiny, z, 0.5)) + rest) - lgamma1p(power)
    return where(z < 0, 0, where(is_tiny, log1mexp(below), tail))


@real_formula
def ppf(q: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `cdf` is `q`."""
    return placed(gammaincinv(a, q), loc, scale)


@real_formula
def isf(q: Any, a: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `sf` is `q`."""
    return placed(gammainccinv(a, q), loc, scale)


__all__ = ["isf", "ppf", "cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
