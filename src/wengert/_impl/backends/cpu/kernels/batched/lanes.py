"""Arrays whose elements are vectors, with one matrix in each lane, and routines that take them.

No lane's result may depend on another lane. A branch on `any` only skips what no lane needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

import numpy as np

from wengert._impl.backends.cpu.kernels.matmul_packing import turn_over
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, Type
from wengert._impl.backends.llvm.values import Operand, Value

Index = Value | int


class Lanes:
    """A view of vectors in scratch memory, with a step in bytes for each axis."""

    def __init__(self, type: Type, start: Value, *steps: Index) -> None:
        self.f, self.type, self.start, self.steps = start.function, type, start, steps

    def at(self, *indices: Index) -> Lanes:
        """The view that starts at this element."""
        start = self.start
        for index, step in zip(indices, self.steps, strict=True):
            if not isinstance(index, int) or index:
                start = start + index * step
        return Lanes(self.type, start, *self.steps)

    def __getitem__(self, index: Index | tuple[Index, Index]) -> Value:
        return self.f.load(self.type, self._address(index))

    def __setitem__(self, index: Index | tuple[Index, Index], value: Operand) -> None:
        self.f.store(self.f.value(value, self.type).splat(self.type.lanes), self._address(index))

    def _address(self, index: Index | tuple[Index, Index]) -> Value:
        return self.at(*index if isinstance(index, tuple) else (index,)).start

    def update(self, index: Index | tuple[Index, Index], mask: Value, value: Operand) -> None:
        """Write the lanes of `mask` alone."""
        self[index] = self.f.select(mask, value, self[index])

    @property
    def T(self) -> Lanes:
        return Lanes(self.type, self.start, *self.steps[::-1])

    def row(self, i: Index) -> Lanes:
        return Lanes(self.type, self.at(i, 0).start, self.steps[1])

    def column(self, j: Index) -> Lanes:
        return self.T.row(j)

    def diagonal(self) -> Lanes:
        return Lanes(self.type, self.start, self.steps[0] + self.steps[1])

    def as_row(self) -> Lanes:
        return Lanes(self.type, self.start, 0, *self.steps)

    def reversed(self, *sizes: Index | None) -> Lanes:
        """The view that runs backwards along each axis whose size is given."""
        start = self.at(*(0 if size is None else size - 1 for size in sizes)).start
        steps = (step if size is None else -step for size, step in zip(sizes, self.steps))
        return Lanes(self.type, start, *steps)

    def constant(self, number: float) -> Value:
        return self.f.constant(number, self.type)

    def position(self, index: Index) -> Value:
        """An index as a float in every lane, since lanes keep their own indices as floats."""
        return self.f.value(index, I64).to(self.type.scalar).splat(self.type.lanes)

    def fill(self, rows: Index, columns: Index, value: Callable[[Value, Value], Operand]) -> None:
        with self.f.loop(0, rows) as i, self.f.loop(0, columns) as j:
            self[i, j] = value(i, j)


def routine(emit: Callable[..., None]) -> Callable[..., None]:
    """Make calls of `emit` into calls of a routine that is compiled once, for any sizes.

    It takes `Lanes`, the first argument among them, addresses and sizes. Each choice of keyword
    arguments is a routine of its own.
    """

    @cache
    def shared(element: Type, kinds: tuple[int | Type, ...], **options: int) -> Routine:
        words = "wengert_batched", emit.__name__.strip("_"), element, *map(int, options.values())
        name = "_".join(map(str, words))
        return Routine(name, partial(build, name, element, kinds, options))

    def build(name: str, element: Type, kinds: Any, options: Any, module: Module) -> None:
        type = element.vector(module.target.vector_bytes // element.element_bytes)
        types = [[PTR, *[I64] * x] if isinstance(x, int) else [x] for x in kinds]
        f = module.function(None, *(x for some in types for x in some))
        given = iter(f.arguments)
        groups = [[next(given) for _ in some] for some in types]
        emit(*(Lanes(type, *x) if len(x) > 1 else x[0] for x in groups), **options)
        module.define(f, export_as=name)

    @wraps(emit)
    def call(*arguments: Any, **options: int) -> None:
        f, kinds, values = arguments[0].f, [], []
        for x in arguments:
            parts = (x.start, *x.steps) if isinstance(x, Lanes) else (x,)
            values += [f.value(part, I64) for part in parts]
            kinds.append(len(x.steps) if isinstance(x, Lanes) else values[-1].type)
        f.call_external(shared(arguments[0].type.scalar, tuple(kinds), **options), None, *values)

    return call


def chunks(f: Function, count: Index, width: int) -> Iterator[list[Value]]:
    """Loops over `range(count)`, `width` indices at a time and then singly."""
    count = f.value(count, I64)
    whole = count & -width
    for begin, end, step in ((f.constant(0, I64), whole, width), (whole, count, 1)):
        with f.loop(begin, end, step) as first:
            yield [first + k if k else first for k in range(step)]


@contextmanager
def descending(f: Function, begin: Index, end: Index) -> Iterator[Value]:
    with f.loop(begin, end) as k:
        yield (begin + end - 1) - k


def limits(type: Type) -> np.finfo:
    return np.finfo(np.dtype(f"f{type.element_bytes}"))


def square_root(x: Value) -> Value:
    return x.function.intrinsic("sqrt", x)


def with_sign(size: Operand, sign: Value) -> Value:
    return sign.function.intrinsic("copysign", size, sign)


def scales(size: Value, exponent: int) -> tuple[Value, Value]:
    """The normal power of two that brings `size` nearest to `2 ** exponent`, and its reciprocal."""
    f, info = size.function, limits(size.type)
    size = f.minimum(f.maximum(size, 2.0 ** (info.minexp + exponent)), 2.0**-info.minexp)
    integer = size.type.scalar.as_kind("i")
    bits = (size.bitcast(integer) & (-1 << info.nmant)) - (exponent << info.nmant)
    inverse = ((2 * info.maxexp - 2) << info.nmant) - bits
    return inverse.bitcast(size.type.scalar), bits.bitcast(size.type.scalar)


@routine
def exchange_rows(a: Lanes, choice: Lanes, rows: Value, columns: Value) -> None:
    """In each lane, exchange the first row with row `choice[0]`."""
    f, chosen = a.f, choice[0]
    wanted, count = f.allocate(8 * (a.type.lanes + 1)), f.variable(f.constant(0, I64))
    with f.loop(1, rows) as i:
        f.store(i, wanted + 8 * count.value)
        count.value += chosen.eq(a.position(i)).any().to(I64)
    with f.when(count.value > 0):
        for places in chunks(f, columns, 4):
            firsts = [f.variable(a[0, j]) for j in places]
            with f.nonempty_loop(0, count.value) as k:
                i = f.load(I64, wanted + 8 * k)
                is_chosen, row = chosen.eq(a.position(i)), a.row(i)
                for j, first in zip(places, firsts):
                    old = row[j]
                    row[j] = f.select(is_chosen, first.value, old)
                    first.value = f.select(is_chosen, old, first.value)
            for j, first in zip(places, firsts):
                a[0, j] = first.value


@routine
def move(a: Lanes, rows: Value, columns: Value, first: Value, last: Value, *, inward: bool) -> None:
    """Copy between `a` and the row-major matrices from address `first`, numbered 0 to `last`.

    Lanes past `last` repeat that matrix.
    """
    f, lanes, size = a.f, a.type.lanes, a.type.element_bytes
    width, length = lanes * size, rows * columns
    buffer = f.allocate(lanes * width)
    is_dense = (columns * width).eq(a.steps[0]) & f.value(a.steps[1], I64).eq(width)
    matrices = [first + f.minimum(last, lane) * (length * size) for lane in range(lanes)]
    place, column = f.variable(a.start), f.variable(f.constant(0, I64))
    onward = a.steps[0] - (columns - 1) * a.steps[1]
    with f.nonempty_loop(0, length, lanes) as done:
        count = f.minimum(length - done, lanes)
        is_whole = count.eq(lanes)
        is_direct = is_dense & is_whole
        place.value = f.select(is_dense, a.start + done * width, place.value)
        square = Lanes(a.type, f.select(is_direct, place.value, buffer), width)

        def through_buffer() -> None:
            with f.when(~is_direct), f.nonempty_loop(0, count) as k:
                ends = place.value, buffer + k * width
                f.store(f.load(a.type, ends[inward]), ends[not inward])
                is_last = (column.value + 1).eq(columns)
                place.value += f.select(is_last, onward, a.steps[1])
                column.value = f.select(is_last, 0, column.value + 1)

        mask = f.constants(range(lanes), I32) < count.to(I32)
        addresses = [matrix + done * size for matrix in matrices]
        if inward:
            pieces = [f.variable(f.undefined(a.type)) for _ in addresses]
            for case in f.switch(is_whole, 2):
                for piece, address in zip(pieces, addresses):
                    piece.value = f.load(a.type, address, None if case else mask)
            for k, vector in enumerate(turn_over([piece.value for piece in pieces])):
                square[k] = vector
            through_buffer()
        else:
            through_buffer()
            vectors = turn_over([square[k] for k in range(lanes)])
            for case in f.switch(is_whole, 2):
                for vector, address in zip(vectors, addresses):
                    f.store(vector, address, None if case else mask)
