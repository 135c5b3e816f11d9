"""A jaxpr as loaded native code."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wengert._impl.backends.cpu import threads
from wengert._impl.backends.cpu.backend import Code, CpuBackend
from wengert._impl.backends.cpu.cpython.host import raise_pending_error
from wengert._impl.backends.cpu.emit.bounds import OUT_OF_BOUNDS_STATUS
from wengert._impl.backends.cpu.emit.tape import TAPE_FULL_STATUS
from wengert._impl.backends.cpu.native_call import NativeCall, make_call
from wengert._impl.backends.cpu.system.scratch import NO_SCRATCH_STATUS
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.protocol import Artefact
from wengert._impl.base import config, events
from wengert._impl.base.dtypes import storage_dtype
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import shaped
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.runtime import program_cache
from wengert._impl.runtime.fingerprint import fingerprint
from wengert._impl.runtime.sealing import Sealed, seal
from wengert._impl.runtime.user_code import without_user_code

if TYPE_CHECKING:
    from wengert._impl.backends.cpu.compilation import Compilation
    from wengert._impl.backends.cpu.emit.timing import Timers


class TimedCall(NamedTuple):
    """One call of a program that is being profiled."""

    name: str
    timers: Timers
    start_ns: int
    end_ns: int
    table: np.ndarray  # for each step: its ticks and runs in this call, and when it last started


def _raise_for(status: int) -> None:
    if status == TAPE_FULL_STATUS:
        raise MemoryError(
            "The gradient of a while loop keeps its carry at every step, and those no longer fit "
            "in memory. Check that the loop ends, or do more work in each step."
        )
    if status == NO_SCRATCH_STATUS:
        raise MemoryError(
            "There is no memory for the temporaries of one of the threads that share a loop. "
            "Fewer threads need less: set WENGERT_NUM_THREADS."
        )
    if status == OUT_OF_BOUNDS_STATUS:
        raise RuntimeError(
            "Compiled code reached outside a buffer. That is a fault in Wengert's compiler, and "
            "not in your program: please report it."
        )
    raise_pending_error()


def compile_sealed(sealed: Sealed, backend: CpuBackend, reused: dict[int, int]) -> Artefact:
    with sealed.settings():
        return backend.compile(sealed.jaxpr, reused)


def call_of(code: Code, in_avals: Sequence[Any], out_avals: Sequence[Any]) -> NativeCall:
    return make_call(
        code.library.address(code.entry),
        in_avals,
        [(x, x.shape, storage_dtype(x.dtype)) for x in out_avals],
        code.constants,
        code.arena_bytes,
        ConcreteArray,
        release_gil=not code.is_brief,
        on_error=_raise_for,
        keep_alive=code.library,
    )


def prepared(code: Code, data: Sequence[np.ndarray]) -> Code:
    """The code with its constants, including those that are computed from the others."""
    if (once := code.preparation) is not None:
        avals = [shaped((size,), np.dtype(np.uint8)) for size in once.output_bytes]
        results = call_of(once.with_data(data), [], avals)()
        assert results is not None
        data = [*data, *(x.storage for x in reversed(results))]
    return code.with_data(data)


class NativeProgram:
    """`call(*arrays)` gives the outputs that take no input's memory, or None on a mismatch."""

    def __init__(
        self, jaxpr: Jaxpr, reused: dict[int, int], timed: bool = False, code: Code | None = None
    ) -> None:
        self._jaxpr, self._reused, self._is_timed = jaxpr, reused, timed
        self._timers: Timers | None = None
        with events.phase(events.Phase.COMPILING):
            code = code or self._code_of(jaxpr)
        avals = [aval for i, aval in enumerate(jaxpr.out_avals) if i not in reused]
        self._arena_bytes, self._thread_bytes = code.arena_bytes, code.thread_bytes
        self.call = call_of(code, jaxpr.in_avals, avals)

    @property
    def temporary_bytes(self) -> int:
        """The most that a call needs, on as many threads as there are now."""
        return self._arena_bytes + self._thread_bytes * threads.thread_count()

    def compile(self) -> Compilation:
        """Run the compiler. What it makes is large, so it is not kept."""
        sealed = seal(self._jaxpr)
        with sealed.settings():
            return CpuBackend(host_target(), self._is_timed).stages(sealed.jaxpr, self._reused)

    def _code_of(self, jaxpr: Jaxpr) -> Code:
        debugging = (config.enable_checks, config.check_bounds, config.print_after)
        is_debugged = self._is_timed or any(flag.value for flag in debugging)
        jaxpr, sites = without_user_code(jaxpr)
        sealed = seal(jaxpr)
        digest = None if is_debugged else fingerprint(sealed.jaxpr)
        backend = CpuBackend(host_target(), self._is_timed, digest is None, sites)
        compile = lambda: compile_sealed(sealed, backend, self._reused)
        if digest is None:
            code = backend.load(artefact := compile())
            self._timers = artefact.local.emitted.timers
        else:
            key = f"{digest} {self._reused} {sealed.flags}"
            code = program_cache.load(backend, key, compile, is_shared=not sites)
        return prepared(code, sealed.data)

    def call_and_report(
        self, args: Sequence[Any], name: str, listeners: Sequence[Callable[[TimedCall], None]]
    ) -> Sequence[Any]:
        if (timers := self._timers) is None:
            results = self.call(*args)
        else:
            before, start = timers.table * (1, 1, 0), time.perf_counter_ns()
            with events.phase(events.Phase.RUNNING):
                results = self.call(*args)
            call = TimedCall(name, timers, start, time.perf_counter_ns(), timers.table - before)
            for listener in listeners:
                listener(call)
        assert results is not None
        return results
