"""The loops of a kernel: which merge, in what order they nest, and which runs in vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from wengert._impl.compiler.llvm.elementwise import COSTS
from wengert._impl.compiler.loop_ir.expressions import ATOMS, Expr, Index
from wengert._impl.compiler.loop_ir.program import Kernel
from wengert._impl.compiler.target import host_target

WIDEST_STRIDE = 4  # up to this, a strided access is whole vectors and a shuffle


class Loop(NamedTuple):
    position: int  # of its variable
    extent: int
    absorbed: tuple[int, ...]  # variables of outer loops that it counts through as well
    is_inner: bool
    is_ordered: bool
    per_row: int  # its iterations for each row of the kernel, or 0 if it is not the loop of rows
    lanes: int = 1


def _coefficient(index: Index, position: int) -> int:
    return next((c for atom, c in index.terms if atom.op == "var" and atom.detail == position), 0)


def _merged_loops(kernel: Kernel) -> list[Loop]:
    indices = {x.index for x in kernel.expressions if x.index} | {
        x.index for x in kernel.statements
    }
    loops: list[Loop] = []
    for position, extent in enumerate(kernel.extents):
        flags = bool(kernel.inner >> position & 1), bool(kernel.ordered >> position & 1)
        loop = Loop(position, extent, (), *flags, int(position == 0 and kernel.rows > 1))
        if loops and flags == (loops[-1].is_inner, loops[-1].is_ordered):
            if all(
                _coefficient(i, position - 1) == extent * _coefficient(i, position) for i in indices
            ):
                outer = loops.pop()
                loop = Loop(
                    position,
                    outer.extent * extent,
                    (*outer.absorbed, position - 1),
                    *flags,
                    outer.per_row * extent,
                )
        loops.append(loop)
    return sorted(loops, key=lambda loop: loop.is_inner)


def depth_of(variables: int, loops: Sequence[Loop]) -> int:
    """How many of the loops must have been entered for those variables to be known."""
    return max(
        (depth for depth, loop in enumerate(loops, 1) if variables >> loop.position & 1), default=0
    )


def _access_cost(index: Index, position: int, lanes: int, writes: bool) -> float:
    stride = index.stride(position)
    if stride in (0, 1):
        return 1
    if stride is not None and (stride == -1 or 0 < stride <= WIDEST_STRIDE):
        return 2 * abs(stride) * (1 + writes)
    return lanes * (4 if writes else 3)


def _cost(expr: Expr) -> float:
    return 0 if expr.op in ("var", "constant") else 3 if expr.op in ATOMS else COSTS.get(expr.op, 1)


def _native_lanes(kernel: Kernel) -> int:
    """How many lanes fill a register, or 1 if the elements can't be in vectors."""
    dtypes = {x.dtype for x in kernel.expressions if x.op not in ATOMS}
    if any(dtype.itemsize not in (1, 2, 4, 8) for dtype in dtypes):
        return 1
    return host_target().vector_bytes // max(4, *(dtype.itemsize for dtype in dtypes))


def plan_loops(kernel: Kernel, tile_rows: int, is_hot: bool) -> list[Loop]:
    """The nest that runs `tile_rows` rows of the kernel at least cost, by a simple model."""
    loops, native = _merged_loops(kernel), _native_lanes(kernel)
    spans = [loop.per_row * tile_rows or loop.extent for loop in loops]
    depths = {mask: depth_of(mask, loops) for mask in {x.variables for x in kernel.expressions}}
    outer_count = sum(not loop.is_inner for loop in loops)
    work = [1.0] * (len(loops) + 1)  # at each depth, counting the loop's own upkeep
    for expr in kernel.expressions:
        work[depths[expr.variables]] += _cost(expr)
    accesses = [(x.index, depths[x.variables], False) for x in kernel.expressions if x.op == "load"]
    accesses += [
        (x.index, outer_count if x.mode == "reduce" else len(loops), True)
        for x in kernel.statements
        if x.mode != "define"
    ]

    def estimate(chosen: int | None) -> float:
        counts = [-(-span // native) if i == chosen else span for i, span in enumerate(spans)]
        trips = [math.prod(counts[:depth]) for depth in range(len(loops) + 1)]
        total = sum(cost * count for cost, count in zip(work, trips))
        if chosen is None:
            return total + sum(trips[depth] for _, depth, _ in accesses)
        lanes, loop = min(native, spans[chosen]), loops[chosen]
        total += sum(
            trips[depth] * _access_cost(index, loop.position, lanes, writes)
            for index, depth, writes in accesses
        )
        return total + loop.is_inner * trips[outer_count] * 3 * lanes.bit_length()

    candidates = [i for i, loop in enumerate(loops) if not loop.is_ordered and native > 1]
    chosen = min([*reversed(candidates), None], key=estimate)
    if chosen is not None:
        has_totals = outer_count < len(loops) and (
            loops[chosen].is_inner or chosen == outer_count - 1
        )
        loops[chosen] = loops[chosen]._replace(
            lanes=_lanes(spans[chosen], native, work[-1], has_totals and is_hot)
        )
    return loops


def _lanes(span: int, native: int, work: float, has_totals: bool) -> int:
    """Several registers at a time where the loop would otherwise wait for one running total."""
    most = native * (4 if work <= 12 else 2 if work <= 60 else 1) if has_totals else native
    if span <= most:
        return 1 << (span - 1).bit_length()
    return next((lanes for lanes in (most, max(most // 2, native)) if span % lanes == 0), most)
