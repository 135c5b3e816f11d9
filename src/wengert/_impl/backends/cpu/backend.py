"""The CPU back end: object code from LLVM, linked into this process."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.cpython.host import CallSite, HostImport, hidden_imports
from wengert._impl.backends.cpu.native_call import routines_for
from wengert._impl.backends.cpu.system.state import BLAS_GATE
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.protocol import Artefact, CannotLoad, check_origin
from wengert._impl.base.collector import rare_collections
from wengert._impl.compiler.target import Target
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.ops.linalg.lapack import address

if TYPE_CHECKING:
    from wengert._impl.backends.cpu.compilation import Compilation

_LAPACK_PREFIX, _FFI_PREFIX = "wengert_lapack_", "wengert_ffi_"


class Code(NamedTuple):
    """A loaded program. A constant is its data, or the place of a hidden one."""

    library: engine.Library
    entry: str
    constants: Sequence[Any]
    arena_bytes: int
    thread_bytes: int  # the most that each thread needs besides, for the loops that it runs
    is_brief: bool
    output_bytes: Sequence[int] = ()  # of a preparation
    preparation: Code | None = None  # its results are the hidden constants -1, -2, ...

    def with_data(self, hidden: Sequence[np.ndarray]) -> Code:
        constants = [hidden[x] if isinstance(x, int) else x for x in self.constants]
        return self._replace(constants=constants)


def _described(stages: Compilation, entry: str) -> dict[str, Any]:
    values = [x.value for x in stages.emitted.constants]
    return {
        "entry": entry,
        "constants": [x.tobytes() if isinstance(x, np.ndarray) else x for x in values],
        "arena_bytes": stages.plan.arena_bytes,
        "thread_bytes": stages.plan.thread_bytes(stages.program.body),
        "is_brief": stages.is_brief(),
        "output_bytes": [x.nbytes for x in stages.program.outputs],
    }


def _loaded(library: engine.Library, described: dict[str, Any]) -> Code:
    constants = [
        np.frombuffer(x, np.uint8).copy() if isinstance(x, bytes) else x
        for x in described["constants"]
    ]
    return Code(library, **described)._replace(constants=constants)


class CpuBackend(NamedTuple):
    """The `local` part of its artefacts is their `Compilation`.

    With `caches_text`, object code is kept on disk by its LLVM text, for programs that have no
    better key. `sites` are what the hidden functions of a program that it loads stand for.
    """

    target: Target
    timed: bool = False
    caches_text: bool = False
    sites: Sequence[CallSite] = ()

    @property
    def identity(self) -> str:
        return engine.environment(self.target)

    def _compiler(self) -> Any:
        with engine.lock, rare_collections():  # a child forked meanwhile could never finish it
            return importlib.import_module("wengert._impl.backends.cpu.compilation")

    def stages(self, jaxpr: Jaxpr, reused: dict[int, int]) -> Compilation:
        """The loop IR and the LLVM IR. A program that is found in a cache needs neither."""
        compiler = self._compiler()
        scheduled = compiler.schedule(jaxpr, reused, self.target, self.timed)
        return compiler.emit(scheduled, compiler.new_module(self.target), self.timed)

    def compile(self, jaxpr: Jaxpr, reused: dict[int, int]) -> Artefact:
        compiler = self._compiler()
        if self.target == host_target():
            scheduled = compiler.schedule(jaxpr, reused, self.target, self.timed)
            with engine.compiling(compiler.new_module(self.target), self.caches_text) as job:
                stages = compiler.emit(scheduled, job.module, self.timed)
                code = job.finish(also=routines_for(stages.is_brief()))
        else:
            stages = self.stages(jaxpr, reused)
            code = (engine.compile_object(stages.emitted.module),)
        module = stages.emitted.module
        # A callback's symbol means something to one module alone.
        calls_back = any(isinstance(x, HostImport) for x in module.dependencies.values())
        programs = map(_described, filter(None, [stages, stages.preparation]), module.exports)
        details = {"programs": list(programs), "needs": list(module.dependencies)}
        is_local = calls_back or self.timed or stages.plan.has_symbolic_sizes
        return Artefact(self.identity, code, details, stages, not is_local)

    def load(self, artefact: Artefact) -> Code:
        check_origin(artefact, self)
        if self.target != host_target() and not host_target().can_run(self.target):
            raise CannotLoad(f"This processor can't run code for {self.target.cpu}.")
        details, target = artefact.details, self.target
        entries, needs = [x["entry"] for x in details["programs"]], details["needs"]
        imports = hidden_imports(self.sites)
        if artefact.local is not None:
            dependencies = artefact.local.emitted.module.dependencies | imports
            library: Any = engine.link(artefact.code, entries, dependencies, target)
        else:
            imports |= {name: _lapack(name) for name in needs if name.startswith(_LAPACK_PREFIX)}
            imports |= {name: _ffi(name) for name in needs if name.startswith(_FFI_PREFIX)}
            imports[BLAS_GATE.name] = BLAS_GATE
            library = engine.link_stored(target, artefact.code, entries, needs, imports)
        if library is None:
            raise CannotLoad(f"Not all of the routines {needs} are loaded or in the cache.")
        code, *others = (_loaded(library, x) for x in details["programs"])
        return code._replace(preparation=others[0] if others else None)


def _lapack(name: str) -> Import:
    return Import(name, lambda: address(name.removeprefix(_LAPACK_PREFIX)))


def _ffi(name: str) -> Import:
    return importlib.import_module("wengert._impl.backends.cpu.cpython.ffi").FfiImport(name)
