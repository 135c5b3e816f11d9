"""Which code only orders other steps, and so isn't worth LLVM's time to optimise."""

from __future__ import annotations

from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.program import Block, Step, work_of
from wengert._impl.core.sizes import typical

_LOOPS = (ir.Scan, ir.While, ir.WhileBackward)


def _own_blocks(step: Step) -> list[Block]:
    """The blocks that are emitted in the same function as the step."""
    is_apart = isinstance(step, ir.Outlined | ir.Together) or getattr(step, "parallel", False)
    return [] if is_apart else list(step.blocks())


def _slowing(step: Step) -> int:
    """About how much more work one run of it is without optimisation, tight loops aside."""
    inner = sum(_slowing(x) for block in _own_blocks(step) for x in block.steps if not _is_tight(x))
    if isinstance(step, _LOOPS):
        inner *= typical(step.length) if isinstance(step, ir.Scan) else tuning.LIKELY_STEPS
    return inner + tuning.UNOPTIMISED_WORK * (1 if step.blocks() else len(step.accesses))


def _is_tight(step: Step) -> bool:
    if not isinstance(step, _LOOPS) or not _own_blocks(step):
        return False
    leaves = [x for block in step.blocks() for x in block.all_steps() if not x.blocks()]
    accesses, work = sum(len(x.accesses) for x in leaves), sum(map(work_of, leaves))
    return tuning.NEGLIGIBLE * tuning.UNOPTIMISED_WORK * accesses > work


def _length(block: Block) -> int:
    steps = (step for step in block.steps if not _is_tight(step))
    return sum(len(step.accesses) + sum(map(_length, _own_blocks(step))) for step in steps)


def _set_tight_loops_apart(block: Block) -> None:
    for i, step in enumerate(block.steps):
        if _is_tight(step):
            block.steps[i] = ir.Outlined(Block([step]))
        else:
            for inner in _own_blocks(step):
                _set_tight_loops_apart(inner)


def mark_cold(body: Block) -> None:
    """Mark the body of a program, and its outlined stretches, if the program hardly gets slower."""
    stretches = [step.body for step in body.steps if isinstance(step, ir.Outlined)]
    steps = [step for block in (body, *stretches) for step in block.steps if not _is_tight(step)]
    if sum(map(_length, (body, *stretches))) < tuning.SHORTEST_COLD:
        return
    if tuning.NEGLIGIBLE * sum(map(_slowing, steps)) <= sum(map(work_of, body.steps)):
        for block in (body, *stretches):
            _set_tight_loops_apart(block)
            block.is_cold = True
