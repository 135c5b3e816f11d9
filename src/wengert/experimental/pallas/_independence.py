"""Finding how many leading axes of a grid have steps that don't depend on each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import wengert
from wengert._impl.base.tree import tree_flatten
from wengert._impl.control.bodies import trace_body
from wengert._impl.control.cond import cond_p
from wengert._impl.core.array import as_array
from wengert._impl.core.eager import EAGER, REFERENCE
from wengert._impl.core.jaxpr import Jaxpr, Var
from wengert._impl.core.trace import use_trace
from wengert.experimental.pallas._specs import Blocks

_UNKNOWN, _EARLIER = object(), object()  # the second depends on what an earlier step left
_LARGEST_GRID = 1 << 22


def _follow(jaxpr: Jaxpr, inputs: Sequence[Any]) -> list[Any]:
    """What is known of the outputs: each is a scalar, `_UNKNOWN` or `_EARLIER`."""
    known = dict(zip(jaxpr.invars, inputs))
    read = lambda x: known[x] if type(x) is Var else x.array
    is_known = lambda x: x is not _UNKNOWN and x is not _EARLIER
    for eqn in jaxpr.eqns:
        primitive, operands = eqn.primitive, list(map(read, eqn.invars))
        if primitive.is_transparent_call:
            results = _follow(eqn.params["jaxpr"], operands)
        elif primitive is cond_p and is_known(operands[0]):
            results = _follow(eqn.params["branches"][int(operands[0])], operands[1:])
        elif (
            primitive.numpy_rule
            and all(map(is_known, operands))
            and not primitive.multiple_results
            and not eqn.outvars[0].aval.ndim
        ):
            with use_trace(REFERENCE):
                results = [primitive.bind(*operands, **eqn.params)]
        else:
            is_earlier = any(x is _EARLIER for x in operands)
            results = [_EARLIER if is_earlier else _UNKNOWN] * len(eqn.outvars)
        known.update(zip(eqn.outvars, results))
    return list(map(read, jaxpr.outvars))


def _starts_afresh(kernel: Jaxpr, rank: int, outer: int, scratch: int) -> bool:
    """Whether the first step along the inner axes ignores the scratch memory, and fills it."""
    steps = [_UNKNOWN] * outer + [as_array(np.int32(0))] * (rank - outer)
    others = [_UNKNOWN] * (len(kernel.invars) - rank - scratch)
    return not any(x is _EARLIER for x in _follow(kernel, [*others, *[_EARLIER] * scratch, *steps]))


def _block_numbers(blocks: Blocks, grid: Sequence[int]) -> np.ndarray | None:
    """For each step in order, the number of its block, unless that depends on traced values."""

    def number(*step: Any) -> Any:
        total = wengert.numpy.int32(0)
        for index, count in zip(blocks.indices(step), blocks.counts):
            total = total * count + wengert.numpy.minimum(index, count - 1)
        return total

    steps = np.indices(grid, np.int32).reshape(len(grid), -1)
    avals = tuple(map(wengert.typeof, steps))
    jaxpr, consts, *_ = trace_body(wengert.vmap(number), tree_flatten(avals)[1], avals, "Pallas")
    with use_trace(EAGER):
        return None if consts else np.asarray(jaxpr(*steps)[0])


def independent_steps(
    kernel: Jaxpr, grid: Sequence[int], outputs: Sequence[Blocks], scratch: int
) -> tuple[int, list[tuple[np.ndarray, np.ndarray]]]:
    """The number of leading axes whose steps may be tasks, and two tables for each output.

    The first table has a row for each task, with the numbers of its blocks. The second says for
    each of a task's steps which of those it has.
    """
    is_regular = all(x.units == x.block and math.prod(x.shape) for x in outputs)
    if not (grid and is_regular and not kernel.effects and 1 < math.prod(grid) <= _LARGEST_GRID):
        return 0, []
    numbers = [_block_numbers(x, grid) for x in outputs]
    if any(x is None for x in numbers):
        return 0, []
    for outer in range(len(grid), 0, -1):
        tables = [_tables(x.reshape(math.prod(grid[:outer]), -1)) for x in numbers]  # type: ignore[union-attr]
        if None not in tables and _starts_afresh(kernel, len(grid), outer, scratch):
            return outer, tables  # type: ignore[return-value]
    return 0, []


def _tables(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """None unless every task has blocks of its own, and visits them in the same pattern."""
    _, firsts, slots = np.unique(numbers[0], return_index=True, return_inverse=True)
    own = numbers[:, firsts]
    is_apart = (own[:, slots] == numbers).all() and np.unique(own).size == own.size
    return (own, slots.astype(np.int32)) if is_apart else None
