"""Reductions over sliding windows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.tree import tree_flatten, tree_unflatten
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import Shape, ShapedArray
from wengert._impl.core.primitive import Family, Primitive, builtin
from wengert._impl.core.trace import compose
from wengert._impl.ops import compare, elementwise as ew, reduce as reductions
from wengert._impl.ops.bitwise import bitwise_or
from wengert._impl.ops.broadcasting import broadcast_in_dim
from wengert._impl.ops.convert import convert_like
from wengert._impl.ops.index import flat_iota, where, with_rank, zero_of
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.ops.window import (
    Padding,
    dilated_size,
    overlap_add,
    pad_and_dilate,
    padded_shape,
    padding_pairs,
    padtype_to_pads,
    positive_sizes,
    window_counts,
    windows,
    with_unit_window,
)
from wengert._impl.transforms.jvp import deflinear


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
        return primitive.bind(*args, **with_unit_window(params, axes[0])), axes[0]

    primitive = builtin(
        name,
        shape_rule,
        numpy_rule=numpy_rule,
        decomposition=lambda x, **params: reduce(windows(x, **params), _window_axes(x)),
        batch=batch,
        family=Family.SWEEP,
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
    result = compose(
        primitive.name,
        lambda: primitive.bind(
            pad_and_dilate(x, scalar_like(x, identity), padding, base), **params
        ),
        x,
        window_dimensions=params["window"],
        window_strides=params["strides"],
        padding=padding,
        base_dilation=base,
        window_dilation=params["dilation"],
    )
    if type(initial[0]) is not ConcreteArray or initial[0].item() != identity:
        result = computation(result, initial[0])
    return tree_unflatten(tree, [result])
