"""A program at each of its stages on the way to machine code. Importing this is the slow part."""

from __future__ import annotations

from typing import NamedTuple

from wengert._impl.backends.cpu.emit.program import (
    ENTRY,
    PREPARE,
    Emitted,
    emit_program,
    new_module,
)
from wengert._impl.backends.cpu.emit.timing import Timers
from wengert._impl.backends.llvm.module import Module
from wengert._impl.base.collector import rare_collections
from wengert._impl.compiler import pipeline, tuning
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.printing import format_program
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.pipeline import Scheduled
from wengert._impl.compiler.schedule.memory import MemoryPlan
from wengert._impl.compiler.target import Target
from wengert._impl.core.jaxpr import Jaxpr

__all__ = ["Compilation", "emit", "new_module", "schedule"]
_MAY_BE_LONG = (ir.Scan, ir.While, ir.WhileBackward, ir.NativeCall, ir.Scatter, ir.Call)


class Compilation(NamedTuple):
    program: ir.Program
    plan: MemoryPlan
    emitted: Emitted
    preparation: Compilation | None = None  # in the same module

    def loop_ir(self) -> str:
        first = f"once, {self.preparation.loop_ir()}\n" if self.preparation else ""
        return first + format_program(self.program)

    def kernel_count(self) -> int:
        steps = (step for body in self.program.bodies() for step in body.all_steps())
        return sum(
            len(x.members) if isinstance(x, ir.Group) else isinstance(x, ir.Scatter) for x in steps
        )

    def is_brief(self) -> bool:
        """Whether it is sure to end sooner than releasing and taking the GIL would be worth."""
        work = 0
        for step in self.program.body.all_steps():
            if isinstance(step, _MAY_BE_LONG):
                return False
            work += sum(x.work for x in step.members) if isinstance(step, ir.Group) else 1
        return work < tuning.BRIEF_WORK


@rare_collections()
def schedule(jaxpr: Jaxpr, reused: dict[int, int], target: Target, timed: bool) -> Scheduled:
    options = Options.from_flags(target)
    if timed:  # each repeat has lines of its own
        options = options._replace(disabled=options.disabled | {"share_repeats"})
    return pipeline.compile_jaxpr(jaxpr, reused, options)


@rare_collections()
def emit(scheduled: Scheduled, module: Module, timed: bool) -> Compilation:
    program, plan, once = scheduled
    emitted = emit_program(program, plan, module, ENTRY, Timers() if timed else None)
    preparation = once and Compilation(*once[:2], emit_program(*once[:2], module, PREPARE))
    return Compilation(program, plan, emitted, preparation)
