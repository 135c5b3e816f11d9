"""Boxes of a fixed size at positions that are data."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base.callers import for_caller
from wengert._impl.core.array import Array, as_array
from wengert._impl.core.avals import Shape, ShapedArray, canonicalize_shape, shaped
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.ops import shape as shapes
from wengert._impl.ops.checks import check_index, wants_checks
from wengert._impl.ops.convert import convert
from wengert._impl.ops.families import canonicalize_axis
from wengert._impl.ops.index import (
    as_index,
    axis_iota,
    clamp_index,
    filled,
    permute,
    put_at,
    take_at,
    window_indices,
    with_rank,
    wrap_negative,
    zero_of,
)
from wengert._impl.transforms.batching import Axis, batch_size, place_batch
from wengert._impl.transforms.jvp import defjvp
from wengert._impl.transforms.tangents import UndefinedPrimal, instantiate_zeros


def _check_box(name: str, x: ShapedArray, starts: Sequence[ShapedArray], sizes: Shape) -> None:
    if len(sizes) != x.ndim or any(not 0 <= n <= limit for n, limit in zip(sizes, x.shape)):
        raise TypeError(
            f"{name} needs a size for each axis, from zero up to the operand's, got sizes {sizes} "
            f"for operand shape {x.shape}."
        )
    if len(starts) != x.ndim or any(start.ndim or start.kind not in "iu" for start in starts):
        raise TypeError(
            f"{name} needs a scalar integer start for each of {x.ndim} axes, got "
            f"{', '.join(start.str_short() for start in starts)}."
        )


def _box(shape: Shape, starts: Sequence[np.ndarray], sizes: Shape) -> tuple[Any, ...]:
    corner = [max(min(int(start), n - size), 0) for start, n, size in zip(starts, shape, sizes)]
    return (*(slice(start, start + size) for start, size in zip(corner, sizes)), ...)


def _slice_shape(x: ShapedArray, *starts: ShapedArray, slice_sizes: Shape) -> ShapedArray:
    _check_box("dynamic_slice", x, starts, slice_sizes)
    return x.with_shape(slice_sizes)


def _slice_transpose(cotangent: Any, x: Any, *starts: Any, slice_sizes: Shape) -> list[Any]:
    zeros = filled(x.aval.shape, zero_of(cotangent))
    return [dynamic_update_slice_p.bind(zeros, cotangent, *starts), *[None] * len(starts)]


def _batched_boxes(
    shape: Shape, starts: Sequence[Any], sizes: Shape, batch: int
) -> tuple[list[Any], list[int], list[int]]:
    """For an operand with the batch first: indices, their axes, and the gathered axes' order."""
    partial = [axis for axis, n in enumerate(shape) if sizes[axis] != n]
    indices = [axis_iota(batch, 0, 1 + len(partial))]
    if partial:
        corner = [
            with_rank(clamp_index(as_index(starts[a], shape[a]), shape[a] - sizes[a]), 1)
            for a in partial
        ]
        indices += window_indices(corner, [sizes[axis] for axis in partial])
    axes = [0, *(axis + 1 for axis in partial)]
    return indices, axes, axes + [axis for axis in range(len(shape) + 1) if axis not in axes]


def _inserted(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position:])


def _slice_batch(args: Sequence[Any], batch_axes: Sequence[Axis], *, slice_sizes: Shape) -> Any:
    (x, *starts), axis, size = args, batch_axes[0], batch_size(args, batch_axes)
    if axis is not None and all(other is None for other in batch_axes[1:]):
        starts, sizes = [*_inserted(starts, axis, 0)], _inserted(slice_sizes, axis, size)
        return dynamic_slice_p.bind(x, *starts, slice_sizes=sizes), axis
    # A shared operand gets a batch axis of size 1, to which the batch's index is clamped.
    x = place_batch(x, axis, 1)
    indices, axes, order = _batched_boxes(x.shape[1:], starts, slice_sizes, size)
    return permute(take_at(x, indices, axes), order, range(x.ndim)), 0


dynamic_slice_p = builtin(
    "dynamic_slice",
    _slice_shape,
    numpy_rule=lambda x, *starts, slice_sizes: x[_box(x.shape, starts, slice_sizes)].copy(),
    transpose=_slice_transpose,
    batch=_slice_batch,
    movement=Movement.LOOKUP,
)
defjvp(
    dynamic_slice_p, lambda dot, x, *starts, **sizes: dynamic_slice_p.bind(dot, *starts, **sizes)
)


def _update_shape(x: ShapedArray, update: ShapedArray, *starts: ShapedArray) -> ShapedArray:
    _check_box("dynamic_update_slice", x, starts, update.shape)
    if x.dtype != update.dtype:
        raise TypeError(
            "lax.dynamic_update_slice requires arguments to have the same dtypes, got "
            f"{x.dtype}, {update.dtype}."
        )
    return shaped(x.shape, x.dtype, x.weak_type and update.weak_type)


def _update_numpy(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.copy()
    result[_box(x.shape, starts, update.shape)] = update
    return result


def _update_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    result = dynamic_update_slice_p.bind(*primals)
    return result, dynamic_update_slice_p.bind(*map(instantiate_zeros, tangents[:2]), *primals[2:])


def _update_transpose(cotangent: Any, x: Any, update: Any, *starts: Any) -> list[Any]:
    pulled: list[Any] = [None] * (2 + len(starts))
    sizes = update.aval.shape
    # The read comes first, so that the write can be in place.
    if type(update) is UndefinedPrimal:
        pulled[1] = dynamic_slice_p.bind(cotangent, *starts, slice_sizes=sizes)
    if type(x) is UndefinedPrimal:
        zeros = filled(sizes, zero_of(cotangent))
        pulled[0] = dynamic_update_slice_p.bind(cotangent, zeros, *starts)
    return pulled


def _update_batch(args: Sequence[Any], batch_axes: Sequence[Axis]) -> Any:
    size, starts = batch_size(args, batch_axes), args[2:]
    shared_corner = all(axis is None for axis in batch_axes[2:])
    position = (batch_axes[0] or 0) if shared_corner else 0
    x, update = (place_batch(a, axis, size, position) for a, axis in zip(args[:2], batch_axes))
    if shared_corner:
        return dynamic_update_slice_p.bind(x, update, *_inserted(starts, position, 0)), position
    indices, axes, order = _batched_boxes(x.shape[1:], starts, update.shape[1:], size)
    return put_at(x, permute(update, range(x.ndim), order), indices, axes, "set"), 0


dynamic_update_slice_p = builtin(
    "dynamic_update_slice",
    _update_shape,
    numpy_rule=_update_numpy,
    jvp=_update_jvp,
    transpose=_update_transpose,
    batch=_update_batch,
    movement=Movement.UPDATE,
)


def _corner(x: Any, starts: Any, sizes: Shape, allow_negative: bool | Sequence[bool]) -> list[Any]:
    if len(starts) != x.ndim:
        raise ValueError(
            "Length of slice indices must match number of operand dimensions "
            f"({len(starts)} vs {x.shape})"
        )
    if isinstance(starts, Array | np.ndarray):
        if starts.ndim != 1:
            raise ValueError(f"Slice indices must be a 1D sequence, got shape {starts.shape}")
        starts = [shapes.index_in_dim(starts, axis, 0, False) for axis in range(x.ndim)]
    allowed = allow_negative if isinstance(allow_negative, Sequence) else [allow_negative] * x.ndim
    if len(allowed) != x.ndim:
        raise ValueError(f"allow_negative_indices needs {x.ndim} entries, got {len(allowed)}.")
    corner = [
        wrap_negative(start, size) if wraps else as_index(start, size)
        for start, size, wraps in zip(starts, x.shape, allowed)
    ]
    if wants_checks():
        _check_box("A dynamic slice", x.aval, [start.aval for start in corner], sizes)
        for axis, (start, size, wraps) in enumerate(zip(starts, sizes, allowed)):
            check_index(start, x.shape, axis, wraps, size, "Clip it with `jnp.clip`")
    return corner


@for_caller
def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The box of `slice_sizes` at `start_indices`, which is moved to lie inside the operand."""
    operand, sizes = as_array(operand), canonicalize_shape(slice_sizes)
    starts = _corner(operand, start_indices, sizes, allow_negative_indices)
    return dynamic_slice_p.bind(operand, *starts, slice_sizes=sizes)


@for_caller
def dynamic_update_slice(
    operand: Any,
    update: Any,
    start_indices: Any,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The operand with `update` written at `start_indices`, moved so that all of it fits."""
    operand, update = as_array(operand), as_array(update)
    starts = _corner(operand, start_indices, update.shape, allow_negative_indices)
    return dynamic_update_slice_p.bind(operand, convert(update, update.dtype), *starts)


@for_caller
def dynamic_slice_in_dim(
    operand: Any,
    start_index: Any,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    operand = as_array(operand)
    axis = canonicalize_axis(axis, operand.ndim)
    starts = _inserted([0] * (operand.ndim - 1), axis, start_index)
    sizes = (*operand.shape[:axis], slice_size, *operand.shape[axis + 1 :])
    return dynamic_slice(operand, starts, sizes, allow_negative_indices=allow_negative_indices)


@for_caller
def dynamic_index_in_dim(
    operand: Any,
    index: Any,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The slice at one position along an axis, which is clamped into range."""
    result = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return result if keepdims else shapes.squeeze(result, (operator.index(axis),))


@for_caller
def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice` along one axis."""
    operand = as_array(operand)
    starts = _inserted([0] * (operand.ndim - 1), canonicalize_axis(axis, operand.ndim), start_index)
    return dynamic_update_slice(
        operand, update, starts, allow_negative_indices=allow_negative_indices
    )


@for_caller
def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """The operand with the slice at one position along an axis replaced."""
    operand, update = as_array(operand), as_array(update)
    if update.ndim + 1 == operand.ndim:
        update = shapes.expand_dims(update, (operator.index(axis),))
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
