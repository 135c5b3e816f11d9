"""Visiting a loop's steps backwards with a fixed number of snapshots: binomial checkpointing.

With `c` snapshots, and no step run more than `r` times, C(c + r, c) steps can be reversed
(Griewank, 1992). The schedule is worked out as the loop runs, so its length need not be known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.control.loops import while_loop
from wengert._impl.control.while_backward import groups
from wengert._impl.core import hooks
from wengert._impl.ops import elementwise
from wengert._impl.ops.dynamic_slice import dynamic_index_in_dim, dynamic_update_index_in_dim
from wengert._impl.ops.elementwise import convert, scalar, select
from wengert._impl.ops.shape import broadcast_to

INDEX = np.dtype(np.int32)
_REAL = np.dtype(np.float32)  # any split gives the right result, so the counts may round

Arrays = list[Any]


def stacks(values: Sequence[Any], depth: int) -> Arrays:
    return [broadcast_to(x, (depth, *x.shape)) for x in values]


def rows(arrays: Sequence[Any], index: Any) -> Arrays:
    return [dynamic_index_in_dim(x, index, 0, keepdims=False) for x in arrays]


def with_rows(arrays: Sequence[Any], index: Any, values: Sequence[Any]) -> Arrays:
    return [dynamic_update_index_in_dim(x, row, index, 0) for x, row in zip(arrays, values)]


def as_count(x: Any) -> Any:
    return convert(x, INDEX)


def _first_part(length: Any, snapshots: Any) -> Any:
    """How far to go before the next snapshot. All the way to the last step, if none is left."""
    steps, c, one = convert(length, _REAL), convert(snapshots, _REAL), scalar(1, _REAL)
    # The most repetitions that are too few, and how many steps they reverse
    r, reach = while_loop(
        lambda x: (snapshots > 1) & (x[1] * (c + x[0] + 1) < steps * (x[0] + 1)),
        lambda x: (x[0] + 1, x[1] * (c + x[0] + 1) / (x[0] + 1)),
        (scalar(0, _REAL), one),
    )
    best = elementwise.round(elementwise.min(reach, steps - reach * c / (c + r)))
    part = elementwise.max(as_count(best), scalar(1, INDEX))
    return select(snapshots > 1, elementwise.min(part, length - 1), length - 1)


def reverse_segments(
    advance: Callable[[Any, Arrays], Arrays],
    backward: Callable[[Any, Arrays, Arrays], Arrays],
    segments: Any,
    segment: Callable[[Any], tuple[Any, Arrays]],
    count: Any,
    depth: int,
    state: Arrays,
) -> Arrays:
    """`state = backward(i, carry, state)` for each `i` below `count`, the last first.

    `advance(i, carry)` gives the next carry. `segment(k)` is the first step and carry of each of
    the `segments`, in order. It keeps `depth` snapshots, and the carry of the current step.
    """

    def back_one_step(values: Any) -> Any:
        end, top, stack, state = values

        def take_snapshot(values: Any) -> Any:
            start, top, stack = values
            stop = start + _first_part(end - start, depth - top)
            first = start + 1, advance(start, rows(stack[1:], top))  # which saves a copy
            _, carry = while_loop(lambda x: x[0] < stop, lambda x: (x[0] + 1, advance(*x)), first)
            return stop, top + 1, with_rows(stack, top + 1, [stop, *carry])

        start = rows(stack[:1], top)[0], top, stack
        last, top, stack = while_loop(lambda x: x[0] < end - 1, take_snapshot, start)
        return last, top - 1, stack, backward(last, rows(stack[1:], top), state)

    def back_one_segment(values: Any) -> Any:
        k, end, stack, state = values
        start, carry = segment(k)
        stack = with_rows(stack, zero, [start, *carry])
        _, _, stack, state = while_loop(
            lambda x: x[0] > start, back_one_step, (end, zero, stack, state)
        )
        return k - 1, start, stack, state

    zero = scalar(0, INDEX)
    stack = stacks([zero, *segment(zero)[1]], depth + 1)
    return while_loop(lambda x: x[0] >= 0, back_one_segment, (segments - 1, count, stack, state))[3]


def while_backward_by_snapshots(args: Sequence[Any], params: dict[str, Any], depth: int) -> Arrays:
    consts, first, state = groups(args, params)
    cond, body, backward = (params[f"{name}_jaxpr"] for name in ("cond", "body", "backward"))
    zero, advance = scalar(0, INDEX), lambda _, carry: body(*consts, *carry)
    count, _ = while_loop(
        lambda x: cond(*consts, *x[1])[0], lambda x: (x[0] + 1, advance(*x)), (zero, first)
    )
    pull = lambda _, carry, state: backward(*consts, *carry, *state)
    return reverse_segments(advance, pull, zero + 1, lambda _: (zero, first), count, depth, state)


hooks.while_backward_by_snapshots = while_backward_by_snapshots
