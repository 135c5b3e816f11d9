"""Arithmetic. This module also offers the conversions, comparisons and bit operations.

A partial derivative takes the tangent `t`, the result `r` and the operands.
"""

from __future__ import annotations

import builtins
import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.callers import for_caller
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.trace import state
from wengert._impl.ops.barrier import stop_gradient, stop_gradient_p  # noqa: F401
from wengert._impl.ops.bitwise import (  # noqa: F401
    and_p,
    bitcast_convert_type,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    clz,
    clz_p,
    mulhi,
    mulhi_p,
    not_p,
    or_p,
    population_count,
    population_count_p,
    shift_left,
    shift_left_p,
    shift_right_arithmetic,
    shift_right_arithmetic_p,
    shift_right_logical,
    shift_right_logical_p,
    xor_p,
)
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.checks import check_divisor, wants_checks
from wengert._impl.ops.compare import (  # noqa: F401
    eq,
    eq_p,
    ge,
    ge_p,
    gt,
    gt_p,
    is_finite,
    is_finite_p,
    le,
    le_p,
    lt,
    lt_p,
    ne,
    ne_p,
    select,
    select_n,
    select_n_p,
)
from wengert._impl.ops.convert import (  # noqa: F401
    bitcast_convert_type_p,
    convert,
    convert_element_type,
    convert_element_type_p,
    convert_like,
)
from wengert._impl.ops.families import (
    COMPLEX,
    FLOAT,
    NUMBER,
    ORDERED,
    REAL,
    Function,
    binary,
    elementwise,
    stretch,
    unary,
    unbroadcast,
)
from wengert._impl.ops.scalars import scalar, scalar_like, to_array, widen  # noqa: F401
from wengert._impl.transforms.tangents import Zero, is_undefined_primal


def _check_linear(name: str, is_linear: bool) -> None:
    if not is_linear:
        message = f"This `{name}` is not linear in its tangents, so it can't be transposed."
        raise TypeError(at_user_line(message))


def _sub_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    result, (dx, dy) = sub(*primals), tangents
    tangent = dx if type(dy) is Zero else neg(dy) if type(dx) is Zero else sub(dx, dy)
    return result, stretch(tangent, result.shape)


def _sub_transpose(t: Any, x: Any, y: Any) -> list[Any]:
    return [unbroadcast(x, t), neg(unbroadcast(y, t)) if is_undefined_primal(y) else None]


def _mul_transpose(t: Any, x: Any, y: Any) -> list[Any]:
    _check_linear("mul", is_undefined_primal(x) != is_undefined_primal(y))
    if is_undefined_primal(x):
        return [unbroadcast(x, mul(t, y)), None]
    return [None, unbroadcast(y, mul(t, x))]


def _div_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    # The slope `x / y**2` is never formed: it can be out of range where the tangent is not.
    result, y, (dx, dy) = div_p.bind(*primals), primals[1], tangents
    if type(dx) is Zero:
        return result, mul(div_p.bind(dy, neg(y)), result)
    change = dx if type(dy) is Zero else sub(dx, mul(dy, result))
    return result, stretch(div_p.bind(change, y), result.shape)


def _div_transpose(t: Any, x: Any, y: Any) -> list[Any]:
    _check_linear("div", not is_undefined_primal(y))
    return [unbroadcast(x, div(t, y)), None]


def _div_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if dtypes.kind(x.dtype) in "fc":
        return np.true_divide(x, y)
    x, y = widen(x), widen(y)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _rem_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    remainder = np.fmod(widen(x), widen(y))
    return remainder if dtypes.kind(x.dtype) == "f" else np.where(y == 0, widen(x), remainder)


neg_p = elementwise(
    "neg", NUMBER, np.negative, lambda t, r, x: neg(t), transpose=lambda t, x: [neg(t)]
)
add_p = elementwise(
    "add",
    NUMBER,
    np.add,
    lambda t, r, x, y: t,
    lambda t, r, x, y: t,
    transpose=lambda t, x, y: [unbroadcast(x, t), unbroadcast(y, t)],
)
sub_p = elementwise("sub", NUMBER, np.subtract, jvp=_sub_jvp, transpose=_sub_transpose)
mul_p = elementwise(
    "mul",
    NUMBER,
    np.multiply,
    lambda t, r, x, y: mul(t, y),
    lambda t, r, x, y: mul(x, t),
    transpose=_mul_transpose,
)
# `x * y + z`, rounded once or twice as the processor prefers. The compiler never makes one out of
# a user's product and sum, because `a * a - b * b` would then not be zero for equal numbers.
multiply_add_p = elementwise(
    "multiply_add",
    FLOAT,
    lambda x, y, z: x * y + z,
    lambda t, r, x, y, z: mul(t, y),
    lambda t, r, x, y, z: mul(x, t),
    lambda t, r, x, y, z: t,
    decomposition=lambda x, y, z: add(mul(x, y), z),
)
div_p = elementwise("div", NUMBER, _div_numpy, jvp=_div_jvp, transpose=_div_transpose)
rem_p = elementwise(
    "rem",
    REAL,
    _rem_numpy,
    lambda t, r, x, y: t,
    lambda t, r, x, y: mul(t, round(div(sub(r, x), y))),
)

neg: Function = unary(neg_p, "Elementwise `-x`.")
add: Function = binary(add_p, "Elementwise `x + y`.")
sub: Function = binary(sub_p, "Elementwise `x - y`.")


def _divide(primitive: Primitive, x: Any, y: Any) -> Any:
    if not (isinstance(x, Array) and isinstance(y, Array)):
        x, y = to_array(x), to_array(y)
    result = state.trace.process_primitive(primitive, (x, y), {})
    if y.aval.kind != "f" and wants_checks():
        check_divisor(x, y)
    return result


@for_caller
def div(x: Any, y: Any) -> Array:
    """Elementwise `x / y`. Integers round toward zero, and `x / 0` has all bits set."""
    return _divide(div_p, x, y)


@for_caller
def rem(x: Any, y: Any) -> Array:
    """The remainder of `div`, with the sign of `x`. For integers, `rem(x, 0)` is `x`."""
    return _divide(rem_p, x, y)


def mul(x: Any, y: Any, *, out_dtype: Any = None) -> Array:
    """Elementwise `x * y`, computed in `out_dtype` if that is given."""
    if out_dtype is not None:
        x, y = convert_element_type(x, out_dtype), convert_element_type(y, out_dtype)
    elif not (isinstance(x, Array) and isinstance(y, Array)):
        x, y = to_array(x), to_array(y)
    return state.trace.process_primitive(mul_p, (x, y), {})


def reciprocal(x: Any) -> Array:
    """Elementwise `1 / x`."""
    return integer_pow(x, -1)


def _complex_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast(x, y).shape, dtypes.to_complex(x.dtype))
    result.real, result.imag = x, y
    return result


def _complex_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.itemsize < 4:
        raise TypeError(f"complex needs float32 or float64 parts, got {dtype}.")
    return dtypes.to_complex(dtype)


# A cotangent pairs with a tangent as Re(ct * t), without a conjugate: hence the minus signs.
real_p = elementwise(
    "real",
    COMPLEX,
    np.real,
    lambda t, r, x: real(t),
    result_dtype=dtypes.real_dtype,
    transpose=lambda t, x: [complex(t, scalar_like(t, 0))],
)
imag_p = elementwise(
    "imag",
    COMPLEX,
    np.imag,
    lambda t, r, x: imag(t),
    result_dtype=dtypes.real_dtype,
    transpose=lambda t, x: [complex(scalar_like(t, 0), neg(t))],
)
conj_p = elementwise(
    "conj", COMPLEX, np.conj, lambda t, r, x: conj(t), transpose=lambda t, x: [conj(t)]
)
complex_p = elementwise(
    "complex",
    FLOAT,
    _complex_numpy,
    lambda t, r, x, y: complex(t, scalar_like(t, 0)),
    lambda t, r, x, y: complex(scalar_like(t, 0), t),
    result_dtype=_complex_dtype,
    transpose=lambda t, x, y: [unbroadcast(x, real(t)), unbroadcast(y, neg(imag(t)))],
)

real: Function = unary(real_p, "The real part of each complex element.")
imag: Function = unary(imag_p, "The imaginary part of each complex element.")
complex: Function = binary(complex_p, "Elementwise `x + iy`, for real `x` and `y`.")


def conj(x: Any) -> Array:
    """The complex conjugate. The result is complex even if `x` is real."""
    x = to_array(x)
    return complex(x, scalar_like(x, 0)) if x.aval.kind == "f" else conj_p.bind(x)


def _abs_tangent(t: Any, r: Any, x: Any) -> Any:
    if x.aval.kind == "c":
        return real(mul(t, conj(sign(x))))
    return select(ge(x, scalar_like(x, 0)), t, neg(t))


def _sign_tangent(t: Any, r: Any, x: Any) -> Any:
    if x.aval.kind != "c":
        return None
    turn = imag(div(t, select(eq(x, scalar_like(x, 0)), scalar_like(x, 1), x)))
    return mul(r, complex(scalar_like(turn, 0), turn))


def _sign_numpy(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, x, np.sign(widen(x)).astype(x.dtype))


def _extremum_numpy(ufunc: np.ufunc, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """NumPy gives either of two zeros, but in IEEE's order the negative one is smaller."""
    result = ufunc(x, y)
    if dtypes.kind(x.dtype) != "f" or not np.count_nonzero(ties := x == y):
        return result
    return np.where(ties, np.where(np.signbit(x) == (ufunc is np.minimum), x, y), result)


_max_numpy = functools.partial(_extremum_numpy, np.maximum)
_min_numpy = functools.partial(_extremum_numpy, np.minimum)


def _extremum_tangent(t: Any, r: Any, x: Any, other: Any) -> Any:
    share = select(eq(other, r), scalar_like(r, 0.5), scalar_like(r, 1))
    return mul(t, select(eq(x, r), share, scalar_like(r, 0)))


def _copysign_tangent(t: Any, r: Any, x: Any, y: Any) -> Any:
    one = scalar_like(x, 1)
    return mul(t, mul(copysign(one, x), copysign(one, y)))


_EXTREMUM = (_extremum_tangent, lambda t, r, x, y: _extremum_tangent(t, r, y, x))

abs_p = elementwise("abs", "ifc", np.abs, _abs_tangent, result_dtype=dtypes.real_dtype)
sign_p = elementwise("sign", NUMBER, _sign_numpy, _sign_tangent)
max_p = elementwise("max", ORDERED, _max_numpy, *_EXTREMUM)
min_p = elementwise("min", ORDERED, _min_numpy, *_EXTREMUM)
copysign_p = elementwise("copysign", FLOAT, np.copysign, _copysign_tangent)
nextafter_p = elementwise("nextafter", FLOAT, np.nextafter, lambda t, r, x, y: t)

abs: Function = unary(abs_p, "The magnitude of each element.")
sign: Function = unary(sign_p, "Elementwise `x / abs(x)`. Zeros and NaN are returned as they are.")
max: Function = binary(
    max_p, "The larger of `x` and `y`, or NaN if either is. A tie shares the derivative."
)
min: Function = binary(
    min_p, "The smaller of `x` and `y`, or NaN if either is. A tie shares the derivative."
)
copysign: Function = binary(copysign_p, "The magnitude of `x` with the sign of `y`.")


def nextafter(x1: Any, x2: Any) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return nextafter_p.bind(x1, x2)


def _tangent_if(t: Any, first: Any, second: Any) -> Any:
    return select(bitwise_and(first, second), t, scalar_like(t, 0))


clamp_p = elementwise(
    "clamp",
    ORDERED,
    lambda low, x, high: _min_numpy(_max_numpy(low, x), high),
    lambda t, r, low, x, high: _tangent_if(t, gt(low, x), lt(low, high)),
    lambda t, r, low, x, high: _tangent_if(t, gt(x, low), lt(x, high)),
    lambda t, r, low, x, high: select(lt(high, max(x, low)), t, scalar_like(t, 0)),
    decomposition=lambda low, x, high: min(max(low, x), high),
)


def clamp(min: Any, x: Any, max: Any) -> Array:
    """`x`, limited to the range from `min` to `max`."""
    return clamp_p.bind(to_array(min), to_array(x), to_array(max))


class RoundingMethod(enum.IntEnum):
    """Where `round` takes a value that is halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def _round_numpy(x: np.ndarray, *, to_even: bool) -> np.ndarray:
    x = widen(x)
    if to_even:
        return np.rint(x)
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


floor_p = elementwise("floor", FLOAT, np.floor)
ceil_p = elementwise("ceil", FLOAT, np.ceil)
round_p = elementwise("round", FLOAT, _round_numpy)

floor: Function = unary(floor_p, "Round each element down to an integer.")
ceil: Function = unary(ceil_p, "Round each element up to an integer.")


def round(x: Any, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round each element to the nearest integer. Unlike in NumPy, halves go away from zero."""
    return round_p.bind(
        x, to_even=RoundingMethod(rounding_method) == RoundingMethod.TO_NEAREST_EVEN
    )


def _by_squaring(x: Any, exponent: int, multiply: Callable[[Any, Any], Any]) -> Any:
    if exponent == 1:
        return x
    half = _by_squaring(multiply(x, x), exponent // 2, multiply)
    return multiply(x, half) if exponent % 2 else half


def _integer_pow_numpy(x: np.ndarray, *, y: int) -> np.ndarray:
    power = _by_squaring(widen(x), builtins.abs(y), np.multiply) if y else np.ones_like(x)
    return 1 / power if y < 0 else power


def _integer_pow_decomposition(x: Any, *, y: int) -> Any:
    if x.aval.kind == "f" and x.dtype.itemsize < 4:
        wide = _integer_pow_decomposition(convert(x, np.dtype(np.float32)), y=y)
        return convert(wide, x.dtype, x.weak_type)
    power = _by_squaring(x, builtins.abs(y), mul) if y else full_like(x, 1)
    return div(scalar_like(x, 1), power) if y < 0 else power


def _integer_pow_tangent(t: Any, r: Any, x: Any, *, y: int) -> Any:
    if y < 0:  # a still lower power may be out of range
        return mul(div(t, x), mul(scalar_like(x, y), r))
    return mul(t, mul(scalar_like(x, y), integer_pow(x, y - 1))) if y else None


integer_pow_p = elementwise(
    "integer_pow",
    NUMBER,
    _integer_pow_numpy,
    _integer_pow_tangent,
    decomposition=_integer_pow_decomposition,
)
square_p = elementwise(
    "square",
    NUMBER,
    lambda x: x * x,
    lambda t, r, x: mul(t, mul(scalar_like(x, 2), x)),
    decomposition=lambda x: mul(x, x),
)

square: Function = unary(square_p, "Elementwise `x * x`.")


def integer_pow(x: Any, y: int) -> Array:
    """Elementwise `x ** y` for a fixed integer `y`, by repeated multiplication."""
    x, y = to_array(x), operator.index(y)
    if y < 0 and x.aval.kind in "iu":
        message = f"Integers cannot be raised to negative powers, got integer_pow({x.aval}, {y})."
        raise TypeError(at_user_line(message))
    return x if y == 1 and x.aval.kind in NUMBER else integer_pow_p.bind(x, y=y)


hooks.add = add
