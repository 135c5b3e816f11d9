"""A typed builder of LLVM IR text, in SSA form. No IR pass runs on what it emits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from wengert._impl.backends.llvm.types import BOOL, I32, I64, PTR, U8, Type
from wengert._impl.backends.llvm.values import Operand, Value
from wengert._impl.core.sizes import Size

if TYPE_CHECKING:
    from wengert._impl.backends.llvm.module import Import, Module, Routine


class Variable:
    """A value that loops and branches may reassign. It lives until its enclosing block ends."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


# Where control leaves a block, and what each live variable holds there.
_Edge: TypeAlias = tuple[str, list[Value]]


class Loop:
    """The handle that `Function.forever` yields."""

    def __init__(self, function: Function, variables: list[Variable]) -> None:
        self._function, self._variables = function, variables
        self.end = function._label()
        self.exits: list[_Edge] = []

    def exit_if(self, condition: Value) -> None:
        function, onward = self._function, self._function._label()
        self.exits.append(function._edge(self._variables))
        function._lines.append(f"br {condition}, label %{self.end}, label %{onward}")
        function._start(onward)


class Function:
    """The body of one function. `Module.define` finishes it."""

    def __init__(self, module: Module, result: Type | None, parameters: Sequence[Type]) -> None:
        self.module, self.result, self.target = module, result, module.target
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._variables: list[Variable] = []
        self.block = "entry"
        self._count = 0
        self._sizes: dict[Size, Value] = {}
        self.optimize = module.optimize
        self.late_slot = -1  # where, in the table that is its first argument, the late numbers are

    # Values

    def emit(self, type: Type, instruction: str) -> Value:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def constant(self, number: Any, type: Type) -> Value:
        if number.__class__ is Size:
            return self._size(number).to(type.scalar).splat(type.lanes)
        text = type.literal(number)
        if type.lanes > 1:
            text = f"splat ({type.scalar.text} {text})"
        return Value(self, type, text, number)

    def constants(self, numbers: Sequence[Any], element: Type) -> Value:
        """A constant vector with one lane for each number."""
        if len(numbers) == 1:
            return self.constant(numbers[0], element)
        lanes = ", ".join([f"{element.text} {element.literal(number)}" for number in numbers])
        return Value(self, element.vector(len(numbers)), f"<{lanes}>")

    def late_address(self, place: int) -> Value:
        """Where one of the module's `late_numbers` is."""
        table = self.load(PTR, self.offset(self.arguments[0], self.late_slot, PTR))
        return self.offset(table, place, I64)

    def _size(self, size: Size) -> Value:
        if size not in self._sizes:
            lines, self._lines = self._lines, self._allocations  # ahead of all that may need it
            self._sizes[size] = self.load(I64, self.late_address(self.module.place_of(size)))
            self._lines = lines
        return self._sizes[size]

    def undefined(self, type: Type) -> Value:
        return Value(self, type, "undef")

    def value(self, operand: Operand, type: Type) -> Value:
        """`operand` itself, or a constant of `type` if it is a Python number."""
        return operand if isinstance(operand, Value) else self.constant(operand, type)

    def unify(self, *operands: Operand) -> list[Value]:
        """The operands as values of one type."""
        widest = None
        for x in operands:
            if isinstance(x, Value) and (widest is None or x.type.lanes > widest.lanes):
                widest = x.type
        assert widest is not None, "one operand at least must have a type"
        return [
            x.splat(widest.lanes) if isinstance(x, Value) else self.constant(x, widest)
            for x in operands
        ]

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        x, y = self.unify(if_true, if_false)
        if condition.type.lanes > 1:
            x, y = x.splat(condition.type.lanes), y.splat(condition.type.lanes)
        return self.emit(x.type, f"select {condition}, {x}, {y}")

    def minimum(self, x: Operand, y: Operand) -> Value:
        """`x if x < y else y`: one instruction, which gives `y` if either is NaN."""
        x, y = self.unify(x, y)
        return self.select(x < y, x, y)

    def maximum(self, x: Operand, y: Operand) -> Value:
        """`x if x > y else y`: one instruction, which gives `y` if either is NaN."""
        x, y = self.unify(x, y)
        return self.select(x > y, x, y)

    def intrinsic(self, name: str, *operands: Operand, flags: Sequence[bool] = ()) -> Value:
        """Call `llvm.<name>`, whose operands and result have one type. `flags` follow them."""
        values = self.unify(*operands)
        type = values[0].type
        values += [self.constant(flag, BOOL) for flag in flags]
        return self.call_external(f"llvm.{name}.{type.suffix}", type, *values)

    def multiply_add(self, x: Operand, y: Operand, z: Operand) -> Value:
        """`x * y + z`, rounded once where the processor has a fused instruction."""
        return self.intrinsic("fmuladd", x, y, z)

    # Memory

    def offset(self, pointer: Value, count: Operand, element: Type = U8) -> Value:
        """The address `count` elements after `pointer`. A vector of counts gives addresses."""
        if isinstance(count, int) and count == 0:
            return pointer
        count = self.value(count, I64)
        size = element.element_bytes
        step = f"i{8 * size}" if size in (1, 2, 4, 8) else f"[{size} x i8]"
        lanes = max(count.type.lanes, pointer.type.lanes)
        return self.emit(PTR.vector(lanes), f"getelementptr {step}, {pointer}, {count}")

    def within(self, pointer: Value, size: int) -> Value:
        """`pointer`, through which only `size` bytes are reached. `bounds.py` can check that."""
        return pointer

    def allocate(self, size: int | Value) -> Value:
        """`size` bytes of stack, aligned to a cache line, that last until the function returns.

        The stack may be a small one of the user's. `system/scratch.py` has room for more.
        """
        if isinstance(size, Value):
            return self.emit(PTR, f"alloca i8, {size}, align 64")
        name = f"%s{len(self._allocations)}"
        self._allocations.append(f"{name} = alloca [{size} x i8], align 64")
        return Value(self, PTR, name)

    def load(self, type: Type, pointer: Value, mask: Value | None = None) -> Value:
        """Read at one address, or gather from a vector of them. Lanes masked out give zero."""
        alignment = _alignment(type)
        if pointer.type.lanes == 1 and mask is None:
            return self.emit(type, f"load {type.text}, {pointer}, align {alignment}")
        if type.lanes == 1:
            assert mask is not None
            result = self.variable(self.constant(0, type))
            with self.when(mask):
                result.value = self.load(type, pointer)
            self._variables.pop()
            return result.value
        name = "load" if pointer.type.lanes == 1 else "gather"
        return self.call_external(
            f"llvm.masked.{name}.{type.suffix}.{pointer.type.suffix}",
            type,
            pointer,
            self.constant(alignment, I32),
            self._lane_mask(mask, type),
            self.constant(0, type),
        )

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        """Write at one address, or scatter to a vector of them, lowest lane first."""
        type, alignment = value.type, _alignment(value.type)
        if pointer.type.lanes == 1 and mask is None:
            self._lines.append(f"store {value}, {pointer}, align {alignment}")
        elif type.lanes == 1:
            assert mask is not None
            with self.when(mask):
                self.store(value, pointer)
        else:
            name = "store" if pointer.type.lanes == 1 else "scatter"
            if mask is not None and type.kind in "iu" and type.bits < 64 and name == "store":
                mask = self._hidden(mask)
            self.call_external(
                f"llvm.masked.{name}.{type.suffix}.{pointer.type.suffix}",
                None,
                value,
                pointer,
                self.constant(alignment, I32),
                self._lane_mask(mask, type),
            )

    def _hidden(self, mask: Value) -> Value:
        """A mask that LLVM can't know.

        With AVX-512, LLVM 22 merges a truncation into the masked store after it. If it then sees
        that one lane is left, it stores that lane at its full width, over the next element.
        """
        if not self.target.has("avx512vl"):
            return mask
        one = self.load(U8, self.address_of(self.module.data(b"\1")))
        return mask & one.ne(0)

    def _lane_mask(self, mask: Value | None, type: Type) -> Value:
        return (self.constant(True, BOOL) if mask is None else mask).splat(type.lanes)

    def prefetch(self, pointer: Value, level: int = 1) -> None:
        """Start to bring a line of data into this level of the cache. Any address is safe."""
        read, keep, data = (self.constant(flag, I32) for flag in (0, 4 - level, 1))
        self.call_external("llvm.prefetch.p0", None, pointer, read, keep, data)

    def copy(self, target: Value, source: Value, size: Operand) -> None:
        """Copy `size` bytes between places that may overlap."""
        count, volatile = self.value(size, I64), self.constant(False, BOOL)
        self.call_external("llvm.memmove.p0.p0.i64", None, target, source, count, volatile)

    # Atomic memory operations, on naturally aligned scalars

    def atomic_load(self, type: Type, pointer: Value, order: str = "acquire") -> Value:
        alignment = type.element_bytes
        return self.emit(type, f"load atomic {type.text}, {pointer} {order}, align {alignment}")

    def atomic_store(self, value: Value, pointer: Value, order: str = "release") -> None:
        alignment = value.type.element_bytes
        self._lines.append(f"store atomic {value}, {pointer} {order}, align {alignment}")

    def atomic_update(self, operation: str, pointer: Value, value: Value) -> Value:
        """Apply "add", "sub", "and", "or" or "xchg" in memory, and return what was there."""
        return self.emit(value.type, f"atomicrmw {operation} {pointer}, {value} seq_cst")

    def compare_exchange(self, pointer: Value, expected: Value, new: Value) -> Value:
        """Write `new` if `expected` is there, and return whether it was."""
        pair = self.emit(BOOL, f"cmpxchg {pointer}, {expected}, {new} seq_cst seq_cst")
        return self.emit(BOOL, f"extractvalue {{{new.type.text}, i1}} {pair.text}, 1")

    def fence(self) -> None:
        self._lines.append("fence seq_cst")

    # Calls

    def call(self, target: Value | str, result: Type | None, *arguments: Value) -> Value:
        """Call a function of this module by name, or any function by address."""
        callee = f"@{target}" if isinstance(target, str) else target.text
        listed = ", ".join(map(str, arguments))
        if result is None:
            self._lines.append(f"call void {callee}({listed})")
            return self.undefined(BOOL)
        return self.emit(result, f"call {result.text} {callee}({listed})")

    def call_external(
        self, target: str | Routine | Import, result: Type | None, *arguments: Value
    ) -> Value:
        """Call a shared routine, an import, or by name an intrinsic or a symbol of the process."""
        name = self.module.declare(target, result, [x.type for x in arguments])
        return self.call(name, result, *arguments)

    def address_of(self, name: str) -> Value:
        """The address of a function or of data that the module defines or declares."""
        return Value(self, PTR, f"@{name}")

    # Control flow

    def variable(self, initial: Value) -> Variable:
        self._variables.append(Variable(initial))
        return self._variables[-1]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """End the life of the variables made inside. Their last values stay readable."""
        count = len(self._variables)
        yield
        del self._variables[count:]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A block that assigns to no earlier variable, so its loops needn't carry them."""
        outer, self._variables = self._variables, []
        yield
        self._variables = outer

    def return_(self, value: Value | None = None) -> None:
        self._lines.append("ret void" if value is None else f"ret {value}")
        self._start(self._label())

    def switch(self, index: Value, count: int) -> Iterator[int]:
        """Yield 0 to `count - 1`. What is emitted meanwhile runs for that index alone.

        Any other index takes the last case. A boolean index counts false as 0.
        """
        variables, end = list(self._variables), self._label()
        labels = [self._label() for _ in range(count)]
        cases = " ".join(
            f"{index.type.text} {index.type.literal(i)}, label %{label}"
            for i, label in enumerate(labels[:-1])
        )
        self._lines.append(f"switch {index}, label %{labels[-1]} [{cases}]")
        before, edges = [variable.value for variable in variables], []
        for case, label in enumerate(labels):
            self._start(label)
            for variable, value in zip(variables, before):
                variable.value = value
            with self.scope():
                yield case
            edges.append(self._edge(variables))
            self._lines.append(f"br label %{end}")
        self._join(end, variables, edges)

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        variables, body, end = list(self._variables), self._label(), self._label()
        skipped = self._edge(variables)
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if unlikely else ""
        self._lines.append(f"br {condition}, label %{body}, label %{end}{weights}")
        self._start(body)
        with self.scope():
            yield
        taken = self._edge(variables)
        self._lines.append(f"br label %{end}")
        self._join(end, variables, [skipped, taken])

    @contextmanager
    def forever(self) -> Iterator[Loop]:
        """Repeat the block until one of its `exit_if` calls holds."""
        variables, header = list(self._variables), self._label()
        loop = Loop(self, variables)
        source, initial = self._edge(variables)
        self._lines.append(f"br label %{header}")
        self._start(header)
        first_line = len(self._lines)
        phis = [self.emit(value.type, f"phi {value.type.text} ") for value in initial]
        for variable, phi in zip(variables, phis):
            variable.value = phi
        with self.scope():
            yield loop
        onward, is_empty = f"label %{self.block}", self._lines[-1] == f"{self.block}:"
        if is_empty and self._lines[-2].endswith(f"%{loop.end}, {onward}"):
            # The last exit test branches straight back, which spares each turn a jump.
            self._lines[-2:] = [self._lines[-2].removesuffix(onward) + f"label %{header}"]
            self.block = loop.exits[-1][0]
        else:
            self._lines.append(f"br label %{header}")
        for line, (variable, value) in enumerate(zip(variables, initial), first_line):
            self._lines[line] += (
                f"[{value.text}, %{source}], [{variable.value.text}, %{self.block}]"
            )
        self._join(loop.end, variables, loop.exits)

    @contextmanager
    def loop(self, begin: Operand, end: Operand, step: Operand = 1) -> Iterator[Value]:
        """Run the block for each int64 of `range(begin, end, step)`. The step is positive."""
        first, limit = self.value(begin, I64), self.value(end, I64)
        if first.number is not None and limit.number is not None and first.number < limit.number:
            with self.nonempty_loop(first, limit, step) as index:
                yield index
        else:
            with self.when(first < limit), self.nonempty_loop(first, limit, step) as index:
                yield index

    @contextmanager
    def nonempty_loop(self, begin: Operand, end: Operand, step: Operand = 1) -> Iterator[Value]:
        """`loop`, for a range that is known to hold one index at least."""
        with self.scope():
            counter = self.variable(self.value(begin, I64))
            with self.forever() as loop:
                yield counter.value
                stride = self.value(step, I64)
                counter.value = self.emit(I64, f"add nsw {counter.value}, {stride.text}")
                loop.exit_if(counter.value >= end)

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def _edge(self, variables: list[Variable]) -> _Edge:
        return self.block, [variable.value for variable in variables]

    def _join(self, label: str, variables: list[Variable], edges: list[_Edge]) -> None:
        self._start(label)
        for variable, values in zip(variables, zip(*(values for _, values in edges))):
            variable.value = values[0]
            if any(value is not values[0] for value in values):
                sources = ", ".join(f"[{x.text}, %{block}]" for x, (block, _) in zip(values, edges))
                variable.value = self.emit(values[0].type, f"phi {values[0].type.text} {sources}")


def _alignment(type: Type) -> int:
    size = type.element_bytes
    return min(size & -size, 4)
