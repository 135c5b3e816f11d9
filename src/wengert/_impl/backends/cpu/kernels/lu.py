"""The LU factorisation of square matrices that fit the cache, with LAPACK's choice of pivots.

At these sizes LAPACK spends most of its time between its kernels. Here a panel of four columns is
copied out and factored with vectors along its columns, and then subtracted from the rest by rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.cpu.system.scratch import define_task
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, Type, make_type
from wengert._impl.backends.llvm.values import Operand, Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.primitives import LuCall

_WIDTH = 4


class _Rows:
    """A matrix in scratch memory, whose rows are whole vectors."""

    def __init__(self, start: Value, pitch: Value, vector: Type) -> None:
        self._f, self._start, self._pitch, self._vector = start.function, start, pitch, vector

    def place(self, row: Operand, column: Operand = 0) -> Value:
        return self._f.offset(self._start, self._pitch * row + column, self._vector)

    def number(self, row: Operand, column: Operand) -> Value:
        return self._f.load(self._vector.scalar, self.place(row, column))

    def vector(self, row: Operand, column: Operand) -> Value:
        return self._f.load(self._vector, self.place(row, column))


def _reduced(name: str, x: Value) -> Value:
    return x.function.call_external(f"llvm.vector.reduce.{name}.{x.type.suffix}", x.type.scalar, x)


def _exchange(type: Type, one: Value, other: Value) -> None:
    f = one.function
    x, y = f.load(type, one), f.load(type, other)
    f.store(y, one)
    f.store(x, other)


class _Factoriser:
    def __init__(self, f: Function, vector: Type, n: Value, scratch: Value) -> None:
        self._f, self._vector, self._n, self._lanes = f, vector, n, vector.lanes
        unit = max(vector.lanes, _WIDTH)
        self._pitch = pitch = (n + (unit - 1)) & -unit
        self.a = _Rows(scratch, pitch, vector)
        self._panel = _Rows(self.a.place(pitch), pitch, vector)
        self._integer = vector.scalar.as_kind("i")

    def _positions(self, first: Value) -> Value:
        return self._f.constants(range(self._lanes), self._integer) + first.to(self._integer)

    def _pivot_row(self, j: Value, k: Value) -> Value:
        """That of the first of the largest elements of a panel's column, from row `k`."""
        f, bounds = self._f, [x.to(self._integer) for x in (k, self._n)]
        with f.scope():
            largest = f.variable(f.constant(-1, self._vector))
            where = f.variable(bounds[0].splat(self._lanes))
            with f.nonempty_loop(k & -self._lanes, self._n, self._lanes) as i:
                size, rows = abs(self._panel.vector(j, i)), self._positions(i)
                wins = (size > largest.value) & (rows >= bounds[0]) & (rows < bounds[1])
                largest.value = f.select(wins, size, largest.value)
                where.value = f.select(wins, rows, where.value)
        bits = largest.value.bitcast(self._integer)  # which are in the same order
        first = _reduced("smin", f.select(bits.eq(_reduced("smax", bits)), where.value, bounds[1]))
        pivot = self._panel.number(j, k)
        return f.select(pivot.ne(pivot), k, first.to(I64))

    def _eliminate(self, j: Value, k: Value) -> None:
        f, panel = self._f, self._panel
        pivot = panel.number(j, k)
        divisor, start = f.select(pivot.eq(0), 1, pivot), k & -self._lanes
        with f.nonempty_loop(start, self._n, self._lanes) as i:
            x = panel.vector(j, i)
            is_below = self._positions(i) > k.to(self._integer)
            f.store(f.select(is_below, x / divisor, x), panel.place(j, i))
        with f.loop(j + 1, _WIDTH) as later:
            factor = -panel.number(later, k)
            with f.nonempty_loop(start, self._n, self._lanes) as i:
                x, is_below = panel.vector(later, i), self._positions(i) > k.to(self._integer)
                updated = f.multiply_add(panel.vector(j, i), factor, x)
                f.store(f.select(is_below, updated, x), panel.place(later, i))

    def _update_rest(self, first: Value) -> None:
        f, a, panel, after = self._f, self.a, self._panel, first + _WIDTH
        with f.loop(after & -self._lanes, self._n, self._lanes) as column:
            is_right, tops = self._positions(column) >= after.to(self._integer), list[Value]()

            def subtract(row: Value) -> Value:
                x = total = a.vector(row, column)
                for j, top in enumerate(tops):
                    total = f.multiply_add(panel.number(j, row), top, total)
                f.store(f.select(is_right, total, x), a.place(row, column))
                return total

            for j in range(_WIDTH):
                tops.append(-subtract(first + j))
            with f.loop(after, self._n) as row:
                subtract(row)

    def factor(self, pivots: Value, permutation: Value) -> None:
        f, a, panel, n = self._f, self.a, self._panel, self._n
        with f.nonempty_loop(0, n, _WIDTH) as first:
            with f.nonempty_loop(first, n) as row:
                for j in range(_WIDTH):
                    f.store(a.number(row, first + j), panel.place(j, row))
            with f.nonempty_loop(first, f.minimum(first + _WIDTH, n)) as k:
                chosen = self._pivot_row(k - first, k)
                f.store(chosen.to(I32), f.offset(pivots, k, I32))
                with f.when(chosen.ne(k)):
                    _exchange(I32, *(f.offset(permutation, x, I32) for x in (k, chosen)))
                    for j in range(_WIDTH):
                        _exchange(self._vector.scalar, panel.place(j, k), panel.place(j, chosen))
                    with f.nonempty_loop(0, n, self._lanes) as column:
                        _exchange(self._vector, a.place(k, column), a.place(chosen, column))
                self._eliminate(k - first, k)
            self._update_rest(first)
            with f.nonempty_loop(first, n) as row:
                for j in range(_WIDTH):
                    f.store(panel.number(j, row), a.place(row, first + j))

    def clear_margin(self) -> None:
        """What lies past the matrix is computed with, and subnormal leftovers would be slow."""
        f, zero = self._f, self._f.constant(0, self._vector)
        with f.nonempty_loop(0, self._pitch + _WIDTH) as row:
            start = f.select(row < self._n, self._n & -self._lanes, 0)
            with f.loop(start, self._pitch, self._lanes) as column:
                f.store(zero, self.a.place(row, column))


def _build(name: str, element: Type, module: Module) -> None:
    f = module.function(None, PTR, PTR, PTR, PTR, I64, PTR)
    source, result, pivots, permutation, n, scratch = f.arguments
    vector = element.vector(module.target.vector_bytes // element.element_bytes)
    work, row_bytes = _Factoriser(f, vector, n, scratch), n * element.element_bytes
    work.clear_margin()
    with f.nonempty_loop(0, n) as row:
        f.copy(work.a.place(row), source + row * row_bytes, row_bytes)
        f.store(row.to(I32), f.offset(permutation, row, I32))
    work.factor(pivots, permutation)
    with f.nonempty_loop(0, n) as row:
        f.copy(result + row * row_bytes, work.a.place(row), row_bytes)
    module.define(f, name)


@cache
def _routine(bits: int) -> Routine:
    name = f"wengert_lu_f{bits}"
    return Routine(name, partial(_build, name, make_type("f", bits, 1)))


def emit_lu(function: Function, call: LuCall, pointers: Sequence[Value]) -> None:
    """`pointers` are to the matrices, their factors, their pivots and their permutations."""
    n, size = call.order, call.dtype.itemsize
    table = function.allocate(8 * len(pointers))
    for i, pointer in enumerate(pointers):
        function.store(pointer, table + 8 * i)

    def emit(task: Function, scratch: Value) -> None:
        context, index = task.arguments[:2]
        strides = (n * n * size, n * n * size, 4 * n, 4 * n)
        own = [task.load(PTR, context + 8 * i) + index * x for i, x in enumerate(strides)]
        task.call_external(_routine(8 * size), None, *own, task.constant(n, I64), scratch)

    pitch = -(-n // 16) * 16
    name = define_task(function.module, pitch * (pitch + _WIDTH) * size, emit)
    if call.batch_size > 1 and call.batch_size * n**3 >= tuning.THREADED_WORK:
        return parallel_for(function, function.address_of(name), table, call.batch_size)
    with function.nonempty_loop(0, call.batch_size) as index:
        function.call(name, None, table, index)
