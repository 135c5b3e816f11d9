"""Emitting one kernel as a nest of loops, one of which may run in vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.compiler.llvm import elementwise
from wengert._impl.compiler.llvm.builder import Function, Value, Variable
from wengert._impl.compiler.llvm.elementwise import (
    from_memory,
    memory_type,
    register_type,
    to_memory,
)
from wengert._impl.compiler.llvm.operations import Operations
from wengert._impl.compiler.llvm.types import BOOL, I32, I64, Type
from wengert._impl.compiler.loop_ir.expressions import Expr, Index
from wengert._impl.compiler.loop_ir.program import Buffer, Kernel, Statement
from wengert._impl.compiler.primitives import identity_element
from wengert._impl.compiler.vectorizing import WIDEST_STRIDE, Loop, depth_of, plan_loops

Pointers = Callable[[Buffer], Value]

_HOT_WORK = 1 << 18  # a kernel that does less, and only once, is kept short to compile


def combine(operation: str, x: Value, y: Value, dtype: np.dtype) -> Value:
    return elementwise.emit(operation, x.function.unify(x, y), dtype, dtype)


def _fold_lanes(operation: str, vector: Value, dtype: np.dtype) -> Value:
    while (half := vector.type.lanes // 2) > 0:
        vector = combine(
            operation, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)), dtype
        )
    return vector


def _index_type(index: Index) -> Type:
    low, high = index.bounds()
    return I32 if -(1 << 31) <= low and high < 1 << 31 else I64


def _total_dtype(statement: Statement) -> np.dtype:
    """Running sums have no tree to keep their error down, so they are kept wider."""
    dtype = statement.buffer.dtype
    is_running_sum = statement.mode == "accumulate" and statement.operation == "add"
    return np.dtype(np.float64) if is_running_sum and dtype == np.float32 else dtype


class KernelEmitter:
    """`rows` is the range to run, if not all: it has `tile_rows` rows, or fewer at the very end."""

    def __init__(
        self,
        function: Function,
        kernel: Kernel,
        pointers: Pointers,
        rows: tuple[Value, Value] | None,
        tile_rows: int,
        in_loop: bool,
    ) -> None:
        self._function, self._kernel, self._rows, self._tile_rows = (
            function,
            kernel,
            rows,
            tile_rows,
        )
        self._pointers = {a.buffer: pointers(a.buffer) for a in kernel.accesses}
        self._is_hot = in_loop or kernel.work >= _HOT_WORK
        self._loops = plan_loops(kernel, tile_rows, self._is_hot)
        self._outer_count = sum(not loop.is_inner for loop in self._loops)
        self._vector = next((loop for loop in self._loops if loop.lanes > 1), None)
        self._lanes = self._vector.lanes if self._vector else 1
        self._vector_bit = 1 << self._vector.position if self._vector else 0
        self._by_depth: list[list[Expr]] = [[] for _ in range(len(self._loops) + 1)]
        depths = {
            mask: depth_of(mask, self._loops) for mask in {x.variables for x in kernel.expressions}
        }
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
        self._counters: dict[int, Value] = {}
        self._totals: dict[int, Variable] = {}
        self._mask: Value | None = None

    # Loops

    def emit(self, depth: int = 0) -> None:
        function, statements = self._function, self._kernel.statements
        for expr in self._by_depth[depth]:
            self._values[expr] = self._evaluate(expr)
        with function.scope():
            if depth == self._outer_count:
                for i, statement in enumerate(statements):
                    if statement.mode in ("reduce", "accumulate"):
                        assert statement.operation is not None
                        dtype = _total_dtype(statement)
                        start = identity_element(statement.operation, dtype)
                        start = (
                            -0.0
                            if statement.mode == "accumulate" and start == 0 and dtype.kind == "f"
                            else start
                        )
                        self._totals[i] = function.variable(
                            function.constant(start, register_type(dtype).vector(self._lanes))
                        )
            if depth < len(self._loops):
                self._run_loop(self._loops[depth], depth + 1)
            else:
                for i, statement in enumerate(statements):
                    self._execute(statement, self._totals.get(i))
        if depth == self._outer_count:
            for i, statement in enumerate(statements):
                if statement.mode == "reduce":
                    self._finish(statement, self._totals[i].value)

    def _run_loop(self, loop: Loop, depth: int) -> None:
        function, lanes = self._function, loop.lanes

        def body(counter: Value, mask: Value | None = None) -> None:
            self._counters[loop.position] = counter
            outer_mask, self._mask = self._mask, self._mask if mask is None else mask
            self.emit(depth)
            self._mask = outer_mask

        def first_lanes(count: int) -> Value:
            return function.constants([lane < count for lane in range(lanes)], BOOL)

        begin, end, span = (
            function.constant(0, I64),
            function.constant(loop.extent, I64),
            loop.extent,
        )
        if loop.per_row and self._rows is not None:
            begin, end = (row * loop.per_row for row in self._rows)
            span = self._tile_rows * loop.per_row
        rests = {span % lanes, (loop.extent % span or span) % lanes}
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
        # One masked loop is shorter to compile than a loop and its tail.
        with function.nonempty_loop(begin, end, lanes) as counter:
            left = function.minimum(end - counter, lanes).to(I32)
            body(counter, function.constants(range(lanes), I32) < left)

    # Statements

    def _execute(self, statement: Statement, total: Variable | None) -> None:
        function, dtype, value = (
            self._function,
            statement.buffer.dtype,
            self._values[statement.value],
        )
        operation: Any = statement.operation
        if statement.mode == "reduce":
            assert total is not None
            if operation == "add" and statement.value.op == "mul" and dtype.kind == "f":
                factors = function.unify(
                    *(self._values[x] for x in statement.value.args), total.value
                )
                combined = elementwise.emit("multiply_add", factors, dtype, dtype)
            else:
                combined = combine(operation, total.value, value, dtype)
            if self._mask is not None and self._vector is not None and self._vector.is_inner:
                combined = function.select(self._mask, combined, total.value)
            total.value = combined
        elif statement.mode == "accumulate":
            assert total is not None
            wide = _total_dtype(statement)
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
            old = self._read(statement.buffer, statement.index, mask)
            value = combine(statement.operation, old, value, statement.buffer.dtype)
        self._write(statement.buffer, statement.index, value, mask)

    def _finish(self, statement: Statement, total: Value) -> None:
        if self._vector is not None and self._vector.is_inner:
            assert statement.operation is not None
            total = _fold_lanes(statement.operation, total, statement.buffer.dtype)
        self._write(statement.buffer, statement.index, total, self._mask)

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
                    self._lanes if expr.variables & self._vector_bit else 1
                )
            mask = self._mask if expr.variables & self._vector_bit else None
            return self._read(expr.detail, expr.index, self._both(mask, args[0] if args else None))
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
        value = self._index_value(expr.index)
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
                term = None if atom.variables & self._vector_bit else self._values[atom]
            if term is not None:
                term = term if coefficient == 1 else term * coefficient
                total = term if total is None else total + term
        if total is None:
            return self._function.constant(index.offset, I64)
        return total + index.offset if index.offset else total

    def _varying_part(self, index: Index, type: Type) -> Value | None:
        total = None
        for atom, coefficient in index.terms:
            if atom.variables & self._vector_bit:
                if atom.op == "var":
                    term = self._function.constants(
                        [lane * coefficient for lane in range(self._lanes)], type
                    )
                else:
                    term = self._values[atom].to(type)
                    term = term if coefficient == 1 else term * coefficient
                total = term if total is None else total + term
        return total

    def _index_value(self, index: Index) -> Value:
        type, uniform = _index_type(index), self._uniform_part(index)
        varying = self._varying_part(index, type)
        return uniform if varying is None else varying + uniform.to(type)

    # Memory

    def _address(self, buffer: Buffer, index: Index) -> tuple[Value, int | None]:
        """Where the first lane is and the stride between lanes, or where each lane is and None."""
        element = memory_type(buffer.dtype)
        pointer = self._function.offset(self._pointers[buffer], self._uniform_part(index), element)
        stride = index.stride(self._vector.position) if self._vector else 0
        if stride is not None and -1 <= stride <= WIDEST_STRIDE:
            return pointer, stride
        varying = Index(tuple(term for term in index.terms if term[0].variables & self._vector_bit))
        offsets = self._varying_part(index, I64 if buffer.size >= 1 << 30 else _index_type(varying))
        assert offsets is not None
        return self._function.offset(pointer, offsets, element), None

    def _spread(
        self, pointer: Value, stride: int, element: Type, mask: Value | None
    ) -> tuple[Value, Value | None, list[Any]]:
        """A strided access as a contiguous one: its address and mask, and each place's lane."""
        function, lanes = self._function, self._lanes
        if stride == -1:
            order: list[Any] = list(reversed(range(lanes)))
            return (
                function.offset(pointer, 1 - lanes, element),
                None if mask is None else mask.splat(lanes).shuffle(order),
                order,
            )
        order = [None if place % stride else place // stride for place in range(lanes * stride)]
        wanted = function.constants([lane is not None for lane in order], BOOL)
        if mask is not None:
            wanted &= mask.splat(lanes).shuffle([place // stride for place in range(len(order))])
        return pointer, wanted, order

    def _read(self, buffer: Buffer, index: Index, mask: Value | None) -> Value:
        function, element = self._function, memory_type(buffer.dtype)
        pointer, stride = self._address(buffer, index)
        if stride == 0:
            value = function.load(element, pointer, None if mask is None else mask.any())
            value = value.splat(1 if mask is None else mask.type.lanes)
        elif stride in (1, None):
            value = function.load(element.vector(self._lanes), pointer, mask)
        else:
            pointer, mask, order = self._spread(pointer, stride, element, mask)  # type: ignore[arg-type]
            wide = function.load(element.vector(len(order)), pointer, mask)
            value = wide.shuffle([order.index(lane) for lane in range(self._lanes)])
        return from_memory(value, buffer.dtype)

    def _write(self, buffer: Buffer, index: Index, value: Value, mask: Value | None) -> None:
        value = to_memory(value, buffer.dtype)
        pointer, stride = self._address(buffer, index)
        if stride != 0:
            value = value.splat(self._lanes)
        if stride not in (0, 1, None):
            pointer, mask, order = self._spread(pointer, stride, value.type.scalar, mask)  # type: ignore[arg-type]
            value = value.shuffle(order)
        self._function.store(value, pointer, mask)
