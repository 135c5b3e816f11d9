"""Bessel functions of real order and real argument. The sections cited are the DLMF's.

Temme's methods (1975) give K at two orders near zero, on the real axis for K and on the imaginary
axis for Y. Recurrence takes those up to the order, and a Wronskian then gives I or J.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from wengert._impl.control.loops import fori_loop, while_loop
from wengert._impl.library.special.coefficients import SINC
from wengert._impl.library.special.cylinder import hankel_expansion, largest, like
from wengert._impl.library.special.elementary import cospi
from wengert._impl.library.special.family import (
    cases,
    fitted,
    has_nan,
    is_integer,
    is_odd,
    magnitude,
    polynomial,
    rarely,
    sin_pi,
    special,
    where,
)
from wengert._impl.library.special.gamma import lgamma
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.convert import convert
from wengert._impl.ops.elementwise import ceil, complex, floor, imag, real
from wengert._impl.ops.transcendental import cbrt, cos, exp, log, pow, sin, sqrt

MOST_ORDER = 2**20  # The time grows with the order. Beyond this, the result is NaN.
_SERIES_UP_TO, _SERIES_TERMS = 2, 16
_RESCALED_FROM = 2.0**300
# The Taylor series of 1 / Gamma(1 + x)
_RECIPROCAL_GAMMA = (
    1.0, 0.5772156649015329, -0.6558780715202539, -0.04200263503409524, 0.16653861138229148,
    -0.04219773455554433, -0.009621971527876973, 0.0072189432466631, -0.0011651675918590652,
    -0.00021524167411495098, 0.0001280502823881162, -2.013485478078824e-05,
    -1.2504934821426706e-06, 1.133027231981696e-06, -2.056338416977607e-07, 6.116095104481416e-09,
    5.002007644469223e-09, -1.18127457048702e-09, 1.0434267116911005e-10, 7.782263439905071e-12,
    -3.696805618642206e-12, 5.100370287454476e-13, -2.0583260535665066e-14,
    -5.348122539423018e-15,
)  # fmt: skip
_SINH_OVER_X = [1 / math.factorial(2 * k + 1) for k in range(10)]


def _temme_series(mu: Any, z: Any) -> tuple[Any, Any]:
    odd, even = (polynomial(mu * mu, _RECIPROCAL_GAMMA[i::2]) for i in (1, 0))
    m, logarithm = like(mu, z), math.log(2) - log(z)
    sigma = m * logarithm
    up, down, is_small = exp(sigma), exp(-sigma), abs(sigma) < 1
    sinh = where(is_small, polynomial(sigma * sigma, _SINH_OVER_X), 0.5 * (up - down) / sigma)
    f = sinh * logarithm * like(even, z) - 0.5 * (up + down) * like(odd, z)
    f = f / like(fitted(mu * mu, SINC), z)
    p, q = 0.5 * up / like(even + mu * odd, z), 0.5 * down / like(even - mu * odd, z)

    def add_term(i: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        (f, p, q, c, lower, upper), k = carry, convert(i, mu.dtype)
        f = (like(k, z) * f + p + q) * like(1 / (k * k - mu * mu), z)
        p = p * like(1 / (k - mu), z)
        q = q * like(1 / (k + mu), z)
        c = c * z * z * like(0.25 / k, z)
        return f, p, q, c, lower + c * f, upper + c * (p - like(k, z) * f)

    *_, lower, upper = fori_loop(1, _SERIES_TERMS, add_term, (f, p, q, full_like(z, 1), f, p))
    return exp(z) * lower, exp(z) * upper * 2


def _temme_recurrence(mu: Any, z: Any, tolerance: float) -> tuple[Any, Any]:
    """Miller's algorithm on the confluent functions U(mu + 1/2 + n, 2 mu + 1, 2 z)."""
    reach = math.log(tolerance) ** 2 / (4 if z.aval.kind == "c" else 8)
    start = where(abs(z) > _SERIES_UP_TO, ceil(reach / abs(z)) + 14, 0)
    a = lambda n: like((n + 0.5) ** 2 - mu * mu, z)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        n, ratio, total = carry
        ratio = where(n > start, 0, 0.5 / (like(n, z) + z - 0.5 * a(n) * ratio))
        return n - 1, ratio, 1 + a(n - 1) * like(1 / n, z) * ratio * total

    initial = largest(start), full_like(z, 0), full_like(z, 1)
    _, ratio, total = while_loop(lambda carry: carry[0] > 0, step, initial)
    lower = math.sqrt(math.pi / 2) / (sqrt(z) * total)
    return lower, lower * (like(mu, z) + 0.5 + z - a(0) * ratio)


def near_zero_order(mu: Any, z: Any, tolerance: float) -> tuple[Any, Any]:
    """`exp(z) K(mu, z)` and `z exp(z) K(mu + 1, z)`, for `|mu| <= 1/2` and `Re z >= 0`."""
    sides = zip(_temme_series(mu, z), _temme_recurrence(mu, z, tolerance))
    lower, upper = (where(abs(z) <= _SERIES_UP_TO, near, far) for near, far in sides)
    return lower, upper


def hankel_near_zero_order(mu: Any, x: Any, tolerance: float) -> tuple[Any, Any]:
    """`J + iY` of order `mu`, and `x` times that of order `mu + 1`: 10.27.8."""
    lower, upper = near_zero_order(mu, complex(full_like(x, 0), -x), tolerance)
    turn = complex(sin_pi(0.5 * mu), cospi(0.5 * mu)) * complex(cos(x), sin(x)) * (-2 / math.pi)
    return turn * lower, turn * upper


class _Pair(NamedTuple):
    """Values at an order and at the next, in units of `exp(scale)`."""

    here: Any
    above: Any
    scale: Any


def _times_exp(value: Any, exponent: Any) -> Any:
    root = exp(0.5 * exponent)
    return value * root * root


def _base_order(v: Any) -> Any:
    return v - floor(v + 0.5)


def _raised(v: Any, x: Any, sign: int, here: Any, above: Any) -> _Pair:
    """From the base order up to `v`. `above` comes multiplied by `x`."""
    count = floor(v + 0.5)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        k, here, above, shifts = carry
        is_large = abs(above) > _RESCALED_FROM
        here, above = (where(is_large, y / _RESCALED_FROM, y) for y in (here, above))
        new = (
            above,
            2 * (v - count + k) * above / x + sign * here,
            where(is_large, shifts + 1, shifts),
        )
        return k + 1, *(where(k <= count, a, b) for a, b in zip(new, carry[1:]))

    last = largest(count)
    initial = full_like(last, 1), here, above / x, full_like(x, 0)
    _, here, above, shifts = while_loop(lambda carry: carry[0] <= last, step, initial)
    return _Pair(here, above, shifts * math.log(_RESCALED_FROM))


def _ratio(v: Any, x: Any, sign: int, start: Any) -> Any:
    """Of I or J at `v + 1` to that at `v`, by backward recurrence from `v + start`."""

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        k, ratio = carry
        return k - 1, where(k > start, 0, x / (2 * (v + k) + sign * x * ratio))

    return while_loop(lambda carry: carry[0] > 0, step, (largest(start), full_like(x, 0)))[1]


def _series(v: Any, x: Any, sign: int, power: Any) -> Any:
    """10.2.2 or 10.25.2, with `(x / 2) ** power` in front."""
    total = full_like(x, 1)
    for k in range(_SERIES_TERMS - 2, 0, -1):
        total = 1 + total * (sign * 0.25 / k) * x * x / (v + k)
    return pow(0.5 * x, power) * exp(-lgamma(v + 1)) * total


def _ordinary(v: Any, x: Any, tolerance: float) -> tuple[Any, Any]:
    """J and Y, for `v >= 0` and `x >= 0`."""
    here, above = hankel_near_zero_order(_base_order(v), x, tolerance)
    first, second = (_raised(v, x, -1, part(here), part(above)) for part in (real, imag))
    # Below the turning point J falls with the order, so recurrence upwards would lose it.
    falls = (x > _SERIES_UP_TO) & (x < v)
    ratio = _ratio(v, x, -1, where(falls, ceil(14 * cbrt(x)) + 12, 0))
    small = _times_exp(2 / math.pi / (x * (ratio * second.here - second.above)), -second.scale)
    y = _times_exp(second.here, second.scale)
    at_infinity = x == math.inf, 0
    return (
        cases(
            at_infinity,
            (x <= _SERIES_UP_TO, _series(v, x, -1, v)),
            (falls, small),
            default=first.here,
        ),
        cases(at_infinity, ((y != y) & (x < 1), -math.inf), default=y),
    )


def _decaying(v: Any, x: Any, shift: Any, tolerance: float) -> tuple[Any, _Pair]:
    """`exp(shift) K`, for `v >= 0` and `x >= 0`."""
    pair = _raised(v, x, 1, *near_zero_order(_base_order(v), x, tolerance))
    k = _times_exp(pair.here, pair.scale + (shift - x))
    return cases((x == 0, math.inf), (x == math.inf, 0), default=k), pair


def _growing(v: Any, x: Any, is_scaled: bool, tolerance: float) -> Any:
    order, shift = magnitude(v), x if is_scaled else full_like(x, 0)
    k, pair = _decaying(order, x, -shift, tolerance)
    is_far = (x > 30) & (x > 0.5 * order * order)
    steps = ceil(sqrt(order * order + 48 * x) - order) + 14
    ratio = _ratio(order, x, 1, where(is_far | (x <= _SERIES_UP_TO), 0, steps))
    far = hankel_expansion(order, x)[0] / (math.sqrt(2 * math.pi) * sqrt(x))
    i = cases(
        (x == math.inf, 0 if is_scaled else math.inf),
        (x <= _SERIES_UP_TO, _series(order, x, 1, order) * exp(-shift)),
        (is_far, _times_exp(far, x - shift)),
        default=_times_exp(1 / (x * (pair.above + ratio * pair.here)), (x - shift) - pair.scale),
    )
    return where(v < 0, i + _product(2 / math.pi * sin_pi(order), k), i)  # 10.27.2


def _product(factor: Any, value: Any) -> Any:
    """An exact zero of a sine or a cosine removes even an infinite term."""
    return where((factor == 0) & (abs(value) == math.inf), 0, factor * value)


def _on_domain(formula: Callable[[Any, Any], Any], v: Any, x: Any, is_entire: bool) -> Any:
    """One that `is_entire` for whole orders then has negative arguments too."""
    is_valid = ~has_nan(v, x) & (abs(v) <= MOST_ORDER) & ((x >= 0) | (is_integer(v) & is_entire))
    result = formula(where(is_valid, v, 0), where(is_valid, magnitude(x), 1))
    return cases((~is_valid, math.nan), ((x < 0) & is_odd(v), -result), default=result)


def _reflected(v: Any, same: Any, other: Any) -> Any:
    """10.4.7 and 10.4.8."""
    return where(v < 0, _product(cospi(v), same) + _product(sin_pi(v), other), same)


@special(None, lambda r, v, x: 0.5 * (jv(v - 1, x) - jv(v + 1, x)), loops=True)
def jv(v: Any, x: Any, tolerance: float) -> Any:
    return _on_domain(
        lambda v, x: _reflected(v, *_ordinary(magnitude(v), x, tolerance)), v, x, True
    )


@special(None, lambda r, v, x: 0.5 * (yv(v - 1, x) - yv(v + 1, x)), loops=True)
def yv(v: Any, x: Any, tolerance: float) -> Any:
    def formula(v: Any, x: Any) -> Any:
        j, y = _ordinary(magnitude(v), x, tolerance)
        return _reflected(v, y, -j)

    return _on_domain(formula, v, x, False)


@special(None, lambda r, v, x: 0.5 * (iv(v - 1, x) + iv(v + 1, x)), loops=True)
def iv(v: Any, x: Any, tolerance: float) -> Any:
    return _on_domain(lambda v, x: _growing(v, x, False, tolerance), v, x, True)


@special(loops=True)
def ive(v: Any, x: Any, tolerance: float) -> Any:
    return _on_domain(lambda v, x: _growing(v, x, True, tolerance), v, x, True)


@special(None, lambda r, v, x: -0.5 * (kv(v - 1, x) + kv(v + 1, x)), loops=True)
def kv(v: Any, x: Any, tolerance: float) -> Any:
    return _on_domain(lambda v, x: _decaying(magnitude(v), x, 0, tolerance)[0], v, x, False)


@special(loops=True)
def kve(v: Any, x: Any, tolerance: float) -> Any:
    return _on_domain(lambda v, x: _decaying(magnitude(v), x, x, tolerance)[0], v, x, False)


def spherical_slope(n: Any, x: Any) -> Any:
    below = spherical_jn(where(n > 0, n - 1, n), x)
    return (n * below - (n + 1) * spherical_jn(n + 1, x)) / (2 * n + 1)


@special(lambda r, n, x: full_like(r, math.nan), lambda r, n, x: spherical_slope(n, x), loops=True)
def spherical_jn(n: Any, x: Any, tolerance: float) -> Any:
    def formula(n: Any, x: Any) -> Any:
        far = lambda: sqrt(0.5 * math.pi / x) * _ordinary(n + 0.5, x, tolerance)[0]
        near = 0.5 * math.sqrt(math.pi) * _series(n + 0.5, x, -1, n)
        return rarely(x > _SERIES_UP_TO, far, near)

    return _on_domain(formula, where((n >= 0) & is_integer(n), n, math.nan), x, True)
