"""Native code that serves every size: it reads its loop bounds and offsets from a table."""

from __future__ import annotations

import numpy as np

from wengert._impl.backends.cpu.backend import Code, CpuBackend
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.sizes import Scope, assume_positive
from wengert._impl.runtime.native_program import compile_sealed
from wengert._impl.runtime.sealing import seal

_IMPOSSIBLE = 1 << 60  # more bytes than any call gets, so the code never runs with such a number


class GeneralCode:
    def __init__(self, jaxpr: Jaxpr, reused: dict[int, int], scope: Scope) -> None:
        for name in scope.names:
            assume_positive(scope.named(name))
        sealed = seal(jaxpr)
        backend = CpuBackend(host_target(), caches_text=True)
        artefact, self._scope = compile_sealed(sealed, backend, reused), scope
        self.assumptions = scope.assumptions()
        self._late = artefact.local.emitted.module.late_numbers
        self._code = backend.load(artefact).with_data(sealed.data)._replace(is_brief=False)

    def at(self, values: tuple[int, ...]) -> Code | None:
        """None for sizes that the compiler has ruled out, which make some array empty."""
        value, code = self._scope.evaluator(values), self._code
        if not self.assumptions.hold(value):
            return None
        numbers = [number for compute in self._late for number in compute(value)]
        table = np.array([max(min(x, _IMPOSSIBLE), -_IMPOSSIBLE) for x in numbers], np.int64)
        constants = [table if x is None else x for x in code.constants]
        return code._replace(constants=constants, arena_bytes=value(code.arena_bytes))
