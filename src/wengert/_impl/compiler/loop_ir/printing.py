"""The text of a program in the loop IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from wengert._impl.base.dtypes import short_name
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.expressions import Expr, Index
from wengert._impl.compiler.loop_ir.products import Computed, Matmul

_ASSIGNMENTS = {
    "store": "=",
    "define": ":=",
    "update": "{}=",
    "reduce": "= {} over inner",
    "accumulate": "= running {}",
}
_JOINTS: dict[type, str] = {ir.Switch: "or:", ir.Together: "and:"}


class _Printer:
    def __init__(self) -> None:
        self._buffers: dict[ir.Buffer, str] = {}
        self._counts: Counter[str] = Counter()
        self._named: dict[Expr, str] = {}
        self.functions: dict[ir.Block, str] = {}

    def buffer(self, buffer: ir.Buffer) -> str:
        base = buffer.base
        if base.is_known and base.size == 1:
            return str(base.value.item())
        if base not in self._buffers:
            self._buffers[base] = f"{base.kind[0]}{self._counts[base.kind]}"
            self._counts[base.kind] += 1
        return self._buffers[base]

    def declared(self, buffers: Iterable[ir.Buffer]) -> str:
        return ", ".join(f"{self.buffer(x)}:{short_name(x.dtype)}[{x.size}]" for x in buffers)

    def index(self, index: Index) -> str:
        terms = [self.expr(atom) if c == 1 else f"{c}*{self.expr(atom)}" for atom, c in index.terms]
        return " + ".join(terms + [str(index.offset)] * bool(index.offset or not terms))

    def expr(self, expr: Expr) -> str:
        if expr in self._named:
            return self._named[expr]
        if expr.op in ("var", "constant"):
            return f"n{expr.detail}" if expr.op == "var" else str(expr.detail)
        parts = list(map(self.expr, expr.args))
        if expr.op == "load":
            return f"{self.buffer(expr.detail)}[{' if '.join([self.index(expr.index), *parts])}]"
        if expr.index is not None:
            limits = (expr.low, expr.high) if expr.op == "clamp" else expr.detail
            parts = [self.index(expr.index), *([] if limits is None else [str(limits)])]
        return f"{expr.op}({', '.join(parts)})"

    def kernel(self, kernel: ir.Kernel) -> Iterator[str]:
        loops = [
            "inner " * (kernel.inner >> i & 1)
            + "ordered " * (kernel.ordered >> i & 1)
            + f"n{i} < {extent}"
            for i, extent in enumerate(kernel.extents)
        ]
        yield f"for {', '.join(loops)}:" if loops else "once:"
        self._named = {}
        for expr in kernel.expressions:
            if expr.args and expr.op not in ("load", "number"):
                yield f"  v{len(self._named)} = {self.expr(expr)}"
                self._named[expr] = f"v{len(self._named)}"
        for x in kernel.statements:
            guard = f" if {self.expr(x.guard)}" if x.guard else ""
            assignment = _ASSIGNMENTS[x.mode].format(x.operation)
            target = f"{self.buffer(x.buffer)}[{self.index(x.index)}]"
            yield f"  {target} {assignment} {self.expr(x.value)}{guard}"

    def _swaps(self, loop: ir.Scan | ir.While) -> str:
        return "".join(f", swapping {' and '.join(map(self.buffer, x))}" for x in loop.swapped)

    def _heading(self, step: ir.Step) -> str:
        if isinstance(step, ir.Group):
            local = f", keeping {self.declared(step.local)} by tile" if step.local else ""
            slabs = f" in slabs of {step.slab}" if step.slab != step.parts else ""
            return f"group of {step.parts} parts{slabs}, {step.tile} at a time{local}:"
        if isinstance(step, ir.Scatter):
            return f"scatter to {step.targets} targets, shared by {self.buffer(step.keys)}:"
        if isinstance(step, ir.Together):
            return "together:"
        if isinstance(step, ir.Scan):
            slices = "".join(
                f", {self.buffer(x)} of {self.buffer(whole)}"
                for x, whole in [*step.inputs, *step.outputs]
            )
            manner = "parallel " * step.parallel + "reverse " * step.reverse
            return f"{manner}scan {step.length}{slices}{self._swaps(step)}:"
        if isinstance(step, ir.While):
            return f"while {self.buffer(step.proceed)}{self._swaps(step)}:"
        if isinstance(step, ir.Switch):
            return f"switch {self.buffer(step.index)}:"
        if isinstance(step, ir.WhileBackward):
            proceed = self.buffer(step.forward.proceed)
            return f"backward of while {proceed}, taping {self.declared(step.record)}:"
        name = type(step).__name__.lower()
        if isinstance(step, ir.RegisterOp | ir.NativeCall):
            name = step.eqn.primitive.name
        elif isinstance(step, ir.Call):
            name = self.functions[step.function.body]
        elif isinstance(step, ir.Load):
            name += f"[{step.offset}:]"
        elif isinstance(step, Matmul):
            name += f"[{'x'.join(map(str, (*step.batch, step.m, step.k, step.n)))}]"
        reads = ", ".join(self.buffer(a.buffer) for a in step.accesses if not a.writes)
        return f"{self.declared(a.buffer for a in step.accesses if a.writes)} = {name}({reads})"

    def step(self, step: ir.Step) -> Iterator[str]:
        if isinstance(step, ir.Kernel):
            yield from self.kernel(step)
            return
        yield self._heading(step)
        parts: list[Any] = [x.steps for x in step.blocks()]
        if isinstance(step, Matmul):
            parts = [[x.kernel] for x in (step.left, step.right) if isinstance(x, Computed)]
        if isinstance(step, ir.Group | ir.Scatter):
            parts = [step.members if isinstance(step, ir.Group) else [step.kernel]]
        for i, steps in enumerate(parts):
            yield from [_JOINTS.get(type(step), "then:")] * (i > 0)
            yield from (f"  {line}" for inner in steps for line in self.step(inner))


def format_program(program: ir.Program, offsets: Mapping[ir.Buffer, Any] | None = None) -> str:
    """The text of a program, and of where its temporaries are if those `offsets` are known."""
    printer = _Printer()
    printer.functions = {x.body: f"function{i}" for i, x in enumerate(program.functions())}
    lines = []
    for x in (program, *program.functions()):
        name = "cold " * x.body.is_cold + printer.functions.get(x.body, "program")
        lines += [f"{name}({printer.declared(x.inputs)}) -> ({printer.declared(x.outputs)}):"]
        lines += [f"  {line}" for step in x.body.steps for line in printer.step(step)]
    lines += [f"{printer.buffer(x)} is at byte {start}" for x, start in (offsets or {}).items()]
    return "\n".join(lines)
