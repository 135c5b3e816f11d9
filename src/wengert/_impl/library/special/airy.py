"""The Airy functions and their derivatives. The sections cited are the DLMF's."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

from wengert._impl.library.special.cylinder import hankel_expansion
from wengert._impl.library.special.family import cases, polynomial, special, where
from wengert._impl.library.special.real_order import hankel_near_zero_order, near_zero_order
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.elementwise import imag, real
from wengert._impl.ops.transcendental import exp, sqrt

_ROOT3 = math.sqrt(3)
_AT_ZERO, _SLOPE_AT_ZERO = 3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3)
_BI_SERIES_UP_TO = 13


def _maclaurin(x: Any, order: int, terms: int) -> tuple[Any, Any]:
    """The two parts of 9.4.1, or of its derivative."""
    parts = []
    for start, value in enumerate([_AT_ZERO, _SLOPE_AT_ZERO]):
        powers = range(start, 3 * terms, 3)
        ratios = (1 / (n * (n - 1)) for n in powers[1:])
        factors = itertools.accumulate(ratios, operator.mul, initial=value)
        kept = [(n - order, c * n**order) for n, c in zip(powers, factors) if n >= order]
        parts.append(x ** kept[0][0] * polynomial(x * x * x, [c for _, c in kept]))
    return parts[0], parts[1]


def _airy(x: Any, is_first: bool, order: int, tolerance: float) -> Any:
    """9.6.2 to 9.6.9, from the orders -1/3 and 2/3."""
    size, third = abs(x), full_like(x, -1 / 3)
    zeta = where(size > 1, 2 / 3 * size * sqrt(size), 3)
    weight = size if order else sqrt(size)
    wave = hankel_near_zero_order(third, zeta, tolerance)[order]
    j, y = (0.5 * weight * part(wave) / (zeta if order else 1) for part in (real, imag))
    even, odd = _maclaurin(x, order, 14 if is_first else 50)
    if is_first:
        k = near_zero_order(third, zeta, tolerance)[order]
        right = weight / (math.pi * _ROOT3) * (-k / zeta if order else k) * exp(-zeta)
        left, near, is_near = j + y / _ROOT3, even + odd, x <= 1
    else:
        root, scale = exp(0.5 * zeta), 2 / _ROOT3 * weight / sqrt(2 * math.pi * zeta)
        right = root * (scale * hankel_expansion(third + order, zeta)[0]) * root
        left, near, is_near = j / _ROOT3 - y, _ROOT3 * (even - odd), x <= _BI_SERIES_UP_TO
    at_infinity = 0 if is_first else math.inf
    return cases((x < -1, left), (is_near, near), (x > 1e100, at_infinity), default=right)


@special(lambda r, x: ai_slope(x), loops=True)
def ai(x: Any, tolerance: float) -> Any:
    return _airy(x, True, 0, tolerance)


@special(lambda r, x: x * ai(x), loops=True)
def ai_slope(x: Any, tolerance: float) -> Any:
    return _airy(x, True, 1, tolerance)


@special(lambda r, x: bi_slope(x), loops=True)
def bi(x: Any, tolerance: float) -> Any:
    return _airy(x, False, 0, tolerance)


@special(lambda r, x: x * bi(x), loops=True)
def bi_slope(x: Any, tolerance: float) -> Any:
    return _airy(x, False, 1, tolerance)
