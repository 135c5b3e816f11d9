"""Student's t distribution."""

from __future__ import annotations

from typing import Any

from wengert import lax
from wengert._impl.library.special.distributions import student_fall, student_log_peak
from wengert._impl.library.special.inverses import student_cdf, student_quantile
from wengert._impl.numpy.promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed
from wengert.scipy.stats._tails import far_out, log_power, placed


@strongly_typed
@real_formula
def logpdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z, rest = far_out(x, loc, scale)
    fall = student_fall(z, df) + log_power(df + 1, rest)
    return (student_log_peak(df) - lax.log(abs(scale))) - fall


@strongly_typed
@real_formula
def pdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, df, loc, scale))


@real_formula
def ppf(q: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `cdf` is `q`."""
    return placed(student_quantile(q, df), loc, scale)


@real_formula
def isf(q: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The value at which `sf` is `q`."""
    return placed(-student_quantile(q, df), loc, scale)


@real_formula
def cdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value of at most `x`."""
    return student_cdf((x - loc) / scale, df)


@real_formula
def sf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability of a value above `x`."""
    return student_cdf((loc - x) / scale, df)


__all__ = ["cdf", "sf", "isf", "ppf", "logpdf", "pdf"]
