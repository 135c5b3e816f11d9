"""Emits a LAPACK or BLAS call for each matrix of a batch, with NaN for those that fail."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import accumulate

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.cpu.system.deep_stack import call_on_deep_stack
from wengert._impl.backends.cpu.system.pool import parallel_for, park_workers
from wengert._impl.backends.cpu.system.scratch import define_task
from wengert._impl.backends.cpu.system.state import BLAS_GATE
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I32, I64, PTR, Type, make_type
from wengert._impl.backends.llvm.values import Operand, Value
from wengert._impl.base import blas_gate, dtypes
from wengert._impl.compiler import tuning
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.linalg.lapack import Buffer, LapackCall, address


@cache
def _routine(name: str) -> Import:
    return Import(f"wengert_lapack_{name}", partial(address, name))


@contextmanager
def _without_forks(f: Function) -> Iterator[None]:
    """Compiled code's side of `blas_gate`."""
    words, one = f.address_of(f.module.declare(BLAS_GATE, None, ())), f.constant(1, I64)
    running = words + 8 * blas_gate.NATIVE_CALLS
    with f.forever() as loop:
        f.atomic_update("add", running, one)
        loop.exit_if(f.atomic_load(I64, words + 8 * blas_gate.IS_FORKING, "seq_cst").eq(0))
        f.atomic_update("sub", running, one)
        calls.sleep(f, 1)
    yield
    f.atomic_update("sub", running, one)


def emit_lapack_call(
    function: Function,
    target: LapackCall,
    operand_pointers: Sequence[Value],
    result_pointers: Sequence[Value],
    result_avals: Sequence[ShapedArray],
) -> None:
    """Emit `target`. It shares no state, so any number of threads may run it."""
    buffers = [x for x in target.arguments if isinstance(x, Buffer)]
    pointers = {
        x: (result_pointers if x.is_result else operand_pointers)[x.position] for x in buffers
    }
    largest, count = max(x.stride for x in buffers), target.batch_size
    scratch = {x: result_avals[x.position].nbytes for x in buffers if x.is_result and not x.stride}
    tasks = min(
        count,
        count * max(largest, tuning.LAPACK_LEAST_BYTES) // tuning.LAPACK_TASK_BYTES,
        tuning.MOST_LAPACK_TASKS,
    )
    if largest >= tuning.LAPACK_THREADED_BYTES:
        park_workers(function)
        # OpenBLAS's threaded LU is recursive, and has half a megabyte in each frame.
        if target.name.endswith("getrf"):
            callee = function.module.function(PTR, PTR)
            _emit_calls(callee, target, _fetched(callee, pointers), result_avals, 0, count)
            callee.return_(callee.constant(0, PTR))
            name = function.module.define(callee)
            return call_on_deep_stack(function, name, _table(function, pointers))
    if (
        tasks < 2
        or largest >= tuning.LAPACK_THREADED_BYTES
        or sum(scratch.values()) > tuning.LAPACK_SCRATCH_BYTES
    ):
        return _emit_calls(function, target, pointers, result_avals, 0, count)
    *starts, size = accumulate((-(-n // 64) * 64 + 64 for n in scratch.values()), initial=0)

    def emit(task: Function, memory: Value) -> None:
        own, index = _fetched(task, pointers), task.arguments[1]
        own |= {x: memory + start for x, start in zip(scratch, starts)}
        begin, end = index * count / tasks, (index + 1) * count / tasks
        _emit_calls(task, target, own, result_avals, begin, end)

    task = define_task(function.module, size, emit)
    parallel_for(function, function.address_of(task), _table(function, pointers), tasks)


def _table(function: Function, pointers: dict[Buffer, Value]) -> Value:
    table = function.allocate(8 * len(pointers))
    for i, pointer in enumerate(pointers.values()):
        function.store(pointer, table + 8 * i)
    return table


def _fetched(function: Function, buffers: Iterable[Buffer]) -> dict[Buffer, Value]:
    """The addresses in the table that is the function's first argument."""
    return {x: function.load(PTR, function.arguments[0] + 8 * i) for i, x in enumerate(buffers)}


def _emit_calls(
    function: Function,
    target: LapackCall,
    starts: dict[Buffer, Value],
    result_avals: Sequence[ShapedArray],
    begin: Operand,
    end: Operand,
) -> None:
    info = function.allocate(4)
    # Constants go on the stack too, as Fortran is free to write to what it is given.
    scalars = function.allocate(16 * len(target.arguments))

    def parts(x: Buffer) -> tuple[Type, int]:
        size = dtypes.real_dtype(result_avals[x.position].dtype).itemsize
        return make_type("f", 8 * size, 1), x.stride

    arguments: list[Value | Buffer] = []
    for i, x in enumerate(target.arguments):
        if isinstance(x, bytes):
            value = function.constant(int.from_bytes(x, "little"), make_type("u", 8 * len(x), 1))
            arguments.append(scalars + 16 * i)
            function.store(value, scalars + 16 * i)
        else:
            arguments.append(info if x is None else x)
    with _without_forks(function), function.nonempty_loop(begin, end) as index:
        at = {x: start + index * x.stride for x, start in starts.items()}
        function.store(function.constant(0, I32), info)
        for x in target.must_be_finite:
            _fail_unless_finite(function, at[x], *parts(x), info)
        with function.when(function.load(I32, info).eq(0)):
            pointers = [at[x] if isinstance(x, Buffer) else x for x in arguments]
            assert all(pointer.type is PTR for pointer in pointers)
            function.call_external(_routine(target.name), None, *pointers)
        if target.nan_on_failure:
            with function.when(function.load(I32, info).ne(0), unlikely=True):
                for x in target.nan_on_failure:
                    element, size = parts(x)
                    with function.loop(0, size, element.element_bytes) as offset:
                        function.store(function.constant(math.nan, element), at[x] + offset)


def _fail_unless_finite(
    function: Function, pointer: Value, element: Type, size: int, info: Value
) -> None:
    with function.loop(0, size, element.element_bytes) as offset:
        is_finite = abs(function.load(element, pointer + offset)) < math.inf
        with function.when(~is_finite, unlikely=True):
            function.store(function.constant(1, I32), info)
