"""Applying a function to indexed elements, once for each time that they are indexed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.callers import for_caller
from wengert._impl.control.loops import fori_loop
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, as_array, from_numpy
from wengert._impl.ops import compare, shape as shapes
from wengert._impl.ops.convert import convert_like
from wengert._impl.ops.gather_scatter import Mode, ScatterDimensionNumbers, locate_updates
from wengert._impl.ops.index import INT32, filled, where
from wengert._impl.ops.reduce import reduce_max
from wengert._impl.transforms.batching import BatchAxis, batch_flat, place_batch


def apply_at(
    x: Any,
    function: Callable[[Any], Any],
    read: Callable[[Any], Any],
    write: Callable[[Any, Any, str], Any],
    unique: bool,
) -> Any:
    """Apply a scalar function to the elements that `read(x)` and `write(x, values, op)` address."""
    values = read(x)
    if not values.size:
        return x

    def apply(values: Any) -> Any:
        flat, batch = shapes.reshape(values, (values.size,)), BatchAxis(None, values.size)
        (result,), (axis,) = batch_flat(lambda v: [function(v)], batch, [flat], [0])
        return convert_like(shapes.reshape(place_batch(result, axis, batch.size), values.shape), x)

    if unique or values.size == 1:
        return write(x, apply(values), "set")
    zeros, ones = filled(x.shape, from_numpy(0, INT32)), filled(values.shape, from_numpy(1, INT32))
    counts = read(write(zeros, ones, "add"))

    def step(done: Any, values: Any) -> Any:
        return where(compare.lt(done, counts), apply(values), values)

    most = reduce_max(counts, range(counts.ndim))
    return write(x, fori_loop(from_numpy(0, INT32), most, step, values), "set")


@for_caller
def scatter_apply(
    operand: Any,
    scatter_indices: Any,
    func: Callable[[Any], Any],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
    out_sharding: Any = None,
) -> Array:
    """Replace each indexed element by `func` of it, as many times as it is indexed.

    `indices_are_sorted` is a hint that never changes the result.
    """
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            scatter_apply,
            operand,
            scatter_indices,
            func,
            dimension_numbers,
            update_shape=update_shape,
            unique_indices=unique_indices,
            mode=mode,
        )
    operand = as_array(operand)
    boxes = locate_updates(operand, scatter_indices, tuple(update_shape), dimension_numbers, mode)
    if not operand.size:
        return operand
    return apply_at(operand, func, boxes.read, boxes.write, unique_indices)
