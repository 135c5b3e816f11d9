"""Keys that are equal for groups that differ only in which buffers they work on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from wengert._impl.compiler.loop_ir.expressions import Expr, Index
from wengert._impl.compiler.loop_ir.products import Computed, Matmul, Matrices
from wengert._impl.compiler.loop_ir.program import Buffer, Group, Kernel, RowStep, Sort, Transpose


class _Describer:
    def __init__(self) -> None:
        self._buffers: dict[Buffer, Hashable] = {}

    def buffer(self, x: Buffer) -> Hashable:
        if x not in self._buffers:
            base = None if x.base is x else self.buffer(x.base)
            self._buffers[x] = len(self._buffers), base, x.size, x.dtype
        return self._buffers[x]

    def kernel(self, kernel: Kernel) -> Hashable:
        numbers: dict[Any, Any] = {x: i for i, x in enumerate(kernel.expressions)} | {None: None}

        def index(x: Index) -> Hashable:
            return x.offset, *[(numbers[atom], coefficient) for atom, coefficient in x.terms]

        def expression(x: Expr) -> Hashable:
            if x.op == "constant":
                return x  # which is interned by its exact value
            detail = self.buffer(x.detail) if x.op == "load" else x.detail
            place = None if x.index is None else index(x.index)
            return x.op, x.dtype, place, detail, x.low, x.high, *[numbers[y] for y in x.args]

        statements = [
            (x.mode, self.buffer(x.buffer), index(x.index), x.operation)
            + (numbers[x.value], numbers[x.guard])
            for x in kernel.statements
        ]
        loops = kernel.extents, kernel.inner, kernel.ordered, kernel.overwrites, kernel.peeled
        return loops, *map(expression, kernel.expressions), *statements

    def operand(self, x: Matrices | Computed) -> Hashable:
        return self.buffer(x[0]) if isinstance(x, Matrices) else self.kernel(x[0]), *x[1:]

    def member(self, x: RowStep) -> Hashable:
        match x:
            case Kernel():
                return self.kernel(x)
            case Matmul():
                operands = self.operand(x.left), self.operand(x.right), self.buffer(x.result)
                return Matmul, x.batch, x.m, x.n, x.k, x.raised, x.peeled, *operands
            case Transpose():
                buffers = map(self.buffer, (x.operand, x.result))
                return Transpose, x.shape, x.strides, x.peeled, *buffers
            case Sort():
                buffers = map(self.buffer, (x.keys, x.result, x.scratch))
                return Sort, x.rows, x.length, x.key_count, *buffers
        raise NotImplementedError(f"The structure of a {type(x).__name__} step is not known.")


def structure_of(group: Group, buffers: Sequence[Buffer]) -> Hashable:
    """All that the code of `group` depends on, if it is given the addresses of `buffers`."""
    describer = _Describer()
    given, local = (tuple(map(describer.buffer, x)) for x in (buffers, group.local))
    return given, local, group.parts, group.tile, *map(describer.member, group.members)
