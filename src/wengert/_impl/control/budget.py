"""Reverse mode through loops within `memory_budget`.

A loop whose residuals don't fit keeps only some carries, evenly spread, as it runs forwards. Its
transpose reverses the segments between them by binomial checkpointing, with what is left.

Loops are met one at a time. The k-th may keep 1 / (k + 1) of what is left, so that every later one
has room.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.base.source import at_user_line
from wengert._impl.control.bodies import cast_like, fixed_point
from wengert._impl.control.custom_call import Rule
from wengert._impl.control.linear_call import linear_call_p
from wengert._impl.control.loops import while_loop
from wengert._impl.control.reversal import (
    INDEX,
    Arrays,
    as_count,
    reverse_segments,
    rows,
    stacks,
    with_rows,
)
from wengert._impl.control.while_backward import EFFECTS_IN_WHILE, repeatable
from wengert._impl.core import hooks
from wengert._impl.core.avals import ShapedArray, unmapped_aval
from wengert._impl.core.jaxpr import Jaxpr, jaxprs_in, map_jaxprs
from wengert._impl.core.primitive import Control, Primitive
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops.broadcasting import full, iota
from wengert._impl.ops.elementwise import scalar, select
from wengert._impl.ops.reduce import argmax, reduce_or_p
from wengert._impl.ops.sort import sort_key_val
from wengert._impl.transforms.jvp import nonzero_flags
from wengert._impl.transforms.partial_eval import (
    Account,
    HoistingTrace,
    PartialEvalTrace,
    Split,
    split_jaxpr,
)
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero, add_tangents, instantiate_zeros
from wengert._impl.transforms.transpose import backward_pass

_LOOPS = (Control.COUNTED_LOOP, Control.OPEN_LOOP)
_MOST_WHEN_OPEN = 256  # snapshots of each kind for a loop of unknown length, which may be short
_EFFECTS_IN_SCAN = (
    "This loop's residuals exceed the memory budget, and its steps can't be run again, as they "
    "have effects beyond debugging. Raise the budget, or remove them."
)


class BudgetError(ValueError):
    """A memory budget that can't be met. `least` is the number of bytes that would do."""

    def __init__(self, budget: int, least: int) -> None:
        super().__init__(
            at_user_line(
                f"A memory budget of {budget} bytes is too small for reverse mode through this "
                f"loop, which needs a few carries and one step's residuals: {least} bytes would do."
            )
        )
        self.least = least


def _nbytes(avals: Sequence[ShapedArray]) -> int:
    sizes = [x.size * np.dtype(dtypes.storage_dtype(x.dtype)).itemsize for x in avals]
    if not all(isinstance(size, int) for size in sizes):
        raise TypeError(at_user_line("A memory budget needs known shapes, not symbolic ones."))
    return sum(sizes)


class _Loop:
    """A differentiated scan or while loop, split into its values and its tangents."""

    def __init__(self, primitive: Primitive, params: dict[str, Any], unknown: list[bool]) -> None:
        self.primitive, self.params = primitive, params
        self.length: Any = params.get("length")  # None for a while loop
        self._key = "body_jaxpr" if self.length is None else "jaxpr"
        self.body: Jaxpr = params[self._key]
        self._sizes = [params["num_consts"], params.get("num_carry", len(self.body.outvars))]
        consts, initial, xs = split_list(unknown, self._sizes)
        carry = fixed_point(
            initial, lambda flags: split_jaxpr(self.body, consts + flags + xs).unknown_out
        )
        self.unknown = consts + carry + xs
        self._forced = carry + [False] * (len(self.body.outvars) - len(carry))
        self.split = split_jaxpr(self.body, self.unknown, self._forced)
        self.known_sizes = [consts.count(False), carry.count(False)]
        self._linear_sizes = [sum(consts), sum(carry)]
        self.carry_bytes = _nbytes(split_list(self.split.known.in_avals, self.known_sizes)[1])

    def step_bytes(self) -> int:
        """The residuals that differ from step to step, and that are not slices of the operands."""
        known, (first, count) = self.split.known, self.known_sizes
        varies = [i >= first for i in range(len(known.invars))]
        computed = split_jaxpr(known, varies, interpreter=HoistingTrace).unknown_out
        results = self.split.unknown_out.count(False)
        carried = [
            known.in_avals[i] for i in range(first, first + count) if i in self.split.forwarded
        ]
        return _nbytes(where(known.out_avals[results:], computed[results:]) + carried)

    @cached_property
    def _quiet(self) -> dict[str, Any]:
        """The parameters for running it again."""
        why = EFFECTS_IN_WHILE if self.length is None else _EFFECTS_IN_SCAN
        return map_jaxprs(lambda jaxpr: repeatable(jaxpr, why), self.params)

    def quiet_split(self) -> Split:
        return split_jaxpr(self._quiet[self._key], self.unknown, self._forced)

    def _position(self, step: Any) -> Any:
        return self.length - 1 - step if self.params.get("reverse") else step

    def forward(self, known: Arrays, slots: int) -> tuple[Arrays, Arrays]:
        """The known results, and the residuals: the number of steps, and where each snapshot is.

        When the slots run out, the stride doubles, and those that are off it may be used again.
        """
        consts, first, xs = split_list(known, self.known_sizes)
        count = self.split.unknown_out.count(False)
        body = self.split.known.replace(outvars=self.split.known.outvars[:count])
        ys = [hooks.zeros(unmapped_aval(self.length, 0, y)) for y in body.out_avals[len(first) :]]

        def goes_on(step: Any, carry: Arrays) -> Any:
            if self.length is not None:
                return step < self.length
            return split_jaxpr(self.params["cond_jaxpr"], self.unknown).known(*consts, *carry)[0]

        def one_step(values: Any) -> Any:
            _, step, carry, ys = values
            position = self._position(step)
            carry, row = split_list(body(*consts, *carry, *rows(xs, position)), [len(carry)])
            return goes_on(step + 1, carry), step + 1, carry, with_rows(ys, position, row)

        def one_segment(values: Any) -> Any:
            running, stride, starts, snapshots = values
            _, step, carry, _ = running
            is_free = lambda starts: (starts < 0) | (starts % stride != 0)
            slot = argmax(as_count(is_free(starts)), 0, INDEX)
            starts, *snapshots = with_rows([starts, *snapshots], slot, [step, *carry])
            stride = select(reduce_or_p.bind(is_free(starts), axes=(0,)), stride, 2 * stride)
            stop = (step // stride + 1) * stride
            goes = lambda x: x[0] & (x[1] < stop) if slots > 1 else x[0]
            return while_loop(goes, one_step, running), stride, starts, snapshots

        zero = scalar(0, INDEX)
        stride = zero + (1 if self.length is None else -(-self.length // slots))
        start = (goes_on(zero, first), zero, first, ys), stride, full((slots,), -1, INDEX)
        (_, steps, carry, ys), _, starts, snapshots = while_loop(
            lambda x: x[0][0], one_segment, (*start, stacks(first, slots))
        )
        types = self.split.known.in_avals[len(consts) :]
        return [*map(cast_like, carry, types), *ys], [steps, starts, *snapshots]

    def tangents(self, known: Arrays, linear: Arrays) -> Arrays:
        results = self.primitive.bind(*merge(self.unknown, linear, known), **self._quiet)
        return where(results, self.split.unknown_out)

    def transpose(
        self, split: Split, known: Arrays, kept: Arrays, cotangents: Sequence[Any], depth: int
    ) -> Arrays:
        (consts, first, xs), (steps, starts, *snapshots) = split_list(known, self.known_sizes), kept
        num_sums, num_carry = self._linear_sizes
        linear_avals = where(self.body.in_avals, self.unknown)
        of_carry, of_ys = split_list(cotangents, [num_carry])
        nonzero = nonzero_flags(of_ys)
        y_zeros = list(map(Zero, where_not(split.unknown.out_avals[num_carry:], nonzero)))
        onward = split.known.replace(outvars=split.known.outvars[: len(first)])

        def operands(step: Any, carry: Arrays) -> Arrays:
            return [*consts, *carry, *rows(xs, self._position(step))]

        def backward(step: Any, carry: Arrays, state: Arrays) -> Arrays:
            sums, incoming, to_xs = split_list(state, self._linear_sizes)
            fixed, position = operands(step, carry), self._position(step)
            computed = iter(split.known(*fixed)[split.unknown_out.count(False) :])
            residuals = [next(computed) if i is None else fixed[i] for i in split.forwarded]
            pulled = backward_pass(
                split.unknown,
                [*residuals, *map(UndefinedPrimal, linear_avals)],
                incoming + merge(nonzero, rows(where(of_ys, nonzero), position), y_zeros),
            )
            outgoing, row = split_list(list(map(instantiate_zeros, pulled[num_sums:])), [num_carry])
            return [*map(add_tangents, sums, pulled), *outgoing, *with_rows(to_xs, position, row)]

        # Slots that were never used come first.
        starts, order = sort_key_val(starts, iota(INDEX, len(starts)))
        unused = hooks.reduce_sum(as_count(starts < 0), (0,))

        def segment(k: Any) -> tuple[Any, Arrays]:
            start, slot = rows([starts, order], k + unused)
            return start, rows(snapshots, slot)

        stacked = [unmapped_aval(self.length, 0, x) for x in linear_avals[num_sums + num_carry :]]
        state = [*map(Zero, linear_avals[:num_sums]), *of_carry, *map(Zero, stacked)]
        return reverse_segments(
            lambda step, carry: onward(*operands(step, carry)),
            backward,
            len(starts) - unused,
            segment,
            steps,
            depth,
            list(map(instantiate_zeros, state)),
        )


def _with_snapshots(
    trace: PartialEvalTrace, loop: _Loop, args: Sequence[Any], slots: int, depth: int
) -> Arrays:
    known, linear = where_not(args, loop.unknown), where(args, loop.unknown)
    results, kept = loop.forward(known, slots)
    operands, sizes = [*known, *kept, *linear], [len(known), len(kept)]
    tangents = lambda *given: loop.tangents(*split_list(given, sizes)[::2])
    split = loop.quiet_split()  # now, while the loops inside it have their budget
    transpose = lambda xs, given: loop.transpose(
        split, xs[: sizes[0]], xs[sizes[0] :], given, depth
    )
    params = {
        "call_jaxpr": stage_closed(tangents, [x.aval for x in operands]),
        "backward": Rule("a loop within a memory budget", transpose),
        "num_residuals": sum(sizes),
    }
    return merge(loop.split.unknown_out, trace.stage(linear_call_p, operands, params), results)


def _as_usual(trace: PartialEvalTrace, primitive: Any, args: Any, params: dict[str, Any]) -> Any:
    return primitive.partial_eval(trace, args, **params)


def _split_loop(
    trace: PartialEvalTrace,
    account: Account,
    primitive: Primitive,
    args: Sequence[Any],
    params: dict[str, Any],
    available: int,
) -> Any:
    loop = _Loop(primitive, params, list(map(trace.is_unknown, args)))
    share, step, carry = available // (account.loops + 2), loop.step_bytes(), loop.carry_bytes
    if loop.length is not None and (loop.length * step <= share or loop.length <= 1):
        account.kept += loop.length * step
        return _as_usual(trace, primitive, args, params)
    # A step needs its residuals, its carry, two to advance with, and a snapshot of each kind.
    if available < step + 5 * carry:
        if loop.length is not None and loop.length * step <= available:
            account.kept += loop.length * step
            return _as_usual(trace, primitive, args, params)
        whole = math.inf if loop.length is None else loop.length * step
        raise BudgetError(available, int(min(step + 5 * carry, whole)))
    if loop.length is not None and loop.length > np.iinfo(INDEX).max // 4:
        raise ValueError(at_user_line(f"{loop.length} steps are too many for a memory budget."))
    room = (available - step) // max(carry, 1) - 3
    most_slots = _MOST_WHEN_OPEN if loop.length is None else math.isqrt(loop.length) + 1
    slots = max(1, min(share // max(carry, 1), room // 2, most_slots))
    deepest = _MOST_WHEN_OPEN if loop.length is None else -(-loop.length // slots)
    account.kept += slots * carry
    return _with_snapshots(trace, loop, args, slots, max(1, min(room - slots, deepest)))


def within_budget(
    trace: PartialEvalTrace, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
) -> Any:
    account: Any = trace.account
    budget, is_loop = account.limit(), primitive.control in _LOOPS
    inner = [x for jaxpr in jaxprs_in(params) for x in jaxpr.primitives if x.control in _LOOPS]
    if primitive.name == "while_backward" or not (is_loop or inner):
        return _as_usual(trace, primitive, args, params)
    copies = params["size"] if primitive.control is Control.MAP else 1
    # The budget is divided between a loop and those inside it, or among branches or elements.
    parts = 1 + bool(inner) if is_loop else max(copies, 1) * len(list(jaxprs_in(params)))
    account.offer, account.inner = max(budget - account.kept, 0) // parts, {}
    try:
        if is_loop:
            results = _split_loop(trace, account, primitive, args, params, account.offer)
            account.loops += 1
            return results
        results = _as_usual(trace, primitive, args, params)
        account.kept += copies * sum(x.kept for x in account.inner.values())
        account.loops += sum(x.loops for x in account.inner.values())
        return results
    except BudgetError as error:
        least = error.least * parts + account.kept
        raise BudgetError(budget, max(least, error.least * parts * (account.loops + 1))) from None
    finally:
        account.offer = None


hooks.within_budget = within_budget
