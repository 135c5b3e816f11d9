"""Reductions and prefix scans of an associative function, in logarithmic depth."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree import tree_flatten, tree_unflatten
from wengert._impl.ops.scalars import to_array
from wengert._impl.ops.shape import (
    canonicalize_axis,
    collapse,
    concatenate,
    rev,
    slice_in_dim,
    stack,
)

Combine = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]


def reduce_in_pairs(combine: Combine, arrays: Sequence[Any]) -> list[Any]:
    """Combine neighbours along the first axis, which isn't empty, until it has size 1."""
    leftovers = []
    while (size := arrays[0].shape[0]) > 1:
        if size % 2:
            leftovers.append([slice_in_dim(x, size - 1, size) for x in arrays])
        even, odd = ([slice_in_dim(x, i, size - size % 2, 2) for x in arrays] for i in (0, 1))
        arrays = combine(even, odd)
    return list(functools.reduce(combine, reversed(leftovers), arrays))


def scan_by_doubling(
    combine: Combine, arrays: Sequence[Any], axis: int, reverse: bool
) -> list[Any]:
    """All prefixes along an axis, in linear work and logarithmic depth (Ladner and Fischer)."""
    if reverse:
        flipped = scan_by_doubling(combine, [rev(x, (axis,)) for x in arrays], axis, False)
        return [rev(x, (axis,)) for x in flipped]

    def take(values: Sequence[Any], start: int, stop: int, step: int = 1) -> list[Any]:
        return [slice_in_dim(x, start, stop, step, axis) for x in values]

    def join(*parts: Sequence[Any]) -> list[Any]:
        return [concatenate(pieces, axis) for pieces in zip(*parts)]

    size = arrays[0].shape[axis]
    if size < 2:
        return list(arrays)
    pairs = size // 2
    merged = combine(take(arrays, 0, 2 * pairs, 2), take(arrays, 1, size, 2))
    odd = scan_by_doubling(combine, merged, axis, False)
    even = take(arrays, 0, 1)
    if size > 2:
        even = join(even, combine(take(odd, 0, (size - 1) // 2), take(arrays, 2, size, 2)))
    woven = [
        collapse(stack(two, axis + 1), axis, axis + 2) for two in zip(take(even, 0, pairs), odd)
    ]
    return join(woven, take(even, pairs, pairs + 1)) if size % 2 else woven


def associative_scan(
    fn: Callable[..., Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """The running reduction of a pytree along an axis, by an associative function of two of them.

    Args:
        fn: The function. It is applied to many slices at once, so it must work elementwise along
            `axis`.
        elems: A pytree of arrays.
        reverse: Whether to run from the end.
        axis: The axis.

    Examples:
        >>> jax.lax.associative_scan(jnp.maximum, jnp.array([1, 3, 2, 5]))
        Array([1, 3, 3, 5], dtype=int32)
    """
    if not callable(fn):
        raise TypeError(at_user_line("associative_scan: the fn argument should be callable."))
    leaves, treedef = tree_flatten(elems)
    if not leaves:
        return elems
    arrays = list(map(to_array, leaves))
    axis = canonicalize_axis(axis, arrays[0].ndim)
    if len({x.shape[axis : axis + 1] for x in arrays}) > 1:
        raise ValueError(
            at_user_line(
                f"Array inputs to associative_scan must have the same size along axis {axis}, "
                f"got shapes {[x.shape for x in arrays]}."
            )
        )

    def combine(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
        results, _ = tree_flatten(fn(tree_unflatten(treedef, left), tree_unflatten(treedef, right)))
        if len(results) != len(left):
            message = f"associative_scan's fn must return a pytree like its arguments, {treedef}."
            raise TypeError(at_user_line(message))
        return list(map(to_array, results))

    return tree_unflatten(treedef, scan_by_doubling(combine, arrays, axis, reverse))
