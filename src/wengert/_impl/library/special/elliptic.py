"""The complete elliptic integrals, by the arithmetic-geometric mean (DLMF 19.8)."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.library.special.family import cases, special
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.transcendental import sqrt

_STEPS = 13  # enough for any ratio of two doubles


def _integrals(m: Any, complement: Any) -> tuple[Any, Any]:
    """K, and D = (K - E) / m, which has no cancellation at 0."""
    a, b = full_like(m, 1), sqrt(complement)
    total = full_like(m, 0.5)
    square = 1  # of half the last difference, over m
    for n in range(_STEPS):
        a, b = 0.5 * (a + b), sqrt(a * b)
        quarter = 0.25 * square / a
        square = m * quarter * quarter
        total = total + 2**n * square
    k = 0.5 * math.pi / a
    limits = (complement == 0, math.inf), (complement == math.inf, 0)
    return cases(*limits, default=k), cases(*limits, default=k * total)


def _slope_of_k(m: Any, complement: Any) -> Any:
    k, d = _integrals(m, complement)
    return cases((complement == 0, math.inf), default=0.5 * (k - d) / complement)


_k_slope = special(wide=True)(_slope_of_k)


@special(wide=True)
def elliptic_d(m: Any) -> Any:
    return _integrals(m, 1 - m)[1]


@special(lambda r, m: _k_slope(m, 1 - m), wide=True)
def ellipk(m: Any) -> Any:
    return _integrals(m, 1 - m)[0]


@special(lambda r, p: -_k_slope(1 - p, p), wide=True)
def ellipkm1(p: Any) -> Any:
    return _integrals(1 - p, p)[0]


@special(lambda r, m: -0.5 * elliptic_d(m), wide=True)
def ellipe(m: Any) -> Any:
    k, d = _integrals(m, 1 - m)
    return cases((m == 1, 1), (m == -math.inf, math.inf), default=k - m * d)
