"""Emitting a scatter for threads: each reads all the keys, and makes the updates that it owns.

Every element gets its updates in their order, so the number of tasks changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence

from wengert._impl.backends.cpu.emit.kernel import KernelEmitter, Tile, unflatten
from wengert._impl.backends.cpu.system.pool import thread_count
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I32, I64, PTR, U32
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.program import Buffer, Scatter

_LANES = 64  # keys that are tested at once, for a word of bits
_AHEAD = 48  # updates, by which their rows are prefetched
_BATCH = 1024  # keys whose positions are listed before their updates are made


def count_tasks(function: Function, step: Scatter) -> Value:
    most = min(step.targets, step.keys.size // tuning.SEQUENCE_BLOCK + 2)
    return function.minimum(thread_count(function), most)


def _list_owned(keys: Value, start: Value, end: Value, owned: Sequence[Value], out: Value) -> Value:
    """Write the positions from `start` to `end` whose keys are in a range, and say how many."""
    f, (low, high) = keys.function, (x.to(I32) for x in owned)
    count = f.variable(f.constant(0, I64))
    with f.nonempty_loop(start, end, _LANES) as first:
        inside = f.constants(range(_LANES), I32) < (end - first).to(I32)
        found = f.load(I32.vector(_LANES), f.offset(keys, first, I32), inside)
        is_own = inside & ((found - low).to(U32.vector(_LANES)) < (high - low).to(U32))
        bits = f.variable(is_own.bitcast(I64))
        with f.when(bits.value.eq(-1)):  # as is usual if the keys are sorted
            for i in range(0, _LANES, 8):
                places = f.constants(range(i, i + 8), I64) + first
                f.store(places, f.offset(out, count.value + i, I64))
            count.value, bits.value = count.value + _LANES, f.constant(0, I64)
        with f.forever() as listing:
            listing.exit_if(bits.value.eq(0))
            lane = f.intrinsic("cttz", bits.value, flags=[True])
            f.store(first + lane, f.offset(out, count.value, I64))
            count.value, bits.value = count.value + 1, bits.value & (bits.value - 1)
    return count.value


def _rows(step: Scatter) -> list[tuple[Buffer, int, bool]]:
    """Large buffers of which an update touches a row, its bytes, and if the key chooses it."""
    found = {}
    for buffer, writes, _, _ in step.kernel.accesses:
        count = step.targets if writes else step.keys.size
        if buffer.nbytes >= tuning.CACHE_BYTES // 2 and buffer.size % count == 0:
            found[buffer] = buffer, buffer.nbytes // count, writes
    return [row for row in found.values() if row[2] or row[1] >= 16]


def define_scatter(module: Module, step: Scatter, buffers: Sequence[Buffer]) -> str:
    """Define `void task(ptr table, i64 index)`. The table holds `buffers`, then the task count."""
    f, kernel = module.function(None, PTR, I64), step.kernel
    table, index = f.arguments
    addresses = {
        x: f.within(f.load(PTR, f.offset(table, i, PTR)), x.nbytes) for i, x in enumerate(buffers)
    }
    tasks, positions = f.load(I64, f.offset(table, len(buffers), PTR)), f.allocate(8 * _BATCH)
    owned = [(index + i) * step.targets / tasks for i in (0, 1)]
    with f.nonempty_loop(0, step.keys.size, _BATCH) as start:
        end = f.minimum(start + _BATCH, step.keys.size)
        count = _list_owned(addresses[step.keys.base], start, end, owned, positions)
        with f.loop(0, count) as i:
            # The processor can't foresee which rows are this thread's.
            ahead = f.load(I64, f.offset(positions, f.minimum(i + _AHEAD, count - 1), I64))
            key = f.load(I32, f.offset(addresses[step.keys.base], ahead, I32)).to(I64)
            for buffer, size, is_target in _rows(step):
                row = addresses[buffer.base] + (key if is_target else ahead) * size
                for offset in range(0, min(size, 512), 64):
                    f.prefetch(row + offset, level=2)
            position = f.load(I64, f.offset(positions, i, I64))
            tile = Tile(unflatten(position, kernel.extents[: kernel.peeled]), None, 1, 1)
            KernelEmitter(f, kernel, lambda x: addresses[x.base], tile, in_loop=True).emit()
    return module.define(f)
