"""Arrays that are not stored: functions from indices to scalar expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base.source import Source
from wengert._impl.compiler.loop_ir import expressions as ir
from wengert._impl.compiler.loop_ir.expressions import ZERO, Expr, Index
from wengert._impl.compiler.loop_ir.operations import COSTS, python_numbers
from wengert._impl.compiler.loop_ir.program import Buffer
from wengert._impl.core.sizes import typical

Shape = tuple[int, ...]
Indices = Sequence[Index]
# Where the guard fails, the indices may be out of range and the element is not used.
Element = Callable[[Indices, Expr | None], Expr]


class Lazy:
    """An array. `cost` is that of computing one element, from the buffers in `reads`."""

    __slots__ = "shape dtype size cost depth reads buffer source _element _last".split()

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        element: Element,
        sources: Sequence[Lazy] = (),
        cost: float = 0,
    ) -> None:
        self.shape, self.dtype, self.size, self._element = shape, dtype, math.prod(shape), element
        self.cost: float = cost
        self.depth = 1
        self.reads: frozenset[Buffer] = frozenset()
        for source in dict.fromkeys(sources):
            self.cost += source.cost
            self.depth = max(self.depth, source.depth + 1)
            self.reads |= source.reads
        self.buffer: Buffer | None = None
        self.source: Source | None = None
        self._last: tuple[Any, ...] = (None, None, None)

    def at(self, indices: Indices, guard: Expr | None = None) -> Expr:
        buffer = self.buffer
        if buffer is not None:
            if buffer.is_known and buffer.size == 1:
                return ir.constant(python_numbers(buffer.value)[0], self.dtype)
            return ir.load(buffer, ir.flatten(indices, self.shape), guard)
        if self._last[0] is not indices or self._last[1] is not guard:
            self._last = indices, guard, self._element(indices, guard)
        return self._last[2]

    def traffic(self) -> int:
        """About how many elements its buffers hold."""
        return sum(typical(buffer.size) for buffer in self.reads)

    def now_in(self, buffer: Buffer) -> None:
        """From now on the elements are read from `buffer`, also by arrays made of this one."""
        self.buffer, self.cost, self.depth, self.reads = buffer, 0, 0, frozenset([buffer])


def stored(buffer: Buffer, shape: Shape) -> Lazy:
    array = Lazy(shape, buffer.dtype, None)  # type: ignore[arg-type]
    array.now_in(buffer)
    return array


def _view(x: Lazy, shape: Shape, source_indices: Callable[[Indices], Indices]) -> Lazy:
    return Lazy(shape, x.dtype, lambda indices, guard: x.at(source_indices(indices), guard), [x])


def _broadcast_element(x: Lazy, shape: Shape, indices: Indices, guard: Expr | None) -> Expr:
    if x.shape != shape:
        indices = [ZERO if size == 1 else index for index, size in zip(indices, x.shape)]
    return x.at(indices, guard)


def elementwise(operation: str, operands: Sequence[Lazy], shape: Shape, dtype: np.dtype) -> Lazy:
    def element(indices: Indices, guard: Expr | None) -> Expr:
        return ir.apply(
            operation, [_broadcast_element(x, shape, indices, guard) for x in operands], dtype
        )

    return Lazy(shape, dtype, element, operands, COSTS[operation])


def iota(shape: Shape, dtype: np.dtype, axis: int) -> Lazy:
    return Lazy(shape, dtype, lambda indices, guard: ir.index_value(indices[axis], dtype))


def size_value(size: int, dtype: np.dtype) -> Lazy:
    return Lazy((), dtype, lambda indices, guard: ir.index_value(ZERO + size, dtype))


def broadcast(x: Lazy, shape: Shape, axes: Sequence[int]) -> Lazy:
    return _view(
        x, shape, lambda indices: [ZERO if n == 1 else indices[a] for a, n in zip(axes, x.shape)]
    )


def transpose(x: Lazy, order: Sequence[int]) -> Lazy:
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return _view(
        x, tuple(x.shape[axis] for axis in order), lambda indices: [indices[i] for i in inverse]
    )


def strided(x: Lazy, shape: Shape, starts: Sequence[int], strides: Sequence[int]) -> Lazy:
    return _view(
        x,
        shape,
        lambda indices: [i * step + start for i, start, step in zip(indices, starts, strides)],
    )


def reverse(x: Lazy, axes: Sequence[int]) -> Lazy:
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
    return strided(x, x.shape, starts, [-1 if axis in axes else 1 for axis in range(len(starts))])


def windows(x: Lazy, shape: Shape, strides: Sequence[int], dilation: Sequence[int]) -> Lazy:
    def source(indices: Indices) -> Indices:
        pairs = zip(indices, indices[len(strides) :], strides, dilation)
        return [outer * stride + inner * gap for outer, inner, stride, gap in pairs]

    return _view(x, shape, source)


def reshape(x: Lazy, shape: Shape) -> Lazy:
    if x.buffer is not None:
        return stored(x.buffer, shape)
    runs, new_start, old_start = [], 0, 0  # the shortest runs of axes that hold the same elements
    while new_start < len(shape) or old_start < len(x.shape):
        new_end, old_end = new_start + 1, old_start + 1
        while (new := math.prod(shape[new_start:new_end])) != (
            old := math.prod(x.shape[old_start:old_end])
        ):
            if old_end >= len(x.shape) or new_end < len(shape) and typical(new) < typical(old):
                new_end += 1
            else:
                old_end += 1
        runs.append((slice(new_start, new_end), x.shape[old_start:old_end]))
        new_start, old_start = new_end, old_end
    return _view(
        x,
        shape,
        lambda indices: [
            i for run, old in runs for i in ir.unflatten(ir.flatten(indices[run], shape[run]), old)
        ],
    )


def pad(x: Lazy, filler: Lazy, shape: Shape, config: Sequence[tuple[int, int, int]]) -> Lazy:
    def element(indices: Indices, guard: Expr | None) -> Expr:
        inside, source = None, []
        for index, size, (low, _, gap) in zip(indices, x.shape, config):
            index -= low
            inside = ir.both(inside, ir.within(index, 0, (size - 1) * (gap + 1)))
            if gap and size != 1:
                inside = ir.both(inside, ir.within(index % (gap + 1), 0, 0))
                index //= gap + 1
            source.append(ZERO if size == 1 else index)
        if inside is None:
            return x.at(source, guard)
        if inside.op == "constant":
            return filler.at(())
        return ir.apply(
            "select", (inside, filler.at(()), x.at(source, ir.both(guard, inside))), x.dtype
        )

    return Lazy(shape, x.dtype, element, [x, filler], 2)


def concatenate(pieces: Sequence[Lazy], axis: int, shape: Shape) -> Lazy:
    """Each element is computed for every piece that it might be of, so the pieces must be cheap."""

    def element(indices: Indices, guard: Expr | None) -> Expr:
        value, index = None, indices[axis]
        for piece in pieces:
            size = piece.shape[axis]
            inside = ir.within(index, 0, size - 1)
            if inside.op != "constant" or inside.detail:
                place = [*indices[:axis], index if size != 1 else ZERO, *indices[axis + 1 :]]
                own = piece.at(place, ir.both(guard, inside))
                value = (
                    own if value is None else ir.apply("select", (inside, value, own), own.dtype)
                )
            index -= size
        return value or ir.constant(0, pieces[0].dtype)

    return Lazy(shape, pieces[0].dtype, element, pieces, 1)


def clamped_starts(starts: Sequence[Lazy], whole: Shape, part: Shape) -> list[Index]:
    return [ir.clamp(ir.as_index(x.at(())), 0, n - size) for x, n, size in zip(starts, whole, part)]


def dynamic_slice(x: Lazy, starts: Sequence[Lazy], shape: Shape) -> Lazy:
    def element(indices: Indices, guard: Expr | None) -> Expr:
        return x.at(
            [i + start for i, start in zip(indices, clamped_starts(starts, x.shape, shape))], guard
        )

    return Lazy(shape, x.dtype, element, [x, *starts])


def indexed_positions(
    positions: Sequence[Lazy], axes: Sequence[int], rank: int, indices: Indices, guard: Expr | None
) -> list[Index]:
    """Where an element of a gather's result is in its operand, before any clamping."""
    count = len(indices) - (rank - len(axes))
    chosen = {
        axis: ir.as_index(x.at([ZERO if n == 1 else i for i, n in zip(indices, x.shape)], guard))
        for axis, x in zip(axes, positions)
    }
    rest = iter(indices[count:])
    return [chosen[axis] if axis in chosen else next(rest) for axis in range(rank)]


def gather(x: Lazy, positions: Sequence[Lazy], axes: Sequence[int], shape: Shape) -> Lazy:
    def element(indices: Indices, guard: Expr | None) -> Expr:
        source = indexed_positions(positions, axes, len(x.shape), indices, guard)
        return x.at(
            [ir.clamp(i, 0, x.shape[a] - 1) if a in axes else i for a, i in enumerate(source)],
            guard,
        )

    return Lazy(shape, x.dtype, element, [x, *positions], 2)


def unrolled_reduction(x: Lazy, operation: str, axes: Sequence[int]) -> Lazy:
    """A reduction over so few elements that it is written out."""
    sizes = [x.shape[axis] for axis in axes]

    def element(indices: Indices, guard: Expr | None) -> Expr:
        total = None
        for point in np.ndindex(*sizes):
            fixed, rest = dict(zip(axes, point)), iter(indices)
            term = x.at(
                [ZERO + fixed[a] if a in fixed else next(rest) for a in range(len(x.shape))], guard
            )
            total = term if total is None else ir.apply(operation, (total, term), x.dtype)
        assert total is not None
        return total

    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Lazy(shape, x.dtype, element, [x], math.prod(sizes) * (x.cost + 1) - x.cost)
