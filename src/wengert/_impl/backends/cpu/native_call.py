"""Wraps the entry point of a compiled program as a Python function from arrays to arrays."""

from __future__ import annotations

import ctypes
import math
import signal
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.cpython import call, layouts as cpython
from wengert._impl.backends.cpu.cpython.host import is_in_host_call
from wengert._impl.backends.cpu.cpython.layouts import c_function, pack, permanent, word
from wengert._impl.backends.cpu.system import blocks, interrupt
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Routine
from wengert._impl.base.resources import total_memory
from wengert._impl.ops import messages

# The abstract value, and the shape and dtype of the ndarray that holds it.
OutputSpec: TypeAlias = tuple[Any, Sequence[int], Any]
NativeCall: TypeAlias = Callable[..., "tuple[Any, ...] | None"]

_IDLE_BYTES_LIMIT = 1 << 30
# Positions in the table of NumPy's C API.
_ARRAY_TYPE, _NEW_FROM_DESCR, _GET_HANDLER = 2, 94, 305
_HANDLER_CAPSULE_NAME = b"mem_handler"


def make_call(
    entry: int,
    in_avals: Sequence[Any],
    outputs: Sequence[OutputSpec],
    constants: Sequence[np.ndarray],
    arena_bytes: int,
    array_type: type,
    release_gil: bool,
    on_error: Callable[[int], Any],
    keep_alive: object,
) -> NativeCall:
    """A function that runs `i32 entry(ptr table)` on arrays, and returns a tuple of new arrays.

    The table holds the addresses of the inputs, the constants, the outputs and an arena. The
    function returns None unless each argument is a live `array_type` whose aval is the one in
    `in_avals`. A nonzero status goes to `on_error`, which must raise. Ctrl-C reaches a program's
    loops only with `release_gil`.
    """
    in_avals = tuple(in_avals)
    outputs = [(aval, tuple(shape), np.dtype(dtype)) for aval, shape, dtype in outputs]
    constants = [np.require(constant, requirements=["C", "A"]) for constant in constants]
    sizes = [math.prod(shape) * dtype.itemsize for _, shape, dtype in outputs]

    def fail(status: int) -> None:
        if status == call.OUT_OF_MEMORY:
            raise MemoryError(
                f"Unable to allocate {sum(sizes):,} bytes for the results of a compiled function "
                f"and {arena_bytes:,} bytes for its temporaries."
            ) from None
        try:
            on_error(status)
        except BaseException as error:
            if messages.is_watched.value and not is_in_host_call():
                messages.watch.abandon(error)
            raise
        raise RuntimeError(f"A compiled function failed with status {status}.")

    runner = _interruptible_runner() if release_gil else 0
    offsets = cpython.slot_offsets(array_type, "aval", "_value") if _layouts_are_known() else None
    if offsets is None:
        return _CtypesCall(
            entry, runner, in_avals, outputs, constants, arena_bytes, array_type, fail, keep_alive
        )

    arrays: list[bytes] = []
    words = partial(cpython.packed_into, arrays)
    described: list[int] = []
    for (aval, shape, dtype), size in zip(outputs, sizes):
        described += call.Output(id(aval), id(dtype), len(shape), words(shape), size)
    table_offset = -(-arena_bytes // 8) * 8
    program = call.Program(
        entry=entry,
        runner=runner,
        fail=id(fail),
        array_type=id(array_type),
        aval_offset=offsets[0],
        value_offset=offsets[1],
        input_count=len(in_avals),
        input_avals=words([id(aval) for aval in in_avals]),
        constant_count=len(constants),
        constants=words([word(id(constant) + call.NDARRAY_DATA) for constant in constants]),
        output_count=len(outputs),
        outputs=words(described),
        table_offset=table_offset,
        block_bytes=table_offset + 8 * (2 * len(in_avals) + len(constants) + len(outputs) + 1),
    )
    alive = arrays, fail, array_type, in_avals, outputs, constants, keep_alive
    return cpython.builtin(_method_definition(), program, *alive)


def routines_for(is_brief: bool) -> list[Routine]:
    """What `make_call` will load, for a caller that can have it compiled sooner."""
    return [call.CALL] * _layouts_are_known() + [interrupt.RUN] * (not is_brief)


def release_idle_memory() -> None:
    """Give the system back the blocks that are kept for later calls."""
    if call.STATE[call.HANDLER]:
        library, pointer = engine.load_routine(call.CALL, host_target()), ctypes.c_void_p
        spare, call.STATE[call.SPARE_BLOCK] = call.STATE[call.SPARE_BLOCK], 0
        release = ctypes.PYFUNCTYPE(None, pointer, pointer)(library.address(blocks.RELEASE))
        release(blocks.STATE.address, spare)
        ctypes.PYFUNCTYPE(None, pointer)(library.address(blocks.TRIM))(blocks.STATE.address)
        blocks.STATE[blocks.EARNED_BYTES] = 0


class _CtypesCall:
    """What the builtin does, more slowly, for an interpreter whose objects it can't read."""

    def __init__(
        self,
        entry: int,
        runner: int,
        in_avals: Sequence[Any],
        outputs: Sequence[OutputSpec],
        constants: Sequence[np.ndarray],
        arena_bytes: int,
        array_type: Any,
        fail: Callable[[int], None],
        keep_alive: object,
    ) -> None:
        self._leading = (entry,) if runner else ()
        parameters = [ctypes.c_void_p] * (len(self._leading) + 1)
        self._function = ctypes.PYFUNCTYPE(ctypes.c_int32, *parameters)(runner or entry)
        self._in_avals, self._outputs, self._constants = in_avals, outputs, constants
        self._arena_bytes, self._array_type = arena_bytes, array_type
        self._fail, self._keep_alive = fail, keep_alive

    def __call__(self, *arrays: Any) -> tuple[Any, ...] | None:
        if len(arrays) != len(self._in_avals):
            return None
        inputs: list[Any] = []
        for array, aval in zip(arrays, self._in_avals):
            if type(array) is not self._array_type or getattr(array, "aval", None) is not aval:
                return None
            inputs.append(getattr(array, "_value", None))
            if not isinstance(inputs[-1], np.ndarray):
                return None
        try:
            values = [np.empty(shape, dtype) for _, shape, dtype in self._outputs]
            arena = np.empty(self._arena_bytes + blocks.ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            self._fail(call.OUT_OF_MEMORY)
        arena = arena[-arena.ctypes.data % blocks.ALIGNMENT :]
        table = pack([x.ctypes.data for x in (*inputs, *self._constants, *values, arena)])
        if status := self._function(*self._leading, table):
            self._fail(status)
        results = tuple([object.__new__(self._array_type) for _ in values])
        for result, (aval, _, _), value in zip(results, self._outputs, values):
            result.aval, result._value = aval, value
        return results


def _numpy_api(position: int) -> int:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return word(
        c_function("PyCapsule_GetPointer", ctypes.c_void_p, 2)(id(capsule), None) + 8 * position
    )


@cache
def _layouts_are_known() -> bool:
    """Whether CPython's objects and NumPy's arrays are laid out as the builtin expects."""
    if not cpython.layouts_are_known() or np.ndarray.__basicsize__ < call.NDARRAY_HANDLER + 8:
        return False
    array = np.empty(3)
    flags = ctypes.c_int32.from_address(id(array) + call.NDARRAY_FLAGS).value
    return (
        id(np.ndarray) == _numpy_api(_ARRAY_TYPE)
        and word(id(array) + call.NDARRAY_DATA) == array.ctypes.data
        and flags == array.flags.num
        and word(id(array) + call.NDARRAY_HANDLER)
        == id(ctypes.PYFUNCTYPE(ctypes.py_object)(_numpy_api(_GET_HANDLER))())
    )


@cache
def _method_definition() -> int:
    """Load the builtin and fill in its state. The result is the address of its `PyMethodDef`."""
    library = engine.load_routine(call.CALL, host_target())
    blocks.STATE[blocks.IDLE_LIMIT] = min(_IDLE_BYTES_LIMIT, total_memory() // 8)
    functions = (blocks.ALLOCATE, blocks.ALLOCATE_ZEROS, blocks.REALLOCATE, blocks.RELEASE)
    # A `PyDataMem_Handler`: a name, a version, a context and four functions.
    handler = struct.pack(
        "127sB5Q", b"wengert", 1, blocks.STATE.address, *map(library.address, functions)
    )
    call.STATE[call.NDARRAY_TYPE] = id(np.ndarray)
    call.STATE[call.NEW_FROM_DESCR] = _numpy_api(_NEW_FROM_DESCR)
    call.STATE[call.HANDLER] = c_function("PyCapsule_New", ctypes.c_void_p, 3)(
        permanent(handler), permanent(_HANDLER_CAPSULE_NAME), None
    )
    return cpython.method_definition(library.address(call.CALL.name))


def _interruptible_runner() -> int:
    library, state = engine.load_routine(interrupt.RUN, host_target()), interrupt.STATE
    state[interrupt.POLL] = library.address(interrupt.POLL_NAME)
    # Learnt only once, so that it is never a handler that itself goes on to call ours.
    if state[interrupt.PYTHON_HANDLER] == 0 and callable(signal.getsignal(interrupt.SIGINT)):
        handler = c_function("PyOS_getsig", ctypes.c_void_p, 1)(interrupt.SIGINT)
        if handler not in (None, signal.SIG_IGN):
            state[interrupt.PYTHON_HANDLER] = handler
    return library.address(interrupt.RUN.name)
