"""LLVM IR text to object code, on several threads.

llvmlite holds one lock around every call. Code generation needs none if each thread has a context
and a target machine of its own, so that one call goes around it.
"""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from wengert._impl.compiler.target import Target

_MOST_THREADS = 16
_idle_machines: dict[tuple[Target, bool], list[Any]] = {}


@cache
def llvm() -> Any:
    from llvmlite import binding

    return binding


@cache
def process_triple() -> str:
    """On Windows the objects are ELF all the same, which is what LLVM's loader handles best."""
    triple = str(llvm().get_process_triple())
    return f"{triple}-elf" if "windows" in triple else triple


@cache
def machine(target: Target, optimize: bool) -> Any:
    return _new_machine(target, optimize)


def _new_machine(target: Target, optimize: bool) -> Any:
    if target.triple == process_triple():
        llvm().initialize_native_target()
        llvm().initialize_native_asmprinter()
    else:
        llvm().initialize_all_targets()
        llvm().initialize_all_asmprinters()
    # llvmlite has no JITLink for Windows, and the older loader may put sections far apart.
    reloc, model = ("static", "large") if target.is_windows else ("pic", "small")
    return (
        llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(
            target.cpu, target.features, opt=int(optimize), reloc=reloc, codemodel=model
        )
    )


@cache
def _header(target: Target) -> str:
    generator = _new_machine(target, True)
    layout = str(generator.target_data)
    _idle_machines.setdefault((target, True), []).append(generator)
    return f'target datalayout = "{layout}"\ntarget triple = "{target.triple}"\n'


def parse(text: str, target: Target, resources: ExitStack) -> Any:
    """A module in a context of its own. Both last as long as `resources`."""
    context = resources.enter_context(llvm().create_context())
    parsed = resources.enter_context(llvm().parse_assembly(_header(target) + text, context))
    parsed.verify()  # the code generator ends the process on IR that is not valid
    return parsed


def _unlocked_emitter() -> Any:
    """None with a version of llvmlite that keeps it elsewhere."""
    return getattr(getattr(llvm().ffi.lib, "LLVMPY_TargetMachineEmitToMemory", None), "_cfn", None)


def _emit_object(generator: Any, parsed: Any) -> Any:
    """Object code, or a buffer of it. Each further call would have to wait for the GIL."""
    if (emit := _unlocked_emitter()) is None:
        return bytes(generator.emit_object(parsed))
    if not (buffer := emit(generator, parsed, 1, ctypes.byref(error := ctypes.c_char_p()))):
        raise RuntimeError(error.value)
    return buffer


def _content(buffer: Any) -> bytes:
    if isinstance(buffer, bytes):
        return buffer
    library = llvm().ffi.lib
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


class Batch:
    """Texts that start to compile as they are added."""

    def __init__(self, target: Target, threads: int) -> None:
        self.threads = min(threads, _MOST_THREADS) if _unlocked_emitter() else 1
        self._target = target
        self._waiting: deque[tuple[int, Any, bool]] = deque()
        self._workers: list[threading.Thread] = []
        self._modules: dict[int, ExitStack] = {}
        self._results: dict[int, Any] = {}
        self._count = 0

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._waiting.clear()
        try:
            self._join()
        except BaseException:  # interrupted: a worker may still read its module, so none is closed
            _abandoned.extend(self._modules.values())
            raise
        for resources in self._modules.values():
            resources.close()

    def add(self, text: str, optimize: bool, is_last: bool = False) -> int:
        """The place of its code among the results. The last one is left for the caller."""
        for place in [x for x in self._modules if x in self._results]:
            self._modules.pop(place).close()
        place, self._count = self._count, self._count + 1
        parsed = parse(text, self._target, self._modules.setdefault(place, ExitStack()))
        self._waiting.append((place, parsed, optimize))
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        if len(self._workers) + 1 < self.threads and len(self._waiting) > is_last:
            self._workers.append(threading.Thread(target=self._work, name="wengert-compile"))
            with suppress(RuntimeError):  # no thread can be had, so the caller does the work
                self._workers[-1].start()
        self._work(leaving=4 * self.threads)  # a parsed module is large
        return place

    def _work(self, leaving: int = 0) -> None:
        while len(self._waiting) > leaving:
            try:
                place, parsed, optimize = self._waiting.popleft()
            except IndexError:
                return
            idle = _idle_machines.setdefault((self._target, optimize), [])
            try:
                generator = idle.pop()
            except IndexError:
                generator = _new_machine(self._target, optimize)
            try:
                self._results[place] = _emit_object(generator, parsed)
            except Exception as error:
                self._results[place] = error
            idle.append(generator)

    def _join(self) -> None:
        for worker in self._workers:
            if worker.ident is not None:
                worker.join()

    def results(self) -> list[bytes]:
        self._work()
        self._join()
        results = [self._results[place] for place in range(self._count)]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return list(map(_content, results))


_abandoned: list[ExitStack] = []
