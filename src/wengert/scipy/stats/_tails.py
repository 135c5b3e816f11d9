"""Probabilities near 0 and 1, and their logarithms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert import lax
from wengert._impl.base import dtypes
from wengert._impl.core.eager import is_plainly_eager
from wengert._impl.core.sizes import typical
from wengert._impl.library.special.family import where
from wengert._impl.ops.scalars import scalar_like


def probability(q: Any) -> Any:
    """`q`, or NaN if it is outside [0, 1]."""
    return where((q < 0) | (q > 1), math.nan, q)


def log_probability(p: Any, complement: Any) -> Any:
    """`log(p)`, from `1 - p` where that is known better."""
    small = p < 0.5
    return where(small, lax.log(where(small, p, 1)), lax.log1p(-where(small, 0, complement)))


def log1mexp(x: Any) -> Any:
    """`log(1 - exp(x))`, for `x <= 0`."""
    return log_probability(-lax.expm1(x), lax.exp(x))


def surplus(shares: Any, axis: int) -> Any:
    """`shares.sum(axis) - 1`, which is zero, with the same slope, where rounding explains it."""
    gap = shares.sum(axis) - 1
    rounding = max(4, math.sqrt(typical(shares.shape[axis]))) * float(dtypes.finfo(gap.dtype).eps)
    return gap - lax.stop_gradient(where(abs(gap) <= rounding, gap, 0))


def near_zero(x: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
    """`z = (x - loc) / scale` and 0, or where that underflows, a stand-in and `log(z / stand-in)`.

    It is for functions that are a power of `z` near zero.
    """
    least, offset = 2.0 ** (dtypes.finfo(x.dtype).minexp + 16), x - loc
    z = offset / scale
    if is_plainly_eager(z) and not (z.storage < least).any():
        return z, scalar_like(z, 0)
    is_tiny = (z < least) & (offset > 0) & (scale > 0) & (scale < math.inf)
    rest = lax.log(where(is_tiny, offset, 1)) - (lax.log(scale) + math.log(least))
    return where(is_tiny, least, z), where(is_tiny, rest, 0)


def far_out(x: Any, loc: Any, scale: Any) -> tuple[Any, Any]:
    """As `near_zero`, where the quotient overflows, for functions with a power of `z` as a tail.

    The stand-in is the numerator times a constant, so the only logarithm is that of `scale`.
    """
    reach, offset = int(dtypes.finfo(x.dtype).maxexp), x - loc
    if is_plainly_eager(offset) and np.isfinite((z := offset / scale).storage).all():
        return z, scalar_like(z, 0)
    is_huge = (abs(offset) * 2.0 ** (8 - reach) > scale) & (scale > 0) & (abs(offset) < math.inf)
    is_raised, power = is_huge & (abs(offset) < 2.0 ** (reach * 3 // 8)), reach * 9 // 16
    z = offset * where(is_raised, 2.0**power, scalar_like(x, 1)) / where(is_huge, 1, scale)
    lift = where(is_raised, power * math.log(2), scalar_like(x, 0))
    return z, where(is_huge, -lax.log(abs(scale)) - lift, 0)


def log_power(exponent: Any, rest: Any) -> Any:
    """The logarithm of a power of the ratio that a stand-in leaves. `exponent` may be inf."""
    return where(rest == 0, 0, exponent) * rest


def placed(z: Any, loc: Any, scale: Any) -> Any:
    """A quantile, from that of the standard distribution."""
    return where(scale > 0, loc + scale * z, math.nan)
