"""Cutting, padding and joining arrays at positions that are known while tracing."""

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array
from wengert._impl.core.avals import Shape, ShapedArray, canonicalize_shape, shaped
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.core.sizes import as_size, as_sizes, range_length, same_shape
from wengert._impl.core.trace import compose
from wengert._impl.ops.broadcasting import (
    broadcast_in_dim,
    full,
    inserted,
    int_tuple,
)
from wengert._impl.ops.compare import select
from wengert._impl.ops.families import canonicalize_axis, check_same_dtype
from wengert._impl.ops.scalars import scalar_like, to_array
from wengert._impl.transforms.batching import batch_size, place_batch
from wengert._impl.transforms.jvp import deflinear
from wengert._impl.transforms.tangents import is_undefined_primal

Padding = tuple[tuple[int, int, int], ...]


def _slice_shape(
    x: ShapedArray, *, start_indices: Shape, limit_indices: Shape, strides: Shape
) -> ShapedArray:
    if not x.ndim == len(start_indices) == len(limit_indices) == len(strides):
        problem = "needs one start, limit and stride for each axis"
    elif not all(0 <= a <= b <= n for a, b, n in zip(start_indices, limit_indices, x.shape)):
        problem = "indices must satisfy 0 <= start <= limit <= size"
    elif any(stride <= 0 for stride in strides):
        problem = "strides must be positive"
    else:
        return x.with_shape(map(range_length, start_indices, limit_indices, strides))
    raise TypeError(
        f"slice {problem}, got start_indices {start_indices}, limit_indices {limit_indices} and "
        f"strides {strides} for operand shape {x.shape}."
    )


def _slice_numpy(x: Any, *, start_indices: Shape, limit_indices: Shape, strides: Shape) -> Any:
    part = x[(*map(builtins.slice, start_indices, limit_indices, strides), ...)]
    # A view would keep all of the operand alive.
    return part.copy() if 2 * part.size < x.size else part


def _dilated(size: int, interior: int) -> int:
    return size + max(size - 1, 0) * interior if interior else size


def _slice_transpose(
    cotangent: Any, x: Any, *, start_indices: Shape, limit_indices: Shape, strides: Shape
) -> list[Any]:
    config = [
        (start, size - start - _dilated(count, stride - 1), stride - 1)
        for start, stride, count, size in zip(start_indices, strides, cotangent.shape, x.aval.shape)
    ]
    return [pad(cotangent, scalar_like(cotangent, 0), config)]


def _slice_batch(
    operands: Any, axes: Any, *, start_indices: Shape, limit_indices: Shape, strides: Shape
) -> tuple[Any, int]:
    (x,), (axis,) = operands, axes
    limits = inserted(limit_indices, axis, x.shape[axis])
    return slice(x, inserted(start_indices, axis, 0), limits, inserted(strides, axis, 1)), axis


slice_p = builtin(
    "slice",
    _slice_shape,
    numpy_rule=_slice_numpy,
    batch=_slice_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(slice_p, _slice_transpose)


def slice(operand: Any, start_indices: Any, limit_indices: Any, strides: Any = None) -> Array:
    """`operand[start:limit:stride]` on every axis. The indices must be in range."""
    x = to_array(operand)
    starts, limits = canonicalize_shape(start_indices), canonicalize_shape(limit_indices)
    ones = (1,) * x.aval.ndim
    strides = ones if strides is None else int_tuple(strides)
    if same_shape(limits, x.aval.shape) and strides == ones and starts == (0,) * len(ones):
        return x
    return slice_p.bind(x, start_indices=starts, limit_indices=limits, strides=strides)


def slice_in_dim(
    operand: Any, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """`slice` along one axis. Negative indices count from the end."""
    x = to_array(operand)
    axis = canonicalize_axis(axis, x.ndim)
    starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    size, strides[axis] = limits[axis], stride
    for bounds, index in ((starts, start_index), (limits, limit_index)):
        if index is not None:
            index = as_size(index)
            bounds[axis] = index + size if index < 0 else index
    return slice(x, starts, limits, strides)


def split(operand: Any, sizes: Sequence[int], axis: int = 0) -> list[Any]:
    """Consecutive pieces of the given sizes along an axis."""
    x, sizes = to_array(operand), canonicalize_shape(sizes)
    axis = canonicalize_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or any(size < 0 for size in sizes):
        raise ValueError(
            at_user_line(
                f"Sizes passed to split must be nonnegative and sum to the size of axis {axis} of "
                f"the shape {x.shape}, got {list(sizes)}."
            )
        )
    ends = itertools.accumulate(sizes)
    pieces = lambda: [slice_in_dim(x, end - n, end, axis=axis) for n, end in zip(sizes, ends)]
    return compose("split", pieces, x, sizes=sizes, axis=axis)


def _padded_shape(shape: Shape, config: Padding) -> Shape:
    return tuple(low + _dilated(n, gap) + high for n, (low, high, gap) in zip(shape, config))


def _pad_shape(x: ShapedArray, value: ShapedArray, *, padding_config: Padding) -> ShapedArray:
    check_same_dtype("pad", (x, value))
    if value.ndim:
        raise ValueError(f"pad's padding_value must be a scalar, got shape {value.shape}.")
    if len(padding_config) != x.ndim or any(len(entry) != 3 for entry in padding_config):
        problem = "needs one (low, high, interior) for each axis"
    elif any(interior < 0 for _, _, interior in padding_config):
        problem = "interior padding must be nonnegative"
    elif any(size < 0 for size in _padded_shape(x.shape, padding_config)):
        problem = "would leave an axis with a negative size"
    else:
        return shaped(
            _padded_shape(x.shape, padding_config), x.dtype, x.weak_type and value.weak_type
        )
    raise ValueError(f"pad {problem}, got {padding_config} for operand shape {x.shape}.")


def _pad_numpy(x: np.ndarray, value: np.ndarray, *, padding_config: Padding) -> np.ndarray:
    result = np.empty(_padded_shape(x.shape, padding_config), x.dtype)
    result[...] = value
    sources, targets = [], []
    for size, total, (low, _, interior) in zip(x.shape, result.shape, padding_config):
        step = interior + 1
        first, stop = max(0, -(low // step)), min(size, -((low - total) // step))
        if first >= stop:
            return result
        sources.append(builtins.slice(first, stop))
        targets.append(builtins.slice(low + first * step, low + (stop - 1) * step + 1, step))
    result[tuple(targets)] = x[tuple(sources)]
    return result


def _from_operand(shape: Shape, config: Sequence[tuple[int, int, int]]) -> Any:
    """Which elements of a padded array are not padding."""
    return pad(full(shape, True), False, config)


def _pad_transpose(cotangent: Any, x: Any, value: Any, *, padding_config: Padding) -> list[Any]:
    zero, shape = scalar_like(cotangent, 0), x.aval.shape
    pulled: list[Any] = [None, None]
    if is_undefined_primal(x):
        # Put back as zeros what negative padding cut off; the operand is then a strided slice.
        cut = [(max(-low, 0), max(-high, 0), 0) for low, high, _ in padding_config]
        starts = [max(low, 0) for low, _, _ in padding_config]
        gaps = [interior for _, _, interior in padding_config]
        limits = [start + _dilated(n, gap) for start, n, gap in zip(starts, shape, gaps)]
        pulled[0] = slice(pad(cotangent, zero, cut), starts, limits, [gap + 1 for gap in gaps])
    if is_undefined_primal(value):
        padding = select(_from_operand(shape, padding_config), zero, cotangent)
        pulled[1] = hooks.reduce_sum(padding, range(len(shape)))
    return pulled


def _pad_batch(operands: Any, axes: Any, *, padding_config: Padding) -> tuple[Any, int]:
    (x, value), (axis, value_axis) = operands, axes
    if axis is None:
        x, axis = place_batch(x, None, value.shape[0]), 0
    config = inserted(padding_config, axis, (0, 0, 0))
    if value_axis is None:
        return pad(x, value, config), axis
    padded = pad(x, scalar_like(x, 0), config)
    values = broadcast_in_dim(value, padded.shape, (axis,))
    return select(_from_operand(x.shape, config), padded, values), axis


pad_p = builtin(
    "pad", _pad_shape, numpy_rule=_pad_numpy, batch=_pad_batch, movement=Movement.REARRANGEMENT
)
deflinear(pad_p, _pad_transpose)


def pad(operand: Any, padding_value: Any, padding_config: Sequence[Sequence[int]]) -> Array:
    """Pad each axis by (before, after, between elements). Negative amounts at the ends cut."""
    x = to_array(operand)
    value = to_array(padding_value)
    config = tuple(map(as_sizes, padding_config))
    if same_shape(sum(config, ()), (0, 0, 0) * x.aval.ndim) and value.aval is x.aval.with_shape(()):
        return x
    return pad_p.bind(x, value, padding_config=config)


def _concatenate_shape(*avals: ShapedArray, dimension: int) -> ShapedArray:
    shapes = [aval.shape for aval in avals]
    if len(set(map(len, shapes))) > 1:
        problem = "Cannot concatenate arrays with different numbers of dimensions"
    elif not 0 <= dimension < avals[0].ndim:
        problem = "concatenate dimension out of bounds"
    elif len({shape[:dimension] + shape[dimension + 1 :] for shape in shapes}) > 1:
        problem = "Cannot concatenate arrays with shapes that differ in other dimensions"
    else:
        check_same_dtype("concatenate", avals)
        sizes = list(shapes[0])
        sizes[dimension] = sum(shape[dimension] for shape in shapes)
        return shaped(tuple(sizes), avals[0].dtype, all(aval.weak_type for aval in avals))
    given = ", ".join(map(str, shapes))
    raise TypeError(f"{problem}: concatenating along dimension {dimension} for shapes {given}.")


def _concatenate_transpose(cotangent: Any, *operands: Any, dimension: int) -> list[Any]:
    pulled, end = [], 0
    for x in operands:
        start, end = end, end + x.aval.shape[dimension]
        wanted = is_undefined_primal(x)
        pulled.append(slice_in_dim(cotangent, start, end, axis=dimension) if wanted else None)
    return pulled


def _concatenate_batch(operands: Any, axes: Any, *, dimension: int) -> tuple[Any, int]:
    size, target = batch_size(operands, axes), next(axis for axis in axes if axis is not None)
    placed = [place_batch(x, axis, size, target) for x, axis in zip(operands, axes)]
    return concatenate(placed, dimension + (target <= dimension)), target


concatenate_p = builtin(
    "concatenate",
    _concatenate_shape,
    numpy_rule=lambda *operands, dimension: np.concatenate(operands, dimension),
    batch=_concatenate_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(concatenate_p, _concatenate_transpose)


def concatenate(operands: Sequence[Any], dimension: int) -> Array:
    """Join arrays of one dtype along an existing axis."""
    arrays, dimension = list(map(to_array, operands)), operator.index(dimension)
    if not arrays:
        raise ValueError(at_user_line("concatenate requires a non-empty sequence of arrays."))
    if len(arrays) == 1 and 0 <= dimension < arrays[0].ndim:
        return arrays[0]
    return concatenate_p.bind(*arrays, dimension=dimension)
