"""A jaxpr as loaded native code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base.dtypes import storage_dtype
from wengert._impl.base.source import Source
from wengert._impl.compiler.foreign import raise_pending_error
from wengert._impl.compiler.llvm.program import ENTRY
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.printing import format_program
from wengert._impl.compiler.pipeline import Compilation, compile_jaxpr
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import shaped
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.runtime import engine
from wengert._impl.runtime.native_call import make_call

_BRIEF_WORK = 1 << 16  # a program that does less keeps the GIL, which is quicker than releasing it


class KernelTime(NamedTuple):
    name: str
    source: Source
    start_ns: int
    duration_ns: int


def _is_brief(body: ir.Block) -> bool:
    work = 0
    for step in body.all_steps():
        if isinstance(step, ir.Scan | ir.While | ir.NativeCall):
            return False
        work += sum(member.work for member in step.members) if isinstance(step, ir.Group) else 1
    return work < _BRIEF_WORK


def _describe(step: Any) -> tuple[str, Source]:
    if isinstance(step, ir.Group):
        return "+".join(type(member).__name__.lower() for member in step.members), step.members[
            0
        ].source
    if isinstance(step, ir.NativeCall):
        return "call", step.eqn.source_info
    return type(step).__name__.lower(), getattr(step, "source", Source(None, 0, ()))


class NativeProgram:
    """`call(*arrays)` gives the outputs that don't take an input's memory, or None on a mismatch."""

    def __init__(self, jaxpr: Jaxpr, reused: dict[int, int], timed: bool = False) -> None:
        self._jaxpr, self._reused, self._is_timed = jaxpr, reused, timed
        program, plan, emitted = self.compile()
        self.arena_bytes, self._timed_steps = plan.arena_bytes, list(map(_describe, emitted.timed))
        avals = [aval for i, aval in enumerate(jaxpr.out_avals) if i not in reused]
        avals += [shaped((len(emitted.timed), 2, 2), np.dtype(np.int64))] * timed
        library = engine.load(emitted.module)
        self.call = make_call(
            library.address(ENTRY),
            jaxpr.in_avals,
            [(x, x.shape, storage_dtype(x.dtype)) for x in avals],
            [buffer.value for buffer in emitted.constants],
            plan.arena_bytes,
            ConcreteArray,
            release_gil=not _is_brief(program.body),
            on_error=lambda status: raise_pending_error(),
            keep_alive=library,
        )

    def compile(self) -> Compilation:
        """Run the compiler. What it makes is large, so it is not kept."""
        return compile_jaxpr(self._jaxpr, self._reused, self._is_timed)

    def call_and_report(
        self, args: Sequence[Any], listeners: Sequence[Callable[..., None]]
    ) -> Sequence[Any]:
        results = self.call(*args)
        assert results is not None
        if not self._is_timed:
            return results
        times = (results[-1].storage @ [1_000_000_000, 1]).tolist()
        for listener in listeners:
            listener(
                [
                    KernelTime(*step, start, end - start)
                    for step, (start, end) in zip(self._timed_steps, times)
                ]
            )
        return results[:-1]

    def loop_ir(self) -> str:
        return format_program(self.compile().program)

    def kernel_count(self) -> int:
        steps = self.compile().program.body.all_steps()
        return sum(len(step.members) for step in steps if isinstance(step, ir.Group))
