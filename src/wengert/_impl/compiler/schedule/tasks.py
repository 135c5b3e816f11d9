"""Loops that run on threads: the steps of a map, and loops that don't depend on each other."""

from __future__ import annotations

from collections import Counter
from itertools import groupby

from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.program import Block, Buffer, Step, work_of
from wengert._impl.compiler.primitives import LuCall, MatrixCall, RaggedCall, Selection
from wengert._impl.core.sizes import is_static
from wengert._impl.ops.fft_lowering import FourierCall
from wengert._impl.ops.linalg.lapack import LapackCall, has_own_threads


def _inner_steps(step: Step) -> list[Step]:
    blocks = [step.function.body] if isinstance(step, ir.Call) else step.blocks()
    return [x for block in blocks for x in block.steps]


def _is_self_contained(step: Step) -> bool:
    """Whether several threads may run it. Users' callbacks and MPI expect to be called in turn."""
    if isinstance(step, ir.NativeCall):
        target = step.eqn.params["target"]
        if isinstance(target, LapackCall):
            return not has_own_threads(target, tuning.LAPACK_THREADED_BYTES)
        return isinstance(target, FourierCall | LuCall | MatrixCall | RaggedCall | Selection)
    return all(map(_is_self_contained, _inner_steps(step)))


def _uses_threads(step: Step) -> bool:
    match step:
        case ir.Group():
            is_large = work_of(step) >= tuning.THREADED_PRODUCT
            return step.is_tiled or is_large and step.members[0].rows != 1
        case ir.Scatter() | ir.Together() | ir.Scan(parallel=True):
            return True
    return any(map(_uses_threads, _inner_steps(step)))


def _is_worth_a_thread(step: Step) -> bool:
    return work_of(step) >= tuning.THREADED_WORK and _is_self_contained(step)


def _levels(block: Block, long: set[Step]) -> dict[Step, int]:
    """For each step, the most `long` steps that come before it on one chain of dependencies."""
    levels: dict[Step, int] = {}
    written: Counter[Buffer] = Counter()
    touched: Counter[Buffer] = Counter()
    least = most = 0
    for step in block.steps:
        waits = ((touched if a.writes else written)[a.buffer.base] for a in step.accesses)
        if step.has_effect:
            least = most
        levels[step] = max([least, *waits])
        after = levels[step] + (step in long)
        most = max(most, after)
        for access in step.accesses:
            base = access.buffer.base
            touched[base] = max(touched[base], after)
            if access.writes:
                written[base] = after
    return levels


def _side_by_side(block: Block) -> None:
    long = {x for x in block.steps if _is_worth_a_thread(x) and not _uses_threads(x)}
    sizes = [buffer.nbytes for buffer in block.temporaries]
    if len(long) < 2 or not is_static(*sizes) or sum(sizes) > tuning.REORDERED_BYTES:
        return
    levels = _levels(block, long)
    if len({levels[step] for step in long}) == len(long):
        return
    place = lambda step: (levels[step], step in long)
    ordered, block.steps = sorted(block.steps, key=place), []
    for (_, is_long), found in groupby(ordered, place):
        steps = list(found)
        if is_long and len(steps) > 1:
            steps = [ir.Together([Block([step]) for step in steps])]
        block.steps += steps


def share_among_threads(block: Block) -> None:
    """Find the loops of a grouped block, at any depth, that threads can share."""
    for step in block.steps:
        for inner in step.blocks():
            share_among_threads(inner)
        if isinstance(step, ir.Scan) and not step.carry and _is_worth_a_thread(step):
            step.parallel = True
    _side_by_side(block)
