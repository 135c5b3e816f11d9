"""Roots, powers, logarithms, trigonometry and the error function.

A partial derivative takes the tangent `t`, the result `r` and the operands.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert._impl.core.primitive import Primitive, Rule
from wengert._impl.ops import error_function
from wengert._impl.ops.elementwise import (
    add,
    bitwise_and,
    convert,
    copysign,
    div,
    eq,
    mul,
    ne,
    neg,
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
    return mul(_one_minus(x), _plus(1, x))


def _gaussian(factor: float, x: Any) -> Any:
    return _times(factor, exp(neg(square(x))))


def _expm1_numpy(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.expm1(x)
    return np.where(np.abs(x.real) < 1, np.expm1(x), np.exp(x) - 1)  # only `exp` knows infinities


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
    return mul(t, mul(y, pow(x, exponent)))


def _pow_exponent_tangent(t: Any, r: Any, x: Any, y: Any) -> Any:
    return mul(t, mul(r, log(select(eq(x, scalar_like(x, 0)), scalar_like(x, 1), x))))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

sqrt_p = elementwise("sqrt", INEXACT, np.sqrt, lambda t, r, x: mul(t, div(scalar_like(r, 0.5), r)))
rsqrt_p = _function(
    "rsqrt", INEXACT, lambda x: 1 / np.sqrt(x), lambda t, r, x: mul(t, _times(-0.5, div(r, x)))
)
cbrt_p = _function("cbrt", FLOAT, np.cbrt, lambda t, r, x: div(t, _times(3, square(r))))
pow_p = _function("pow", INEXACT, np.power, _pow_base_tangent, _pow_exponent_tangent)

exp_p = _function("exp", INEXACT, np.exp, lambda t, r, x: mul(t, r))
exp2_p = _function("exp2", INEXACT, np.exp2, lambda t, r, x: mul(t, _times(math.log(2), r)))
expm1_p = _function("expm1", INEXACT, _expm1_numpy, lambda t, r, x: mul(t, exp(x)))
log_p = _function("log", INEXACT, np.log, lambda t, r, x: div(t, x))
log1p_p = _function("log1p", INEXACT, _log1p_numpy, lambda t, r, x: div(t, _plus(1, x)))
logistic_p = _function(
    "logistic", INEXACT, _logistic_numpy, lambda t, r, x: mul(t, mul(r, _one_minus(r)))
)

sin_p = _function("sin", INEXACT, np.sin, lambda t, r, x: mul(t, cos(x)))
cos_p = _function("cos", INEXACT, np.cos, lambda t, r, x: mul(t, neg(sin(x))))
tan_p = _function("tan", INEXACT, np.tan, lambda t, r, x: mul(t, _plus(1, square(r))))
asin_p = _function("asin", INEXACT, np.arcsin, lambda t, r, x: mul(t, rsqrt(_one_minus_square(x))))
acos_p = _function(
    "acos", INEXACT, np.arccos, lambda t, r, x: mul(t, neg(rsqrt(_one_minus_square(x))))
)
atan_p = _function("atan", INEXACT, np.arctan, lambda t, r, x: div(t, _plus(1, square(x))))
atan2_p = _function(
    "atan2",
    INEXACT,
    _atan2_numpy,
    lambda t, r, x, y: mul(t, div(y, add(square(x), square(y)))),
    lambda t, r, x, y: mul(t, div(neg(x), add(square(x), square(y)))),
)

sinh_p = _function("sinh", INEXACT, np.sinh, lambda t, r, x: mul(t, cosh(x)))
cosh_p = _function("cosh", INEXACT, np.cosh, lambda t, r, x: mul(t, sinh(x)))
tanh_p = _function("tanh", INEXACT, np.tanh, lambda t, r, x: mul(t, _one_minus_square(r)))
asinh_p = _function(
    "asinh", INEXACT, np.arcsinh, lambda t, r, x: mul(t, rsqrt(_plus(1, square(x))))
)
acosh_p = _function(
    "acosh",
    INEXACT,
    np.arccosh,
    lambda t, r, x: mul(t, mul(rsqrt(_plus(-1, x)), rsqrt(_plus(1, x)))),
)
atanh_p = _function("atanh", INEXACT, np.arctanh, lambda t, r, x: div(t, _one_minus_square(x)))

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
erfc: Function = unary(erfc_p, "Elementwise `1 - erf(x)`, accurate for large `x`.")
erf_inv: Function = unary(erf_inv_p, "The inverse of the error function.")


def pow(x: Any, y: Any) -> Any:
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
