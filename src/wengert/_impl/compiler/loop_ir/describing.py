"""What a profile says of a step: its name, where it came from, and how much it does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wengert._impl.base.dtypes import kind, short_name
from wengert._impl.base.source import Source
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.expressions import ATOMS
from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.compiler.loop_ir.products import Matmul
from wengert._impl.ops.fft_lowering import FourierCall

_NOWHERE = Source(None, 0, ())
_NOT_ARITHMETIC = {*ATOMS, "constant", "index", "within", "load", "convert", "bitcast", "select"}
_MOST_NAMED = 4
_CONTROL = {ir.While: "while", ir.WhileBackward: "while, backward", ir.Switch: "branch"}


class Description(NamedTuple):
    """`operations` and `bytes` are for one run, without those of the steps inside."""

    name: str
    source: Source
    operations: int = 0  # on floats. A product and its sum are two, and `exp` is one.
    bytes: int = 0  # that it reads and writes, but for those that stay within a tile


def _typed(buffer: ir.Buffer, *shape: int) -> str:
    return f"{short_name(buffer.dtype)}[{','.join(map(str, shape))}]"


def _kernel(kernel: ir.Kernel) -> tuple[str, int]:
    costs: Counter[str] = Counter()
    count = 0
    for x in (x for x in kernel.expressions if x.op not in _NOT_ARITHMETIC):
        turns = math.prod(n for i, n in enumerate(kernel.extents) if x.variables >> i & 1)
        costs[x.op] += turns * COSTS[x.op]
        count += turns * (x.dtype.kind != "V" and kind(x.dtype) == "f")
    totals = [x for x in kernel.statements if x.operation]
    count += math.prod(kernel.extents) * len(totals)
    names = [name for name, _ in costs.most_common(_MOST_NAMED)]
    names += dict.fromkeys(f"{x.mode}_{x.operation}" for x in totals)
    shape = _typed(kernel.statements[-1].buffer, *kernel.extents)
    return f"{', '.join(names) or 'copy'} {shape}", count


def _member(step: ir.RowStep) -> tuple[str, int]:
    match step:
        case ir.Kernel():
            return _kernel(step)
        case Matmul():
            left, right = (step.m, step.k), (step.k, step.n)
            shapes = " @ ".join(_typed(step.result, *step.batch, *x) for x in (left, right))
            return f"matmul {shapes}", 2 * step.result.size * step.k
        case ir.Transpose():
            return f"transpose {_typed(step.result, *step.shape)}", 0
        case ir.Sort():
            return f"sort {_typed(step.keys, step.rows, step.length)}", 0
    raise NotImplementedError(f"A {type(step).__name__} step has no description.")


def _traffic(step: ir.Step, members: Sequence[ir.RowStep]) -> int:
    outside: dict[tuple[ir.Buffer, bool], int] = {
        (a.buffer.base, a.writes): 0 for a in step.accesses
    }
    for member in members:
        turns = math.prod(member.extents) if isinstance(member, ir.Kernel) else None
        for buffer, writes, *_ in member.accesses:
            if (buffer.base, writes) in outside:
                outside[buffer.base, writes] += turns or buffer.size
    return sum(min(count, x.size) * x.dtype.itemsize for (x, _), count in outside.items())


def describe(step: ir.Step) -> Description:
    match step:
        case ir.Group() | ir.Scatter():
            members = list(step.members) if isinstance(step, ir.Group) else [step.kernel]
            names, counts = zip(*map(_member, members))
            source = max(members, key=lambda member: member.work).source
            name = "; ".join(dict.fromkeys(names))
            return Description(name, source, sum(counts), _traffic(step, members))
        case ir.NativeCall():
            target, count = step.eqn.params["target"], 0
            if isinstance(target, FourierCall):  # by convention, 5 n log2(n) for a complex line
                line = 1.25 * len(step.accesses) * target.length * math.log2(target.length)
                count = int(line * target.stacks * target.lines)
            function = getattr(target, "function", None) or getattr(target, "place", None)
            shapes = ", ".join(x.str_short(True) for x in step.eqn.params["operand_avals"][:2])
            name = f"{target if function is None else 'callback'} {shapes}"
            moved = sum(access.buffer.nbytes for access in step.accesses)
            return Description(name, step.eqn.source_info, count, moved)
        case ir.Copy():
            name = f"copy {_typed(step.target, step.target.size)}"
            return Description(name, _NOWHERE, 0, 2 * step.target.nbytes)
        case ir.Scan():
            return Description(f"{'map' if step.parallel else 'scan'} {step.length}", step.source)
        case ir.While() | ir.WhileBackward() | ir.Switch():
            return Description(_CONTROL[type(step)], step.source)
        case ir.Together():
            return Description("side by side", _NOWHERE)
    raise NotImplementedError(f"A {type(step).__name__} step has no description.")
