"""Checks of a program in the loop IR. A failure is a fault in the compiler."""

from __future__ import annotations

from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.expressions import Index
from wengert._impl.compiler.loop_ir.products import Computed, Matmul
from wengert._impl.core.sizes import at_most


class InvalidProgram(AssertionError):
    pass


def _check_bounds(buffer: ir.Buffer, index: Index) -> None:
    low, high = index.bounds()
    if at_most(low, -1) or at_most(buffer.size, high):
        raise InvalidProgram(f"an access reaches {low} to {high} in a buffer of {buffer.size}")


def _check_kernel(kernel: ir.Kernel) -> None:
    for expr in kernel.expressions:
        if expr.op == "var" and kernel.extents[expr.detail :][:1] != (expr.high + 1,):
            raise InvalidProgram(
                f"the variable {expr.detail} is not among the loops {kernel.extents}"
            )
        if expr.op == "load" and not expr.args:
            _check_bounds(expr.detail, expr.index)
    for statement in kernel.statements:
        if statement.value.dtype != statement.buffer.dtype:
            raise InvalidProgram(f"{statement.value.dtype} is stored as {statement.buffer.dtype}")
        # Merging would give such a total the inner loops of another kernel.
        if statement.mode in ("reduce", "accumulate") and not kernel.inner:
            raise InvalidProgram("a total runs over no loop")
        if statement.guard is None:
            _check_bounds(statement.buffer, statement.index)


def _check_steps(steps: list[ir.Step], ready: set[ir.Buffer]) -> None:
    for step in steps:
        if isinstance(step, ir.Group):
            _check_steps(list(step.members), ready)
            continue
        if isinstance(step, ir.Kernel):
            _check_kernel(step)
        if isinstance(step, ir.Load):
            _check_bounds(step.source, Index((), step.offset + step.result.size - 1))
        if isinstance(step, ir.Scatter):
            _check_kernel(step.kernel)
        for operand in (step.left, step.right) if isinstance(step, Matmul) else ():
            if isinstance(operand, Computed):
                _check_kernel(operand.kernel)
        if isinstance(step, ir.Scan):
            ready.update(row for row, _ in step.inputs)
        for block in step.blocks():
            _check_steps(block.steps, ready)
        ready.update(access.buffer.base for access in step.accesses if access.writes)
        for buffer, writes, *_ in step.accesses:
            if writes and buffer.base.kind == "constant":
                raise InvalidProgram("a constant is written")
            if buffer.base not in ready and buffer.base.kind != "constant" and buffer.nbytes:
                raise InvalidProgram(f"{type(step).__name__} reads a buffer before it is written")


def verify(program: ir.Program) -> None:
    """Check that unguarded accesses are in bounds, and that what is read has been written."""
    for function in program.functions():
        verify(function)
    ready = set(program.inputs)
    _check_steps(program.body.steps, ready)
    if any(buffer.nbytes and buffer not in ready for buffer in program.outputs):
        raise InvalidProgram("an output is never written")
