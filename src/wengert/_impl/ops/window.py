"""Sliding windows: the view of them, its transpose, and reductions over them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.tree import tree_flatten, tree_unflatten
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import Shape, ShapedArray, canonicalize_shape
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.ops import compare, slicing
from wengert._impl.ops import elementwise as ew
from wengert._impl.ops import reduce as reductions
from wengert._impl.ops import shape as shapes
from wengert._impl.ops.bitwise import bitwise_or
from wengert._impl.ops.broadcasting import broadcast_in_dim
from wengert._impl.ops.convert import convert_like
from wengert._impl.ops.index import filled, flat_iota, where, with_rank, zero_of
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.transforms.batching import move_axis
from wengert._impl.transforms.jvp import deflinear

Padding = str | Sequence[tuple[int, int]]

# Up to this many shifted copies are added one by one; more are summed by a reduction.
_UNROLLED_OVERLAPS = 8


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


def _with_unit_window(params: dict[str, Shape], axis: int) -> dict[str, Shape]:
    return {name: (*sizes[:axis], 1, *sizes[axis:]) for name, sizes in params.items()}


def _windows_batch(args: Sequence[Any], axes: Sequence[int], **params: Shape) -> Any:
    (x,), (axis,) = args, axes
    result = windows_p.bind(x, **_with_unit_window(params, axis))
    return shapes.squeeze(result, (x.ndim + axis,)), axis


windows_p = builtin(
    "windows",
    lambda x, **params: x.with_shape(window_counts(x.shape, **params) + params["window"]),
    numpy_rule=lambda x, **params: window_view(_raw(x), **params).copy().view(x.dtype),
    batch=_windows_batch,
)
deflinear(
    windows_p,
    lambda cotangent, x, window, **steps: [overlap_add(cotangent, x.aval.shape, **steps)],
)


def windows(x: Any, window: Sequence[int], strides: Sequence[int], dilation: Sequence[int]) -> Any:
    """`result[o..., w...] = x[o * strides + w * dilation]`, for the windows that fit."""
    return windows_p.bind(x, window=tuple(window), strides=tuple(strides), dilation=tuple(dilation))


def _overlap_add_numpy(y: np.ndarray, *, shape: Shape, strides: Shape, dilation: Shape) -> Any:
    rank = len(shape)
    result = np.zeros(shape, y.dtype if y.itemsize >= 4 or y.dtype.kind in "iu" else np.float32)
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
    return overlap_add(y, (y.shape[0], *shape), **_with_unit_window(steps, 0)), 0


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


def _window_axes(x: Any) -> Shape:
    return tuple(range(x.ndim, 2 * x.ndim))


def _window_reduction(name: str, ufunc: np.ufunc, reduce: Callable[..., Any]) -> Primitive:
    def shape_rule(x: ShapedArray, **params: Shape) -> ShapedArray:
        return x.with_shape(window_counts(x.shape, **params))

    def numpy_rule(x: np.ndarray, *, window: Shape, strides: Shape, dilation: Shape) -> np.ndarray:
        if x.itemsize < 4 and dtypes.kind(x.dtype) == "f":
            x = x.astype(np.float32)
        for axis, count in enumerate(window_counts(x.shape, window, strides, dilation)):
            width, step = window[axis], x.strides[axis]
            view = np.lib.stride_tricks.as_strided(
                x,
                (width, *x.shape[:axis], count, *x.shape[axis + 1 :]),
                (
                    step * dilation[axis],
                    *x.strides[:axis],
                    step * strides[axis],
                    *x.strides[axis + 1 :],
                ),
            )
            if width <= 32:
                x = np.asarray(functools.reduce(ufunc, view))
            else:
                wide = np.result_type(x, np.float64) if x.dtype.kind in "fc" else x.dtype
                x = ufunc.reduce(view, 0, wide)
        return x

    def batch(args: Sequence[Any], axes: Sequence[int], **params: Shape) -> Any:
        return primitive.bind(*args, **_with_unit_window(params, axes[0])), axes[0]

    primitive = builtin(
        name,
        shape_rule,
        numpy_rule=numpy_rule,
        decomposition=lambda x, **params: reduce(windows(x, **params), _window_axes(x)),
        batch=batch,
    )
    return primitive


def _window_sum_transpose(cotangent: Any, x: Any, *, window: Shape, **steps: Shape) -> list[Any]:
    spread = broadcast_in_dim(cotangent, cotangent.shape + window, range(cotangent.ndim))
    return [overlap_add(spread, x.aval.shape, **steps)]


def _extremum_jvp(
    primitive: Primitive, primals: Sequence[Any], tangents: Sequence[Any], **params: Shape
) -> Any:
    """The derivative is that of the first element of each window that attains the result."""
    (x,), (tangent,) = primals, tangents
    result, axes = primitive.bind(x, **params), _window_axes(x)
    candidates = windows(x, **params)
    hit = bitwise_or(
        compare.eq(candidates, with_rank(result, 2 * x.ndim)), compare.ne(candidates, candidates)
    )
    order = flat_iota((1,) * x.ndim + params["window"])
    first = reductions.reduce_min(where(hit, order, scalar_like(order, order.size)), axes)
    chosen = compare.eq(order, with_rank(first, 2 * x.ndim))
    return result, reductions.reduce_sum(
        where(chosen, windows(tangent, **params), zero_of(tangent)), axes
    )


reduce_window_sum_p = _window_reduction("reduce_window_sum", np.add, reductions.reduce_sum)
reduce_window_max_p = _window_reduction("reduce_window_max", np.maximum, reductions.reduce_max)
reduce_window_min_p = _window_reduction("reduce_window_min", np.minimum, reductions.reduce_min)
deflinear(reduce_window_sum_p, _window_sum_transpose)
reduce_window_max_p.jvp = functools.partial(_extremum_jvp, reduce_window_max_p)
reduce_window_min_p.jvp = functools.partial(_extremum_jvp, reduce_window_min_p)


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


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of the result of `reduce_window`."""
    rank = len(operand_shape)
    shape = padded_shape(
        operand_shape, padding, positive_sizes("base_dilation", base_dilation, rank)
    )
    dilation = positive_sizes("window_dilation", window_dilation, rank)
    return window_counts(shape, tuple(window_dimensions), tuple(window_strides), dilation)


def _known_reduction(computation: Any, x: Any) -> tuple[Primitive, Any] | None:
    """The primitive that reduces windows with `computation`, and its identity."""
    if computation is ew.add and x.aval.kind in "iufc":
        return reduce_window_sum_p, 0
    if x.aval.kind not in "iuf" or (computation is not ew.max and computation is not ew.min):
        return None
    if computation is ew.max:
        return reduce_window_max_p, reductions.identity_of("max", x.dtype)
    return reduce_window_min_p, reductions.identity_of("min", x.dtype)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each window of an array, or of a pytree of arrays, as XLA's ReduceWindow does.

    `init_value` should be an identity of `computation`, which should be associative.
    """
    (leaves, tree), (initial, initial_tree) = tree_flatten(operand), tree_flatten(init_value)
    if tree != initial_tree or not leaves:
        raise ValueError(
            "reduce_window needs at least one operand, and initial values of the same tree "
            f"structure, got {tree} and {initial_tree}."
        )
    arrays = list(map(as_array, leaves))
    x, rank = arrays[0], arrays[0].ndim
    if any(other.shape != x.shape for other in arrays) or any(map(np.ndim, initial)):
        raise TypeError("reduce_window needs operands of one shape, and scalar initial values.")
    params = {
        "window": positive_sizes("window_dimensions", window_dimensions, rank),
        "strides": positive_sizes("window_strides", window_strides, rank),
        "dilation": positive_sizes("window_dilation", window_dilation, rank),
    }
    base = positive_sizes("base_dilation", base_dilation, rank)
    if isinstance(padding, str):
        spans = list(map(dilated_size, params["window"], params["dilation"]))
        padding = padtype_to_pads(x.shape, spans, params["strides"], padding)
    padding = padding_pairs(padding, rank)
    initial = [
        scalar_like(a, v)
        if isinstance(v, int | float | np.generic)
        else convert_like(as_array(v), a)
        for v, a in zip(initial, arrays)
    ]
    known = _known_reduction(computation, x) if len(arrays) == 1 else None
    if known is None:
        views = [
            windows(pad_and_dilate(a, v, padding, base), **params) for a, v in zip(arrays, initial)
        ]
        operands, starts = tree_unflatten(tree, views), tree_unflatten(tree, initial)
        return reductions.reduce(operands, starts, computation, _window_axes(x))
    primitive, identity = known
    result = primitive.bind(pad_and_dilate(x, scalar_like(x, identity), padding, base), **params)
    if type(initial[0]) is not ConcreteArray or initial[0].item() != identity:
        result = computation(result, initial[0])
    return tree_unflatten(tree, [result])
