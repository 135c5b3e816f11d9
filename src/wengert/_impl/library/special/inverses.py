"""The inverses of distribution functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from wengert._impl.control.loops import while_loop
from wengert._impl.library.special.distributions import student_fall, student_log_peak
from wengert._impl.library.special.family import any_of, cases, special, where
from wengert._impl.library.special.gamma import lgamma, log_beta
from wengert._impl.library.special.incomplete_beta import (
    beta_density,
    betainc,
    betaincc,
    log_beta_tail,
)
from wengert._impl.library.special.incomplete_gamma import (
    gamma_density,
    log_gamma_tail,
    random_gamma_grad,
)
from wengert._impl.library.special.normal import log_ndtr, log_ndtr_slope, ndtr, ndtri
from wengert._impl.library.special.saddle_point import log_beta_density, log_gamma_density
from wengert._impl.ops.convert import convert
from wengert._impl.ops.elementwise import sign
from wengert._impl.ops.transcendental import erf_inv, exp, expm1, log, log1p, sqrt

_LN2_HIGH, _LN2_LOW = math.log(2), 2.3190468138462996e-17
_MOST_STEPS = 200
_SMALLEST = 1e-300  # below it, a distribution function is its leading power


@special(lambda r, y: 1 / log_ndtr_slope(r), wide=True)
def ndtri_exp(y: Any) -> Any:
    far = -math.sqrt(2) * sqrt(-y - 0.5 * (math.log(4 * math.pi) + log(-y)))
    for _ in range(2):
        far = where(y < -1e15, far, far - (log_ndtr(far) - y) / log_ndtr_slope(far))
    return cases(
        (y == -math.inf, y),
        (y < -700, far),
        (y < -1.5, ndtri(exp(y))),
        (y < -0.25, math.sqrt(2) * erf_inv(expm1((y + _LN2_HIGH) + _LN2_LOW))),
        default=-ndtri(-expm1(y)),
    )


def _newton(improve: Callable[[Any], tuple[Any, Any]], start: Any, needed: Any) -> Any:
    """Repeat `improve`, which gives a better point and the old one's error in the log of the tail.

    That log is concave in the callers' variables, so the points close in from one side.
    """

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        active, x, count = carry
        better, error = improve(x)
        is_moving = (abs(error) > 1e-8) & (abs(better - x) > 2.0**-52 * x) & (better > _SMALLEST)
        return active & is_moving, where(active, better, x), count + 1

    initial = needed & (start > _SMALLEST), start, 0
    return while_loop(lambda carry: any_of(carry[0]) & (carry[2] < _MOST_STEPS), step, initial)[1]


def _smaller_tail(y: Any, is_upper: Any) -> tuple[Any, Any, Any]:
    """The log of the smaller of two tails, whether it is the upper, and the log of the lower."""
    upper = (y > 0.5) != is_upper
    return log(where(y > 0.5, 1 - y, y)), upper, where(is_upper, log1p(-y), log(y))


def _gamma_quantile(a: Any, y: Any, is_upper: bool) -> Any:
    target, upper, log_lower = _smaller_tail(y, (y == y) & is_upper)

    def improve(x: Any) -> tuple[Any, Any]:
        tail = log_gamma_tail(a, x, convert(upper, x.dtype))
        weight = where(
            x < 1e-3, a * log(x) - x - lgamma(a), log_gamma_density(a, x, x - a) + log(x)
        )
        step = (tail - target) * exp(tail - weight)
        return x * exp(where(upper, step, -step)), tail - target

    # The leading power is below the root, and Chernoff's bound above it.
    below, above = exp((log_lower + lgamma(a + 1)) / a), a + sqrt(-2 * a * target) - target
    is_inside = (y > 0) & (y < 1) & (a > 0) & (a < math.inf)
    x = _newton(improve, where(upper & (below > 1e-20), above, below), is_inside)
    at_zero, at_one = (math.inf, 0) if is_upper else (0, math.inf)
    inside = where(is_inside, x, math.nan)
    return cases((~(a >= 0), math.nan), (y == 0, at_zero), (y == 1, at_one), default=inside)


def _by_shape(r: Any, a: Any, y: Any) -> Any:
    return random_gamma_grad(a, r)


@special(_by_shape, lambda r, a, y: 1 / gamma_density(a, r), loops=True)
def gammaincinv(a: Any, y: Any, tolerance: float) -> Any:
    return _gamma_quantile(a, y, is_upper=False)


@special(_by_shape, lambda r, a, y: -1 / gamma_density(a, r), loops=True)
def gammainccinv(a: Any, y: Any, tolerance: float) -> Any:
    return _gamma_quantile(a, y, is_upper=True)


def _beta_quantile(a: Any, b: Any, y: Any, is_upper: bool) -> Any:
    # Solve for the distance from the nearer end, by steps in its logit.
    is_right = y < betainc(b, a, 0.5) if is_upper else y > betainc(a, b, 0.5)
    p, q = where(is_right, b, a), where(is_right, a, b)
    target, upper, log_lower = _smaller_tail(y, is_right != is_upper)

    def improve(x: Any) -> tuple[Any, Any]:
        tail = log_beta_tail(p, q, x, convert(upper, x.dtype))
        step = (tail - target) * exp(tail - log_beta_density(p, q, x) - log(x) - log1p(-x))
        scaled = x * exp(where(upper, step, -step))
        return scaled / ((1 - x) + scaled), tail - target

    leading = exp((log_lower + log(p) + log_beta(p, q)) / p)
    start = where((leading > 0.5) | (upper & (leading * (1 + q) > 1e-20)), 0.5, leading)
    is_valid = (a > 0) & (b > 0)
    is_inside = is_valid & (y > 0) & (y < 1) & (a < math.inf) & (b < math.inf)
    x = _newton(improve, start, is_inside)
    at_end = where(is_valid & ((y == 0) | (y == 1)), 1 - y if is_upper else y, math.nan)
    return where(is_inside, where(is_right, 1 - x, x), at_end)


_BY_SHAPES = (
    lambda r, a, b, y: -betainc.derivative(0)(a, b, r) / beta_density(a, b, r),
    lambda r, a, b, y: -betainc.derivative(1)(a, b, r) / beta_density(a, b, r),
)


@special(*_BY_SHAPES, lambda r, a, b, y: 1 / beta_density(a, b, r), loops=True)
def betaincinv(a: Any, b: Any, y: Any, tolerance: float) -> Any:
    return _beta_quantile(a, b, y, is_upper=False)


@special(*_BY_SHAPES, lambda r, a, b, y: -1 / beta_density(a, b, r), loops=True)
def betainccinv(a: Any, b: Any, y: Any, tolerance: float) -> Any:
    return _beta_quantile(a, b, y, is_upper=True)


def _student_density(x: Any, df: Any) -> Any:
    return exp(student_log_peak(df) - student_fall(x, df))


@special(lambda r, x, df: _student_density(x, df), loops=True)
def student_cdf(x: Any, df: Any, tolerance: float) -> Any:
    a, square = 0.5 * df, where(x == 0, 1, x * x)
    both = cases(
        (square > 1e290, exp(a * (log(df) - 2 * log(abs(x))) - log(a) - log_beta(a, 0.5))),
        (square > df, betainc(a, 0.5, df / (df + square))),
        default=betaincc(0.5, a, square / (df + square)),
    )
    tails = cases((x == 0, 0.5), (x < 0, 0.5 * both), default=1 - 0.5 * both)
    return cases((~(df > 0), math.nan), (df == math.inf, ndtr(x)), default=tails)


@special(
    lambda r, q, df: 1 / _student_density(r, df),
    lambda r, q, df: student_cdf.derivative(1)(-abs(r), df) * sign(r) / _student_density(r, df),
    loops=True,
)
def student_quantile(q: Any, df: Any, tolerance: float) -> Any:
    a, both = 0.5 * df, 2 * where(q > 0.5, 1 - q, q)
    log_leading = (log(both) + log(a) + log_beta(a, 0.5)) / a
    ratio = betainccinv(0.5, a, both) / betaincinv(a, 0.5, both)
    size = where(log_leading < -600, exp(0.5 * (log(df) - log_leading)), sqrt(df * ratio))
    return cases((~(df > 0), math.nan), (df == math.inf, ndtri(q)), (q < 0.5, -size), default=size)
