"""Turns modules of LLVM IR into machine code in this process."""

from __future__ import annotations

import itertools
import marshal
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from wengert._impl.backends.cpu import threads
from wengert._impl.backends.cpu.system import scratch  # noqa: F401  (stored code needs its state)
from wengert._impl.backends.llvm import codegen
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Import, Module, Part, Routine
from wengert._impl.base import disk_cache
from wengert._impl.base.system import host
from wengert._impl.compiler.target import Target

ObjectCode = tuple[bytes, ...]  # object files that are linked together

# Part of every cache key: raise it when the same IR is to give different object code.
_CODEGEN_VERSION = 3
# A JIT keeps 9 KB for each library that it has unloaded, until it is itself closed.
_LIBRARIES_PER_JIT = 64

lock = threading.RLock()
_library_numbers = itertools.count()
_routines: dict[tuple[Target, str], Library] = {}
# llvmlite's handles, a tracker and its JIT for each library. They are held here so that the garbage
# collector never closes them, which it would do in any order and without the lock.
_handles: dict[int, tuple[Any, Any]] = {}
_dropped: list[int] = []
_packed: dict[tuple[Target, str], bytes] = {}  # each routine's code, exports and needs

if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class Library:
    """Loaded code. Its addresses are valid for as long as this object lives."""

    __slots__ = ("_number", "_dependencies", "__weakref__")

    def __init__(self, number: int, dependencies: object) -> None:
        self._number, self._dependencies = number, dependencies

    def address(self, name: str) -> int:
        tracker, _ = _handles[self._number]
        return int(tracker[name])

    def __del__(self, dropped: list[int] = _dropped) -> None:
        # A destructor can run anywhere, so it must not wait for LLVM. The next link unloads this.
        dropped.append(self._number)


@cache
def available() -> bool:
    """Whether native code can be generated and run here."""
    if not host.can_run_native_code() or sys.maxsize < 2**32:
        return False
    try:
        codegen.llvm()
    except (ImportError, OSError):
        return False
    return True


def load(module: Module) -> Library:
    """Compile `module`, or find its code in the disk cache, and link it."""
    return link(object_code(module), module.exports, module.dependencies, module.target)


def object_code(module: Module, stored: bool = True, also: Sequence[Routine] = ()) -> ObjectCode:
    """The code of `module`, from the disk cache if it is to be `stored` there."""
    with compiling(module, stored) as job:
        return job.finish(also)


@contextmanager
def compiling(module: Module, stored: bool) -> Iterator[Job]:
    """A block in which the parts of a long module are compiled while the rest is written."""
    with lock, codegen.Batch(module.target, threads.current_limit()) as batch:
        job = Job(batch, module, stored)
        module.on_part = job.add_early
        try:
            yield job
        finally:
            module.on_part = None


class Job:
    """A module on its way through a batch. The disk cache may have some of its parts."""

    def __init__(self, batch: codegen.Batch, module: Module, stored: bool) -> None:
        self._batch, self.module, self._is_stored = batch, module, stored
        self._parts: list[tuple[str, bytes | int]] = []  # a key, and code or its place in the batch

    def add_early(self, part: Part) -> None:
        self._is_stored = True  # a long program may well be edited
        self._add(part)

    def _add(self, part: Part, is_last: bool = False) -> None:
        key = f"{environment(self.module.target)}\npart {part.optimize} {part.text}"
        found = disk_cache.get(key) if self._is_stored else None
        self._parts.append((key, found or self._batch.add(*part, is_last)))

    def _add_rest(self, is_last: bool) -> None:
        if not self._parts:
            self.module.on_part = None
        for part in (parts := self.module.parts(self._batch.threads)):
            self._add(part, is_last and part is parts[-1])

    def _code(self, results: Sequence[bytes]) -> ObjectCode:
        for key, place in self._parts if self._is_stored else ():
            if isinstance(place, int):
                disk_cache.put(key, results[place])
        return tuple(results[x] if isinstance(x, int) else x for _, x in self._parts)

    def finish(self, also: Sequence[Routine] = ()) -> ObjectCode:
        """The routines that it calls, and those in `also`, are compiled meanwhile and loaded."""
        target, started = self.module.target, {}
        needed = _missing([*self.module.dependencies.values(), *also], target)
        self._add_rest(is_last=not needed)
        while needed:
            if (routine := needed.pop(0)).name not in started:
                job = Job(self._batch, own := Module(target), stored=True)
                routine.build(own)
                job._add_rest(is_last=False)
                started[routine.name] = routine, job
                needed += _missing(own.dependencies.values(), target)
        results = self._batch.results()

        def install(name: str) -> None:
            if name in started:
                routine, job = started.pop(name)
                for dependency in job.module.dependencies:
                    install(dependency)
                _install_routine(routine, job.module, job._code(results))

        for name in list(started):
            install(name)
        return self._code(results)


def compile_object(module: Module) -> bytes:
    """`module` as one object file, without the routines that it calls."""
    with lock, codegen.Batch(module.target, 1) as batch:
        batch.add(str(module), module.optimize)
        return batch.results()[0]


def assembly(module: Module) -> str:
    """The code of `module`, for people to read."""
    with lock, ExitStack() as resources:
        parsed = codegen.parse(str(module), module.target, resources)
        return str(codegen.machine(module.target, module.optimize).emit_assembly(parsed))


def link(
    code: ObjectCode,
    exports: Iterable[str],
    dependencies: Mapping[str, Routine | Import],
    target: Target,
) -> Library:
    """Load object code. Symbols that are not among `dependencies` are sought in the process."""
    addresses = {
        name: x.locate() if isinstance(x, Import) else load_routine(x, target).address(name)
        for name, x in dependencies.items()
    }
    return _link(code, exports, addresses, tuple(dependencies.values()))


def load_routine(routine: Routine, target: Target) -> Library:
    """The one copy of `routine` for `target`, which stays loaded until the process ends."""
    if _missing([routine], target):
        object_code(Module(target), stored=False, also=[routine])
    return _routines[target, routine.name]


def _missing(dependencies: Iterable[Routine | Import], target: Target) -> list[Routine]:
    routines = (x for x in dependencies if isinstance(x, Routine))
    return [x for x in routines if not _stored_routine(x.name, target)]


def _install_routine(routine: Routine, module: Module, code: ObjectCode) -> None:
    library = link(code, module.exports, module.dependencies, module.target)
    # The fingerprint says nothing of a routine that is written outside the package.
    author = getattr(routine.build, "func", routine.build).__module__
    key = _routine_key(routine.name, module.target)
    packed = marshal.dumps((code, module.exports, list(module.dependencies)))
    _packed.setdefault((module.target, routine.name), packed)
    if key is not None and author.startswith("wengert."):
        disk_cache.put(key, packed)
    _routines.setdefault((module.target, routine.name), library)


def _stored_routine(name: str, target: Target) -> Library | None:
    """The routine `name`, if it and all that it needs can be had without building their IR."""
    if (target, name) in _routines:
        return _routines[target, name]
    if (stored := _packed.get((target, name))) is None:
        if (key := _routine_key(name, target)) is None or not (stored := disk_cache.get(key)):
            return None
        _packed[target, name] = stored
    library = link_stored(target, *marshal.loads(stored))
    return library and _routines.setdefault((target, name), library)


def packed_routines(names: Iterable[str], target: Target) -> dict[str, bytes]:
    """The loaded routines among `names`, and all that they need, for `offer_routines`."""
    found = {name: _packed[target, name] for name in names if (target, name) in _packed}
    for stored in list(found.values()):
        found |= packed_routines(marshal.loads(stored)[2], target)
    return found


def offer_routines(routines: Mapping[str, bytes], target: Target) -> None:
    for name, stored in routines.items():
        _packed.setdefault((target, name), stored)


def link_stored(
    target: Target,
    code: ObjectCode,
    exports: Iterable[str],
    needs: Iterable[str],
    imports: Mapping[str, Import] | None = None,
) -> Library | None:
    """Load code that knows what it needs by name alone, or give None if some is not at hand."""
    addresses, used = {}, []
    for need in needs:
        if known := (imports or {}).get(need) or Import.by_name.get(need):
            addresses[need] = known.locate()
            used.append(known)
        elif library := _stored_routine(need, target):
            addresses[need] = library.address(need)
        else:
            return None
    return _link(code, exports, addresses, used)


def _routine_key(name: str, target: Target) -> str | None:
    return disk_cache.key_with_sources(f"{environment(target)}\nroutine {name}")


@cache
def environment(target: Target) -> str:
    """All that object code depends on, beside its source."""
    versions = (_CODEGEN_VERSION, codegen.llvm().llvm_version_info, sys.version, np.__version__)
    return repr((target, versions))


def _link(
    code: ObjectCode, exports: Iterable[str], addresses: Mapping[str, int], dependencies: object
) -> Library:
    builder = codegen.llvm().JITLibraryBuilder().add_current_process()
    for part in code:
        builder.add_object_img(part)
    for name in exports:
        builder.export_symbol(name)
    for name, address in {**host.runtime_symbols(), **addresses}.items():
        builder.import_symbol(name, address)
    with lock:
        threads.prepare()
        while _dropped:
            _unload(_dropped.pop())
        number = next(_library_numbers)
        jit = _jit(number // _LIBRARIES_PER_JIT)
        _handles[number] = builder.link(jit, f"wengert{number}"), jit
        return Library(number, dependencies)


def _unload(number: int) -> None:
    tracker, _jit_to_outlive_it = _handles.pop(number)
    tracker.close()


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """A linker, which closes once a later one is made and its own libraries are unloaded."""
    # JITLink keeps a library's code and data together, as the small code model needs.
    target = host_target()
    machine = codegen.machine(target, True)
    return codegen.llvm().create_lljit_compiler(machine, use_jit_link=not target.is_windows)
