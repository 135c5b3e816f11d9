"""The hypergeometric functions 1F1 and 2F1 of real arguments."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.control.loops import while_loop
from wengert._impl.library.special.continuation import (
    Equation,
    Estimate,
    follow,
    taylor_step,
    twice,
)
from wengert._impl.library.special.family import any_of, cases, has_nan, rarely, special, where
from wengert._impl.library.special.gamma import gammasgn, is_pole, lgamma_difference
from wengert._impl.library.special.sums import series_and_size
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.elementwise import copysign
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.ops.transcendental import exp, log, pow, sqrt

_KUMMER_ASYMPTOTIC = 300
_GAUSS_SERIES_REACH = 0.9
_GOOD, _USABLE = 1e-13, 1e-7  # relative errors
_MOST_DEGREE = 200_000


def _series(ratio: Any, first: Any, needed: Any, lower: Any) -> Estimate:
    """A series with the lower parameter `lower`.

    Its terms can dip below the tolerance and grow again, until `lower + k` is positive.
    """
    # The stopping test is relative to the largest terms, so it must be strict for any dtype.
    total, size = series_and_size(ratio, first, needed, 2.0**-56, least_terms=2 - lower)
    return Estimate(total, size * 2.0**-53, where((total == 0) & (size < 1e3), size, abs(total)))


def _is_within(estimate: Estimate, tolerance: Any) -> Any:
    return estimate.error <= tolerance * estimate.amplitude


def _checked(estimate: Estimate) -> Any:
    return where(_is_within(estimate, _USABLE), estimate.value, math.nan)


def _better(summed: Estimate, stepped: Estimate) -> Any:
    """The value with the smaller error. The steps also tell a root from a sum that cancelled."""
    trusted = _is_within(stepped, _USABLE)
    is_summed = summed.error <= stepped.error + _GOOD * stepped.amplitude
    return cases(
        (trusted & ~is_summed, stepped.value), (trusted, summed.value), default=_checked(summed)
    )


def _with_slopes_of(general: Any, value: Any) -> Any:
    """The value of a polynomial. Nearby parameters give none, so its formula has wrong slopes."""
    variation = general - stop_gradient(general)
    return where(variation == 0, stop_gradient(value) + variation, value)


def _least(x: Any, y: Any) -> Any:
    return where(x < y, x, y)


def _divided(numerator: Any, denominator: Any) -> Any:
    """A ratio of terms. A series that has ended never reaches the pole of a later term."""
    return numerator / where(denominator == 0, 1, denominator)


def _ends_before(a: Any, c: Any) -> Any:
    return is_pole(a) & (a >= c)


def _kummer_steps(a: Any, b: Any, end: Any, decay: Any, needed: Any) -> Estimate:
    """`exp(-decay end) hyp1f1(a, b, end)` by its equation, from where the series doesn't cancel."""
    a, b, end, decay, needed, pace = twice(a, b, where(needed, end, 1), decay, needed)
    near = _least(_least(abs(end), (1 + abs(b)) / (1 + abs(a))), 100)
    start = where(needed, stop_gradient(copysign(0.5 * pace * near, end)), end)

    def series(a: Any, b: Any) -> Any:
        ratio = lambda k: _divided((a + (k - 1)) * start, (b + (k - 1)) * k)
        return _series(ratio, exp(-decay * start), needed, b).value

    def reach(z: Any) -> Any:
        return stop_gradient(z / (2.5 + 0.25 * (abs(b - z) + sqrt(abs(a * z)))))

    def step(z: Any, value: Any, slope: Any) -> tuple[Any, Any, Any]:
        following = z + pace * reach(z)
        following = where(abs(following) < abs(end), following, end)
        equation, t = Equation((z, 1, 0), (b - z, -1), -a), following - z
        value, slope = taylor_step(equation, value, slope, t)
        return following, value * exp(-decay * t), slope * exp(-decay * t)

    return follow(step, (start, series(a, b), a / b * series(a + 1, b + 1)), end, 0.25 * reach(end))


def _laguerre(degree: Any, b: Any, z: Any, first: Any) -> Any:
    """`first * hyp1f1(-degree, b, z)` by the recurrence DLMF 13.3.1, on its differences."""

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        n, value, change = carry
        change = (n * change - z * value) / (b + n)
        return n + 1, where(n < degree, value + change, value), change

    start = scalar_like(z, 0), first, full_like(first, 0)
    return while_loop(lambda carry: any_of(carry[0] < degree), step, start)[1]


def _hyp1f1_slope(r: Any, a: Any, b: Any, x: Any) -> Any:
    return a / b * hyp1f1(a + 1, b + 1, where(a == 0, 0, x))


@special(None, None, _hyp1f1_slope, loops=True)
def hyp1f1(a: Any, b: Any, x: Any, tolerance: float) -> Any:
    # Kummer's transformation makes the terms positive. DLMF 13.2.39 and 13.7.2.
    flip = (x < -1) & ~(is_pole(a) & ((x > -10) | is_pole(b)))
    p, z = where(flip, b - a, a), where(flip, -x, x)
    ends = is_pole(p) & (~flip | (a + p == b))
    far = flip & (z > _KUMMER_ASYMPTOTIC) & (z > abs(a * (1 - p))) & ~is_pole(p)
    far = far & (z > 4 * (abs(a) + abs(p)))

    def ratio(k: Any) -> Any:
        rising = where(flip, b + ((k - 1) - a), a + (k - 1))  # `p` may have rounded a tiny `b` away
        convergent = _divided(rising * z, (b + (k - 1)) * k)
        return where(far, (a + (k - 1)) * (k - p) / (k * z), convergent)

    # Half of the exponential goes in before the sum, and half after, so that neither overflows.
    root = where(flip & ~far, exp(0.5 * x), 1)
    pole = is_pole(b) & ~_ends_before(a, b)
    total = _series(ratio, root, ~pole & (abs(b) < math.inf), where(far, 2, b))
    lost = flip & ~far & ~ends & ((root < 1e-300) | (total.error == math.inf))
    summed = total.times(where(lost, math.nan, root))
    poor = (
        (lost | ~_is_within(total, _GOOD))
        & ~far
        & ~is_pole(b)
        & (abs(a) + abs(b) + abs(x) < math.inf)
    )

    def refined() -> Any:
        decay = where(flip, full_like(x, 1), 0)
        general = _better(summed, _kummer_steps(p, b, z, decay, poor))
        finite = poor & ends & (b > 0) & (p > -_MOST_DEGREE)
        value = root * _laguerre(where(finite, -p, 0), b, z, root)
        # Past the last root only the sum, in which the later terms don't cancel, has slopes.
        general = where(finite & (general != general), summed.value, general)
        return where(finite, _with_slopes_of(general, value), general)

    result = rarely(poor, refined, _checked(summed))
    scale = lambda: gammasgn(b) * gammasgn(p) * exp(-lgamma_difference(b, -a) - a * log(z))
    result = rarely(far, lambda: scale() * total.value, result)
    return cases((has_nan(a, b, x), math.nan), (pole, math.inf), default=result)


def _gauss_series(a: Any, b: Any, c: Any, z: Any, needed: Any, degree: Any = math.inf) -> Estimate:
    def ratio(k: Any) -> Any:
        quotient = _divided((a + (k - 1)) * (b + (k - 1)) * z, (c + (k - 1)) * k)
        return where(k > degree, 0, quotient)

    return _series(ratio, full_like(z, 1), needed, c)


def _gauss_steps(a: Any, b: Any, c: Any, power: Any, first: Any, end: Any, needed: Any) -> Estimate:
    """Follow the hypergeometric equation from `z = first`, until `1 - z` has fallen to `end`.

    Unlike the connection formulas, this has no special cases where `c - a - b` is an integer.
    The result is multiplied by `(1 - z)^power` on the way, since either factor may overflow.
    Slopes are derivatives times `1 - z`.
    """
    end = where(needed, end, 0.5)
    a, b, c, power, first, end, needed, pace = twice(a, b, c, power, first, end, needed)
    stride = pace / (2.5 + (abs(c - a - b) + 0.3 * (abs(a) + abs(b) + abs(c))) / 3)
    reach = lambda gap: stop_gradient(stride * _least((1 - gap) / gap, 1))

    def step(gap: Any, value: Any, slope: Any) -> tuple[Any, Any, Any]:
        following, z = gap * (1 - reach(gap)), 1 - gap
        following, drag = where(following > end, following, end), (a + b + 1) * gap
        equation = Equation((z, gap - z, -gap), ((c - a - b - 1) + drag, -drag), -a * b * gap)
        t = (gap - following) / gap
        value, slope = taylor_step(equation, value, slope, t)
        factor = pow(following / gap, power)
        return following, value * factor, slope * (1 - t) * factor

    gap = where(needed, 1 - stop_gradient(pace * first), end)
    value = _gauss_series(a, b, c, 1 - gap, needed).value
    slope = a * b / c * gap * _gauss_series(a + 1, b + 1, c + 1, 1 - gap, needed).value
    return follow(step, (gap, value * pow(gap, power), slope * pow(gap, power)), end, reach(end))


def _hyp2f1_slope(r: Any, a: Any, b: Any, c: Any, x: Any) -> Any:
    return a * b / c * hyp2f1(a + 1, b + 1, c + 1, where(a * b == 0, 0, x))


def _gauss_sum(a: Any, b: Any, c: Any) -> Any:
    """The value at `x = 1`, DLMF 15.4.20."""
    s = c - a - b
    sign = gammasgn(c) * gammasgn(c - a) * gammasgn(c - b)
    value = sign * exp(lgamma_difference(c - a, a) - lgamma_difference(s, a))
    return cases((s <= 0, math.inf), (is_pole(c - a) | is_pole(c - b), 0), default=value)


def _vandermonde(degree: Any, b: Any, c: Any) -> Any:
    """`hyp2f1(-degree, b, c, 1)`, DLMF 15.4.24."""

    def step(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        k, product = carry
        return k + 1, where(k < degree, product * ((c - b + k) / (c + k)), product)

    unfinished = lambda carry: any_of(carry[0] < degree)
    return while_loop(unfinished, step, (scalar_like(c, 0), full_like(c, 1)))[1]


def _below_one(a: Any, b: Any, c: Any, x: Any, needed: Any) -> Any:
    """For `a <= b` and `x < 1`, by the transformations of DLMF 15.8.1.

    Pfaff's makes `x` positive. Euler's is taken if fewer terms alternate after it.
    """
    pfaff = x < 0
    b = where(pfaff, c - b, b)
    z = where(pfaff, x / (x - 1), x)
    gap = where(pfaff, 1 / (1 - x), 1 - x)
    euler = _least(c - a, 0) + _least(c - b, 0) > _least(a, 0) + _least(b, 0) + 1
    power = where(euler, c - a - b, 0) + where(pfaff, a, 0)
    a, b = where(euler, c - a, a), where(euler, c - b, b)
    slow = z > _GAUSS_SERIES_REACH
    summed = _gauss_series(a, b, c, _least(z, _GAUSS_SERIES_REACH), needed)
    # At a negative `c`, the other solution grows faster from zero.
    poor = ~_is_within(summed, where(slow & (c < 0), scalar_like(c, _USABLE), _GOOD))
    stepped, summed = needed & (slow | poor), summed.times(pow(gap, power))

    def continued() -> Any:
        near = 0.5 * _least(z, (1 + abs(c)) / ((1 + abs(a)) * (1 + abs(b))))
        steps = _gauss_steps(a, b, c, power, where(poor, near, _GAUSS_SERIES_REACH), gap, stepped)
        return where(slow, _checked(steps), _better(summed, steps))

    return rarely(stepped, continued, summed.value)


@special(None, None, None, _hyp2f1_slope, loops=True)
def hyp2f1(a: Any, b: Any, c: Any, x: Any, tolerance: float) -> Any:
    a, b = where(a < b, a, b), where(a < b, b, a)
    defined = abs(a) + abs(b) + abs(c) + abs(x) < math.inf
    pole = is_pole(c) & ~(_ends_before(a, c) | _ends_before(b, c))
    regular = defined & (x < 1) & ~is_pole(c)
    general = where(regular, _below_one(a, b, c, x, regular), math.nan)
    # A polynomial, as it stands or after Euler's transformation, is summed directly.
    direct = is_pole(a) | is_pole(b)
    euler = regular & ~direct & (is_pole(c - a) | is_pole(c - b))
    finite = defined & ~pole & (direct | euler)

    def summed() -> Any:
        p, q = where(euler, c - a, a), where(euler, c - b, b)
        ends_first = is_pole(p) & ~(is_pole(q) & (q > p))
        degree, other = -where(ends_first, p, q), where(ends_first, q, p)
        total = _gauss_series(p, q, c, x, finite, degree)
        factor = where(euler, pow(1 - x, c - a - b), 1)
        at_one = finite & (x == 1) & (degree < _MOST_DEGREE)
        value = cases(
            (_is_within(total, _GOOD), factor * total.value),
            (at_one, _vandermonde(where(at_one, degree, 0), other, c)),
            (general == general, general),
            (~regular & (total.error < _GOOD), total.value),  # beside a root
            default=factor * _checked(total),
        )
        return _with_slopes_of(general, value)

    result = rarely(x == 1, lambda: _gauss_sum(a, b, c), where(x > 1, math.inf, general))
    return cases((~defined, math.nan), (pole, math.inf), default=rarely(finite, summed, result))
