"""Collectives: operations across the elements of named axes of `vmap`, `pmap` or `shard_map`.

Several names act as one axis, numbered with the first name varying slowest.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree import tree_map
from wengert._impl.core import trace
from wengert._impl.core.array import Array, as_array, from_numpy
from wengert._impl.core.partition import WHOLE
from wengert._impl.core.primitive import Primitive
from wengert._impl.ops import axis_primitives as primitives, compare, elementwise, reduce
from wengert._impl.ops.broadcasting import broadcast_in_dim, full_like
from wengert._impl.ops.convert import convert, convert_like
from wengert._impl.ops.families import canonicalize_axis
from wengert._impl.ops.index import take_at
from wengert._impl.ops.partition_casts import vary
from wengert._impl.ops.reshard import repartition
from wengert._impl.ops.shape import collapse, reshape
from wengert._impl.transforms.batching import move_axis

Names = tuple[Hashable, ...]
Groups = Sequence[Sequence[int]] | None


def _names(axis_name: Any) -> Names:
    names = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    if len(set(names)) != len(names):
        raise ValueError(at_user_line(f"A collective got the same axis twice: {names}."))
    return names


def axis_size(axis_name: Any) -> int:
    """The number of elements of a named axis, as a Python int."""
    return math.prod(map(trace.axis_size, _names(axis_name)))


_shared_indices = threading.local()


def _binding(name: Hashable) -> str:
    """Tells the innermost axis of this name from any that it hides."""
    return str(max(i for i, (bound, _) in enumerate(trace.state.axis_sizes) if bound == name))


@contextmanager
def sharing_index(name: Hashable) -> Iterator[None]:
    """Compute an axis's index now, so that a loop which asks for it holds no collective."""
    vars(_shared_indices)[key := _binding(name)] = primitives.axis_index_p.bind(axis_name=name)
    try:
        yield
    finally:
        del vars(_shared_indices)[key]


def axis_index(axis_name: Any) -> Array:
    """The position of this element along a named axis."""
    index = None
    for name in _names(axis_name):
        size = np.int32(trace.axis_size(name))
        own = vars(_shared_indices).get(_binding(name))
        own = primitives.axis_index_p.bind(axis_name=name) if own is None else own
        index = own if index is None else elementwise.add(elementwise.mul(index, size), own)
    return as_array(np.int32(0)) if index is None else index


def _group_size(names: Names, groups: Groups, must_be_equal: bool = True) -> int:
    size = axis_size(names)
    if groups is None:
        return size
    if sorted(i for group in groups for i in group) != list(range(size)):
        raise ValueError(
            at_user_line(
                f"axis_index_groups must cover all indices exactly once, but got {groups} for an "
                f"axis of size {size}."
            )
        )
    if must_be_equal and len(set(map(len, groups))) > 1:
        raise ValueError(at_user_line(f"axis_index_groups must all be the same size: {groups}."))
    return max(map(len, groups))


def _own_entry(names: Names, table: Sequence[Any], dtype: Any = np.int32) -> Any:
    return take_at(from_numpy(table, dtype), [axis_index(names)], [0])


def _group_of_each(groups: Sequence[Sequence[int]]) -> list[list[int]]:
    by_member = {i: list(group) for group in groups for i in group}
    return [by_member[i] for i in range(len(by_member))]


def _place_in_group(names: Names, groups: Sequence[Sequence[int]]) -> Any:
    return _own_entry(names, [group.index(i) for i, group in enumerate(_group_of_each(groups))])


def _gathered(x: Any, names: Names, groups: Groups = None, varying: bool = True) -> Any:
    """The values of the group's members, stacked. A short group repeats its last member."""
    shape = x.shape
    for name in reversed(names):
        x = primitives.all_gather_p.bind(x, axis_name=name, axis_size=trace.axis_size(name))
        x = x if varying else primitives.pcast_p.bind(x, axis_name=name, varying=False)
    x = reshape(x, (axis_size(names), *shape))
    if groups is None:
        return x
    width = max(map(len, groups))
    table = [group + group[-1:] * (width - len(group)) for group in _group_of_each(groups)]
    return take_at(x, [_own_entry(names, table)], [0])


def _split_by_names(x: Any, names: Names) -> Any:
    return reshape(x, (*map(trace.axis_size, names), *x.shape[1:]))


def _reduced(
    primitive: Primitive, reduction: Callable[..., Any], x: Any, axis_name: Any, groups: Groups
) -> Any:
    """Ints among the names are axes of `x` itself."""
    x, axes = as_array(x), _names(axis_name)
    names = tuple(name for name in axes if type(name) is not int)
    width = _group_size(names, groups, must_be_equal=False)
    if positional := [canonicalize_axis(axis, x.ndim) for axis in axes if type(axis) is int]:
        x = reduction(x, positional)
    if groups is None:
        for name in names:
            x = primitive.bind(x, axis_name=name)
        return x
    members = _gathered(x, names, groups)
    if primitive is primitives.psum_p and min(map(len, groups)) < width:
        table = [[i < len(group) for i in range(width)] for group in _group_of_each(groups)]
        is_member = broadcast_in_dim(_own_entry(names, table, np.bool_), members.shape, (0,))
        members = compare.select(is_member, members, full_like(members, 0))
    return reduction(members, [0])


def _summable(x: Any) -> Any:
    x = as_array(x)
    return convert(x, np.dtype(np.int32)) if x.aval.kind == "b" else x


def psum(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The sum of the pytree `x` over a named axis, or over each of some groups of its elements.

    Booleans are counted. A plain number gives a plain number: `psum(1, name)` is the size.
    """
    groups = axis_index_groups

    def total(leaf: Any) -> Any:
        names = _names(axis_name)
        is_uniform = len(set(map(len, groups or [()]))) == 1 and int not in map(type, names)
        if is_uniform and (type(leaf) in (int, float, complex) or isinstance(leaf, np.number)):
            return leaf * _group_size(names, groups)
        leaf = as_array(leaf)
        if leaf.aval.kind == "0":
            return leaf
        return _reduced(primitives.psum_p, reduce.reduce_sum, _summable(leaf), axis_name, groups)

    return tree_map(total, x)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The mean of the pytree `x` over a named axis."""

    def mean(leaf: Any) -> Any:
        total = psum(leaf, axis_name, axis_index_groups=axis_index_groups)
        axes = _names(axis_name)
        names = tuple(name for name in axes if type(name) is not int)
        count = psum(1, names, axis_index_groups=axis_index_groups)
        if isinstance(total, int | float | complex | np.number):
            return total / count
        if total.aval.kind not in "fc":
            wide = np.float64 if total.dtype.itemsize == 8 else np.float32
            total = convert(total, dtypes.canonicalize_dtype(wide), total.weak_type)
        count = count * math.prod(np.shape(leaf)[axis] for axis in axes if type(axis) is int)
        return elementwise.div(total, convert_like(as_array(count), total))

    return tree_map(mean, x)


def pmax(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The maximum of the pytree `x` over a named axis. Ties share the derivative equally."""
    rule = primitives.pmax_p, reduce.reduce_max
    return tree_map(lambda leaf: _reduced(*rule, leaf, axis_name, axis_index_groups), x)


def pmin(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """The minimum of the pytree `x` over a named axis. Ties share the derivative equally."""
    rule = primitives.pmin_p, reduce.reduce_min
    return tree_map(lambda leaf: _reduced(*rule, leaf, axis_name, axis_index_groups), x)


def _insert_first_axis(x: Any, axis: int, tiled: bool) -> Any:
    """Move the first axis to `axis`, or if `tiled`, merge it into what is that axis without it."""
    axis = canonicalize_axis(axis, x.ndim - tiled)
    x = move_axis(x, 0, axis)
    return collapse(x, axis, axis + 2) if tiled else x


def _extract_first_axis(what: str, x: Any, axis: int, size: int, tiled: bool) -> Any:
    """The inverse of `_insert_first_axis`, where the new axis has `size` entries."""
    axis = canonicalize_axis(axis, x.ndim)
    length = x.shape[axis]
    if length % size if tiled else length != size:
        raise ValueError(
            at_user_line(
                f"The size of {what} ({length}) must be {'divisible by' if tiled else 'equal to'} "
                f"the size of the named axis or its groups ({size})."
            )
        )
    if tiled:
        x = reshape(x, (*x.shape[:axis], size, length // size, *x.shape[axis + 1 :]))
    return move_axis(x, axis, 0)


def all_gather(
    x: Any,
    axis_name: Any,
    *,
    axis_index_groups: Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Every element's `x`, stacked along a new `axis`, or concatenated along it if `tiled`.

    With `to="invarying"` or "reduced", `shard_map` counts the result as the same on all devices.
    """
    names = _names(axis_name)
    _group_size(names, axis_index_groups)
    if to != "varying" and (to not in ("invarying", "reduced") or axis_index_groups is not None):
        raise ValueError(
            f"all_gather's `to` is 'varying', or without groups 'invarying' or 'reduced': {to!r}"
        )

    def gather(leaf: Any) -> Any:
        stacked = _gathered(as_array(leaf), names, axis_index_groups, to != "invarying")
        if to == "reduced":
            partition = stacked.aval.partition or WHOLE
            reduced = partition.reduced | partition.varying.intersection(names)
            stacked = repartition(stacked, partition._replace(reduced=reduced))
        return _insert_first_axis(stacked, axis, tiled)

    return tree_map(gather, x)


def psum_scatter(
    x: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """`psum`, of which each element keeps one entry along `scatter_dimension`, or one tile."""
    names, groups = _names(axis_name), axis_index_groups
    size = _group_size(names, groups)

    def scatter(leaf: Any) -> Any:
        what = "psum_scatter's scatter_dimension"
        leaf = _extract_first_axis(what, _summable(leaf), scatter_dimension, size, tiled)
        if groups is not None:
            total = psum(leaf, names, axis_index_groups=groups)
            return take_at(total, [_place_in_group(names, groups)], [0])
        leaf = _split_by_names(leaf, names)
        for name in names:
            leaf = primitives.reduce_scatter_p.bind(leaf, axis_name=name)
        return leaf

    return tree_map(scatter, x)


def _exchanged(x: Any, names: Names, groups: Groups) -> Any:
    if groups is not None:
        return take_at(_gathered(x, names, groups), [_place_in_group(names, groups)], [1])
    split = _split_by_names(x, names)
    for i, name in enumerate(names):
        split = move_axis(
            primitives.all_to_all_p.bind(move_axis(split, i, 0), axis_name=name), 0, i
        )
    return reshape(split, x.shape)


def all_to_all(
    x: Any,
    axis_name: Any,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> Any:
    """Send entry `i` along `split_axis` to element `i`, which stacks them along `concat_axis`.

    If `tiled`, equal tiles are sent and concatenated, and the rank of each stays that of `x`.
    """
    names = _names(axis_name)
    size = _group_size(names, axis_index_groups)

    def exchange(leaf: Any) -> Any:
        sent = _extract_first_axis(
            "all_to_all's split_axis", as_array(leaf), split_axis, size, tiled
        )
        return _insert_first_axis(_exchanged(sent, names, axis_index_groups), concat_axis, tiled)

    return tree_map(exchange, x)


def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: Groups = None) -> Any:
    """Swap a named axis with `axis` of `x`, which has the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Send `x` along each (source, destination) pair. Those that are sent nothing get zeros."""
    names = _names(axis_name)
    size = axis_size(names)
    pairs = tuple((operator.index(a) % size, operator.index(b) % size) for a, b in perm)
    if any(len(set(ends)) != len(pairs) for ends in zip(*pairs)):
        raise ValueError(
            at_user_line(f"ppermute sources and destinations must be unique, got {pairs}.")
        )

    def permute(leaf: Any) -> Any:
        if len(names) == 1:
            return primitives.ppermute_p.bind(leaf, axis_name=names[0], perm=pairs)
        sources = {destination: source for source, destination in pairs}
        source = _own_entry(names, [sources.get(i, -1) for i in range(size)])
        moved = take_at(_gathered(as_array(leaf), names), [source], [0])
        if len(pairs) == size:
            return moved
        return compare.select(compare.ge(source, np.int32(0)), moved, full_like(moved, 0))

    return tree_map(permute, x)


def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Give element `i` the `x` of element `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(at_user_line(f"`perm` does not represent a permutation: {perm}"))
    return ppermute(x, axis_name, [(source, i) for i, source in enumerate(perm)])


def pbroadcast(x: Any, axis_name: Any, source: int) -> Any:
    """Give every element the `x` of element `source`."""
    names = _names(axis_name)
    if not 0 <= source < axis_size(names):
        raise ValueError(at_user_line(f"pbroadcast's source {source} is not on axis {axis_name}."))
    return tree_map(lambda leaf: take_at(_gathered(as_array(leaf), names), [source], [0]), x)


def pvary(x: Any, axis_name: Any) -> Any:
    """`x`, which `shard_map` now counts as differing along the axis: its gradient is not summed."""
    return pcast(x, axis_name, to="varying")


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """`x`, which `shard_map` now counts as "varying", "unreduced" or "reduced" along the axis.

    An unreduced value is a term of a sum that `psum` completes. A reduced one is the same on all
    devices, and has an unreduced gradient.
    """
    if to not in ("varying", "unreduced", "reduced"):
        raise ValueError(f"pcast's `to` must be 'varying', 'unreduced' or 'reduced', got {to!r}.")
    axis_size(axis_name)
    names = frozenset(filter(primitives.is_checked, _names(axis_name)))

    def cast(leaf: Any) -> Any:
        leaf = as_array(leaf)
        given = leaf.aval.manual_axis_type
        refused = {"unreduced": names - given.varying, "reduced": names & given.vur}
        if refused.get(to, names & given.unreduced):
            problem = f"Unsupported pcast of {leaf.aval.str_short()} along {axis_name} to={to!r}."
            raise ValueError(at_user_line(problem))
        leaf = vary(leaf, names)
        partition = leaf.aval.partition or WHOLE
        partition = partition._replace(reduced=partition.reduced - names)
        marks = {} if to == "varying" else {to: getattr(partition, to) | names}
        return repartition(leaf, partition._replace(**marks))

    return tree_map(cast, x)
