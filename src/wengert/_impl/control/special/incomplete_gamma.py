"""The regularised incomplete gamma functions P and Q, and their derivatives."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.control.special import coefficients
from wengert._impl.control.special.family import (
    cases,
    differentiate,
    fitted,
    from_scipy,
    polynomial,
    rarely,
    special,
    where,
)
from wengert._impl.control.special.gamma import (
    ASYMPTOTIC,
    HALF_LOG_2PI,
    lgamma1p,
    stirling_error,
)
from wengert._impl.control.special.normal import SQRT_2PI, positive_erfcx
from wengert._impl.control.special.sums import continued_fraction, series
from wengert._impl.ops.transcendental import exp, expm1, log, pow, rsqrt, sqrt

# The sums need about 9 sqrt(a) terms near x = a, so from here on Temme's expansion serves.
_UNIFORM_FROM = 2000
_ATANH_REACH = 0.25
_ATANH_SERIES = tuple(1 / (2 * k + 3) for k in range(13))
_TEMME = (coefficients.TEMME_3, coefficients.TEMME_2, coefficients.TEMME_1, coefficients.TEMME_0)


def _deviance_factor(v: Any) -> Any:
    """`(x - a - a log(x / a)) / ((x - a) v)`, for small `v = (x - a) / (x + a)`."""
    return 1 - (1 - v) * v * polynomial(v * v, _ATANH_SERIES)


def log_weight(a: Any, x: Any, excess: Any) -> Any:
    """`log(x^a exp(-x) / gamma(a + 1))`, given `excess = x - a`, without cancellation.

    For large `a` this is the saddle point form of Loader, "Fast and accurate computation of
    binomial probabilities" (2000).
    """
    v, small = excess / (x + a), a < ASYMPTOTIC
    log_x, log_a = log(where(small, x, x / a)), log(a)
    deviance = where(abs(v) < _ATANH_REACH, excess * v * _deviance_factor(v), excess - a * log_x)
    saddle = -deviance - stirling_error(a) - 0.5 * log_a - HALF_LOG_2PI
    log_factorial = lgamma1p(where(a < 2, a, a - 1)) + where(a < 2, 0, log_a)
    return where(small, a * log_x - x - log_factorial, saddle)


def _uniform_expansion(a: Any, x: Any, upper: Any, shift: Any) -> Any:
    """DLMF 8.12.3 and 8.12.4."""
    v = (x - a) / (x + a)
    eta = 2 * v * sqrt(_deviance_factor(v) / (1 - v))
    correction: Any = 0
    for row in _TEMME:
        correction = correction / a + fitted(eta, row)
    z, correction = eta * sqrt(0.5 * a), correction * rsqrt(a) / SQRT_2PI
    scaled = 0.5 * positive_erfcx(where(upper, z, -z)) + where(upper, correction, -correction)
    return exp(-(x - a) * v * _deviance_factor(v) - shift) * scaled


def _tail(a: Any, x: Any, tolerance: float, shift: Any = 0) -> tuple[Any, Any]:
    """Whichever of P and Q can be had accurately, times `exp(-shift)`, and whether that is Q."""
    inside = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    uniform = inside & (a > _UNIFORM_FROM) & (abs(x - a) < 0.25 * a)
    log_power = a * log(x)
    alternating = (a < 1) & (x < 1.5) & (log_power > -0.5)  # DLMF 8.7.3
    fraction = (x >= a) & (x >= 1.5)
    summed = inside & ~uniform

    def ratio(k: Any) -> Any:
        return (
            x * where(alternating, -(a + k), 1) / where(alternating, (k + 1) * (a + k + 1), a + k)
        )

    total = series(ratio, summed & ~fraction, x, tolerance)
    excess = x - a
    parts = lambda k: (k * (a - k), excess + (2 * k + 1))
    legendre = continued_fraction(excess + 1, parts, summed & fraction, tolerance)
    result = exp(log_weight(a, x, excess) - shift) * where(fraction, a * legendre, total)
    leading = log_power - lgamma1p(a)
    complement = exp(leading) * a * x / (a + 1) * total - expm1(leading)
    result = where(alternating, complement * exp(0 * x - shift), result)
    result = rarely(uniform, lambda: _uniform_expansion(a, x, fraction, shift), result)
    return result, fraction | alternating


def _is_undefined(a: Any, x: Any) -> Any:
    return ~((a >= 0) & (x >= 0)) | ((a == x) & ((a == 0) | (a == math.inf)))


def _with_limits(a: Any, x: Any, at_zero: float, at_infinity: float, inside: Any) -> Any:
    return cases(
        (_is_undefined(a, x), math.nan),
        ((x == 0) | (a == math.inf), at_zero),
        ((a == 0) | (x == math.inf), at_infinity),
        default=inside,
    )


@special(wide=True)
def gamma_density(a: Any, x: Any) -> Any:
    """`x^(a - 1) exp(-x) / gamma(a)`."""
    # The power keeps the derivatives right at x = 0.
    near_zero = a * pow(x, a - 1) * exp(log_weight(a, 0 * x + 1, 1 - a) + (1 - x))
    density = where(x < 1e-3, near_zero, exp(log_weight(a, x, x - a) + log(a) - log(x)))
    return cases(
        (_is_undefined(a, x), math.nan), ((x == math.inf) | (a == math.inf), 0), default=density
    )


@special(
    lambda r, a, x: igamma_grad_a(a, x),
    lambda r, a, x: gamma_density(a, x),
    numpy_rule=from_scipy("gammainc"),
    loops=True,
)
def igamma(a: Any, x: Any, tolerance: float) -> Any:
    tail, upper = _tail(a, x, tolerance)
    return _with_limits(a, x, 0, 1, where(upper, 1 - tail, tail))


@special(
    lambda r, a, x: -igamma_grad_a(a, x),
    lambda r, a, x: -gamma_density(a, x),
    numpy_rule=from_scipy("gammaincc"),
    loops=True,
)
def igammac(a: Any, x: Any, tolerance: float) -> Any:
    tail, upper = _tail(a, x, tolerance)
    return _with_limits(a, x, 1, 0, where(upper, tail, 1 - tail))


def _slope_by_shape(a: Any, x: Any, tolerance: float, shift: Any = 0) -> Any:
    """`exp(-shift) dP/da`."""

    def signed_tail(a: Any) -> Any:
        tail, upper = _tail(a, x, tolerance / 64, shift)
        return where(upper, -tail, tail)

    return differentiate(signed_tail, 0, a)


@special(None, lambda r, a, x: gamma_density.derivative(0)(a, x), loops=True)
def igamma_grad_a(a: Any, x: Any, tolerance: float) -> Any:
    slope = _slope_by_shape(where(a == 0, 1e-100, a), x, tolerance)
    return cases(
        (_is_undefined(a, x), math.nan),
        ((x == 0) | (x == math.inf) | (a == math.inf), 0),
        default=slope,
    )


@special(loops=True)
def random_gamma_grad(a: Any, x: Any, tolerance: float) -> Any:
    """`-(dP/da) / (dP/dx)`, where the factor that both share is never formed."""
    slope = _slope_by_shape(a, x, tolerance, shift=log_weight(a, x, x - a))
    return cases((x == 0, 0), ((a > 0) & (x > 0), -slope * (x / a)), default=math.nan * x)
