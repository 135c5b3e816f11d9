"""Contractions: products of matrices, and their generalisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes, promotion
from wengert._impl.base.blas_gate import call_blas
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.primitive import builtin
from wengert._impl.core.trace import compose
from wengert._impl.ops.broadcasting import int_tuple
from wengert._impl.ops.convert import convert
from wengert._impl.ops.families import ORDERED, check_kind, check_same_dtype
from wengert._impl.ops.precision import Precision, canonicalize_precision, check_reduction_order  # noqa: F401
from wengert._impl.ops.scalars import cast, to_array, widen
from wengert._impl.ops.shape import inverse_permutation, transpose
from wengert._impl.transforms.jvp import defjvp
from wengert._impl.transforms.tangents import is_undefined_primal

# ((lhs contracting, rhs contracting), (lhs batch, rhs batch))
DotDimensionNumbers = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]

_LONGEST_SUM, _SHORTEST_BLOCK = 8192, 256  # terms that BLAS is given at once


def free_axes(rank: int, contracting: Sequence[int], batch: Sequence[int]) -> list[int]:
    """The axes of one operand that are neither summed over nor shared with the other."""
    return [axis for axis in range(rank) if axis not in contracting and axis not in batch]


def _sizes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _dot_shape(
    lhs: ShapedArray, rhs: ShapedArray, *, dimension_numbers: Any, preferred_element_type: Any
) -> ShapedArray:
    check_kind("dot_general", lhs, ORDERED)
    check_same_dtype("dot_general", (lhs, rhs))
    free: list[int] = []
    for side, x, contracting, batch in zip(("lhs", "rhs"), (lhs, rhs), *dimension_numbers):
        axes = (*contracting, *batch)
        if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
            raise TypeError(
                f"dot_general requires {side} dimension numbers to be distinct axes of the shape "
                f"{x.shape}, got contracting dimensions {contracting} and batch dimensions {batch}."
            )
        free += _sizes(x.shape, free_axes(x.ndim, contracting, batch))
    for role, (left, right) in zip(("contracting", "batch"), dimension_numbers):
        if _sizes(lhs.shape, left) != _sizes(rhs.shape, right):
            raise TypeError(
                f"dot_general requires {role} dimensions to have the same shape, got "
                f"{_sizes(lhs.shape, left)} and {_sizes(rhs.shape, right)}, "
                f"for operands of shapes {lhs.shape} and {rhs.shape}."
            )
    shape = (*_sizes(lhs.shape, dimension_numbers[1][0]), *free)
    dtype = lhs.dtype if preferred_element_type is None else preferred_element_type
    return shaped(shape, dtype, lhs.weak_type and rhs.weak_type and dtype == lhs.dtype)


@functools.lru_cache(maxsize=1024)
def _as_matmul(lhs: Shape, rhs: Shape, dimension_numbers: Any) -> tuple[Shape, ...]:
    """The axis order and then the shape that make each operand matrices, and the result's shape."""
    (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
    rows, columns = free_axes(len(lhs), lhs_sum, lhs_batch), free_axes(len(rhs), rhs_sum, rhs_batch)
    batch, depth = _sizes(lhs, lhs_batch), math.prod(_sizes(lhs, lhs_sum))
    return (
        (*lhs_batch, *rows, *lhs_sum),
        (*batch, math.prod(_sizes(lhs, rows)), depth),
        (*rhs_batch, *rhs_sum, *columns),
        (*batch, depth, math.prod(_sizes(rhs, columns))),
        (*batch, *_sizes(lhs, rows), *_sizes(rhs, columns)),
    )


def matmul_on_numpy(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """`np.matmul` of stacks of matrices, with a long inner axis summed in blocks.

    BLAS adds the terms of a thin product one after another, or as its threads happen to share them.
    """
    (m, depth), n = lhs.shape[-2:], rhs.shape[-1]
    block = max(_SHORTEST_BLOCK, 64 * min(m, n))  # so that there are few partial results
    if depth <= max(_LONGEST_SUM, block) or lhs.dtype.kind not in "fc":
        return call_blas(np.matmul, lhs, rhs)
    count = depth // block
    end = count * block
    left = lhs[..., :end].reshape(*lhs.shape[:-1], count, block).swapaxes(-2, -3)
    right = rhs[..., :end, :].reshape(*rhs.shape[:-2], count, block, n)
    total = np.add.reduce(
        call_blas(np.matmul, left, right), -3, np.promote_types(lhs.dtype, np.float64)
    )
    if end < depth:
        total += call_blas(np.matmul, lhs[..., end:], rhs[..., end:, :])
    return total.astype(lhs.dtype)


def _dot_numpy(lhs: Any, rhs: Any, *, dimension_numbers: Any, preferred_element_type: Any) -> Any:
    if preferred_element_type is None and lhs.dtype.char in "fd" and 0 < rhs.ndim <= 2:
        if dimension_numbers == (((lhs.ndim - 1,), (0,)), ((), ())) and lhs.ndim <= 2:
            if 1 < len(rhs) <= _LONGEST_SUM:
                return call_blas(np.matmul, lhs, rhs)
    lhs_order, lhs_shape, rhs_order, rhs_shape, shape = _as_matmul(
        lhs.shape, rhs.shape, dimension_numbers
    )
    if preferred_element_type is not None and preferred_element_type != lhs.dtype:
        lhs, rhs = cast(lhs, preferred_element_type), cast(rhs, preferred_element_type)
    lhs = widen(lhs).transpose(lhs_order).reshape(lhs_shape)
    rhs = widen(rhs).transpose(rhs_order).reshape(rhs_shape)
    return (lhs * rhs if lhs_shape[-1] == 1 else matmul_on_numpy(lhs, rhs)).reshape(shape)


def _pull_back(cotangent: Any, x: ShapedArray, other: Any, numbers: Any, side: int) -> Any:
    """The cotangent of operand number `side`, of type `x`."""
    (x_sum, other_sum), (x_batch, other_batch) = (pair[:: -1 if side else 1] for pair in numbers)
    x_free = free_axes(x.ndim, x_sum, x_batch)
    other_free = free_axes(other.ndim, other_sum, other_batch)
    start = len(x_batch) + (0 if side else len(x_free))
    contracting = (range(start, start + len(other_free)), other_free)
    batch = (range(len(x_batch)), other_batch)
    summed = [axis for _, axis in sorted(zip(other_sum, x_sum))]
    other = convert(other, cotangent.dtype, other.weak_type)
    # Of the two orders of the factors, take one whose result needs no transposition.
    order = [*x_batch, *summed, *x_free]
    if order == sorted(order):
        result = dot_general(other, cotangent, (contracting[::-1], batch[::-1]))
    else:
        result = dot_general(cotangent, other, (contracting, batch))
        result = transpose(result, inverse_permutation([*x_batch, *x_free, *summed]))
    return convert(result, x.dtype, x.weak_type)


def _dot_transpose(cotangent: Any, lhs: Any, rhs: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    if not is_undefined_primal(rhs):
        return [_pull_back(cotangent, lhs.aval, rhs, dimension_numbers, 0), None]
    if not is_undefined_primal(lhs):
        return [None, _pull_back(cotangent, rhs.aval, lhs, dimension_numbers, 1)]
    message = "This `dot_general` is not linear in its tangents, so it can't be transposed."
    raise TypeError(at_user_line(message))


def _dot_batch(operands: Any, axes: Any, *, dimension_numbers: Any, **params: Any) -> Any:
    (lhs, rhs), (lhs_axis, rhs_axis) = operands, axes

    def shift(dimensions: Shape, axis: int | None) -> Shape:
        return dimensions if axis is None else tuple(d + (d >= axis) for d in dimensions)

    (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = (
        map(shift, pair, axes) for pair in dimension_numbers
    )
    lhs_free = free_axes(lhs.ndim, lhs_sum, lhs_batch)
    if rhs_axis is None:
        axis = len(lhs_batch) + lhs_free.index(lhs_axis)
    elif lhs_axis is None:
        position = free_axes(rhs.ndim, rhs_sum, rhs_batch).index(rhs_axis)
        axis = len(lhs_batch) + len(lhs_free) + position
    else:
        lhs_batch, rhs_batch, axis = (lhs_axis, *lhs_batch), (rhs_axis, *rhs_batch), 0
    numbers = (lhs_sum, rhs_sum), (lhs_batch, rhs_batch)
    return dot_general_p.bind(lhs, rhs, dimension_numbers=numbers, **params), axis


dot_general_p = builtin(
    "dot_general",
    _dot_shape,
    numpy_rule=_dot_numpy,
    transpose=_dot_transpose,
    batch=_dot_batch,
    is_contraction=True,
)
defjvp(
    dot_general_p,
    lambda t, lhs, rhs, **params: dot_general_p.bind(t, rhs, **params),
    lambda t, lhs, rhs, **params: dot_general_p.bind(lhs, t, **params),
)


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: DotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> Array:
    """Multiply, and sum over pairs of contracting axes.

    `dimension_numbers` is ((lhs contracting, rhs contracting), (lhs batch, rhs batch)). The result
    has the batch axes, then the other axes of `lhs`, then those of `rhs`. `precision` is a hint:
    products always have the full precision of their dtype.
    """
    if reduction_order is not None:
        check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            dot_general,
            lhs,
            rhs,
            dimension_numbers,
            precision,
            preferred_element_type,
        )
    lhs, rhs = to_array(lhs), to_array(rhs)
    precision = canonicalize_precision(precision)
    (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = dimension_numbers
    numbers = (int_tuple(lhs_sum), int_tuple(rhs_sum)), (int_tuple(lhs_batch), int_tuple(rhs_batch))
    wanted = dtypes.check_user_dtype(preferred_element_type, "dot_general")
    return compose(
        "dot_general",
        lambda: _product(lhs, rhs, numbers, wanted),
        lhs,
        rhs,
        dimension_numbers=numbers,
        precision=precision,
        preferred_element_type=wanted,
        out_sharding=None,
    )


def _product(lhs: Any, rhs: Any, numbers: DotDimensionNumbers, wanted: Any) -> Any:
    dtype = lhs.aval.dtype
    if dtype != rhs.aval.dtype:
        dtype = _common(lhs, rhs) if wanted is None else _holding(lhs, rhs, wanted)
        lhs, rhs = convert(lhs, dtype, lhs.weak_type), convert(rhs, dtype, rhs.weak_type)
    # The primitive only ever widens within a kind; any other change is a cast.
    preferred = None
    if wanted is not None and wanted != dtype:
        kind, wanted_kind = dtypes.kind(dtype), dtypes.kind(wanted)
        if kind == wanted_kind and wanted.itemsize > dtype.itemsize:
            preferred = wanted
        elif _RANKS[wanted_kind] >= _RANKS.get(kind, 0) and kind != wanted_kind:
            lhs, rhs = convert(lhs, wanted), convert(rhs, wanted)
    result = dot_general_p.bind(
        lhs, rhs, dimension_numbers=numbers, preferred_element_type=preferred
    )
    return result if wanted is None or result.dtype == wanted else convert(result, wanted)


_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _holding(lhs: Any, rhs: Any, wanted: Any) -> Any:
    """A dtype for both operands. Eight-bit floats have no common type but the result's."""
    if min(lhs.dtype.itemsize, rhs.dtype.itemsize) == 1 and dtypes.kind(wanted) in "fc":
        return wanted
    return _common(lhs, rhs)


def _common(lhs: Any, rhs: Any) -> Any:
    return promotion.standard((lhs.dtype, lhs.weak_type), (rhs.dtype, rhs.weak_type))[0]


def dot(
    lhs: Any,
    rhs: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> Array:
    """The product of vectors or matrices, or with `dimension_numbers`, `dot_general`."""
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            dot,
            lhs,
            rhs,
            precision,
            preferred_element_type,
            dimension_numbers=dimension_numbers,
        )
    lhs, rhs = to_array(lhs), to_array(rhs)
    if dimension_numbers is None:
        if not (1 <= lhs.ndim <= 2 and 1 <= rhs.ndim <= 2 and lhs.shape[-1] == rhs.shape[0]):
            message = f"Incompatible shapes for dot: got {lhs.shape} and {rhs.shape}."
            raise ValueError(at_user_line(message))
        dimension_numbers = ((lhs.ndim - 1,), (0,)), ((), ())
    return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: Any, rhs: Any, precision: Any = None) -> Array:
    """Products of the matrices in the last two axes. The other axes must agree."""
    lhs, rhs = to_array(lhs), to_array(rhs)
    if lhs.ndim != rhs.ndim or lhs.ndim < 2:
        message = f"batch_matmul needs equal ranks of 2 or more, got {lhs.shape} and {rhs.shape}."
        raise ValueError(at_user_line(message))
    batch = range(lhs.ndim - 2)
    return dot_general(lhs, rhs, (((lhs.ndim - 1,), (rhs.ndim - 2,)), (batch, batch)), precision)
