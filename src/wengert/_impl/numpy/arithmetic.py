"""Elementwise arithmetic: sums, products, quotients, powers and extrema."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.callers import for_caller
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.core.eager import fused_when_large
from wengert._impl.numpy.elementwise import binary, refuse_kinds
from wengert._impl.numpy.exact_integers import promote_saturating
from wengert._impl.numpy.promotion import (
    NDArray,
    convert,
    ensure_array,
    ensure_arrays,
    promote_args,
    promote_args_inexact,
    promote_args_numeric,
    promote_shapes,
)
from wengert._impl.numpy.selection import pick
from wengert._impl.ops import elementwise as ops, transcendental
from wengert._impl.ops.checks import check_divisor, wants_checks
from wengert._impl.ops.compare import select_n_p
from wengert._impl.ops.scalars import scalar_like

# From this many elements, a composite of cheap operations is worth compiling when it is eager.
FUSION_SIZE = 1 << 18

add = binary("add", ops.add_p, "iufc", "Add, element by element.", otherwise=ops.or_p.bind)
subtract = binary("subtract", ops.sub_p, "iufc", "Subtract, element by element.")
multiply = binary(
    "multiply",
    ops.mul_p,
    "iufc",
    "Multiply, element by element. Unlike in NumPy, False times NaN or infinity is 0.",
    otherwise=ops.and_p.bind,
    with_mask=lambda mask, x: select_n_p.bind(mask, scalar_like(x, 0), x),
)
true_divide = binary(
    "true_divide",
    ops.div_p,
    "fc",
    "Divide, element by element. Integers give floats.",
    promote=promote_args_inexact,
)
maximum = binary(
    "maximum",
    ops.max_p,
    "biufc",
    "The larger of each pair, or NaN if either is.",
    promote=promote_saturating,
)
minimum = binary(
    "minimum",
    ops.min_p,
    "biufc",
    "The smaller of each pair, or NaN if either is.",
    promote=promote_saturating,
)


def negative(x: ArrayLike, /) -> NDArray:
    """Each element with its sign changed."""
    return ops.neg_p.bind(ensure_array("negative", x))


def positive(x: ArrayLike, /) -> NDArray:
    """The elements as they are."""
    x = ensure_array("positive", x)
    refuse_kinds("positive", "k", x)
    return x


def absolute(x: ArrayLike, /) -> NDArray:
    """The magnitude of each element."""
    x = ensure_array("absolute", x)
    return x if x.aval.kind in "bu" else ops.abs_p.bind(x)


def fabs(x: ArrayLike, /) -> NDArray:
    """The magnitude of each real element, as a float."""
    (x,) = promote_args_inexact("fabs", x)
    refuse_kinds("fabs", "c", x)
    return ops.abs_p.bind(x)


def sign(x: ArrayLike, /) -> NDArray:
    """-1, 0 or 1 for each real element, and `x / abs(x)` for a complex one."""
    return ops.sign_p.bind(ensure_array("sign", x))


def square(x: ArrayLike, /) -> NDArray:
    """Each element times itself."""
    if not (isinstance(x, Array) and x.aval.kind == "f"):
        (x,) = promote_args_numeric("square", x)
    return ops.square(x)


def reciprocal(x: ArrayLike, /) -> NDArray:
    """One over each element, as a float."""
    return true_divide(1, *promote_args_inexact("reciprocal", x))


def fmax(x1: ArrayLike, x2: ArrayLike) -> NDArray:
    """The larger of each pair, ignoring a NaN."""
    x1, x2 = promote_args("fmax", x1, x2)
    return pick((x1 > x2) | (x2 != x2), x1, x2)


def fmin(x1: ArrayLike, x2: ArrayLike) -> NDArray:
    """The smaller of each pair, ignoring a NaN."""
    x1, x2 = promote_args("fmin", x1, x2)
    return pick((x1 < x2) | (x2 != x2), x1, x2)


def clip(
    arr: ArrayLike | None = None,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    a: ArrayLike | None = None,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> NDArray:
    """Limit values to a range; `max` wins if it is below `min`. The last three are older names."""
    if any(
        new is not None and old is not None for new, old in ((arr, a), (min, a_min), (max, a_max))
    ):
        raise TypeError("clip got one argument under both its current name and its older one.")
    if arr is None and a is None:
        raise ValueError("No input was provided to the clip function.")
    x = ensure_array("clip", a if arr is None else arr)
    low, high = a_min if min is None else min, a_max if max is None else max
    x = x if low is None else maximum(low, x)
    x = x if high is None else minimum(high, x)
    if x.aval.kind == "c":
        raise ValueError("Complex values have no ordering and cannot be clipped.")
    return x


def _division_operands(name: str, x: ArrayLike, y: ArrayLike) -> list[NDArray]:
    x, y = promote_args_numeric(name, x, y)
    refuse_kinds(name, "ck", x, y)
    if y.aval.kind != "f" and wants_checks():
        check_divisor(x, y)
    return [x, y]


@for_caller
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """The remainder with the sign of `x1`. For integers, it is 0 where `x2` is."""
    x1, x2 = _division_operands("fmod", x1, x2)
    return ops.rem_p.bind(x1, x2 if x2.aval.kind == "f" else pick(x2 == 0, 1, x2))


def _on_wrong_side(rest: Any, divisor: Any) -> NDArray:
    """Where truncating division differs from division that rounds down."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@fused_when_large(FUSION_SIZE)
def _remainder(x: Any, y: Any) -> NDArray:
    rest = fmod(x, y)
    return rest if x.aval.kind == "u" else pick(_on_wrong_side(rest, y), rest + y, rest)


@for_caller
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """The remainder with the sign of `x2`, as Python's `%` gives it."""
    return _remainder(*_division_operands("remainder", x1, x2))


@fused_when_large(FUSION_SIZE)
def _floor_divide(x: Any, y: Any) -> NDArray:
    if x.aval.kind == "u":
        return ops.div_p.bind(x, y)
    rest = ops.rem_p.bind(x, y)
    if x.aval.kind == "i":
        quotient = ops.div_p.bind(x, y)
        return pick((rest != 0) & (sign(x) != sign(y)), quotient - 1, quotient)
    # Without the remainder, the quotient is a whole number but for rounding.
    quotient = pick(y == 0, x, x - rest) / y
    return ops.round_p.bind(pick(_on_wrong_side(rest, y), quotient - 1, quotient), to_even=False)


@for_caller
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """Divide and round down, as Python's `//` does."""
    return _floor_divide(*_division_operands("floor_divide", x1, x2))


@for_caller
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[NDArray, NDArray]:
    """`floor_divide` and `remainder` together."""
    x1, x2 = _division_operands("divmod", x1, x2)
    return _floor_divide(x1, x2), _remainder(x1, x2)


@fused_when_large(FUSION_SIZE >> 4)
def _power_by_squaring(base: Any, exponent: Any) -> NDArray:
    """Integer powers, which wrap around. A negative exponent gives the truncated quotient."""
    result, factor = pick(exponent & 1 == 1, base, 1), base
    for bit in range(1, dtypes.itemsize_bits(base.dtype)):
        factor = factor * factor
        result = pick((exponent >> bit) & 1 == 1, result * factor, result)
    if base.aval.kind == "u":
        return result
    return pick((exponent < 0) & (absolute(base) != 1), 0, result)


def power(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """`x1` to the power `x2`. A Python or NumPy integer exponent becomes multiplications."""
    if isinstance(x2, int | np.integer):
        if not (isinstance(x1, Array) and x1.aval.kind == "f"):
            (x1,) = promote_args_numeric("power", x1)
        return ops.integer_pow(x1, operator.index(x2))
    if isinstance(x2, Array | np.ndarray) and dtypes.kind(x2.dtype) in "iu":
        base, exponent = promote_shapes("power", *ensure_arrays("power", x1, x2))
        if base.aval.kind in "fc":
            # Kept as integers, large odd exponents stay odd.
            result = transcendental.pow(base, exponent)
            return convert(result, base.dtype, base.weak_type and exponent.weak_type)
    x1, x2 = promote_args_numeric("power", x1, x2)
    if x1.aval.kind in "iu":
        return convert(_power_by_squaring(x1, x2), x1.dtype)
    return transcendental.pow_p.bind(x1, x2)


def float_power(x: ArrayLike, y: ArrayLike, /) -> NDArray:
    """`x` to the power `y`, as a float."""
    return transcendental.pow_p.bind(*promote_args_inexact("float_power", x, y))


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """The step function: 0 below zero, 1 above it, and `x2` at it."""
    x1, x2 = promote_args_inexact("heaviside", x1, x2)
    refuse_kinds("heaviside", "c", x1, x2)
    return pick(x1 < 0, 0, pick(x1 > 0, 1, pick(x1 == 0, x2, x1)))
