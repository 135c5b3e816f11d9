"""Emitting a group: its members for one tile of rows, as a task for the thread pool."""

from __future__ import annotations

from collections.abc import Sequence

from wengert._impl.backends.cpu.emit.kernel import KernelEmitter, Pointers, Tile, unflatten
from wengert._impl.backends.cpu.emit.product import emit_matmul
from wengert._impl.backends.cpu.emit.transposing import emit_transpose
from wengert._impl.backends.cpu.kernels.sort import sort_positions, sort_row
from wengert._impl.backends.cpu.math.elementwise import register_type
from wengert._impl.backends.cpu.system.scratch import define_task
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.products import Matmul
from wengert._impl.compiler.loop_ir.program import (
    Buffer,
    Group,
    Kernel,
    RowStep,
    Sort,
    Transpose,
)
from wengert._impl.compiler.loop_ir.structure import structure_of
from wengert._impl.core.sizes import at_most, divides, is_static, typical


def _emit_sort(function: Function, step: Sort, pointers: Pointers, tile: Tile) -> None:
    is_threaded = typical(step.rows) < tuning.AMPLE_TASKS and not at_most(
        step.length, 2 * tuning.SORT_TASK_KEYS
    )
    with function.nonempty_loop(*(tile.range or (0, step.rows))) as row:
        keys, result, scratch = (
            pointers(x) + row * (x.nbytes // step.rows)
            for x in (step.keys, step.result, step.scratch)
        )
        if step.key_count is not None:
            sort_positions(
                function, keys, step.key_count, step.length, result, scratch, is_threaded
            )
        else:
            key = register_type(step.keys.dtype)
            sort_row(
                function,
                key,
                keys,
                result,
                step.length,
                scratch if step.scratch.size else None,
                is_threaded,
            )


def _leaves_idle(step: Matmul, group: Group) -> bool:
    """Whether the group has too few tasks for many threads, and each has large products."""
    is_large = typical(step.m * step.n * step.k) >= 8 * tuning.THREADED_PRODUCT
    return bool(step.batch) and is_large and typical(group.tasks) < tuning.AMPLE_TASKS


def _parts_of(group: Group, task: Value) -> tuple[Value, Value]:
    """The first part of a task's tile, and how many it has."""
    function, start = task.function, None
    if group.slab != group.parts:
        per_slab = -(-group.slab // group.tile)
        start, task = task / per_slab * group.slab, task % per_slab
    first, count = task * group.tile, function.constant(group.tile, task.type)
    if not divides(group.tile, group.slab):
        count = function.minimum(count, group.slab - first)
    return first if start is None else start + first, count


def _tile_of(member: RowStep, group: Group, first: Value, count: Value) -> Tile:
    share = member.rows // group.parts
    *place, begin = unflatten(first * share, member.row_shape)
    last = (group.slab % group.tile or group.tile) if is_static(group.slab) else group.slab
    return Tile(place, (begin, begin + count * share), group.tile * share, last * share)


def emit_tile(
    function: Function,
    group: Group,
    outside: Pointers,
    scratch: Value,
    tile: Value | None,
    in_loop: bool,
) -> None:
    """Run the members on one tile. None is for a group that is a single tile."""
    local = {
        x: function.within(scratch + start, size) for x, (start, size) in group.local_places.items()
    }
    if tile is not None:
        first, count = _parts_of(group, tile)
        local = {x: pointer + first * -(x.nbytes // group.parts) for x, pointer in local.items()}

    def pointers(buffer: Buffer) -> Value:
        return local[buffer.base] if buffer.base in local else outside(buffer)

    for member in group.members:
        own = Tile((), None, member.rows, member.rows)
        if tile is not None:
            own = _tile_of(member, group, first, count)
        if isinstance(member, Kernel):
            KernelEmitter(function, member, pointers, own, in_loop).emit()
        elif isinstance(member, Matmul):
            emit_matmul(
                function, member, pointers, own, tile is None or _leaves_idle(member, group)
            )
        elif isinstance(member, Transpose):
            emit_transpose(function, member, pointers, own)
        elif isinstance(member, Sort):
            _emit_sort(function, member, pointers, own)
        else:
            raise NotImplementedError(f"No code is emitted for a {type(member).__name__} step.")


def define_group(module: Module, group: Group, buffers: Sequence[Buffer], in_loop: bool) -> str:
    """Define `void task(ptr table, i64 tile)`, where the table holds the addresses of `buffers`."""

    def emit(function: Function, scratch: Value) -> None:
        table, tile = function.arguments[:2]
        addresses = {
            x: function.within(function.load(PTR, function.offset(table, i, PTR)), x.nbytes)
            for i, x in enumerate(buffers)
        }
        own = tile if group.is_tiled else None
        emit_tile(function, group, lambda x: addresses[x.base], scratch, own, in_loop)

    key = structure_of(group, buffers), in_loop
    if (name := module.shared.get(key)) is None:
        name = module.shared[key] = define_task(module, group.scratch_bytes, emit)
    return name
