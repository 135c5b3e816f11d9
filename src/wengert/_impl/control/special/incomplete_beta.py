"""The regularised incomplete beta function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert._impl.control.special.family import from_scipy, special, where
from wengert._impl.control.special.gamma import log_beta
from wengert._impl.control.special.incomplete_gamma import log_weight
from wengert._impl.control.special.sums import continued_fraction
from wengert._impl.ops.transcendental import exp, log1p, pow


def _log_weight(a: Any, b: Any, x: Any, shortfall: Any) -> Any:
    """`log(x^a (1 - x)^b / B(a, b) (a + b) / (a b))`, given `shortfall = a - (a + b) x`."""
    n = a + b
    sides = log_weight(a, n * x, -shortfall) + log_weight(b, n * (1 - x), shortfall)
    return sides - log_weight(n, n, 0 * n)


def _shortfall(a: Any, b: Any, x: Any) -> Any:
    return a * (1 - x) - b * x


def _is_undefined(a: Any, b: Any, x: Any) -> Any:
    both_extreme = (a == b) & ((a == 0) | (a == math.inf))
    return ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | both_extreme


def _with_limits(a: Any, b: Any, x: Any, inside: Any, where: Any = where) -> Any:
    """An extreme parameter puts all the mass at one end."""
    inside = where((a == 0) | (b == math.inf) | (x == 1), 1, inside)
    inside = where((x == 0) | (((b == 0) | (a == math.inf)) & (x < 1)), 0, inside)
    return where(_is_undefined(a, b, x), math.nan, inside)


def _betainc_numpy(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    return _with_limits(a, b, x, from_scipy("betainc")(a, b, x), np.where)


@special(wide=True)
def beta_density(a: Any, b: Any, x: Any) -> Any:
    """`x^(a - 1) (1 - x)^(b - 1) / B(a, b)`."""
    inside = exp(_log_weight(a, b, x, _shortfall(a, b, x))) * (a / (a + b) * b) / (x * (1 - x))
    # Powers keep the derivatives right at the ends.
    left = x < 0.5
    near, p, q = where(left, x, 1 - x), where(left, a, b), where(left, b, a)
    at_end = pow(near, p - 1) * exp((q - 1) * log1p(-near) - log_beta(a, b))
    density = where((near < 1e-20) & (p < 12), at_end, where(near == 0, 0, inside))
    return where(_is_undefined(a, b, x), math.nan, density)


@special(
    None, None, lambda r, a, b, x: beta_density(a, b, x), numpy_rule=_betainc_numpy, loops=True
)
def betainc(a: Any, b: Any, x: Any, tolerance: float) -> Any:
    """The contracted continued fraction of DiDonato and Morris, "Algorithm 708" (1992)."""
    shortfall = _shortfall(a, b, x)
    flip = shortfall < 2 * x - 1
    p, q, z = where(flip, b, a), where(flip, a, b), where(flip, 1 - x, x)
    offset = where(flip, -shortfall, shortfall) + 1

    def parts(k: Any) -> tuple[Any, Any]:
        width = p + (2 * k - 1)
        shared = k * (q - k) * z / width
        numerator = (p + (k - 1)) / width * (p + q + (k - 1)) * z * shared
        return numerator, k + shared + (p + k) / (width + 2) * (offset + k * (2 - z))

    needed = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (x < 1)
    fraction = continued_fraction(p / (p + 1) * offset, parts, needed, tolerance)
    tail = exp(_log_weight(a, b, x, shortfall)) * (a / (a + b) * b * fraction)
    return _with_limits(a, b, x, where(flip, 1 - tail, tail))
