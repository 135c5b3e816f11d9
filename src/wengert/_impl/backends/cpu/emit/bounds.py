"""The debug mode `wengert_check_bounds`, in which each load and store is held to its buffer.

A pointer's bounds are known from `within` or `allocate`, and pass to what is computed from it. An
access that leaves them goes to spare memory instead, and the program ends with a failure.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import BOOL, I32, I64, PTR, U64, Type
from wengert._impl.backends.llvm.values import Operand, Value

OUT_OF_BOUNDS_STATUS = 4
_FLAG, _SPARE = 0, 64
_STATE = SharedState("wengert_bounds_state", 1 << 16)
_DERIVING = ("getelementptr", "shufflevector", "insertelement", "extractelement")
_NAME = re.compile(r"%\w+")


def _strays(addresses: Value, size: Operand, start: Value, room: Value) -> Value:
    """For each address, whether `size` bytes from it leave the `room` bytes from `start`."""
    distance = addresses.to(U64) - start.to(U64)
    return (distance > room) | (room - distance < size)


def _report(function: Function) -> Value:
    """Record a failure, and give the address of the spare memory."""
    state = _STATE.pointer(function)
    function.atomic_store(function.constant(OUT_OF_BOUNDS_STATUS, I32), state + _FLAG)
    return state + _SPARE


def _build_span_check(module: Module) -> None:
    f = module.function(PTR, PTR, U64, PTR, U64)
    with f.when(_strays(*f.arguments)):
        f.return_(_report(f))
    f.return_(f.arguments[0])
    module.define(f, _SPAN_CHECK.name)


_SPAN_CHECK = Routine("wengert_check_span", _build_span_check)


@cache
def _lane_check(pointer_type: Type, lanes: int, size: int) -> Routine:
    """`check(pointer, mask, start, room)`, for a masked access or for a vector of addresses."""
    name = f"wengert_check_lanes_{pointer_type.suffix}_{lanes}_{size}"

    def build(module: Module) -> None:
        f = module.function(pointer_type, pointer_type, BOOL.vector(lanes), PTR, U64)
        pointer, mask, start, room = f.arguments
        steps = f.constants(range(0, lanes * size, size), I64)
        addresses = pointer + steps if pointer_type is PTR else pointer
        with f.when((_strays(addresses, size, start, room) & mask).any()):
            f.return_(_report(f).splat(pointer_type.lanes))
        f.return_(pointer)
        module.define(f, name)

    return Routine(name, build)


class _CheckedFunction(Function):
    def __init__(self, module: Module, result: Type | None, parameters: Sequence[Type]) -> None:
        super().__init__(module, result, parameters)
        self._bounds: dict[str, tuple[Value, Value]] = {}

    def emit(self, type: Type, instruction: str) -> Value:
        value = super().emit(type, instruction)
        if type.kind == "p" and instruction.startswith(_DERIVING):
            if source := next((x for x in _NAME.findall(instruction) if x in self._bounds), None):
                self._bounds[value.text] = self._bounds[source]
        return value

    def within(self, pointer: Value, size: int) -> Value:
        self._span(pointer, size)
        narrowed = self.offset(pointer, self.constant(0, I64))  # the same, under a name of its own
        self._bounds[narrowed.text] = pointer, self.constant(size, U64)
        return narrowed

    def allocate(self, size: int | Value) -> Value:
        pointer = super().allocate(size)
        self._bounds[pointer.text] = pointer, self.value(size, U64)
        return pointer

    def _span(self, pointer: Value, size: Operand) -> Value:
        if (bounds := self._bounds.get(pointer.text)) is None:
            return pointer
        return self.call_external(_SPAN_CHECK, PTR, pointer, self.value(size, U64), *bounds)

    def _checked(self, type: Type, pointer: Value, mask: Value | None) -> Value:
        if pointer.type is PTR and mask is None:
            return self._span(pointer, type.element_bytes * type.lanes)
        # One element under a mask becomes a branch around a plain access, which is checked then.
        if type.lanes == 1 or (bounds := self._bounds.get(pointer.text)) is None:
            return pointer
        check = _lane_check(pointer.type, type.lanes, type.element_bytes)
        active = (self.constant(True, BOOL) if mask is None else mask).splat(type.lanes)
        return self.call_external(check, pointer.type, pointer, active, *bounds)

    def load(self, type: Type, pointer: Value, mask: Value | None = None) -> Value:
        return super().load(type, self._checked(type, pointer, mask), mask)

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        super().store(value, self._checked(value.type, pointer, mask), mask)

    def copy(self, target: Value, source: Value, size: Operand) -> None:
        with self.when(self._span(target, size).eq(target) & self._span(source, size).eq(source)):
            super().copy(target, source, size)


class CheckedModule(Module):
    def function(self, result: Type | None, *parameters: Type) -> Function:
        return _CheckedFunction(self, result, parameters)


def final_status(function: Function) -> Value:
    """What a program returns when it has run to its end."""
    zero = function.constant(0, I32)
    if not isinstance(function, _CheckedFunction):
        return zero
    return function.atomic_update("xchg", _STATE.pointer(function) + _FLAG, zero)
