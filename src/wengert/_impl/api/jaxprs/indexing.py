"""JAX's primitives that index, or slide a window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from wengert._impl.api.differentiation import vjp
from wengert._impl.api.jaxpr_tools import jaxpr_as_fun
from wengert._impl.api.jaxprs.facades import (
    Facade,
    composition_presenters,
    presenters,
    presents,
    remembered,
)
from wengert._impl.api.jaxprs.raising import raised
from wengert._impl.base import dtypes
from wengert._impl.core.avals import Shape, shaped
from wengert._impl.core.jaxpr import ClosedJaxpr
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.sizes import same
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops import (
    elementwise as ew,
    gather_scatter,
    index,
    pooling,
    reduce,
    shape,
    window,
)
from wengert._impl.ops.convert import convert
from wengert._impl.ops.gather_scatter import (
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
)
from wengert._impl.ops.scalars import scalar, scalar_like
from wengert._impl.transforms.jvp import jvp_flat
from wengert._impl.transforms.tangents import instantiate_zeros

Combiner = Callable[[Any, Any], Any]


def _index_vectors(indices: Sequence[Any]) -> Any:
    """An index array for each axis, as one array that has them along its last axis."""
    common = shape.broadcast_shapes(*(x.shape for x in indices))
    dtype = np.result_type(*(x.dtype for x in indices))
    columns = [
        shape.broadcast_in_dim(convert(x, dtype, x.weak_type), (*common, 1), range(len(common)))
        for x in indices
    ]
    return shape.concatenate(columns, len(common)) if len(columns) > 1 else columns[0]


def _window_dims(x: Any, vectors: Any, axes: Shape) -> Shape:
    return tuple(range(vectors.ndim - 1, vectors.ndim - 1 + x.ndim - len(axes)))


gather_p = Facade("gather", gather_scatter.gather)


@presents(index.gather_p)
def _present_gather(x: Any, *indices: Any, axes: Shape) -> Any:
    vectors = _index_vectors(indices)
    sizes = [1 if axis in axes and not same(n, 0) else n for axis, n in enumerate(x.shape)]
    return gather_p.bind(
        x,
        vectors,
        dimension_numbers=GatherDimensionNumbers(_window_dims(x, vectors, axes), axes, axes),
        slice_sizes=tuple(sizes),
        unique_indices=False,
        indices_are_sorted=False,
        mode=GatherScatterMode.CLIP,
        fill_value=None,
    )


def _present_points_read(
    x: Any,
    *indices: Any,
    axes: Shape,
    result_axes: Shape,
    new_sizes: Shape,
    fill: Any,
    promised: bool,
) -> Any:
    """`x[...]` with arrays. In `result_axes`, those of the positions are numbered below zero."""
    modes = GatherScatterMode
    unfilled = modes.PROMISE_IN_BOUNDS if promised else modes.CLIP
    offsets = tuple(place for place, axis in enumerate(result_axes) if axis >= 0)
    collapsed = tuple(axis for axis in range(x.ndim) if axis not in result_axes)
    values = gather_p.bind(
        x,
        _index_vectors(list(map(index.as_index, indices))),
        dimension_numbers=GatherDimensionNumbers(offsets, collapsed, tuple(axes)),
        slice_sizes=tuple(1 if axis in collapsed else n for axis, n in enumerate(x.shape)),
        unique_indices=False,
        indices_are_sorted=False,
        mode=unfilled if fill is None else modes.FILL_OR_DROP,
        fill_value=None if fill is None else fill.item(),
    )
    return shape.reshape(values, new_sizes)


composition_presenters["points_read"] = _present_points_read


def _scatter(name: str, combine: Combiner | None) -> Facade:
    function = getattr(gather_scatter, name.replace("-", "_"))

    def lower(*args: Any, update_jaxpr: Any = None, update_consts: Any = (), **params: Any) -> Any:
        if combine is None and update_jaxpr is not None:
            raise NotImplementedError("scatter_p takes no update_jaxpr: use `lax.scatter_apply`.")
        return function(*args, **params)  # the name says what `update_jaxpr` computes

    def present(x: Any, *args: Any, **params: Any) -> Any:
        update = None
        if combine is not None:
            elements = [shaped((), x.dtype)] * 2
            update = raised(stage_closed(lambda old, new: [combine(old, new)], elements)).jaxpr
        return facade.bind(x, *args, update_jaxpr=update, update_consts=(), **params)

    facade = Facade(name, lower)
    composition_presenters[name] = present
    return facade


def _or_for_booleans(combine: Combiner, for_booleans: Combiner) -> Combiner:
    return lambda x, y: (for_booleans if x.aval.kind == "b" else combine)(x, y)


scatter_p = _scatter("scatter", None)
scatter_add_p = _scatter("scatter-add", _or_for_booleans(ew.add, ew.max))
scatter_sub_p = _scatter("scatter-sub", ew.sub)
scatter_mul_p = _scatter("scatter-mul", _or_for_booleans(ew.mul, ew.min))
scatter_min_p = _scatter("scatter-min", ew.min)
scatter_max_p = _scatter("scatter-max", ew.max)


@presents(index.scatter_p)
def _present_scatter(x: Any, updates: Any, *indices: Any, axes: Shape, op: str) -> Any:
    if any(same(x.shape[axis], 0) for axis in axes):
        return x
    vectors = _index_vectors(indices)
    return composition_presenters["scatter" if op == "set" else f"scatter-{op}"](
        x,
        vectors,
        updates,
        dimension_numbers=ScatterDimensionNumbers(_window_dims(x, vectors, axes), axes, axes),
        indices_are_sorted=False,
        unique_indices=False,
        mode=GatherScatterMode.FILL_OR_DROP,
    )


def _present_box_update(
    x: Any, values: Any, *traced: Any, corner: Any, counts: Any, op: str, drop: bool
) -> Any:
    """`x.at[...]` with slices and scalars. Traced starts, and the counts of scalars, are None."""
    given = iter(traced)
    starts = {
        axis: next(given)
        if start is None
        else index.as_index(scalar(start, dtypes.default_int()), x.shape[axis])
        for axis, (start, count) in enumerate(zip(corner, counts))
        if count is None or not same(count, x.shape[axis])
    }
    updates = shape.reshape(values, [count for count in counts if count is not None])
    inserted = tuple(axis for axis, count in enumerate(counts) if count is None)
    return composition_presenters["scatter" if op == "set" else f"scatter-{op}"](
        x,
        _index_vectors(list(starts.values())) if starts else np.zeros(0, index.INT32),
        updates,
        dimension_numbers=ScatterDimensionNumbers(tuple(range(updates.ndim)), inserted, (*starts,)),
        indices_are_sorted=True,
        unique_indices=True,
        mode=GatherScatterMode.FILL_OR_DROP if drop else GatherScatterMode.CLIP,
    )


composition_presenters["box_update"] = _present_box_update


@presents(window.windows_p)
def _present_windows(x: Any, **params: Shape) -> Any:
    result = window.window_counts(x.shape, **params) + params["window"]
    if not x.ndim or any(same(size, 0) for size in result):
        return x if not x.ndim else index.filled(result, index.zero_of(x))

    def steps(axis: int, step: int) -> Any:
        counted = index.axis_iota(result[axis], axis, len(result))
        return ew.mul(counted, scalar_like(counted, step))

    pairs = enumerate(zip(params["strides"], params["dilation"]))
    positions = [ew.add(steps(i, stride), steps(x.ndim + i, gap)) for i, (stride, gap) in pairs]
    return index.take_at(x, positions, range(x.ndim))


presenters[window.overlap_add_p] = window.overlap_add_p.decomposition  # type: ignore[assignment]


def _pooled(x: Any, op: str, **geometry: Any) -> Any:
    identity = 0 if op == "add" else reduce.identity_of(op, x.dtype)
    return pooling.reduce_window(x, scalar_like(x, identity), getattr(ew, op), **geometry)


def _window_reduction(target: Primitive, op: str) -> Facade:
    facade = Facade(target.name, lambda x, **geometry: _pooled(x, op, **geometry))

    @presents(target)
    def present(x: Any, *, window: Shape, strides: Shape, dilation: Shape) -> Any:
        return facade.bind(
            x,
            window_dimensions=window,
            window_strides=strides,
            padding=((0, 0),) * x.ndim,
            base_dilation=(1,) * x.ndim,
            window_dilation=dilation,
        )

    return facade


reduce_window_sum_p = _window_reduction(pooling.reduce_window_sum_p, "add")
reduce_window_max_p = _window_reduction(pooling.reduce_window_max_p, "max")
reduce_window_min_p = _window_reduction(pooling.reduce_window_min_p, "min")


def _reduce_window(*args: Any, jaxpr: Any, consts: Sequence[Any], **geometry: Any) -> Any:
    count, combine = len(args) // 2, jaxpr_as_fun(ClosedJaxpr(jaxpr, consts))
    operands, initial = list(args[:count]), list(args[count:])
    return pooling.reduce_window(operands, initial, lambda x, y: combine(*x, *y), **geometry)


def _extremum(select_prim: Primitive, **geometry: Any) -> Callable[[Any], list[Any]]:
    op = {"ge": "max", "le": "min"}[select_prim.name]
    return lambda x: [_pooled(x, op, **geometry)]


def _select_and_gather(tangent: Any, x: Any, **params: Any) -> Any:
    return instantiate_zeros(jvp_flat(_extremum(**params), [x], [tangent])[1][0])


def _select_and_scatter(source: Any, x: Any, **params: Any) -> Any:
    return instantiate_zeros(vjp(lambda x: _extremum(**params)(x)[0], x)[1](source)[0])


reduce_window_p = Facade("reduce_window", _reduce_window, multiple_results=True)
select_and_gather_add_p = Facade(
    "select_and_gather_add", remembered("select_and_gather_add", _select_and_gather)
)
select_and_scatter_add_p = Facade(
    "select_and_scatter_add", remembered("select_and_scatter_add", _select_and_scatter)
)


def _general_select_and_scatter(*args: Any, **params: Any) -> NoReturn:
    raise NotImplementedError("select_and_scatter_p can't be bound: use select_and_scatter_add_p.")


# No function of JAX's binds it, but libraries key their rules by it.
select_and_scatter_p = Facade("select_and_scatter", _general_select_and_scatter)
