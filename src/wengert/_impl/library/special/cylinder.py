"""Bessel functions of any integer order, of real and complex arguments.

All rest on K of orders 0 and 1 in the right half-plane. The sections cited are the DLMF's.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert._impl.control.loops import fori_loop, while_loop
from wengert._impl.library.special.family import (
    cases,
    is_odd,
    nearest_integer,
    polynomial,
    special,
    where,
)
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.convert import convert
from wengert._impl.ops.elementwise import ceil, complex, conj, imag, real
from wengert._impl.ops.families import INEXACT
from wengert._impl.ops.reduce import reduce_max
from wengert._impl.ops.transcendental import cbrt, exp, log, sqrt

_SERIES_UP_TO, _SERIES_TERMS = 2, 14
_NODES, _SPACING = 32, 0.2
_HANKEL_FROM, _HANKEL_TERMS = 30, 24


def _is_complex(z: Any) -> bool:
    return bool(z.aval.kind == "c")


def _real(z: Any) -> Any:
    return real(z) if _is_complex(z) else z


def like(x: Any, z: Any) -> Any:
    return convert(x, z.dtype)


def largest(x: Any) -> Any:
    return reduce_max(x, range(x.ndim))


def _alternating(n: Any, x: Any) -> Any:
    return where(is_odd(n), -x, x)


def _turned(n: Any, z: Any) -> Any:
    """`i**n z`."""
    z = where(is_odd(n), complex(-imag(z), real(z)), z)
    return _alternating(0.5 * where(is_odd(n), n - 1, n), z)


def _first_two(z: Any) -> tuple[Any, Any]:
    """`exp(z) K_0(z)` and `exp(z) K_1(z)`: by 10.31.1, or the trapezoidal rule on 10.32.8."""
    digammas = np.cumsum([-np.euler_gamma, *1 / np.arange(1, _SERIES_TERMS + 1)])
    square, logarithm, series = 0.25 * z * z, log(z) - math.log(2), []
    for n in 0, 1:
        factors = [1 / (math.factorial(k) * math.factorial(k + n)) for k in range(_SERIES_TERMS)]
        weighted = [0.5 * float(digammas[k] + digammas[k + n]) * c for k, c in enumerate(factors)]
        series.append(polynomial(square, weighted) - logarithm * polynomial(square, factors))
    near = series[0], 1 / z - 0.5 * z * series[1]

    def add_node(i: Any, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        t = (_SPACING * convert(i, _real(z).dtype)) ** 2
        root = sqrt(1 + like(t, z) * inverse)
        return sums[0] + like(exp(-t), z) / root, sums[1] + like(2 * t * exp(-t), z) * root

    inverse = 0.5 / z
    sums = fori_loop(1, _NODES, add_node, (full_like(z, 0.5), full_like(z, 0)))
    far = [2 * _SPACING * sqrt(inverse) * total for total in sums]
    zeroth, first = (where(abs(z) <= _SERIES_UP_TO, exp(z) * x, y) for x, y in zip(near, far))
    return zeroth, first


def _shares(n: Any, z: Any) -> tuple[Any, Any]:
    """`exp(z)` as `factor**n * rest`, so that a product of `n` ratios stays in range."""
    share = nearest_integer(1024 * _real(z) / (n + 1)) / 1024
    return like(exp(share), z), exp(z - like(n * share, z))


def _decaying(n: Any, z: Any) -> Any:
    """K for `n >= 0` and a real part of at least zero, by forward recurrence on its ratios."""
    (zeroth, first), (factor, rest) = _first_two(z), _shares(n, -z)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        k, ratio, product = carry
        product = where(k <= n, product * (ratio * factor), product)
        return k + 1, 1 / ratio + like(2 * k, z) / z, product

    last = largest(n)
    initial = full_like(last, 1), first / zeroth, zeroth * rest
    return while_loop(lambda carry: carry[0] <= last, step, initial)[2]


def hankel_expansion(n: Any, z: Any) -> tuple[Any, Any]:
    """The two sums of 10.40.5: with alternating signs, and without."""

    def step(i: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        (term, alternating, plain), k = carry, convert(i, n.dtype)
        term = term * like((2 * n - (2 * k - 1)) * (2 * n + (2 * k - 1)) / (8 * k), z) / z
        return term, alternating + _alternating(k, term), plain + term

    return fori_loop(1, _HANKEL_TERMS, step, (full_like(z, 1),) * 3)[1:]


def _hankel(n: Any, z: Any) -> Any:
    """I for large arguments."""
    alternating, plain = hankel_expansion(n, z)
    scale, root = 1 / (math.sqrt(2 * math.pi) * sqrt(z)), exp(0.5 * z)
    result = root * (scale * alternating) * root
    if not _is_complex(z):
        return result
    return result + _turned(
        2 * n + where(imag(z) < 0, full_like(n, -1), 1), scale * plain * exp(-z)
    )


def _growing(n: Any, z: Any) -> Any:
    """I for `n >= 0`: its ratios by backward recurrence, and I_0 from the Wronskian (10.28.2)."""
    is_left = _real(z) < 0
    z, size = where(is_left, -z, z), abs(z)
    is_far = ~(size <= _HANKEL_FROM) & ~(size <= 0.5 * n * n)
    start = where(is_far, 0, ceil(where(n > size, n, size) + 14 * cbrt(size) + 12))
    factor, rest = _shares(n, z)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        k, ratio, product = carry
        gap = like(2 * k, z) + z * ratio
        ratio = where(k > start, 0, z / where(gap == 0, 1e-30, gap))
        return k - 1, ratio, where(k > n, product, product * (ratio * factor))

    initial = largest(start), full_like(z, 0), rest
    _, ratio, product = while_loop(lambda carry: carry[0] > 0, step, initial)
    zeroth, first = _first_two(z)
    near = product / where(size < 1e-20, 1, z * (first + ratio * zeroth))
    result = where(is_far, _hankel(n, z), near)
    return where(is_left, _alternating(n, result), result)


def _ordinary(n: Any, z: Any) -> Any:
    """J of a complex argument: 10.27.6."""
    return _turned(n, _growing(abs(n), complex(imag(z), -real(z))))


def _neighbours(name: str, below: float, above: float) -> Any:
    """The derivative of the function `name`, from those of the two neighbouring orders."""
    return lambda r, n, z: below * _FUNCTIONS[name](n - 1, z) + above * _FUNCTIONS[name](n + 1, z)


@special(None, _neighbours("I", 0.5, 0.5), loops=True, kinds=INEXACT)
def bessel_i(n: Any, z: Any, tolerance: float) -> Any:
    n = abs(_real(n))
    if _is_complex(z):
        return _growing(n, z)
    return where(abs(z) == math.inf, where(is_odd(n), z, abs(z)), _growing(n, z))


@special(None, _neighbours("K", -0.5, -0.5), loops=True, kinds=INEXACT)
def bessel_k(n: Any, z: Any, tolerance: float) -> Any:
    n, is_left = abs(_real(n)), _real(z) < 0
    if not _is_complex(z):
        return cases((z == 0, math.inf), (z == math.inf, 0), default=_decaying(n, z))
    mirrored = where(is_left, -z, z)
    right, side = _decaying(n, mirrored), where(imag(z) < 0, full_like(n, 1), -1)
    left = _alternating(n, right) + math.pi * _turned(side, _growing(n, mirrored))  # 10.34.2
    return cases((z == 0, math.inf), (is_left, left), default=right)


@special(None, _neighbours("J", 0.5, -0.5), loops=True, kinds="c")
def complex_bessel_j(n: Any, z: Any, tolerance: float) -> Any:
    return _ordinary(real(n), z)


def _real_second_kind(n: Any, x: Any) -> Any:
    """Y for `n >= 0`, by forward recurrence from Hankel's function (10.27.8)."""
    z = complex(full_like(x, 0), -x)
    zeroth, first = (-2 / math.pi * exp(-z) * scaled for scaled in _first_two(z))

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        k, current, following = carry
        after = where(following == -math.inf, following, 2 * k / x * following - current)
        return k + 1, where(k <= n, following, current), where(k <= n, after, following)

    last = largest(n)
    initial = full_like(last, 1), real(zeroth), imag(first)
    y = while_loop(lambda carry: carry[0] <= last, step, initial)[1]
    return cases((x < 0, math.nan), (x == math.inf, 0), default=y)


@special(None, _neighbours("Y", 0.5, -0.5), loops=True, kinds=INEXACT)
def bessel_y(n: Any, z: Any, tolerance: float) -> Any:
    n, order = _real(n), abs(_real(n))
    if _is_complex(z):
        above = complex(real(z), abs(imag(z)))
        decaying = _turned(-order, _decaying(order, complex(imag(above), -real(above))))
        y = _turned(full_like(n, 1), _ordinary(order, above)) - 2 / math.pi * decaying
        y = where(imag(z) < 0, conj(y), y)
    else:
        y = _real_second_kind(order, z)
    y = where(z == 0, -math.inf, y)
    return where(n < 0, _alternating(n, y), y)


_FUNCTIONS = {"I": bessel_i, "J": complex_bessel_j, "K": bessel_k, "Y": bessel_y}
