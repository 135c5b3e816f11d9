"""Turning lazy arrays into kernels that store them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from wengert._impl.base.source import Source
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import expressions as ir
from wengert._impl.compiler.loop_ir.expressions import ZERO
from wengert._impl.compiler.loop_ir.program import Block, Buffer, Copy, Kernel, Statement, Transpose
from wengert._impl.compiler.lowering.lazy import Indices, Lazy, Shape, stored, transpose
from wengert._impl.compiler.options import Options
from wengert._impl.core.sizes import common_divisor, divides, is_static, typical


class BlockBuilder:
    """Collects the steps of one block."""

    def __init__(self, options: Options) -> None:
        self.options, self.target = options, options.target
        self.block = Block()
        self.source = Source(None, 0, ())
        self._partial_reads: dict[Buffer, list[Lazy]] = {}

    def temporary(self, size: int, dtype: np.dtype) -> Buffer:
        self.block.temporaries.append(Buffer("temporary", size, dtype, self.target))
        return self.block.temporaries[-1]

    def constant(self, array: Any) -> Lazy:
        data = array.storage
        return stored(Buffer("constant", data.size, data.dtype, self.target, data), data.shape)

    def kernel(
        self,
        shape: Shape,
        statement: Callable[[Indices], Statement | list[Statement]],
        inner: Sequence[int] = (),
        ordered: Sequence[int] = (),
        overwrites: bool = False,
    ) -> None:
        """Add a loop over `shape`. Where cutting an axis in two removes a division, it is cut."""
        loops = [(axis, size) for axis, size in enumerate(shape) if size != 1]
        # Threads share the loops that come before any inner one.
        leading = math.prod(typical(n) for _, n in takewhile(lambda x: x[0] not in inner, loops))
        is_large = typical(math.prod(shape)) >= tuning.THREADED_WORK // 4
        if inner and leading < (tuning.FEWEST_PARTS if is_large else 2):
            loops.sort(key=lambda loop: loop[0] in inner)
        while True:
            indices = [ZERO] * len(shape)
            for position, (axis, size) in enumerate(loops):
                indices[axis] = indices[axis] * size + ir.variable(position, size)
            inner_bits, ordered_bits = (
                sum(1 << i for i, (axis, _) in enumerate(loops) if axis in axes)
                for axes in (inner, ordered)
            )
            extents = tuple(size for _, size in loops)
            made = statement(indices)
            statements = made if isinstance(made, list) else [made]
            kernel = Kernel(self.source, extents, statements, inner_bits, ordered_bits, overwrites)
            cut = _helpful_cut(kernel)
            if cut is None:
                break
            position, factor = cut
            axis, size = loops[position]
            loops[position : position + 1] = [(axis, size // factor), (axis, factor)]
        self.block.steps.append(kernel)

    def write(self, target: Buffer, x: Lazy) -> None:
        """Fill `target` with the elements of `x`."""
        if not target.nbytes:
            return
        if x.buffer is not None:
            self.block.steps.append(Copy(target, x.buffer))
        else:
            reader, self.source = self.source, x.source or self.source
            self.kernel(
                x.shape, lambda i: Statement("store", target, ir.flatten(i, x.shape), x.at(i))
            )
            self.source = reader

    def copy_of(self, x: Lazy) -> Buffer:
        """A new buffer that holds `x`. If nothing reads `x` later, no copy will be made."""
        buffer = self.temporary(x.size, x.dtype)
        self.write(buffer, x)
        return buffer

    def store(self, x: Lazy) -> Buffer:
        if x.buffer is None:
            x.now_in(self.copy_of(x))
        assert x.buffer is not None
        return x.buffer

    def transposed(self, x: Lazy, order: Sequence[int]) -> Lazy:
        """`x` transposed: stored, if otherwise every vector would have to be gathered."""
        if not is_static(x.size):
            return transpose(x, order)
        shape: list[int] = []
        strides: list[int] = []
        for axis in order:
            size, stride = x.shape[axis], math.prod(x.shape[axis + 1 :])
            if strides and strides[-1] == size * stride:
                shape[-1], strides[-1] = shape[-1] * size, stride
            elif size > 1:
                shape.append(size)
                strides.append(stride)
        narrow = min(shape[-1], shape[strides.index(1)]) < tuning.TRANSPOSED_SIDE
        if (
            strides[-1] == 1
            or narrow
            or x.size < tuning.TRANSPOSED_SIZE
            or x.dtype.itemsize not in (4, 8)
        ):
            return transpose(x, order)
        if x.traffic() < x.size:  # a broadcast has no layout to change
            return transpose(x, order)
        result = self.temporary(x.size, x.dtype)
        self.block.steps.append(
            Transpose(self.source, tuple(shape), tuple(strides), self.store(x), result)
        )
        return stored(result, tuple(x.shape[axis] for axis in order))

    def before_repeating(self, x: Lazy, size: int) -> Lazy:
        """`x`, stored if computing it again for each of `size` elements would be wasteful.

        So is a row of an array of that size, which the result can then overwrite.
        """
        own, whole = typical(x.size), typical(size)
        is_row = 16 * own <= whole and any(typical(buffer.size) == whole for buffer in x.reads)
        if is_row or x.cost > tuning.REPEATED_COST and own < whole:
            self.store(x)
        return x

    def note_partial_read(self, x: Lazy) -> Lazy:
        """Remember a slice, so that it doesn't keep its source from being updated in place."""
        for buffer in x.reads:
            if typical(buffer.size) > typical(x.size):
                self._partial_reads.setdefault(buffer, []).append(x)
        return x

    def updatable(self, x: Lazy, *readers: Lazy) -> Lazy:
        """A copy of `x` to write into, made after the reads of its old contents."""
        if x.buffer is not None:
            for reader in readers:
                if x.buffer in reader.reads:
                    self.store(reader)
            for reader in self._partial_reads.pop(x.buffer, ()):
                self.store(reader)
        return stored(self.copy_of(x), x.shape)


def _helpful_cut(kernel: Kernel) -> tuple[int, int] | None:
    """A loop, and the extent of an inner part of it, such that a division goes away."""
    for expr in kernel.expressions:
        if expr.op in ("quotient", "remainder"):
            for atom, coefficient in expr.index.terms:
                factor = expr.detail // common_divisor(coefficient, expr.detail)
                extent = atom.high + 1
                if atom.op == "var" and factor not in (1, extent) and divides(factor, extent):
                    return atom.detail, factor
    return None
