"""The chi-squared distribution."""

from __future__ import annotations

from typing import Any

from wengert import lax
from wengert._impl.numpy.promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats import gamma


@strongly_typed
@real_formula
def logpdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    return gamma.logpdf(x, 0.5 * df, loc, 2 * scale)


@strongly_typed
@real_formula
def pdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, df, loc, scale))


@strongly_typed
@real_formula
def cdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value of at most `x`."""
    return gamma.cdf(x, 0.5 * df, loc, 2 * scale)


@strongly_typed
@real_formula
def logcdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `cdf`."""
    return gamma.logcdf(x, 0.5 * df, loc, 2 * scale)


@strongly_typed
@real_formula
def sf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    return gamma.sf(x, 0.5 * df, loc, 2 * scale)


@strongly_typed
@real_formula
def logsf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of `sf`."""
    return gamma.logsf(x, 0.5 * df, loc, 2 * scale)


@real_formula
def ppf(q: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `cdf` is `q`."""
    return gamma.ppf(q, 0.5 * df, loc, 2 * scale)


@real_formula
def isf(q: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `sf` is `q`."""
    return gamma.isf(q, 0.5 * df, loc, 2 * scale)


__all__ = ["isf", "ppf", "cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
