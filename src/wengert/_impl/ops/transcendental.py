"""Roots, powers, logarithms, trigonometry and the error function.

A partial derivative takes the tangent `t`, the result `r` and the operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.core.array import Array
from wengert._impl.core.primitive import Primitive, Rule
from wengert._impl.ops import error_function
from wengert._impl.ops.binades import binade
from wengert._impl.ops.elementwise import (
    abs as absolute,
    add,
    bitwise_and,
    bitwise_or,
    complex,
    convert,
    convert_like,
    copysign,
    div,
    eq,
    ge,
    imag,
    lt,
    max as maximum,
    mul,
    ne,
    neg,
    real,
    select,
    square,
    sub,
)
from wengert._impl.ops.families import (
    FLOAT,
    INEXACT,
    Function,
    approximated,
    binary,
    elementwise,
    unary,
)
from wengert._impl.ops.scalars import scalar_like, to_array, widen
from wengert._impl.transforms.tangents import Zero

# Element counts from which a threaded kernel beats NumPy by enough to repay its compilation.
_VECTORISED_IN_NUMPY, _SLOW_IN_NUMPY = 2**18, 2**15


def _function(
    name: str, kinds: str, numpy_rule: Rule, *partials: Rule, size: int = _VECTORISED_IN_NUMPY
) -> Primitive:
    def evaluate(*operands: np.ndarray) -> np.ndarray:
        return numpy_rule(*(operands if operands[0].itemsize >= 4 else map(widen, operands)))

    return elementwise(name, kinds, evaluate, *partials, eager_compile_size=size)


def _times(factor: float, x: Any) -> Any:
    return mul(scalar_like(x, factor), x)


def _plus(term: float, x: Any) -> Any:
    return add(scalar_like(x, term), x)


def _one_minus(x: Any) -> Any:
    return sub(scalar_like(x, 1), x)


def _one_minus_square(x: Any) -> Any:
    # The product is accurate near 1, but its derivative cancels near 0.
    is_small = lt(absolute(x), scalar_like(x, 0.5))
    return select(is_small, _one_minus(square(x)), mul(_one_minus(x), _plus(1, x)))


def _is_positive(x: Any) -> Any:
    part = real(x) if x.aval.kind == "c" else x
    return ge(part, scalar_like(part, 0))


def _scaled_squares(x: Any, y: Any) -> tuple[Any, Any]:
    """`(scale, total)`, where `x**2 + y**2` is `total / scale**2` and `total` is of order 1."""
    scale = convert_like(binade(maximum(absolute(x), absolute(y)))[1], x)
    return scale, add(square(mul(scale, x)), square(mul(scale, y)))


def _atan_tangent(t: Any, r: Any, x: Any) -> Any:
    scale, total = _scaled_squares(x, scalar_like(x, 1))
    return mul(mul(t, scale), div(scale, total))


def _asinh_tangent(t: Any, r: Any, x: Any) -> Any:
    scale, total = _scaled_squares(x, scalar_like(x, 1))
    return mul(t, mul(scale, rsqrt(total)))


def _atan2_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    result, (x, y) = atan2_p.bind(*primals), primals
    scale, total = _scaled_squares(x, y)
    is_far = eq(total, scalar_like(total, math.inf))
    terms = [
        mul(t, mul(scale, div(select(is_far, scalar_like(other, 0), mul(scale, other)), total)))
        for t, other in zip(tangents, (y, neg(x)))
        if type(t) is not Zero
    ]
    return result, functools.reduce(add, terms)


def _asin_slope(x: Any) -> Any:
    if x.aval.kind == "c":  # which may be too large to square
        return mul(rsqrt(_one_minus(x)), rsqrt(_plus(1, x)))
    return rsqrt(_one_minus_square(x))


def _atanh_tangent(t: Any, r: Any, x: Any) -> Any:
    if x.aval.kind == "c":
        return div(div(t, _one_minus(x)), _plus(1, x))
    return div(t, _one_minus_square(x))


def _tan_tangent(t: Any, r: Any, x: Any) -> Any:
    if x.aval.kind != "c":
        return mul(t, _plus(1, square(r)))
    turn = lambda z: complex(neg(imag(z)), real(z))  # tanh(i x) is i tan(x)
    return mul(t, _tanh_slope_p.bind(turn(x), turn(r)))


def _tanh_slope(x: Any, r: Any) -> Any:
    if x.aval.kind == "c":
        x, r = (select(_is_positive(x), z, neg(z)) for z in (x, r))
    else:
        x, r = absolute(x), absolute(r)
    return mul(square(_plus(1, r)), exp(_times(-2, x)))


def _logistic_slope(x: Any, r: Any) -> Any:
    return mul(r, logistic(neg(x)))


def _tanh_slope_numpy(x: np.ndarray, r: np.ndarray) -> np.ndarray:
    sign = np.copysign(1, x.real)
    return np.square(1 + sign * r) * np.exp(-2 * sign * x)


def _logistic_slope_numpy(x: np.ndarray, r: np.ndarray) -> np.ndarray:
    return r * _logistic_numpy(-x)


def _slope(name: str, numpy_rule: Rule, formula: Rule, bend: Rule) -> Primitive:
    """The slope of a function that saturates, from its argument `x` and its result `r`.

    From `r` alone it would cancel to zero in the tails. The slope's own derivative is `bend(r)`
    times itself, which counts the change in `r` too, so higher orders cost only products.
    """
    primitive = _function(name, INEXACT, numpy_rule, lambda t, s, x, r: mul(t, mul(s, bend(r))))
    primitive.decomposition = formula
    return primitive


def _gaussian(factor: float, x: Any) -> Any:
    return _times(factor, exp(neg(square(x))))


def _expm1_numpy(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.expm1(x)
    # Only `exp` knows infinities, and the array API wants a real part of +0 for either zero.
    return np.where((np.abs(x.real) < 1) & (x != 0), np.expm1(x), np.exp(x) - 1)


def _logistic_numpy(x: np.ndarray) -> np.ndarray:
    negative = x.real < 0
    small = np.exp(np.where(negative, x, -x) if x.dtype.kind == "c" else -np.abs(x))
    return np.where(negative, small, 1) / (1 + small)


def _log1p_numpy(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy forms 1 + x, which loses the real part of a small x.
    z = x.astype(np.complex128)
    shifted = z.copy()
    shifted.real += 1
    result = np.array(np.log(shifted))
    near = np.log1p(z.real * (2 + z.real) + z.imag * z.imag) / 2
    result.real = np.where(np.abs(z) < 0.5, near, result.real)
    return result


def _atan2_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.arctan2(x, y)
    return -1j * np.log((y + 1j * x) / np.sqrt(x * x + y * y))


def _pow_base_tangent(t: Any, r: Any, x: Any, y: Any) -> Any:
    # x ** 0 is constant, also at x = 0, where the general formula gives 0 * inf.
    zero = scalar_like(x, 0)
    exponent = select(bitwise_and(eq(y, zero), eq(x, zero)), zero, _plus(-1, y))
    if x.aval.kind == "f":  # below a negative power, the next may be out of range
        falls = lt(y, zero)
        t, exponent = div(t, select(falls, x, scalar_like(x, 1))), select(falls, y, exponent)
    return mul(t, mul(y, pow(x, exponent)))


def _pow_exponent_tangent(t: Any, r: Any, x: Any, y: Any) -> Any:
    zero = scalar_like(x, 0)
    is_flat = bitwise_or(eq(x, zero), bitwise_and(eq(x, scalar_like(x, math.inf)), eq(r, zero)))
    return mul(t, mul(r, log(select(is_flat, scalar_like(x, 1), x))))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

_tanh_slope_p = _slope("tanh_slope", _tanh_slope_numpy, _tanh_slope, lambda r: _times(-2, r))
_logistic_slope_p = _slope(
    "logistic_slope", _logistic_slope_numpy, _logistic_slope, lambda r: _plus(1, _times(-2, r))
)


def _sqrt_numpy(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.sqrt(x)
    # On Windows, NumPy's is wrong by a factor of two near the end of the range.
    is_huge = (np.abs(x) > 2.0**100) & np.isfinite(x)
    scaled = np.sqrt(np.where(is_huge, _scaled_parts(x, 0.0625), x))
    return np.where(is_huge, _scaled_parts(scaled, 4), scaled)


def _scaled_parts(z: np.ndarray, factor: float) -> np.ndarray:
    """Unlike a complex product, it keeps the signs of zeros."""
    result = np.array(z)
    result.real *= factor
    result.imag *= factor
    return result


sqrt_p = elementwise(
    "sqrt", INEXACT, _sqrt_numpy, lambda t, r, x: mul(t, div(scalar_like(r, 0.5), r))
)
rsqrt_p = _function(
    "rsqrt", INEXACT, lambda x: 1 / _sqrt_numpy(x), lambda t, r, x: mul(div(t, x), _times(-0.5, r))
)
cbrt_p = _function("cbrt", FLOAT, np.cbrt, lambda t, r, x: div(t, _times(3, square(r))))
pow_p = _function("pow", INEXACT, np.power, _pow_base_tangent, _pow_exponent_tangent)

exp_p = _function("exp", INEXACT, np.exp, lambda t, r, x: mul(t, r))
exp2_p = _function("exp2", INEXACT, np.exp2, lambda t, r, x: mul(t, _times(math.log(2), r)))
expm1_p = _function("expm1", INEXACT, _expm1_numpy, lambda t, r, x: mul(t, exp(x)))
log_p = _function("log", INEXACT, np.log, lambda t, r, x: div(t, x))
log1p_p = _function("log1p", INEXACT, _log1p_numpy, lambda t, r, x: div(t, _plus(1, x)))
logistic_p = _function(
    "logistic", INEXACT, _logistic_numpy, lambda t, r, x: mul(t, _logistic_slope_p.bind(x, r))
)

sin_p = _function("sin", INEXACT, np.sin, lambda t, r, x: mul(t, cos(x)))
cos_p = _function("cos", INEXACT, np.cos, lambda t, r, x: mul(t, neg(sin(x))))
tan_p = _function("tan", INEXACT, np.tan, _tan_tangent)
asin_p = _function("asin", INEXACT, np.arcsin, lambda t, r, x: mul(t, _asin_slope(x)))
acos_p = _function("acos", INEXACT, np.arccos, lambda t, r, x: mul(t, neg(_asin_slope(x))))
atan_p = _function("atan", INEXACT, np.arctan, _atan_tangent)
atan2_p = _function("atan2", INEXACT, _atan2_numpy)
atan2_p.jvp = _atan2_jvp

sinh_p = _function("sinh", INEXACT, np.sinh, lambda t, r, x: mul(t, cosh(x)))
cosh_p = _function("cosh", INEXACT, np.cosh, lambda t, r, x: mul(t, sinh(x)))
tanh_p = _function("tanh", INEXACT, np.tanh, lambda t, r, x: mul(t, _tanh_slope_p.bind(x, r)))
asinh_p = _function("asinh", INEXACT, np.arcsinh, _asinh_tangent)
acosh_p = _function(
    "acosh",
    INEXACT,
    np.arccosh,
    lambda t, r, x: mul(t, mul(rsqrt(_plus(-1, x)), rsqrt(_plus(1, x)))),
)
atanh_p = _function("atanh", INEXACT, np.arctanh, _atanh_tangent)

erf_p = _function(
    "erf",
    FLOAT,
    error_function.erf,
    lambda t, r, x: mul(t, _gaussian(_ERF_SLOPE, x)),
    size=_SLOW_IN_NUMPY,
)
erfc_p = _function(
    "erfc",
    FLOAT,
    error_function.erfc,
    lambda t, r, x: mul(t, _gaussian(-_ERF_SLOPE, x)),
    size=_SLOW_IN_NUMPY,
)
erf_inv_p = _function(
    "erf_inv",
    FLOAT,
    error_function.erf_inv,
    lambda t, r, x: mul(t, _times(1 / _ERF_SLOPE, exp(square(r)))),
    size=_SLOW_IN_NUMPY // 8,
)

sqrt: Function = approximated(sqrt_p, "The square root of each element.")
rsqrt: Function = approximated(rsqrt_p, "Elementwise `1 / sqrt(x)`.")
cbrt: Function = approximated(cbrt_p, "The real cube root of each element.")
exp: Function = approximated(exp_p, "Elementwise `e ** x`.")
exp2: Function = approximated(exp2_p, "Elementwise `2 ** x`.")
expm1: Function = approximated(expm1_p, "Elementwise `exp(x) - 1`, accurate for small `x`.")
log: Function = approximated(log_p, "The natural logarithm of each element.")
log1p: Function = approximated(log1p_p, "Elementwise `log(1 + x)`, accurate for small `x`.")
logistic: Function = approximated(logistic_p, "Elementwise `1 / (1 + exp(-x))`.")
sin: Function = approximated(sin_p, "The sine of each element.")
cos: Function = approximated(cos_p, "The cosine of each element.")
tan: Function = approximated(tan_p, "The tangent of each element.")
tanh: Function = approximated(tanh_p, "The hyperbolic tangent of each element.")
asin: Function = unary(asin_p, "The inverse sine of each element.")
acos: Function = unary(acos_p, "The inverse cosine of each element.")
atan: Function = unary(atan_p, "The inverse tangent of each element.")
atan2: Function = binary(
    atan2_p, "The inverse tangent of `x / y`, in the quadrant that their signs give."
)
sinh: Function = unary(sinh_p, "The hyperbolic sine of each element.")
cosh: Function = unary(cosh_p, "The hyperbolic cosine of each element.")
asinh: Function = unary(asinh_p, "The inverse hyperbolic sine of each element.")
acosh: Function = unary(acosh_p, "The inverse hyperbolic cosine of each element.")
atanh: Function = unary(atanh_p, "The inverse hyperbolic tangent of each element.")
erf: Function = unary(erf_p, "The error function of each element.")
erfc: Function = approximated(erfc_p, "Elementwise `1 - erf(x)`, accurate for large `x`.")
erf_inv: Function = unary(erf_inv_p, "The inverse of the error function.")


def pow(x: Any, y: Any) -> Array:
    """Elementwise `x ** y`, for an inexact `x` and a `y` of the same dtype or an integer one."""
    x, y = to_array(x), to_array(y)
    if y.aval.kind not in "iu" or x.aval.kind not in INEXACT:
        return pow_p.bind(x, y)
    power = pow_p.bind(x, convert(y, x.dtype, x.weak_type))
    if x.aval.kind == "c":
        return power
    # A large odd exponent becomes even as a float.
    is_odd = ne(bitwise_and(y, scalar_like(y, 1)), scalar_like(y, 0))
    return select(is_odd, copysign(power, x), power)
