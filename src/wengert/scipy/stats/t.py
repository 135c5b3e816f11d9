"""Student's t distribution."""

from __future__ import annotations

from typing import Any

from wengert import lax
from wengert._impl.control.special.gamma import (
    HALF_LOG_2PI,
    lgamma_difference,
)
from wengert.numpy._promotion import NDArray
from wengert.scipy._formula import real_formula, strongly_typed


@strongly_typed
@real_formula
def logpdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The logarithm of the probability density."""
    z = (x - loc) / scale
    half = 0.5 * df
    ratio = lgamma_difference(half, 0.5) - 0.5 * lax.log(half)
    return (
        ratio - (lax.log(abs(scale)) + HALF_LOG_2PI) - (half + 0.5) * lax.log1p(lax.square(z) / df)
    )


@strongly_typed
@real_formula
def pdf(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> NDArray:
    """The probability density."""
    return lax.exp(logpdf(x, df, loc, scale))


__all__ = ["logpdf", "pdf"]
