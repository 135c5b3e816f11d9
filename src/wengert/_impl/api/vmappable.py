"""Types other than arrays and pytrees that `vmap` can map over."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import as_array
from wengert._impl.ops.broadcasting import iota
from wengert._impl.transforms.batching import Axis, BatchTrace, place_batch


class _Vmappable(NamedTuple):
    spec_type: type
    axis_size_type: type
    to_elt: Callable[..., Any]
    from_elt: Callable[..., Any]
    make_iota: Callable[[Any], Any] | None


vmappables: dict[type, _Vmappable] = {}


def register_vmappable(
    data_type: type,
    spec_type: type,
    axis_size_type: type,
    to_elt: Callable[..., Any],
    from_elt: Callable[..., Any],
    make_iota: Callable[[Any], Any] | None,
) -> None:
    """Make `vmap` treat a `data_type` as one leaf, whose axis is given as a `spec_type`.

    `to_elt(cont, get_index, x, spec)` builds one element, with `cont(array, axis)` mapping an array
    inside it. `from_elt(cont, axis_size, element, spec)` builds the batch, with
    `cont(axis_size, array, axis)` stacking one. `make_iota(size)` gives the indices of a batch
    whose size is an `axis_size_type`.
    """
    vmappables[data_type] = _Vmappable(spec_type, axis_size_type, to_elt, from_elt, make_iota)


def unregister_vmappable(data_type: type) -> None:
    """Undo `register_vmappable`."""
    del vmappables[data_type]


def is_vmappable(x: Any) -> bool:
    """Whether the type of `x` has been registered with `register_vmappable`."""
    return type(x) in vmappables


def is_axis_spec(x: Any) -> bool:
    """Whether `x` can be a leaf of `in_axes` or `out_axes`."""
    return x is None or type(x) is int or any(type(x) is v.spec_type for v in vmappables.values())


def make_iota(axis_size: Any) -> Any:
    """The indices of the elements of a batch."""
    for entry in vmappables.values():
        if type(axis_size) is entry.axis_size_type and entry.make_iota is not None:
            return entry.make_iota(axis_size)
    return iota(dtypes.default_int(), operator.index(axis_size))


def element_count(axis_size: Any) -> int:
    return (
        operator.index(axis_size) if hasattr(axis_size, "__index__") else len(make_iota(axis_size))
    )


def to_elt(trace: BatchTrace, get_idx: Callable[[], Any], x: Any, spec: Any) -> Any:
    """One element of `x`, as the function that `trace` maps sees it."""
    if is_vmappable(x):
        cont = lambda inner, axis: to_elt(trace, get_idx, inner, axis)
        return vmappables[type(x)].to_elt(cont, get_idx, x, spec)
    if spec is None:
        return x
    x, size = as_array(x), trace.axis_data.size
    if not -x.ndim <= spec < x.ndim or x.shape[spec] != size:
        raise ValueError(
            at_user_line(f"vmap maps {size} elements, which axis {spec} of {x.aval} doesn't have.")
        )
    return trace.join(x, spec % x.ndim)


def from_elt(trace: BatchTrace, axis_size: Any, x: Any, spec: Any) -> Any:
    """The whole batch, of which `x` is one element."""
    if is_vmappable(x):
        cont = lambda size, inner, axis: from_elt(trace, size, inner, axis)
        return vmappables[type(x)].from_elt(cont, axis_size, x, spec)
    value, axis = trace.split(x)
    return matchaxis(trace.axis_data.name, trace.axis_data.size, axis, spec, value)


def matchaxis(
    axis_name: Any, sz: int, src: Axis, dst: Axis, x: Any, sum_match: bool = False
) -> Any:
    """`x` with its batch axis moved from `src` to `dst`. With `sum_match`, None sums over it."""
    if dst is not None:
        return place_batch(x, src, sz, dst)
    if src is None:
        return x
    if sum_match:
        return hooks.reduce_sum(x, (src,))
    named = "" if axis_name is None else f" (axis_name={axis_name})"
    raise ValueError(
        at_user_line(f"vmap has mapped output{named}, but its out_axes entry is None.")
    )
