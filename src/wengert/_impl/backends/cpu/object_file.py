"""An object file that holds programs and all of the runtime that they use."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.c_functions import CFunction, call_core
from wengert._impl.backends.cpu.cpython.ffi import FfiImport
from wengert._impl.backends.cpu.emit.tape import HAS_ROOM
from wengert._impl.backends.cpu.system import interrupt, pool
from wengert._impl.backends.cpu.system.deep_stack import ON_DEEP_STACK
from wengert._impl.backends.cpu.system.scratch import STACK_BYTES, WITH_SCRATCH
from wengert._impl.backends.cpu.system.state import StateImport
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import, Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR

LARGEST_STACK_WORKSPACE = 256 << 10
_LAPACK, _AFFINITY_BYTES = "wengert_lapack_", 128
_ONCE = {"darwin": (0x30B1BCBA).to_bytes(8, "little")}  # PTHREAD_ONCE_INIT, which is 0 on Linux


def _serial_for(module: Module) -> Function:
    f = module.function(None, PTR, PTR, I64)
    with f.loop(0, f.arguments[2]) as index:
        f.call(f.arguments[0], None, f.arguments[1], index)
    return f


def _scratch_on_stack(module: Module) -> Function:
    f = module.function(None, PTR, PTR, I64, I64)
    f.call(f.arguments[0], None, *f.arguments[1:3], f.allocate(f.arguments[3]))
    return f


def _on_same_stack(module: Module) -> Function:
    f = module.function(None, PTR, PTR)
    f.call(f.arguments[0], PTR, f.arguments[1])
    return f


_WITHOUT_THREADS: dict[Routine | Import, Callable[[Module], Function]] = {
    pool.PARALLEL_FOR: _serial_for,
    WITH_SCRATCH: _scratch_on_stack,
    ON_DEEP_STACK: _on_same_stack,
}


def _include(module: Module, needed: Routine | Import, has_threads: bool) -> None:
    """Define in the module what Python would have linked to it."""
    if not has_threads and needed in _WITHOUT_THREADS:
        module.define(_WITHOUT_THREADS[needed](module), needed.name)
    elif isinstance(needed, Routine):
        needed.build(module)
    elif not has_threads and needed.name == pool.STATE.name:
        module.variable(needed.name, 16, b"\1")  # the thread count, which is its first word
    elif isinstance(needed, StateImport):
        module.variable(needed.name, needed.size)
    elif needed is HAS_ROOM:
        f = module.function(I64, I64, I64)
        f.return_(f.constant(1, I64))
        module.define(f, needed.name)
    elif needed.name.startswith(_LAPACK):
        f = module.function(None, *module.parameters[needed.name])
        lengths = [f.constant(1, I64)] * 4  # of its letters, which Fortran expects at the end
        f.call_external(f"{needed.name.removeprefix(_LAPACK)}_", None, *f.arguments, *lengths)
        module.define(f, needed.name)
    else:
        what = (
            f"the FFI target {needed.call.name}"
            if isinstance(needed, FfiImport)
            else "Python or MPI"
        )
        raise NotImplementedError(f"A library for C can't hold a function that calls {what}.")


def _include_all(module: Module, has_threads: bool, done: set[str]) -> None:
    while missing := [x for name, x in module.dependencies.items() if name not in done]:
        for needed in missing:
            _include(module, needed, has_threads)
            done.add(needed.name)


def _define_after_fork(module: Module) -> str:
    f, rest = module.function(None), pool.STATE.size - 8
    f.call_external(
        "memset", PTR, pool.STATE.pointer(f) + 8, f.constant(0, I32), f.constant(rest, I64)
    )
    return module.define(f)


def _start_pool(f: Function) -> None:
    """Do what `threads.prepare` does in Python."""
    null, count = f.constant(0, PTR), f.variable(f.constant(0, I64))
    f.call_external(
        "pthread_key_create", I32, interrupt.STATE.pointer(f) + interrupt.WORKER_KEY, null
    )
    f.call_external("pthread_atfork", I32, null, null, f.address_of(_define_after_fork(f.module)))
    text = f.call_external("getenv", PTR, f.address_of(f.module.data(b"WENGERT_NUM_THREADS\0")))
    with f.when(text.ne(0)):
        count.value = f.call_external("atol", I64, text)
    with f.when(count.value < 1):
        if "linux" in f.target.triple:
            cores, count.value = f.allocate(_AFFINITY_BYTES), f.constant(0, I64)
            arguments = f.constant(0, I32), f.constant(_AFFINITY_BYTES, I64), cores
            with f.when(f.call_external("sched_getaffinity", I32, *arguments).eq(0)):
                with f.nonempty_loop(0, _AFFINITY_BYTES, 8) as offset:
                    count.value += f.intrinsic("ctpop", f.load(I64, cores + offset))
        else:
            code = f.constant(os.sysconf_names["SC_NPROCESSORS_ONLN"], I32)
            count.value = f.call_external("sysconf", I64, code)
    chosen = f.minimum(f.maximum(count.value, 1), pool.MAX_THREADS)
    f.store(chosen, pool.STATE.pointer(f) + pool.THREAD_COUNT)


def _define_start(module: Module, functions: Mapping[str, CFunction]) -> str | None:
    """What has to run once, if anything."""
    preparations = [x.prepare for x in functions.values() if x.prepare]
    has_pool = any(x.name in module.dependencies for x in (pool.STATE, ON_DEEP_STACK))
    if not (has_pool or preparations):
        return None
    f = module.function(None)
    if has_pool:
        _start_pool(f)
    for name in preparations:
        f.call(name, None)
    return module.define(f)


def exported_names(name: str, function: CFunction, has_threads: bool) -> list[str]:
    has_plain_form = has_threads or function.workspace_bytes <= LARGEST_STACK_WORKSPACE
    return [name] * has_plain_form + [f"{name}_in"]


def object_file(module: Module, functions: Mapping[str, CFunction], has_threads: bool) -> bytes:
    """`name(inputs, outputs)` and `name_in(inputs, outputs, workspace)` for each function."""
    if module.target.is_windows:
        raise NotImplementedError("Libraries for C can be written on Linux and macOS, not Windows.")
    _include_all(module, has_threads, done := set[str]())
    start = _define_start(module, functions) if has_threads else None
    _include_all(module, has_threads, done)
    if not has_threads and "realloc" in module.symbols():
        raise NotImplementedError(
            "The gradient of a while loop keeps its steps on the heap, so it needs threads=True. "
            "A `scan`, or a `fori_loop` with fixed bounds, needs no allocation."
        )
    public = {
        x: name for name in functions for x in exported_names(name, functions[name], has_threads)
    }
    if taken := public.keys() & {
        *module.symbols(),
        *module.exports,
        "malloc",
        "free",
        "pthread_once",
    }:
        raise ValueError(f"The name {min(taken)} is that of a function which the library calls.")
    for symbol, name in public.items():
        function, f = functions[name], module.function(I32, *[PTR] * (2 + (symbol != name)))
        if start is not None:
            once = f.address_of(module.variable("wengert_once", 16, _ONCE.get(sys.platform, b"")))
            f.call_external("pthread_once", I32, once, f.address_of(start))
        if symbol == name:
            on_stack = not has_threads or function.workspace_bytes <= STACK_BYTES
            f.return_(call_core(f, function, on_stack))
        else:
            f.return_(f.call(function.core, I32, *f.arguments))
        module.define(f, symbol)
    module.exports[:], module.optimize = public, True
    # Otherwise, in a shared library, a function such as `step` would lose to the C library's own.
    module.visibility = "protected " if "linux" in module.target.triple else ""
    return engine.compile_object(module)
