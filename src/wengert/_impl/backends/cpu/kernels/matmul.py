"""Matrix products: emitting one, and running its tasks.

A task computes a rectangle of C. It takes one block of B at a time, which stays in the second
level of cache while the rows of A pass by it. Every element of C is summed in an order that the
shapes alone decide, so the number of threads never changes a result.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from wengert._impl.backends.cpu.kernels.matmul_packing import PACK_PARAMETERS
from wengert._impl.backends.cpu.kernels.matmul_plan import (
    Plan,
    Source,
    a_packer,
    b_packer,
    choose_tile,
    count_depth_tasks,
    make_plan,
    row_task_limits,
    streamed_operand,
)
from wengert._impl.backends.cpu.kernels.matmul_tiles import (
    TILES_PARAMETERS,
    multiply_tiles,
    vector_of,
)
from wengert._impl.backends.cpu.system.pool import parallel_for, thread_count
from wengert._impl.backends.cpu.system.scratch import call_with_scratch
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I64, PTR, Type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.core.sizes import Evaluator, is_static, same, typical


class _Job(NamedTuple):
    """The part of a product that is known at run time. A function that is not needed is null."""

    a: Value
    b: Value
    c: Value
    plan: Value
    multiply: Value
    pack_a: Value
    pack_b: Value
    compute_a: Value
    compute_b: Value
    m: Value
    k: Value
    task_rows: Value
    c_row: Value


_JOB_TYPES = (*[PTR] * 9, *[I64] * 4)
_ALONE, _BY_ROWS, _BY_DEPTH = range(3)


class _Sharing(NamedTuple):
    """How threads share a product. Each is a number, or a value if a size is symbolic."""

    way: Any
    tasks: Any  # for each range of rows
    most: Any  # these two are `row_task_limits`
    cheap: Any


class Matrix(NamedTuple):
    """An operand. Strides are (row, column), in its own elements.

    If it is computed, they are those of a block, which has `chunk` elements along the depth or else
    across it. `compute(address, block, first, count, front, depth)` then writes `count` rows of A
    or columns of B, for a range of words along the depth.
    """

    address: Value
    strides: tuple[int, int]
    compute: str | None = None
    chunk: int = 0
    along_depth: bool = False
    panel: int = 0  # for a B that is packed already, the stride between its panels of two vectors


COMPUTE_PARAMETERS = (PTR, PTR, *[I64] * 4)


def matmul(
    function: Function,
    element: Type,
    m: int | Value,
    n: int,
    k: int,
    a: Matrix,
    b: Matrix,
    c: Value,
    c_row_stride: int,
    *,
    threaded: bool,
    typical_m: int | None = None,
    depth: Value | None = None,
    group: int = 1,
    raised: int | None = None,
) -> None:
    """Emit `C[m, n] = A[m, k] @ B[k, n]`. `group` and `raised` are as for a `Tile`.

    Every size is at least 1, and C overlaps neither operand. `typical_m` hints at a run-time `m`,
    and a run-time `depth` takes only so many of the `k` terms.
    A product that is too small to gain from threads stays on one, even if it is `threaded`. With
    symbolic sizes, the routines are chosen now, and the plan for each size.
    """
    if element.bits not in (32, 64):
        raise TypeError(f"matmul sums numbers of 32 or 64 bits, not {element}")
    rows = typical_m or 256 if isinstance(m, Value) else m
    size = element.element_bytes
    k = k // group
    # An unknown n may be odd, and wider than a vector.
    guess = typical(rows), n if is_static(n) else max(typical(n), 16) | 1, typical(k)
    if min(guess) < 1:
        raise ValueError(f"matmul needs sizes of at least 1, not m={rows}, n={n}, k={k}")
    b = b._replace(strides=(b.strides[0], 1)) if same(n, 1) else b

    def sources(value: Evaluator) -> tuple[Source, Source]:
        (a_row, a_column), (b_row, b_column) = (map(value, x.strides) for x in (a, b))
        strides = (a_row * size // group, a_column * size), (b_row * size, b_column * size // group)
        chunks = (x.chunk // group if x.along_depth else x.chunk for x in (a, b))
        return tuple(map(Source, strides, chunks, (a.along_depth, b.along_depth)))  # type: ignore[return-value]

    tile = choose_tile(element, *guess, function.target)._replace(group=group, raised=raised)
    if b.panel:
        tile = tile._replace(vector=vector_of(element, function.target), vectors=2)
        tile = tile._replace(
            rows=min(tile.rows, 8 if function.target.vector_registers >= 32 else 6)
        )
    pack_a = a_packer(tile, *guess, sources(typical)[0])
    pack_b = None if b.panel else b_packer(tile, *guess, sources(typical)[1], function.target)
    tile = tile._replace(streamed=streamed_operand(tile, *guess, *sources(typical), pack_b))
    may_cut_depth = not isinstance(m, Value) and depth is None

    def planned(value: Evaluator) -> tuple[Plan, _Sharing]:
        sizes = value(rows), value(n), value(k)
        work = sizes[0] * max(sizes[1], tile.vector.lanes) * sizes[2]
        shared = threaded and work >= tuning.THREADED_PRODUCT
        depth_tasks = count_depth_tasks(*sizes, size) if shared and may_cut_depth else 1
        packs = pack_a is not None, pack_b is not None
        plan = make_plan(tile, sizes, *sources(value), packs, shared, depth_tasks)
        if b.panel:
            plan = plan._replace(b_column=b.panel * size // tile.columns, b_panel=b.panel * size)
        way = _BY_DEPTH if plan.depth_tasks > 1 else _BY_ROWS if shared else _ALONE
        limits = row_task_limits(sizes[0], plan, packs[1] or b.chunk > 0) if shared else (1, 0)
        return plan, _Sharing(way, plan.column_tasks * plan.depth_tasks, *limits)

    m, c_row = function.value(m, I64), function.constant(c_row_stride * size, I64)
    if is_static(rows, n, k, *a.strides, *b.strides):
        plan, sharing = planned(int)
        is_one_block = plan.block_depth >= k and plan.task_columns >= n and depth is None
        if sharing.way == _ALONE and is_one_block and not (pack_a or pack_b or a.chunk or b.chunk):
            numbers = (n, k, plan.a_row, plan.a_column, plan.b_row, plan.b_panel)
            known = [function.constant(number, I64) for number in numbers]
            arguments = a.address, b.address, c, m, *known, c_row, function.constant(0, I64)
            function.call_external(multiply_tiles(tile), None, *arguments)
            return
        table = function.address_of(function.module.data(struct.pack(f"{len(plan)}q", *plan)))
        ways: Iterable[int] = [sharing.way]
        by_rows = sharing.way != _ALONE
    else:
        start, count = len(Plan._fields), len(Plan._fields) + len(_Sharing._fields)
        place = function.module.add_late_numbers(count, lambda value: sum(planned(value), ()))
        table = function.late_address(place)
        sharing = _Sharing(*(function.load(I64, table + 8 * i) for i in range(start, count)))
        ways, by_rows = function.switch(sharing.way, 3) if threaded else [_ALONE], threaded

    task_rows, tasks = m, function.value(sharing.tasks, I64)
    if by_rows:
        task_rows = _share_rows(m, a.chunk if a.chunk and not a.along_depth else tile.rows, sharing)
        tasks = (m + task_rows - 1) / task_rows * tasks
    routines = [
        _address(function, multiply_tiles(tile), TILES_PARAMETERS),
        *(_address(function, packer, PACK_PARAMETERS) for packer in (pack_a, pack_b)),
        *(
            function.address_of(x.compute) if x.compute else function.constant(0, PTR)
            for x in (a, b)
        ),
    ]
    job = function.allocate(8 * len(_JOB_TYPES))
    sizes = m, function.value(k if depth is None else depth, I64), task_rows, c_row
    _store_job(job, _Job._make([a.address, b.address, c, table, *routines, *sizes]))
    for way in ways:
        if way == _BY_DEPTH:
            function.call_external(_sum_depth_tasks(element), None, job, tasks)
        elif way == _BY_ROWS:
            parallel_for(function, _address(function, _TASK, (PTR, I64)), job, tasks)
        else:
            with function.nonempty_loop(0, tasks) as index:
                function.call_external(_TASK, None, job, index)


def _share_rows(m: Value, unit: int, sharing: _Sharing) -> Value:
    """The rows of one task: a task for each thread, or up to four where that costs little."""
    function = m.function
    parts = (thread_count(function) + (sharing.tasks - 1)) / sharing.tasks
    if isinstance(sharing.cheap, Value) or sharing.cheap > 1:
        parts = parts * function.maximum(function.minimum(sharing.cheap / parts, 4), 1)
    rows = function.minimum(parts, sharing.most) * unit
    return (m + rows - 1) / rows * unit


def _address(function: Function, routine: Routine | None, parameters: tuple[Type, ...]) -> Value:
    if routine is None:
        return function.constant(0, PTR)
    return function.address_of(function.module.declare(routine, None, parameters))


def _store_job(pointer: Value, job: _Job) -> None:
    for i, value in enumerate(job):
        pointer.function.store(value, pointer + 8 * i)


def _load_job(pointer: Value) -> _Job:
    load = pointer.function.load
    return _Job(*(load(type, pointer + 8 * i) for i, type in enumerate(_JOB_TYPES)))


def _planned(plan: Value, field: str) -> Value:
    """Read a field of a `Plan`. Reading it at each use spares the register allocator."""
    return plan.function.load(I64, plan + 8 * Plan._fields.index(field))


def _define_blocks(module: Module) -> str:
    """`(job, index, scratch)`: do one task, block by block."""
    function = module.function(None, PTR, I64, PTR)
    job_pointer, index, scratch = function.arguments
    job = _load_job(job_pointer)
    plan = lambda field: _planned(job.plan, field)

    part, column_part = index / plan("column_tasks"), index % plan("column_tasks")
    row_part, depth_part = part / plan("depth_tasks"), part % plan("depth_tasks")
    top, left = row_part * job.task_rows, column_part * plan("task_columns")
    front = depth_part * plan("task_depth")
    rows = function.minimum(job.task_rows, job.m - top)
    columns = function.minimum(plan("task_columns"), plan("n") - left)
    back = function.minimum(front + plan("task_depth"), job.k)
    c = job.c + ((depth_part * job.m + top) * job.c_row + left * plan("size"))
    has = lambda routine: routine.to(I64).ne(0)
    strip_rows = function.select(has(job.pack_a) | has(job.compute_a), plan("a_width"), rows)

    with function.nonempty_loop(front, back, plan("block_depth")) as start:
        depth = function.minimum(plan("block_depth"), back - start)
        b = function.variable(job.b + (start * plan("b_row") + left * plan("b_column")))
        b_row = function.variable(plan("b_row"))
        b_panel = function.variable(plan("b_panel"))
        with function.when(has(job.compute_b)):
            b.value = scratch + plan("computed_b")
            function.call(job.compute_b, None, job.b, b.value, left, columns, start, depth)
        with function.when(has(job.pack_b)):
            packed = scratch + plan("packed_b")
            layout = depth, columns, b_row.value, plan("b_column"), plan("b_width")
            function.call(job.pack_b, None, b.value, packed, *layout)
            b.value, b_row.value, b_panel.value = packed, b_panel.value, b_panel.value * depth
        with function.nonempty_loop(0, rows, strip_rows) as row:
            count = function.minimum(strip_rows, rows - row)
            a = function.variable(job.a + ((top + row) * plan("a_row") + start * plan("a_column")))
            a_column = function.variable(plan("a_column"))
            with function.when(has(job.compute_a)):
                function.call(job.compute_a, None, job.a, scratch, top + row, count, start, depth)
                a.value = scratch
            with function.when(has(job.pack_a)):
                layout = depth, count, a_column.value, plan("a_row"), strip_rows
                function.call(job.pack_a, None, a.value, scratch, *layout)
                a.value, a_column.value = scratch, strip_rows * plan("size")
            corners = a.value, b.value, c + row * job.c_row
            strides = plan("a_row"), a_column.value, b_row.value, b_panel.value, job.c_row
            sizes = count, columns, depth
            function.call(job.multiply, None, *corners, *sizes, *strides, start - front)
    return module.define(function)


def _build_task(module: Module) -> None:
    blocks = _define_blocks(module)
    function = module.function(None, PTR, I64)
    job, index = function.arguments
    size = _planned(function.load(PTR, job + 8 * _Job._fields.index("plan")), "scratch")
    call_with_scratch(function, blocks, job, index, size)
    module.define(function, _TASK.name)


_TASK = Routine("wengert_matmul_task", _build_task)


@cache
def _sum_depth_tasks(element: Type) -> Routine:
    """`(job, tasks)`: multiply each range of k into a C of its own, then add those in order."""
    name = f"wengert_matmul_depth_{element}"

    def build(module: Module) -> None:
        vector = vector_of(element, module.target)
        function = module.function(None, PTR, I64, PTR)
        job_pointer, tasks, partials = function.arguments
        job = _load_job(job_pointer)
        row_bytes = _planned(job.plan, "n") * element.element_bytes
        _store_job(job_pointer, job._replace(c=partials, c_row=row_bytes))
        parallel_for(function, _address(function, _TASK, (PTR, I64)), job_pointer, tasks)
        c_bytes = job.m * row_bytes
        end = c_bytes * _planned(job.plan, "depth_tasks")
        with function.nonempty_loop(0, c_bytes, module.target.vector_bytes) as offset:
            first = partials + offset
            total = function.variable(function.load(vector, first))
            with function.nonempty_loop(c_bytes, end, c_bytes) as part:
                total.value = total.value + function.load(vector, first + part)
            function.store(total.value, first)
        with function.nonempty_loop(0, job.m) as row:
            function.copy(job.c + row * job.c_row, partials + row * row_bytes, row_bytes)
        outer = module.function(None, PTR, I64)
        job = _load_job(outer.arguments[0])
        size = job.m * _planned(job.plan, "n") * _planned(job.plan, "depth_tasks")
        # The last vector of a sum may reach past its C, into lanes that are never used.
        size = size * element.element_bytes + module.target.vector_bytes
        call_with_scratch(
            outer, module.define(function), outer.arguments[0], outer.arguments[1], size
        )
        module.define(outer, name)

    return Routine(name, build)
