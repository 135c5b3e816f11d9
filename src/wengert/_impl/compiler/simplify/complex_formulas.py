"""Complex arithmetic and elementary functions, in terms of real ones.

Branch cuts and signed zeros are those of C99. The square root, the hyperbolic tangent and the
inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.ops import elementwise as ops, transcendental


def _lift(function: Callable[..., Any]) -> Callable[..., Real]:
    """A lax function as one of `Real`s and Python numbers, which take the last `Real`'s dtype."""

    def lifted(*operands: Real | float) -> Real:
        like = [x.array for x in operands if isinstance(x, Real)][-1]
        arrays = [x.array if isinstance(x, Real) else ops.scalar_like(like, x) for x in operands]
        return Real(function(*arrays))

    return lifted


class Real:
    """An array of floats or booleans with operators, which unlike an Array's never promote."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def limits(self) -> Any:
        return np.finfo(self.array.dtype)

    __add__ = __radd__ = _lift(ops.add)
    __mul__ = __rmul__ = _lift(ops.mul)
    __sub__, __rsub__ = _lift(ops.sub), _lift(lambda x, y: ops.sub(y, x))
    __truediv__, __rtruediv__ = _lift(ops.div), _lift(lambda x, y: ops.div(y, x))
    __neg__, __abs__ = _lift(ops.neg), _lift(ops.abs)
    __lt__, __gt__ = _lift(ops.lt), _lift(ops.gt)
    __le__, __ge__ = _lift(ops.le), _lift(ops.ge)
    __and__, __or__ = _lift(ops.bitwise_and), _lift(ops.bitwise_or)
    __invert__ = _lift(ops.bitwise_not)


class Complex(NamedTuple):
    x: Real
    y: Real


_equal, _where, _copysign = _lift(ops.eq), _lift(ops.select), _lift(ops.copysign)
_max, _min, _is_finite = _lift(ops.max), _lift(ops.min), _lift(ops.is_finite)
_sqrt, _atan2 = _lift(transcendental.sqrt), _lift(transcendental.atan2)
_exp, _exp2 = _lift(transcendental.exp), _lift(transcendental.exp2)
_expm1, _asinh = _lift(transcendental.expm1), _lift(transcendental.asinh)
_log, _log1p = _lift(transcendental.log), _lift(transcendental.log1p)
_sin, _cos = _lift(transcendental.sin), _lift(transcendental.cos)
_sinh, _cosh = _lift(transcendental.sinh), _lift(transcendental.cosh)
_tan = _lift(transcendental.tan)


def _constant(like: Real, value: float) -> Real:
    return Real(ops.scalar_like(like.array, value))


def _choose(condition: Real, a: tuple[Any, Any], b: Complex) -> Complex:
    return Complex(_where(condition, a[0], b.x), _where(condition, a[1], b.y))


def _is_infinite(x: Real) -> Real:
    return _equal(abs(x), math.inf)


def _is_zero(z: Complex) -> Real:
    return _equal(z.x, 0) & _equal(z.y, 0)


def _one(z: Complex) -> Complex:
    return Complex(_constant(z.x, 1), _constant(z.x, 0))


def _swap(z: Complex) -> Complex:
    return Complex(z.y, z.x)


def eq(z: Complex, w: Complex) -> Real:
    return _equal(z.x, w.x) & _equal(z.y, w.y)


def ne(z: Complex, w: Complex) -> Real:
    return ~eq(z, w)


def _is_nan(z: Complex) -> Real:
    return ne(z, z)


def lt(z: Complex, w: Complex) -> Real:
    return ((z.x < w.x) | (_equal(z.x, w.x) & (z.y < w.y))) & _equal(z.y, z.y) & _equal(w.y, w.y)


def le(z: Complex, w: Complex) -> Real:
    return lt(z, w) | eq(z, w)


def maximum(z: Complex, w: Complex) -> Complex:
    return _choose(_is_nan(z) | le(w, z), z, w)


def minimum(z: Complex, w: Complex) -> Complex:
    return _choose(_is_nan(z) | le(z, w), z, w)


def mul(z: Complex, w: Complex) -> Complex:
    return Complex(z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x)


def div(z: Complex, w: Complex) -> Complex:
    """Smith's method, which divides through by the larger part of `w`."""
    is_flat = abs(w.x) >= abs(w.y)
    (a, b) = _choose(is_flat, z, Complex(z.y, -z.x))
    (c, d) = _choose(is_flat, w, Complex(w.y, -w.x))
    ratio = _where(_equal(d, 0), d * _copysign(1, c), d / c)
    # Halving keeps the sums finite.
    half = _where(
        _max(_max(abs(a), abs(b)), abs(c)) > float(c.limits.max) / 2, 0.5, _constant(c, 1)
    )
    a, b, denominator = a * half, b * half, c * half + d * half * ratio
    quotient = Complex((a + b * ratio) / denominator, (b - a * ratio) / denominator)
    return _choose(_is_zero(w), (z.x / abs(w.x), z.y / abs(w.x)), quotient)


def _rescaled(z: Complex) -> tuple[Complex, Real, Callable[[Callable[[int], float]], Real]]:
    """`z / 2**n`, whose squares are in range; its magnitude; and the map from `f` to `f(n)`."""
    top = z.x.limits.maxexp
    larger, n = _max(abs(z.x), abs(z.y)), top * 3 // 4
    is_large, is_small = larger > 2.0 ** (top * 2 // 5), larger < 2.0 ** -(top * 2 // 5)

    def of_exponent(f: Callable[[int], float]) -> Real:
        return _where(is_large, f(n), _where(is_small, f(-n), _constant(larger, f(0))))

    scale = of_exponent(lambda n: 2.0**-n)
    x, y = z.x * scale, z.y * scale
    size = _where(_is_infinite(x) | _is_infinite(y), math.inf, _sqrt(x * x + y * y))
    return Complex(x, y), size, of_exponent


def magnitude(z: Complex) -> Real:
    _, size, of_exponent = _rescaled(z)
    return size * of_exponent(lambda n: 2.0**n)


def sign(z: Complex) -> Complex:
    (x, y), size, _ = _rescaled(z)
    unit = Complex(*(_where(_is_infinite(v), _copysign(1, v), v / size) for v in (x, y)))
    return _choose(_is_zero(z), z, unit)


def sqrt(z: Complex) -> Complex:
    scaled, size, of_exponent = _rescaled(z)
    larger = _sqrt((abs(scaled.x) + size) * 0.5) * of_exponent(lambda n: 2.0 ** (n // 2))
    smaller = _where(_is_zero(z), 0, abs(z.y) / (2 * larger))
    x, y = _choose(z.x < 0, (smaller, larger), Complex(larger, smaller))
    return _choose(_is_infinite(z.y), (math.inf, z.y), Complex(x, _copysign(y, z.y)))


def rsqrt(z: Complex) -> Complex:
    return div(_one(z), sqrt(z))


def _product(factor: Real, x: Real) -> Real:
    """`factor * x`, where a zero factor wins over an infinite `x`."""
    return factor * _where(_equal(factor, 0), _copysign(1, x), x)


def _polar(exponential: Callable[[Real], Real], x: Real, angle: Real) -> Complex:
    """`exponential(x)` at an angle, in two factors where one would overflow before the result."""
    is_large = x > x.limits.maxexp // 2
    first = exponential(_where(is_large, x * 0.5, x))
    second = _where(is_large, first, 1)
    angle = _where(_equal(x, -math.inf) & ~_is_finite(angle), 0, angle)
    return Complex(*(_product(_product(f(angle), first), second) for f in (_cos, _sin)))


def exp(z: Complex) -> Complex:
    return _polar(_exp, z.x, z.y)


def exp2(z: Complex) -> Complex:
    return _polar(_exp2, z.x, z.y * math.log(2))


def expm1(z: Complex) -> Complex:
    power, half = exp(z), _sin(z.y * 0.5)
    near = _expm1(z.x) * _cos(z.y) - 2 * half * half
    return Complex(_where((abs(z.x) < 1) & (abs(near) > 0), near, power.x - 1), power.y)


def _log_magnitude(z: Complex) -> Real:
    _, size, of_exponent = _rescaled(z)
    larger, smaller = _max(abs(z.x), abs(z.y)), _min(abs(z.x), abs(z.y))
    near_one = _log1p((larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    far = _log(size) + of_exponent(lambda n: n * math.log(2))
    return _where((larger > 0.5) & (larger < 2), near_one, far)


def log(z: Complex) -> Complex:
    return Complex(_log_magnitude(z), _atan2(z.y, z.x))


def log1p(z: Complex) -> Complex:
    far = log(Complex(z.x + 1, z.y))
    near = _log1p(z.x * (2 + z.x) + z.y * z.y) * 0.5
    return Complex(_where(_max(abs(z.x), abs(z.y)) < 0.5, near, far.x), far.y)


def power(z: Complex, w: Complex) -> Complex:
    general = _choose(_is_zero(z) & (w.x > 0), (0, 0), exp(mul(w, log(z))))
    return _choose(_is_zero(w), (1, 0), general)


def logistic(z: Complex) -> Complex:
    is_negative = z.x < 0
    small = exp(_choose(is_negative, z, Complex(-z.x, -z.y)))
    return div(_choose(is_negative, small, _one(z)), Complex(1 + small.x, small.y))


def _hyperbolic(x: Real, with_sinh: Real, with_cosh: Real) -> Complex:
    """`sinh(x)` and `cosh(x)`, each times a factor that may save it from overflow."""
    is_large, root = abs(x) > x.limits.maxexp // 2, _exp(abs(x) * 0.5)
    first = _choose(is_large, (_copysign(root, x) * 0.5, root * 0.5), Complex(_sinh(x), _cosh(x)))
    second = _where(is_large, root, 1)
    return Complex(
        *(_product(_product(a, b), second) for a, b in zip((with_sinh, with_cosh), first))
    )


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z.x, _cos(z.y), _sin(z.y))


def cosh(z: Complex) -> Complex:
    return _swap(_hyperbolic(z.x, _sin(z.y), _cos(z.y)))


def tanh(z: Complex) -> Complex:
    t, s = _tan(z.y), _sinh(z.x)
    secant_squared = 1 + t * t
    denominator = 1 + secant_squared * s * s
    near = Complex(secant_squared * _sqrt(1 + s * s) * s / denominator, t / denominator)
    decay = _where(_is_finite(z.y), 4 * t / secant_squared, 0) * _exp(-2 * abs(z.x))
    return _choose(abs(z.x) > z.x.limits.nmant // 2, (_copysign(1, z.x), decay), near)


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.y, z.x))


def _is_huge(z: Complex) -> Real:
    """Whether 1 is negligible beside `z`."""
    bound = 1 / float(z.x.limits.eps)
    return (abs(z.x) > bound) | (abs(z.y) > bound)


def _inverse_sine_parts(z: Complex) -> tuple[Complex, Complex, Real]:
    """The roots of `1 - z` and `1 + z`, and the imaginary part of `asin(z)`."""
    below, above = sqrt(Complex(1 - z.x, -z.y)), sqrt(Complex(1 + z.x, z.y))
    near = _asinh(below.x * above.y - below.y * above.x)
    far = _copysign(_log_magnitude(z) + math.log(2), z.y)
    return below, above, _where(_is_huge(z), far, near)


def asin(z: Complex) -> Complex:
    below, above, height = _inverse_sine_parts(z)
    return Complex(_atan2(z.x, _where(_is_huge(z), abs(z.y), mul(below, above).x)), height)


def acos(z: Complex) -> Complex:
    below, above, height = _inverse_sine_parts(z)
    return Complex(
        _where(_is_huge(z), _atan2(abs(z.y), z.x), 2 * _atan2(below.x, above.x)), -height
    )


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(abs(height), _copysign(angle, z.y))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.x), z.y
    real = _log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    beside_pole = _equal(x, 1) & (abs(y) < float(y.limits.eps))
    real = _where(beside_pole, (math.log(2) - _log(abs(y))) * 0.5, real)
    near = Complex(real, _atan2(2 * y, (1 - x) * (1 + x) - y * y) * 0.5)
    size = magnitude(z)
    far = _where(_is_infinite(size), 0, x / size / size), _copysign(math.pi / 2, y)
    real, imaginary = _choose(_is_huge(z), far, near)
    return Complex(_copysign(real, z.x), imaginary)


def _across_diagonal(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`-i f(iz)`, for an odd function that is real on the real axis."""
    return lambda z: _swap(function(_swap(z)))


sin, tan, asinh, atan = map(_across_diagonal, (sinh, tanh, asin, atanh))


def atan2(z: Complex, w: Complex) -> Complex:
    """`-i log((w + iz) / sqrt(z**2 + w**2))`."""
    first, second = mul(z, z), mul(w, w)
    radius = sqrt(Complex(first.x + second.x, first.y + second.y))
    x, y = log(div(Complex(w.x - z.y, w.y + z.x), radius))
    return Complex(y, -x)
