"""Contractions of operands that come in groups of varying size, or in blocks with scales."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops import elementwise as ops
from wengert._impl.ops.broadcasting import int_tuple
from wengert._impl.ops.dot import DotDimensionNumbers, dot_general, free_axes
from wengert._impl.ops.precision import check_reduction_order
from wengert._impl.ops.ragged import Ragged, ragged_product_p, total_dtype
from wengert._impl.ops.reduce import cummax, cumsum, reduce_sum
from wengert._impl.ops.scalars import scalar_like, to_array
from wengert._impl.ops.shape import (
    broadcast_in_dim,
    broadcast_to,
    reshape,
    transpose,
)


@dataclasses.dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """The axes of `dot_general`, the ragged axis of `lhs`, and the groups' axis of `rhs`."""

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __post_init__(self) -> None:
        numbers = tuple(tuple(map(int_tuple, pair)) for pair in self.dot_dimension_numbers)
        object.__setattr__(self, "dot_dimension_numbers", numbers)
        for name in ("lhs_ragged_dimensions", "rhs_group_dimensions"):
            object.__setattr__(self, name, int_tuple(getattr(self, name)))


def _ends(sizes: Any, lhs: Any, axis: int, outer: Sequence[int]) -> Any:
    """Where each group ends along `axis`, for each index of the `outer` axes."""
    leading = tuple(lhs.shape[a] for a in outer)
    if sizes.aval.kind not in "iu" or not sizes.ndim or sizes.shape[:-1] not in ((), leading):
        raise TypeError(
            at_user_line(
                "group_sizes must be a vector of integers, or one for each index of the axes "
                f"{tuple(outer)} of lhs, whose shape is {lhs.shape}; got {sizes.aval.str_short()}."
            )
        )
    sizes, last = ops.convert(sizes, dtypes.default_int()), sizes.ndim - 1
    inside = lambda x: ops.clamp(scalar_like(sizes, 0), x, scalar_like(sizes, lhs.shape[axis]))
    ends = cummax(inside(cumsum(inside(sizes), last)), last)
    ends = broadcast_to(ops.convert(ends, np.dtype(np.int32)), (*leading, sizes.shape[-1]))
    return reshape(ends, (math.prod(leading), sizes.shape[-1]))


def _grouped(x: Any, *groups: Sequence[int]) -> Any:
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return reshape(transpose(x, [axis for group in groups for axis in group]), shape)


def _by_groups(lhs: Any, rhs: Any, sizes: Any, numbers: RaggedDotDimensionNumbers) -> Any:
    (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = numbers.dot_dimension_numbers
    (axis,), groups = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    free = free_axes(lhs.ndim, lhs_sum, lhs_batch)
    columns = free_axes(rhs.ndim, (*rhs_sum, *groups), rhs_batch)
    among = free if groups else list(lhs_sum)
    place, of = among.index(axis), lambda x, axes: tuple(x.shape[a] for a in axes)
    outer, rows = (*lhs_batch, *among[:place]), among[place:]
    ends = _ends(sizes, lhs, axis, outer)
    ends = ops.mul(ends, scalar_like(ends, math.prod(of(lhs, rows[1:]))))
    shape = (*of(lhs, lhs_batch), *of(lhs, free), *of(rhs, columns))
    if not groups:
        other = _grouped(rhs, (*rhs_batch, *rhs_sum[:place]), rhs_sum[place:], columns)
        sums = ragged_product_p.bind(
            _grouped(lhs, outer, rows, free), other, ends, kind=Ragged.ROWS
        )
        leading = (math.prod(of(lhs, axes)) for axes in (lhs_batch, among[:place]))
        sums = reduce_sum(reshape(sums, (*leading, *sums.shape[1:])), (1,))
        return reshape(transpose(sums, (1, 0, 2, 3)), (ends.shape[1], *shape))
    if of(rhs, groups) != ends.shape[1:]:
        message = f"ragged_dot has {ends.shape[1]} group sizes for an rhs of shape {rhs.shape}."
        raise TypeError(at_user_line(message))
    kind = Ragged.TRANSPOSES if rhs.ndim - 1 in rhs_sum else Ragged.MATRICES
    axes = (rhs_sum, columns) if kind is Ragged.MATRICES else (columns, rhs_sum)
    other = _grouped(rhs, rhs_batch, groups, *axes)
    batch, count, *matrix = other.shape
    repeats = math.prod(of(lhs, among[:place])) if batch != 1 else 1
    other = broadcast_to(
        reshape(other, (batch, 1, count, *matrix)), (batch, repeats, count, *matrix)
    )
    other = reshape(other, (batch * repeats, count, *matrix))
    return reshape(
        ragged_product_p.bind(_grouped(lhs, outer, rows, lhs_sum), other, ends, kind=kind), shape
    )


def ragged_dot_general(
    lhs: Any,
    rhs: Any,
    group_sizes: Any,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Any = None,
    out_sharding: Any = None,
    *,
    reduction_order: str | None = None,
) -> Array:
    """`dot_general`, where one axis of `lhs` is cut into consecutive groups of `group_sizes`.

    If that is a free axis, each group meets its own slice of `rhs`. If it is contracted, the result
    has a leading axis with each group's sum. Rows past the last group give zeros.
    """
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            ragged_dot_general,
            lhs,
            rhs,
            group_sizes,
            ragged_dot_dimension_numbers,
            precision,
            preferred_element_type,
            group_offset,
        )
    if group_offset is not None:
        raise NotImplementedError(at_user_line("ragged_dot does not support group_offset."))
    lhs, rhs, sizes = map(to_array, (lhs, rhs, group_sizes))
    numbers = ragged_dot_dimension_numbers
    (lhs_sum, rhs_sum), (lhs_batch, rhs_batch) = contracting, batch = numbers.dot_dimension_numbers
    ragged, groups = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    free = free_axes(lhs.ndim, lhs_sum, lhs_batch)
    if len(ragged) != 1 or not 0 <= ragged[0] < lhs.ndim or len(groups) != (ragged[0] in free):
        raise TypeError(
            at_user_line(
                "ragged_dot_general needs one ragged axis of lhs, and a group axis of rhs exactly "
                f"if the ragged one is free; got {numbers}."
            )
        )
    options = precision, preferred_element_type
    if ragged[0] in lhs_batch:
        return dot_general(lhs, rhs, (contracting, batch), *options)
    # A dense product says whether the operands fit, and what the result's dtype is.
    avals = [lhs.aval, rhs.aval]
    dense = stage_closed(lambda x, y: [dot_general(x, y, (contracting, batch), *options)], avals)
    (result,) = dense.out_avals
    is_wide_enough = lhs.dtype == rhs.dtype and total_dtype(lhs.dtype) == total_dtype(result.dtype)
    lhs, rhs = (
        x if is_wide_enough else ops.convert(x, total_dtype(result.dtype)) for x in (lhs, rhs)
    )
    return ops.convert(_by_groups(lhs, rhs, sizes, numbers), result.dtype, result.weak_type)


def ragged_dot(
    lhs: Any,
    rhs: Any,
    group_sizes: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    group_offset: Any = None,
    out_sharding: Any = None,
    *,
    reduction_order: str | None = None,
) -> Array:
    """Multiply each consecutive group of rows of `lhs` (m, k) by its matrix in `rhs` (g, k, n)."""
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            ragged_dot,
            lhs,
            rhs,
            group_sizes,
            precision,
            preferred_element_type,
            group_offset,
        )
    numbers = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
    return ragged_dot_general(
        lhs, rhs, group_sizes, numbers, precision, preferred_element_type, group_offset
    )


def _scaled(x: Any, scale: Any, dtype: Any) -> Any:
    x = ops.convert(x, dtype)
    if scale is None:
        return x
    scale = ops.convert(scale, dtype)
    if scale.ndim != x.ndim or any(not m or n % m for n, m in zip(x.shape, scale.shape)):
        message = f"Scales of shape {scale.shape} don't divide an operand of shape {x.shape}."
        raise TypeError(at_user_line(message))
    blocks = [size for n, m in zip(x.shape, scale.shape) for size in (m, n // m)]
    return ops.mul(x, reshape(broadcast_in_dim(scale, blocks, range(0, len(blocks), 2)), x.shape))


def scaled_dot(
    lhs: Any,
    rhs: Any,
    *,
    lhs_scale: Any = None,
    rhs_scale: Any = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: Any = None,
) -> Array:
    """A contraction of operands in which each block of elements shares a scale.

    By default it is a batched product of matrices, whose result is bfloat16.
    """
    result_dtype = "bfloat16" if preferred_element_type is None else preferred_element_type
    dtype = np.dtype(
        np.float64 if dtypes.canonicalize_dtype(result_dtype) == np.float64 else np.float32
    )
    lhs, rhs = _scaled(lhs, lhs_scale, dtype), _scaled(rhs, rhs_scale, dtype)
    if dimension_numbers is None:
        batch = range(lhs.ndim - 2)
        dimension_numbers = ((lhs.ndim - 1,), (rhs.ndim - 2,)), (batch, batch)
    return dot_general(lhs, rhs, dimension_numbers, preferred_element_type=result_dtype)
