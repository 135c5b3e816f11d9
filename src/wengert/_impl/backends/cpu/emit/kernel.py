"""Emitting one kernel as a nest of loops, one of which may run in vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.backends.cpu.emit.operations import Operations
from wengert._impl.backends.cpu.emit.strided import load_strided, store_strided
from wengert._impl.backends.cpu.math import elementwise
from wengert._impl.backends.cpu.math.elementwise import (
    from_memory,
    memory_type,
    register_type,
    to_memory,
)
from wengert._impl.backends.llvm.builder import Function, Variable
from wengert._impl.backends.llvm.types import BOOL, I32, I64, Type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.expressions import Expr, Index
from wengert._impl.compiler.loop_ir.operations import identity_element
from wengert._impl.compiler.loop_ir.program import Buffer, Kernel, Statement
from wengert._impl.compiler.schedule.vectorizing import Loop, plan_loops, running_totals
from wengert._impl.core.sizes import at_most, is_static

Pointers = Callable[[Buffer], Value]


class Tile(NamedTuple):
    """Some rows of a step: a place on its peeled axes, and a range of the next, or all of it."""

    place: Sequence[Value]
    range: tuple[Value, Value] | None
    rows: int  # in the range
    last_rows: int  # in that of a slab's last tile

    def ranges(self, shape: Sequence[int]) -> list[tuple[Any, Any]]:
        """What it covers of each axis."""
        known = [(i, i + 1) for i in self.place] + ([self.range] if self.range else [])
        return [*known, *((0, size) for size in shape[len(known) :])]


def unflatten(position: Value, shape: Sequence[int]) -> list[Value]:
    place = []
    for size in reversed(shape[1:]):
        place.append(position % size)
        position = position / size
    return [position, *reversed(place)] if shape else []


def combine(operation: str, x: Value, y: Value, dtype: np.dtype) -> Value:
    return elementwise.emit(operation, x.function.unify(x, y), dtype, dtype)


def _fold_lanes(operation: str, vector: Value, dtype: np.dtype, width: int) -> Value:
    while (half := vector.type.lanes // 2) >= width:
        vector = combine(
            operation, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)), dtype
        )
    return vector


def _index_type(index: Index, *others: int) -> Type:
    """A type that holds the index, and the numbers that it is compared with or divided by."""
    ends = (*index.bounds(), *others)
    return I32 if all(at_most(-(1 << 31), x) and at_most(x, (1 << 31) - 1) for x in ends) else I64


def _total_dtype(statement: Statement) -> np.dtype:
    """Running sums have no tree to keep their error down, so they are kept wider."""
    dtype = statement.buffer.dtype
    is_running_sum = statement.mode == "accumulate" and statement.operation == "add"
    return np.dtype(np.float64) if is_running_sum and dtype == np.float32 else dtype


class KernelEmitter:
    def __init__(
        self, function: Function, kernel: Kernel, pointers: Pointers, tile: Tile, in_loop: bool
    ) -> None:
        self._function, self._kernel, self._tile = function, kernel, tile
        self._pointers = {a.buffer: pointers(a.buffer) for a in kernel.accesses}
        self._is_hot = in_loop or kernel.work >= tuning.HOT_WORK
        self._nest = nest = plan_loops(kernel, tile.rows, self._is_hot, function.target)
        self._loops, self._lanes = nest.loops, nest.lanes
        self._folds = nest.vector is not None and nest.vector.is_inner
        self._by_depth: list[list[Expr]] = [[] for _ in range(len(self._loops) + 1)]
        depths = {mask: nest.depth_of(mask) for mask in {x.variables for x in kernel.expressions}}
        for expr in kernel.expressions:
            if expr.op != "var":
                self._by_depth[depths[expr.variables]].append(expr)
        self._forwarded = {
            (x.buffer, x.index): x.value
            for x in kernel.statements
            if x.mode in ("store", "define") and not kernel.overwrites
        }
        self._operations = Operations()
        self._values: dict[Expr, Value] = {}
        self._counters: dict[int, Value] = dict(enumerate(tile.place))
        self._totals: dict[int, list[Variable]] = {}
        self._mask: Value | None = None

    # Loops

    def emit(self, depth: int = 0) -> None:
        function, statements = self._function, self._kernel.statements
        for expr in self._by_depth[depth]:
            self._values[expr] = self._evaluate(expr)
        with function.scope():
            if depth == self._nest.outer_count:
                for i, statement in enumerate(statements):
                    if statement.mode in ("reduce", "accumulate"):
                        self._totals[i] = self._new_totals(statement)
            if depth < len(self._loops):
                self._run_loop(self._loops[depth], depth + 1)
            else:
                for i, statement in enumerate(statements):
                    self._execute(statement, self._totals.get(i, []))
        if depth == self._nest.outer_count:
            for i, statement in enumerate(statements):
                if statement.mode == "reduce":
                    self._finish(statement, [total.value for total in self._totals[i]])

    def _run_loop(self, loop: Loop, depth: int) -> None:
        function, lanes = self._function, loop.lanes
        steps = self._nest.coordinates.get(loop.position, ())  # each lane's, from the counter

        def body(counter: Value, mask: Value | None = None) -> None:
            self._counters[loop.position] = counter
            outer_mask, self._mask = self._mask, self._mask if mask is None else mask
            self.emit(depth)
            self._mask = outer_mask

        def first_lanes(count: int) -> Value:
            return function.constants([step < count for step in steps], BOOL)

        begin = function.constant(0, I64)
        end = function.constant(loop.extent, I64)
        span = loop.extent
        last_span = span
        if loop.per_row and self._tile.range is not None:
            begin, end = (row * loop.per_row for row in self._tile.range)
            span, last_span = self._tile.rows * loop.per_row, self._tile.last_rows * loop.per_row
        if not is_static(span, last_span, loop.extent):
            return self._run_symbolic_loop(begin, end, lanes, steps, body)
        rests = {span % lanes, last_span % lanes}
        if rests == {0}:
            if span == lanes:
                return body(begin)
            with function.nonempty_loop(begin, end, lanes) as counter:
                return body(counter)
        if end.number is not None and (self._is_hot or span < lanes):
            whole = span - span % lanes
            if whole:
                with function.nonempty_loop(0, whole, lanes) as counter:
                    body(counter)
            return body(function.constant(whole, I64), first_lanes(span - whole))
        # One masked loop is shorter to compile than a loop and its tail, and as fast if plain.
        indices = (access.index for access in self._kernel.accesses if access.index is not None)
        if self._is_hot and span > lanes and not all(map(self._nest.is_contiguous, indices)):
            return self._run_symbolic_loop(begin, end, lanes, steps, body)
        with function.nonempty_loop(begin, end, lanes) as counter:
            left = function.minimum(end - counter, lanes).to(I32)
            body(counter, function.constants(steps, I32) < left)

    def _run_symbolic_loop(
        self, begin: Value, end: Value, lanes: int, steps: Sequence[int], body: Callable[..., None]
    ) -> None:
        """Whole vectors, then a masked one, for a length that is known only at run time."""
        function = self._function
        rest = end - ((end - begin) & (lanes - 1)) if lanes > 1 else end
        with function.loop(begin, rest, lanes) as counter:
            body(counter)
        if lanes > 1:
            with function.when(rest < end):
                body(rest, function.constants(steps, I32) < (end - rest).to(I32))

    # Statements

    def _new_totals(self, statement: Statement) -> list[Variable]:
        assert statement.operation is not None
        dtype, count = _total_dtype(statement), 1
        start = identity_element(statement.operation, dtype)
        if statement.operation == "add" and dtype.kind == "f":
            if statement.mode == "accumulate":
                start = -0.0
            else:
                count = running_totals(self._nest, dtype, self._function.target)
        vector = self._function.constant(start, register_type(dtype).vector(self._lanes))
        return [self._function.variable(vector) for _ in range(count)]

    def _execute(self, statement: Statement, totals: Sequence[Variable]) -> None:
        function = self._function
        dtype = statement.buffer.dtype
        value = self._values[statement.value]
        operation: Any = statement.operation
        if statement.mode == "reduce":
            total = totals[0]
            if operation == "add" and statement.value.op == "mul" and dtype.kind == "f":
                factors = function.unify(
                    *(self._values[x] for x in statement.value.args), total.value
                )
                combined = elementwise.emit("multiply_add", factors, dtype, dtype)
            else:
                combined = combine(operation, total.value, value, dtype)
            if self._mask is not None and self._folds:
                combined = function.select(self._mask, combined, total.value)
            for total, rotated in zip(totals, [*(x.value for x in totals[1:]), combined]):
                total.value = rotated
        elif statement.mode == "accumulate":
            total, wide = totals[0], _total_dtype(statement)
            total.value = combine(operation, total.value, value.to(register_type(wide)), wide)
            self._write(
                statement.buffer, statement.index, total.value.to(register_type(dtype)), self._mask
            )
        elif statement.mode != "define":
            guard = None if statement.guard is None else self._values[statement.guard]
            if guard is not None and guard.type.lanes == 1:
                with function.when(guard):
                    self._update(statement, value, self._mask)
            else:
                self._update(statement, value, self._both(self._mask, guard))

    def _update(self, statement: Statement, value: Value, mask: Value | None) -> None:
        if statement.operation is not None:
            old = self._read(statement.buffer, statement.index, mask, statement.guard)
            value = combine(statement.operation, old, value, statement.buffer.dtype)
        self._write(statement.buffer, statement.index, value, mask)

    def _finish(self, statement: Statement, totals: Sequence[Value]) -> None:
        while half := len(totals) // 2:  # which pairs the same totals however far they have rotated
            totals = [x + y for x, y in zip(totals[:half], totals[half:])]
        total = totals[0]
        if self._folds:
            assert statement.operation is not None
            total = _fold_lanes(
                statement.operation, total, statement.buffer.dtype, self._nest.width
            )
        self._write(statement.buffer, statement.index, total, self._mask, total.type.lanes)

    @staticmethod
    def _both(mask: Value | None, guard: Value | None) -> Value | None:
        return guard if mask is None else mask if guard is None else mask & guard

    # Expressions

    def _evaluate(self, expr: Expr) -> Value:
        function, op = self._function, expr.op
        if op == "constant":
            return function.constant(expr.detail, register_type(expr.dtype))
        args = [self._values[x] for x in expr.args]
        if op == "load":
            if (stored := self._forwarded.get((expr.detail, expr.index))) is not None:
                return self._values[stored].splat(
                    self._lanes if expr.variables & self._nest.variables else 1
                )
            mask = self._mask if expr.variables & self._nest.variables else None
            return self._read(
                expr.detail, expr.index, self._both(mask, args[0] if args else None), *expr.args
            )
        if op == "number":
            return args[0].to(
                I64
                if expr.args[0].dtype.itemsize >= 4
                and expr.high >= 1 << 31
                or args[0].type.lanes == 1
                else I32
            )
        if expr.index is None:
            return self._operations.emit(
                op, self._widened(args), expr.args[-1].dtype, expr.dtype, self._is_hot
            )
        ends = (expr.low, expr.high) if op == "clamp" else expr.detail if op == "within" else ()
        value = self._index_value(expr.index, *(ends or [expr.detail or 0]))
        if op == "index":
            return value.to(register_type(expr.dtype))
        if op == "clamp":
            return function.intrinsic(
                "smin", function.intrinsic("smax", value, expr.low), expr.high
            )
        unsigned = value.type.as_kind("u")
        if op == "within":
            return (value - expr.detail[0]).to(unsigned) <= expr.detail[1] - expr.detail[0]
        return (
            value.to(unsigned) / expr.detail
            if op == "quotient"
            else value.to(unsigned) % expr.detail
        ).to(value.type)

    def _widened(self, values: list[Value]) -> list[Value]:
        lanes = max(value.type.lanes for value in values)
        return [value.splat(lanes) for value in values]

    def _uniform_part(self, index: Index) -> Value:
        """The index in the first lane, less the atoms that aren't linear across lanes."""
        total = None
        for atom, coefficient in index.terms:
            if atom.op == "var":
                term = self._counters.get(atom.detail)  # none, if an inner loop counts for it
            else:
                term = None if atom.variables & self._nest.variables else self._values[atom]
            if term is not None:
                term = term if coefficient == 1 else term * coefficient
                total = term if total is None else total + term
        if total is None:
            return self._function.constant(index.offset, I64)
        return total + index.offset if index.offset else total

    def _varying_part(self, index: Index, type: Type) -> Value | None:
        total = None
        for atom, coefficient in index.terms:
            if atom.variables & self._nest.variables:
                if atom.op == "var":
                    steps, known = self._nest.coordinates[atom.detail], is_static(coefficient)
                    term = self._function.constants(
                        [i * coefficient for i in steps] if known else steps, type
                    )
                    term = term if known else term * coefficient
                else:
                    term = self._values[atom].to(type)
                    term = term if coefficient == 1 else term * coefficient
                total = term if total is None else total + term
        return total

    def _index_value(self, index: Index, *others: int) -> Value:
        type, uniform = _index_type(index, *others), self._uniform_part(index)
        varying = self._varying_part(index, type)
        return uniform if varying is None else varying + uniform.to(type)

    # Memory

    def _first_address(self, buffer: Buffer, index: Index) -> Value:
        element = memory_type(buffer.dtype)
        return self._function.offset(self._pointers[buffer], self._uniform_part(index), element)

    def _near_address(self, buffer: Buffer, index: Index, offsets: Sequence[int]) -> Value:
        """The first lane's address, moved up to the buffer where every lane is far outside it.

        A load that is wholly masked out takes ten times as long if no page is mapped there.
        """
        function, first, (low, high) = self._function, self._uniform_part(index), index.bounds()
        if any(offsets) and is_static(low, high, buffer.size) and high - low > 2 * buffer.size:
            first = function.intrinsic("smax", first, -max(offsets))
            first = function.intrinsic("smin", first, buffer.size - 1 - min(offsets))
        return function.offset(self._pointers[buffer], first, memory_type(buffer.dtype))

    def _addresses(self, buffer: Buffer, index: Index) -> Value:
        """A vector of every lane's address."""
        varying = Index(tuple(x for x in index.terms if x[0].variables & self._nest.variables))
        is_short = at_most(buffer.size, (1 << 30) - 1)
        offsets = self._varying_part(index, _index_type(varying) if is_short else I64)
        assert offsets is not None
        first = self._first_address(buffer, index)
        return self._function.offset(first, offsets, memory_type(buffer.dtype))

    def _is_streamed(self, buffer: Buffer) -> bool:
        """Whether totals read it once from memory, beside another operand."""
        kernel = self._kernel
        turns = math.prod(kernel.extents)
        is_once = is_static(buffer.size, turns) and buffer.size >= turns
        is_distant = is_once and buffer.nbytes > tuning.CACHE_BYTES
        return is_distant and bool(kernel.inner) and len(kernel.accesses) > 2

    def _read(
        self, buffer: Buffer, index: Index, mask: Value | None, guard: Expr | None = None
    ) -> Value:
        element, nest = memory_type(buffer.dtype), self._nest
        offsets = nest.offsets(index)
        if offsets is not None and guard is not None and any(offsets):
            # Lanes that read one element must agree on whether it may be read.
            steps = [
                x for position, x in nest.coordinates.items() if guard.variables >> position & 1
            ]
            offsets = offsets if len(set(zip(offsets, *steps))) == len(set(offsets)) else None
        if offsets is None:
            value = self._function.load(
                element.vector(nest.lanes), self._addresses(buffer, index), mask
            )
        else:
            address = self._near_address(buffer, index, offsets)
            value = load_strided(element, address, offsets, mask)
            if any(offsets) and self._is_streamed(buffer):
                for line in range(0, nest.lanes * element.element_bytes, 64):
                    self._function.prefetch(address + (tuning.PREFETCH_BYTES + line), level=2)
        return from_memory(value, buffer.dtype)

    def _write(
        self,
        buffer: Buffer,
        index: Index,
        value: Value,
        mask: Value | None,
        lanes: int | None = None,
    ) -> None:
        """`lanes` says that only the first so many are left: the others were added to them."""
        value = to_memory(value, buffer.dtype).splat(lanes or self._lanes)
        offsets = self._nest.offsets(index)
        if offsets is None:
            addresses = self._addresses(buffer, index)
            self._function.store(
                value, addresses.shuffle(range(lanes)) if lanes else addresses, mask
            )
        else:
            store_strided(value, self._first_address(buffer, index), offsets[:lanes], mask)
