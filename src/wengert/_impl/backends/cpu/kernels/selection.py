"""The positions of the largest few integers of long rows, in one pass with a heap.

The root of the heap is the least of the best so far, which most vectors of a row don't beat.
"""

from __future__ import annotations

from functools import cache, partial

from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, Type, make_type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.primitives import Selection


def emit_selection(function: Function, target: Selection, keys: Value, positions: Value) -> None:
    rows, length, count, dtype = target
    tasks = max(
        min(rows * length // tuning.SELECTION_TASK_ELEMENTS, rows, tuning.MOST_SELECTION_TASKS), 1
    )
    routine = _routine(make_type(dtype.kind, 8 * dtype.itemsize, 1))
    task, context = function.module.function(None, PTR, I64), function.allocate(16)
    function.store(keys, context)
    function.store(positions, context + 8)
    shared, index = task.arguments
    with task.nonempty_loop(index * rows / tasks, (index + 1) * rows / tasks) as row:
        source = task.load(PTR, shared) + row * (length * dtype.itemsize)
        heap = task.load(PTR, shared + 8) + row * (count * 4)
        sizes = (task.constant(n, I64) for n in (length, count))
        task.call_external(routine, None, source, heap, *sizes)
    parallel_for(function, function.address_of(function.module.define(task)), context, tasks)


@cache
def _routine(key: Type) -> Routine:
    name = f"wengert_select_{key}"
    return Routine(name, partial(_build, name, key))


def _define_sink(module: Module, key: Type) -> str:
    """`sink(keys, heap, size, hole, position)` puts `position` in the hole, or below it."""
    f = module.function(None, PTR, PTR, I64, I64, I64)
    keys, heap, size, first, position = f.arguments

    def is_worse(i: Value, j: Value) -> Value:
        x, y = (f.load(key, f.offset(keys, at, key)) for at in (i, j))
        return (x < y) | (x.eq(y) & (i > j))

    hole = f.variable(first)
    with f.forever() as sinking:
        left = 2 * hole.value + 1
        sinking.exit_if(left >= size)
        right = f.minimum(left + 1, size - 1)
        in_left, in_right = (f.load(I32, heap + 4 * child).to(I64) for child in (left, right))
        goes_right = is_worse(in_right, in_left)
        rising = f.select(goes_right, in_right, in_left)
        sinking.exit_if(~is_worse(rising, position))
        f.store(rising.to(I32), heap + 4 * hole.value)
        hole.value = f.select(goes_right, right, left)
    f.store(position.to(I32), heap + 4 * hole.value)
    return module.define(f)


def _build(name: str, key: Type, module: Module) -> None:
    """`(keys, heap, length, count)`, for a row of one vector at least."""
    sink, lanes = _define_sink(module, key), module.target.vector_bytes // key.element_bytes
    f = module.function(None, PTR, PTR, I64, I64)
    keys, heap, length, count = f.arguments
    root, entry = f.constant(0, I64), lambda i: f.load(I32, heap + 4 * i).to(I64)
    key_at = lambda i, lanes=1: f.load(key.vector(lanes), f.offset(keys, i, key))
    with f.nonempty_loop(0, count) as done:
        f.call(sink, None, keys, heap, count, count - 1 - done, count - 1 - done)
    least = f.variable(key_at(entry(root)))
    with f.loop(count, length, lanes) as first:
        start = f.minimum(first, length - lanes)
        beating = (key_at(start, lanes) > least.value).bitcast(make_type("u", lanes, 1))
        waiting = f.variable(beating.to(I64) >> (first - start))
        with f.forever() as trying:
            trying.exit_if(waiting.value.eq(0))
            position = first + f.intrinsic("cttz", waiting.value, flags=[True])
            with f.when(key_at(position) > least.value):
                f.call(sink, None, keys, heap, count, root, position)
                least.value = key_at(entry(root))
            waiting.value &= waiting.value - 1
    with f.loop(1, count) as done:
        size = count - done
        last = entry(size)
        f.store(f.load(I32, heap), heap + 4 * size)
        f.call(sink, None, keys, heap, size, root, last)
    module.define(f, export_as=name)
