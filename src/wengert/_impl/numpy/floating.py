"""Rounding, classifying and taking apart floating-point and complex numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.eager import fused_when_large
from wengert._impl.library.vocabulary import at_least_single
from wengert._impl.numpy.arithmetic import FUSION_SIZE, absolute, clip
from wengert._impl.numpy.axes import static_int
from wengert._impl.numpy.elementwise import binary, refuse_kinds
from wengert._impl.numpy.exact_integers import difference
from wengert._impl.numpy.promotion import (
    NDArray,
    convert,
    ensure_array,
    ensure_arrays,
    promote_args,
    promote_args_inexact,
    promote_dtypes_inexact,
    promote_shapes,
    refuse_out,
)
from wengert._impl.numpy.selection import pick, where_selected
from wengert._impl.ops import elementwise as ops, transcendental
from wengert._impl.ops.broadcasting import full_like

_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)


def real(val: ArrayLike, /) -> NDArray:
    """The real part of each element."""
    x = ensure_array("real", val)
    return ops.real_p.bind(x) if x.aval.kind == "c" else x


def imag(val: ArrayLike, /) -> NDArray:
    """The imaginary part of each element."""
    x = ensure_array("imag", val)
    return ops.imag_p.bind(x) if x.aval.kind == "c" else full_like(x, 0)


def conjugate(x: ArrayLike, /) -> NDArray:
    """The complex conjugate of each element."""
    x = ensure_array("conjugate", x)
    return ops.conj_p.bind(x) if x.aval.kind == "c" else x


def angle(z: ArrayLike, deg: bool = False) -> NDArray:
    """The angle of each element from the positive real axis, in radians or in degrees."""
    (z,) = promote_args_inexact("angle", z)
    radians = transcendental.atan2_p.bind(imag(z), real(z))
    return convert(radians * (180 / math.pi) if deg else radians, radians.dtype)


def iscomplex(x: ArrayLike) -> NDArray:
    """Whether each element has an imaginary part other than zero."""
    return imag(x) != 0


def isreal(x: ArrayLike) -> NDArray:
    """Whether each element's imaginary part is zero."""
    return imag(x) == 0


def isnan(x: ArrayLike, /) -> NDArray:
    """Whether each element is NaN."""
    x = ensure_array("isnan", x)
    return x != x


def isfinite(x: ArrayLike, /) -> NDArray:
    """Whether each element is neither infinite nor NaN."""
    x = ensure_array("isfinite", x)
    if x.aval.kind == "c":
        return isfinite(real(x)) & isfinite(imag(x))
    return ops.is_finite_p.bind(x) if x.aval.kind == "f" else full_like(x, True, _BOOL)


def isinf(x: ArrayLike, /) -> NDArray:
    """Whether each element is infinite."""
    x = ensure_array("isinf", x)
    if x.aval.kind == "c":
        return isinf(real(x)) | isinf(imag(x))
    return absolute(x) == math.inf if x.aval.kind == "f" else full_like(x, False, _BOOL)


def _real_only(name: str, x: ArrayLike, out: None = None) -> NDArray:
    refuse_out(name, out)
    x = ensure_array(name, x)
    if x.aval.kind == "c":
        raise ValueError(f"{name} is not well defined for complex values.")
    return x


def isposinf(x: ArrayLike, /, out: None = None) -> NDArray:
    """Whether each element is positive infinity."""
    return _real_only("isposinf", x, out) == math.inf


def isneginf(x: ArrayLike, /, out: None = None) -> NDArray:
    """Whether each element is negative infinity."""
    return _real_only("isneginf", x, out) == -math.inf


def _bits(x: Any) -> NDArray:
    return ops.bitcast_convert_type_p.bind(x, new_dtype=np.dtype(f"int{8 * x.itemsize}"))


def signbit(x: ArrayLike, /) -> NDArray:
    """Whether each element's sign bit is set, as it is for -0.0."""
    x = _real_only("signbit", x)
    return (_bits(x if x.itemsize > 1 else at_least_single(x)) if x.aval.kind == "f" else x) < 0


copysign = binary(
    "copysign",
    ops.copysign_p,
    "f",
    "The magnitude of `x` with the sign of `y`.",
    promote=promote_args_inexact,
)
nextafter = binary(
    "nextafter",
    ops.nextafter_p,
    "f",
    "The float that follows `x` in the direction of `y`.",
    promote=promote_args_inexact,
)


def spacing(x: ArrayLike, /) -> NDArray:
    """The signed distance from each element to the next float away from zero.

    For float16 it is the distance to the next larger float, as it is in NumPy.
    """
    (x,) = promote_args_inexact("spacing", _real_only("spacing", x))
    up = convert(math.inf, x.dtype)
    if x.dtype == np.float16:
        return convert(pick(isinf(x), math.nan, nextafter(x, up) - x), x.dtype)
    return convert(nextafter(x, pick(x < 0, -up, up)) - x, x.dtype)


def floor(x: ArrayLike, /) -> NDArray:
    """Round down. Integers stay integers."""
    x = ensure_array("floor", x)
    return x if x.aval.kind in "biu" else ops.floor_p.bind(x)


def ceil(x: ArrayLike, /) -> NDArray:
    """Round up. Integers stay integers."""
    x = ensure_array("ceil", x)
    return x if x.aval.kind in "biu" else ops.ceil_p.bind(x)


def trunc(x: ArrayLike) -> NDArray:
    """Round towards zero. Integers stay integers."""
    x = ensure_array("trunc", x)
    return x if x.aval.kind in "biu" else pick(x < 0, ceil(x), floor(x))


def rint(x: ArrayLike, /) -> NDArray:
    """Round to the nearest whole number, as a float; halves go to the even one."""
    x = ensure_array("rint", x)
    if x.aval.kind == "c":
        return ops.complex_p.bind(rint(real(x)), rint(imag(x)))
    if x.aval.kind in "biu":
        return convert(x, dtypes.default_float())
    return ops.round_p.bind(x, to_even=True)


def _round_integers(x: Any, unit: int) -> NDArray:
    if unit > dtypes.iinfo(x.dtype).max:
        return x * 0
    quotient, rest = divmod(x, unit)
    upward = (rest > unit // 2) | ((rest == unit // 2) & (quotient & 1 == 1))
    return pick(upward, quotient + 1, quotient) * unit


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> NDArray:
    """Round to a number of decimals; halves go to the even digit."""
    refuse_out("round", out)
    x, decimals = ensure_array("round", a), static_int(decimals, "the number of decimals")
    if x.aval.kind == "b":
        raise ValueError("round does not accept dtype bool.")
    if x.aval.kind == "c":
        return ops.complex_p.bind(round(real(x), decimals), round(imag(x), decimals))
    if x.aval.kind in "iu":
        return x if decimals >= 0 else _round_integers(x, 10**-decimals)
    if decimals == 0:
        return rint(x)
    wide, scale = at_least_single(x), 10.0 ** min(abs(decimals), 308)
    if -decimals > math.log10(np.finfo(wide.dtype).max):
        return pick(isfinite(x), x * 0, x)
    rounded = rint(wide * scale) / scale if decimals > 0 else rint(wide / scale) * scale
    # A value too large to be scaled has no such decimals to lose.
    return convert(pick(isfinite(rounded), rounded, wide), x.dtype, x.weak_type)


def modf(x: ArrayLike, /, out: None = None) -> tuple[NDArray, NDArray]:
    """The fractional and the whole part of each element, both with its sign."""
    refuse_out("modf", out)
    (x,) = promote_args_inexact("modf", x)
    whole = trunc(x)
    return pick(x == whole, copysign(0, x), x - whole), whole


def _power_of_two(exponent: Any, dtype: Any) -> NDArray:
    """Exactly 2 ** exponent, for exponents of normal numbers."""
    info = np.finfo(dtype)
    biased = convert(exponent, np.dtype(f"int{info.bits}")) + (info.maxexp - 1)
    return ops.bitcast_convert_type_p.bind(biased << int(info.nmant), new_dtype=dtype)


@fused_when_large(FUSION_SIZE)
def _scaled(x: Any, exponent: Any) -> NDArray:
    """x * 2 ** exponent, in three steps that each have a normal factor, rounding only once."""
    wide = at_least_single(x)
    info = np.finfo(wide.dtype)
    lowest, highest = int(info.minexp), int(info.maxexp) - 1
    last = clip(exponent, lowest, highest)
    middle = clip(exponent - last, lowest, highest)
    first = clip(exponent - last - middle, lowest, highest)
    for step in (first, middle, last):
        wide = wide * _power_of_two(step, wide.dtype)
    return convert(wide, x.dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """`x1 * 2 ** x2`, exactly, for integers `x2`."""
    x, exponent = promote_shapes("ldexp", *ensure_arrays("ldexp", x1, x2))
    if x.aval.kind == "c" or exponent.aval.kind in "fc":
        raise ValueError(f"ldexp is not supported for dtypes {x.dtype} and {exponent.dtype}.")
    if exponent.itemsize >= 4:
        exponent = clip(exponent, 0 if exponent.aval.kind == "u" else -(1 << 16), 1 << 16)
    return _scaled(promote_dtypes_inexact(x)[0], convert(exponent, _INT32))


def frexp(x: ArrayLike, /) -> tuple[NDArray, NDArray]:
    """A mantissa of magnitude in [0.5, 1) and an exponent, with `x = mantissa * 2 ** exponent`."""
    (x,) = promote_args_inexact("frexp", x)
    refuse_kinds("frexp", "c", x)
    wide = absolute(at_least_single(x))
    info = np.finfo(wide.dtype)
    digits = int(info.nmant)
    subnormal = wide < float(info.tiny)
    biased = convert(_bits(pick(subnormal, wide * 2.0**digits, wide)) >> digits, _INT32)
    exponent = pick(subnormal, biased - digits, biased) - (int(info.maxexp) - 2)
    exponent = pick(isfinite(x) & (x != 0), exponent, 0)
    return _scaled(x, -exponent), exponent


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> NDArray:
    """Replace NaNs and infinities, by default with zero and the largest floats.

    `copy` is a hint without effect: the argument is never changed.
    """
    x = ensure_array("nan_to_num", x)
    if x.aval.kind == "c":
        parts = (nan_to_num(part(x), copy, nan, posinf, neginf) for part in (real, imag))
        return ops.complex_p.bind(*parts)
    if x.aval.kind != "f":
        return x
    largest = float(dtypes.finfo(x.dtype).max)
    result = where_selected(isnan(x), convert(nan, x.dtype), x)
    for test, given, default in ((isposinf, posinf, largest), (isneginf, neginf, -largest)):
        result = where_selected(
            test(x), convert(default if given is None else given, x.dtype), result
        )
    return result


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> NDArray:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = promote_args("isclose", a, b)
    if a.aval.kind == "k":
        return a == b
    given, (a, b) = (a, b), promote_dtypes_inexact(a, b)
    distance, magnitude = absolute(difference(*given, a.dtype)), absolute(b)
    tolerance = convert(atol, magnitude.dtype) + convert(rtol, magnitude.dtype) * magnitude
    close = ((distance <= tolerance) & isfinite(a) & isfinite(b)) | (given[0] == given[1])
    return close | (isnan(a) & isnan(b)) if equal_nan else close
