"""The compiler's passes, in order."""

from __future__ import annotations

from typing import NamedTuple

from wengert._impl.base import config
from wengert._impl.compiler.fusion.grouping import group_steps
from wengert._impl.compiler.fusion.lowering import lower
from wengert._impl.compiler.llvm.program import Emitted, emit_program
from wengert._impl.compiler.loop_ir.expressions import interning
from wengert._impl.compiler.loop_ir.program import Program
from wengert._impl.compiler.loop_ir.verifying import verify
from wengert._impl.compiler.memory import MemoryPlan, plan_memory
from wengert._impl.compiler.simplify.contraction import contract
from wengert._impl.compiler.simplify.trace import simplify
from wengert._impl.core.jaxpr import Jaxpr


class Compilation(NamedTuple):
    program: Program
    plan: MemoryPlan
    emitted: Emitted


def compile_jaxpr(jaxpr: Jaxpr, reused: dict[int, int], timed: bool = False) -> Compilation:
    """`reused` maps an output to the input whose memory it takes. `timed` adds an output of times."""
    # Decompositions are our own code, which the user's debugging flags are not about.
    with config.disable_jit(False), config.debug_nans(False), config.debug_infs(False):
        with config.numpy_rank_promotion("allow"), config.numpy_dtype_promotion("standard"):
            simplified = contract(simplify(jaxpr))
    with interning():
        program = lower(simplified, reused)
        group_steps(program.body)
        if config.enable_checks.value:
            verify(program)
        plan = plan_memory(program.body)
        return Compilation(program, plan, emit_program(program, plan, timed))
