"""Sliding windows: the view of them, its transpose, and the padding around them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.core.avals import Shape, canonicalize_shape
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.ops import elementwise as ew, reduce as reductions, shape as shapes, slicing
from wengert._impl.ops.index import filled, zero_of
from wengert._impl.transforms.batching import move_axis
from wengert._impl.transforms.jvp import deflinear

Padding = str | Sequence[tuple[int, int]]

# Up to this many shifted copies are added one by one; more are summed by a reduction.
_UNROLLED_OVERLAPS = 8
_LONGEST_CHAIN = 512  # terms that one float32 can take in turn


def dilated_size(size: int, dilation: int) -> int:
    return max((size - 1) * dilation + 1, 0)


def window_counts(shape: Shape, window: Shape, strides: Shape, dilation: Shape) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        max((size - dilated_size(width, spacing)) // stride + 1, 0)
        for size, width, stride, spacing in zip(shape, window, strides, dilation, strict=True)
    )


def window_view(x: np.ndarray, window: Shape, strides: Shape, dilation: Shape) -> np.ndarray:
    steps = [step * factor for step, factor in zip(x.strides * 2, strides + dilation)]
    shape = window_counts(x.shape, window, strides, dilation) + window
    return np.lib.stride_tricks.as_strided(x, shape, steps)


def _raw(x: np.ndarray) -> np.ndarray:
    """`x` as plain bytes, since `as_strided` can't describe the dtypes that NumPy lacks."""
    return x if x.dtype.isbuiltin == 1 else x.view(f"V{x.itemsize}")


def with_unit_window(params: dict[str, Shape], axis: int) -> dict[str, Shape]:
    """The parameters of a window with a new axis, along which it takes one element at a time."""
    return {name: (*sizes[:axis], 1, *sizes[axis:]) for name, sizes in params.items()}


def _windows_batch(args: Sequence[Any], axes: Sequence[int], **params: Shape) -> Any:
    (x,), (axis,) = args, axes
    result = windows_p.bind(x, **with_unit_window(params, axis))
    return shapes.squeeze(result, (x.ndim + axis,)), axis


windows_p = builtin(
    "windows",
    lambda x, **params: x.with_shape(window_counts(x.shape, **params) + params["window"]),
    numpy_rule=lambda x, **params: window_view(_raw(x), **params).copy().view(x.dtype),
    batch=_windows_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(
    windows_p,
    lambda cotangent, x, window, **steps: [overlap_add(cotangent, x.aval.shape, **steps)],
)


def windows(x: Any, window: Sequence[int], strides: Sequence[int], dilation: Sequence[int]) -> Any:
    """`result[o..., w...] = x[o * strides + w * dilation]`, for the windows that fit."""
    return windows_p.bind(x, window=tuple(window), strides=tuple(strides), dilation=tuple(dilation))


def running_total_dtype(dtype: np.dtype, terms: int) -> np.dtype:
    """A NumPy dtype in which so many terms of `dtype` can be added one after another."""
    is_long = terms > _LONGEST_CHAIN and dtype.kind in "fc"
    return np.promote_types(dtype, np.float64) if is_long else dtype


def _overlap_add_numpy(y: np.ndarray, *, shape: Shape, strides: Shape, dilation: Shape) -> Any:
    rank = len(shape)
    dtype = y.dtype if y.itemsize >= 4 or y.dtype.kind in "iu" else np.dtype(np.float32)
    terms = math.prod(map(min, y.shape[:rank], y.shape[rank:]))
    result = np.zeros(shape, running_total_dtype(dtype, terms))
    if not y.size:
        return result
    view = window_view(result, y.shape[rank:], strides, dilation)
    # Fixing the shorter of each pair of axes leaves elements that don't overlap.
    looped = [axis + rank * (y.shape[axis + rank] <= y.shape[axis]) for axis in range(rank)]
    view, y = np.moveaxis(view, looped, range(rank)), np.moveaxis(y, looped, range(rank))
    for position in np.ndindex(y.shape[:rank]):
        view[position] += y[position]
    return result


def _pad_axis(x: Any, axis: int, low: int, high: int, interior: int = 0) -> Any:
    config = [(low, high, interior) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return slicing.pad(x, zero_of(x), config) if low or high or interior else x


def _reshape_axes(x: Any, axis: int, count: int, sizes: Shape) -> Any:
    return shapes.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + count :]))


def _sum_shifted(y: Any, axis: int, shift: int, spacing: int) -> Any:
    """Sum over `axis + 1`. Its j-th slice lies along `axis` at `j * shift + i * spacing`."""
    count, copies = y.shape[axis : axis + 2]
    reach = (copies - 1) * shift
    if copies <= _UNROLLED_OVERLAPS:
        slices = [shapes.index_in_dim(y, j, axis + 1, False) for j in range(copies)]
        terms = [
            _pad_axis(x, axis, j * shift, reach - j * shift, spacing - 1)
            for j, x in enumerate(slices)
        ]
        return functools.reduce(ew.add, terms)
    # Rows that are read back `shift` shorter than they were written each start that much later.
    length = dilated_size(count, spacing) + reach
    rows = _pad_axis(move_axis(y, axis + 1, axis), axis + 1, 0, reach + shift, spacing - 1)
    flat = _pad_axis(
        _reshape_axes(rows, axis, 2, (copies * (length + shift),)), axis, 0, -copies * shift
    )
    return reductions.reduce_sum(_reshape_axes(flat, axis, 1, (copies, length)), (axis,))


def _overlap_axis(y: Any, axis: int, stride: int, dilation: int) -> Any:
    """Merge the windows along `axis`, whose elements are along `axis + 1`, into one axis."""
    count, width = y.shape[axis : axis + 2]
    if count < width and (dilation > 1 or stride < width):
        y, stride, dilation = move_axis(y, axis + 1, axis), dilation, stride
        count, width = width, count
    if dilation > 1 or stride == 1:
        return _sum_shifted(y, axis, dilation, stride)
    # Cut into pieces of one stride, windows overlap only piece on piece.
    pieces = -(-width // stride)
    y = _pad_axis(y, axis + 1, 0, pieces * stride - width)
    y = _sum_shifted(_reshape_axes(y, axis + 1, 1, (pieces, stride)), axis, 1, 1)
    return _reshape_axes(y, axis, 2, (y.shape[axis] * stride,))


def _overlap_add(y: Any, *, shape: Shape, strides: Shape, dilation: Shape) -> Any:
    if not y.size:
        return filled(shape, zero_of(y))
    rank = len(shape)
    y = shapes.transpose(y, [a for axis in range(rank) for a in (axis, axis + rank)])
    for axis in range(rank):
        y = _overlap_axis(y, axis, strides[axis], dilation[axis])
        y = _pad_axis(y, axis, 0, shape[axis] - y.shape[axis])
    return y


def _overlap_add_batch(
    args: Sequence[Any], axes: Sequence[int], *, shape: Shape, **steps: Shape
) -> Any:
    y = shapes.expand_dims(move_axis(args[0], axes[0], 0), (len(shape) + 1,))
    return overlap_add(y, (y.shape[0], *shape), **with_unit_window(steps, 0)), 0


overlap_add_p = builtin(
    "overlap_add",
    lambda y, *, shape, strides, dilation: y.with_shape(shape),
    numpy_rule=_overlap_add_numpy,
    decomposition=_overlap_add,
    batch=_overlap_add_batch,
)
deflinear(
    overlap_add_p,
    lambda cotangent, y, shape, **steps: [windows(cotangent, y.aval.shape[len(shape) :], **steps)],
)


def overlap_add(
    y: Any, shape: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> Any:
    """The transpose of `windows`: each window is added at its place in an array of `shape`."""
    return overlap_add_p.bind(
        y, shape=tuple(shape), strides=tuple(strides), dilation=tuple(dilation)
    )


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The (low, high) padding of each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""
    name = padding.upper()
    if name == "VALID":
        return [(0, 0)] * len(in_shape)
    if name not in ("SAME", "SAME_LOWER"):
        raise RuntimeError(
            f"Unrecognized padding type: expected 'VALID', 'SAME', or 'SAME_LOWER', got {padding}."
        )
    pads = []
    for size, width, stride in zip(in_shape, window_shape, window_strides):
        total = int(max((-(-size // stride) - 1) * stride + width - size, 0))
        low = (total + (name == "SAME_LOWER")) // 2
        pads.append((low, total - low))
    return pads


def positive_sizes(name: str, sizes: Sequence[int] | None, count: int) -> Shape:
    """One positive int for each of `count` axes. None stands for ones."""
    result = (1,) * count if sizes is None else canonicalize_shape(sizes)
    if len(result) != count or min(result, default=1) < 1:
        raise TypeError(
            f"{name} must be {count} positive integers, one for each axis, got {sizes}."
        )
    return result


def padding_pairs(padding: Any, count: int) -> tuple[tuple[int, int], ...]:
    try:
        pairs = tuple((int(low), int(high)) for low, high in padding)
    except (TypeError, ValueError):
        raise ValueError(
            f"padding must be a string or a sequence of (low, high) pairs, got {padding}."
        ) from None
    if len(pairs) != count:
        raise ValueError(f"padding must have {count} (low, high) pairs, got {padding}.")
    return pairs


def padded_shape(shape: Sequence[int], padding: Any, dilation: Sequence[int]) -> Shape:
    return tuple(
        dilated_size(n, d) + low + high for n, (low, high), d in zip(shape, padding, dilation)
    )


def pad_and_dilate(x: Any, value: Any, padding: Any, dilation: Sequence[int]) -> Any:
    config = [(low, high, spacing - 1) for (low, high), spacing in zip(padding, dilation)]
    return slicing.pad(x, value, config) if any(map(any, config)) else x
