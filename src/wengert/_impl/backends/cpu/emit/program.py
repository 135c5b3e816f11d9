"""Emitting a whole program, control flow included, behind one entry point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from wengert._impl.backends.cpu.emit.bounds import CheckedModule, final_status
from wengert._impl.backends.cpu.emit.foreign import emit_foreign_call
from wengert._impl.backends.cpu.emit.group import define_group, emit_tile
from wengert._impl.backends.cpu.emit.registers import Elements, Registers, lanes_of
from wengert._impl.backends.cpu.emit.scatter import count_tasks, define_scatter
from wengert._impl.backends.cpu.emit.tape import Tape
from wengert._impl.backends.cpu.emit.timing import Timers
from wengert._impl.backends.cpu.math.elementwise import register_type
from wengert._impl.backends.cpu.system.interrupt import INTERRUPTED_STATUS, interrupted
from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.cpu.system.scratch import (
    KEPT_BYTES,
    NO_SCRATCH_STATUS,
    STACK_BYTES,
    define_large_task,
    define_task,
)
from wengert._impl.backends.llvm.builder import Function, Variable
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import BOOL, I32, I64, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base import config
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.expressions import INT64
from wengert._impl.compiler.loop_ir.operations import python_numbers
from wengert._impl.compiler.loop_ir.program import Block, Buffer, Step
from wengert._impl.compiler.schedule.memory import MemoryPlan, in_registers
from wengert._impl.compiler.target import Target
from wengert._impl.core.sizes import is_static, typical

ENTRY, PREPARE = "wengert_entry", "wengert_prepare"


class Emitted(NamedTuple):
    """An entry point takes a table of addresses: inputs, `constants`, outputs, arena.

    A constant without a value stands for the table of the module's late numbers.
    """

    module: Module
    constants: list[Buffer]
    timers: Timers | None


class _FunctionEmitter:
    """Emits steps into one function. `outside` finds the buffers that it didn't plan itself."""

    def __init__(
        self,
        function: Function,
        plan: MemoryPlan,
        arena: Value,
        outside: dict[Buffer, Callable[[], Value]],
        fail: Callable[[Value], None],
    ) -> None:
        self._function = function
        self._plan = plan
        self._arena = arena
        self._outside = outside
        self._fail = fail
        self._registers = Registers(function)
        self._held: dict[Buffer, Elements] = {}
        self._tables: dict[int, Value] = {}
        self._scratch: dict[int, Value] = {}
        self._unbroken = 0
        self.in_loop = self._is_crowded = False
        self.timers: Timers | None = None

    # Buffers

    def pointer(self, buffer: Buffer) -> Value:
        base = buffer.base
        if base in self._outside:
            return self._function.within(self._outside[base](), base.nbytes)
        if base.is_known:  # a function's own constant
            name = self._function.module.data(base.value.tobytes())
            return self._function.within(self._function.address_of(name), base.nbytes)
        return self._function.within(self._arena + self._plan.offsets[base], base.nbytes)

    def _read(self, buffer: Buffer) -> Elements:
        if buffer not in self._held:
            if buffer.is_known or not buffer.nbytes:
                return (
                    [(None, number) for number in python_numbers(buffer.value)]
                    if buffer.nbytes
                    else []
                )
            self._held[buffer] = self._registers.load(
                self.pointer(buffer), buffer.size, buffer.dtype
            )
        return self._held[buffer]

    def _write(self, buffer: Buffer, elements: Elements) -> None:
        self._held[buffer] = elements
        if buffer in self._outside or buffer in self._plan.offsets:
            self._registers.store(elements, self.pointer(buffer), buffer.dtype)

    def _values(self, buffer: Buffer) -> list[Value]:
        return self._registers.values(self._read(buffer), register_type(buffer.dtype))

    def _forget_written(self, step: Step) -> None:
        for access in step.accesses:
            if access.writes:
                self._held.pop(access.buffer, None)

    def _stack(self, places: dict[int, Value], least: int) -> Value:
        """Memory that lasts for one step. Steps that need about as much share it."""
        size = 1 << max(least - 1, 128).bit_length()
        if size not in places:
            places[size] = self._function.allocate(size)
        return places[size]

    def _table(self, addresses: Sequence[Value]) -> Value:
        table = self._stack(self._tables, 8 * len(addresses) + 8)
        if self._plan.has_symbolic_sizes:
            self._function.store(self._function.late_address(0), table)
            table += 8
        for i, address in enumerate(addresses):
            self._function.store(address, self._function.offset(table, i, PTR))
        return table

    # Steps

    def block(self, block: Block) -> None:
        groups, was_crowded = sum(type(x) is ir.Group for x in block.steps), self._is_crowded
        self._is_crowded = groups > tuning.MOST_INLINED_GROUPS
        with self._function.apart():
            for step in block.steps:
                with self.timers.around(self._function, step) if self.timers else nullcontext():
                    self.step(step)
        self._is_crowded = was_crowded

    def step(self, step: Step) -> None:
        # LLVM schedules a basic block in quadratic time, so a branch cuts long ones short.
        self._unbroken += 1
        if self._unbroken > (tuning.LONGEST_RUN_IN_LOOP if self.in_loop else tuning.LONGEST_RUN):
            self._stop_if_interrupted()
        match step:
            case ir.RegisterOp():
                self._registers.is_hot = self.in_loop
                self._write(
                    step.result, self._registers.compute(step, list(map(self._read, step.operands)))
                )
            case ir.Copy() if step.target.is_small:
                self._write(step.target, self._read(step.source))
            case ir.Copy():
                self._copy(step.target, step.source)
            case ir.Load():
                result, start = step.result, self.pointer(step.source)
                start += step.offset * result.dtype.itemsize
                self._write(result, self._registers.load(start, result.size, result.dtype))
            case ir.Call():
                self._call(step)
            case ir.Group():
                self._group(step)
            case ir.NativeCall():
                self._native_call(step)
            case ir.Scatter():
                self._scatter(step)
            case ir.Scan() if step in self._plan.task_bytes:
                self._parallel_scan(step)
            case ir.Together():
                self._together(step)
            case ir.Scan():
                self._scan(step)
            case ir.While():
                self._while(step)
            case ir.WhileBackward():
                self._while_backward(step)
            case ir.Switch():
                self._switch(step)
            case ir.Outlined():
                self._outlined(step)
            case _:
                raise NotImplementedError(f"No code is emitted for a {type(step).__name__} step.")

    def _copy(self, target: Buffer, source: Buffer) -> None:
        function, pointers = self._function, [self.pointer(target), self.pointer(source)]
        if not is_static(size := target.nbytes) or size < 8 * tuning.COPY_TASK_BYTES:
            return function.copy(pointers[0], pointers[1], size)
        task = function.module.function(None, PTR, I64)
        table, start = task.arguments[0], task.arguments[1] * tuning.COPY_TASK_BYTES
        to, of = (task.within(task.load(PTR, table + 8 * i), size) + start for i in (0, 1))
        task.copy(to, of, task.minimum(size - start, tuning.COPY_TASK_BYTES))
        address = function.address_of(function.module.define(task))
        parallel_for(function, address, self._table(pointers), -(-size // tuning.COPY_TASK_BYTES))

    def _group(self, group: ir.Group) -> None:
        function, tiles = self._function, group.tasks
        most = tuning.ALWAYS_INLINED_WORK if self._is_crowded else tuning.INLINED_WORK
        if (
            tiles == 1
            and self.in_loop
            and function.optimize
            and sum(member.work for member in group.members) <= most
            and group.scratch_bytes <= STACK_BYTES
        ):
            scratch = self._stack(self._scratch, group.scratch_bytes)
            emit_tile(function, group, self.pointer, scratch, None, in_loop=True)
        else:
            buffers = _bases(group)
            task = define_group(function.module, group, buffers, self.in_loop)
            table = self._table(list(map(self.pointer, buffers)))
            if tiles == 1:
                function.call(task, None, table, function.constant(0, I64))
            else:
                parallel_for(function, function.address_of(task), table, tiles)
        self._forget_written(group)

    def _scatter(self, step: ir.Scatter) -> None:
        function, buffers = self._function, _bases(step)
        task, count = define_scatter(function.module, step, buffers), count_tasks(function, step)
        table = self._table([*map(self.pointer, buffers), count])
        parallel_for(function, function.address_of(task), table, count)
        self._forget_written(step)

    def _check(self, status: Value) -> None:
        with self._function.when(status.ne(0), unlikely=True):
            self._fail(status)

    def _native_call(self, step: ir.NativeCall) -> None:
        params = step.eqn.params
        status = emit_foreign_call(
            self._function,
            params["target"],
            list(map(self.pointer, step.operands)),
            params["operand_avals"],
            list(map(self.pointer, step.results)),
            params["result_avals"],
        )
        if status is not None:
            self._check(status)
        self._forget_written(step)

    # Control flow

    @contextmanager
    def _region(self, variables: dict[Buffer, list[Variable]], is_loop: bool) -> Iterator[None]:
        """A block that may not run, or run again. The `variables` carry buffers out of it."""
        held, in_loop = self._held, self.in_loop
        self._held, self.in_loop = dict(held), in_loop or is_loop
        with self._registers.region():
            yield
            for buffer, parts in variables.items():
                for variable, value in zip(parts, self._values(buffer)):
                    variable.value = value
        self._held, self.in_loop = held, in_loop

    def _variables(
        self, buffers: Sequence[Buffer], initialised: bool = True
    ) -> dict[Buffer, list[Variable]]:
        small = in_registers(buffers)
        for buffer in set(buffers).difference(small):
            self._held.pop(buffer, None)
        for buffer in small:
            if not initialised:
                self._held[buffer] = [(None, 0)] * buffer.size
        return {x: list(map(self._function.variable, self._values(x))) for x in small}

    def _hold(self, variables: dict[Buffer, list[Variable]]) -> None:
        for buffer, parts in variables.items():
            self._held[buffer] = lanes_of([variable.value for variable in parts])

    def _stop_if_interrupted(self) -> None:
        self._unbroken = 0
        with self._function.when(interrupted(self._function), unlikely=True):
            self._fail(self._function.constant(INTERRUPTED_STATUS, I32))

    def _scan_step(self, step: ir.Scan, row: Value) -> None:
        for piece, whole in [*step.inputs, *step.outputs]:
            self._outside[piece] = lambda whole=whole, size=piece.nbytes: (
                self.pointer(whole) + row * size
            )  # type: ignore[misc]
        self.block(step.body)
        if typical(step.length) > 16:
            self._stop_if_interrupted()

    def _scan(self, step: ir.Scan) -> None:
        with self._function.scope():
            carry = self._variables(step.carry)
            with self._function.nonempty_loop(0, step.length) as counter, self._region(carry, True):
                self._hold(carry)
                with self._swapping(step.swapped, counter):
                    self._scan_step(step, step.length - 1 - counter if step.reverse else counter)
        self._forget_written(step)
        self._hold(carry)

    @contextmanager
    def _swapping(self, pairs: Sequence[tuple[Buffer, Buffer]], counter: Value) -> Iterator[None]:
        """In odd steps, each buffer of a pair has the memory of the other."""
        before = self._outside
        if pairs:
            is_odd, self._outside = (counter & 1).ne(0), dict(before)
        for pair in pairs:
            pointers = list(map(self.pointer, pair))
            for buffer, choices in zip(pair, (pointers[::-1], pointers)):
                self._outside[buffer.base] = partial(self._function.select, is_odd, *choices)
        yield
        self._outside = before

    def _while(self, step: ir.While, before_body: Callable[[], None] = lambda: None) -> None:
        with self._function.scope():
            carry = self._variables(step.carry)
            counter = self._function.variable(self._function.constant(0, I64))
            with self._function.forever() as loop, self._region(carry, True):
                self._hold(carry)
                with self._swapping(step.swapped, counter.value):
                    self.block(step.test)
                    loop.exit_if(~self._registers.vector(self._read(step.proceed), BOOL))
                    before_body()
                    self.block(step.body)
                if step.swapped:
                    counter.value += 1
                self._stop_if_interrupted()
        for pair in step.swapped:
            with self._function.when((counter.value & 1).ne(0)):
                self._copy(*pair)
        self._forget_written(step)
        self._hold(carry)

    def _while_backward(self, step: ir.WhileBackward) -> None:
        function, fail = self._function, self._fail

        def use_record(address: Value) -> None:
            for slot, offset in zip(step.record, tape.offsets):
                self._outside[slot] = partial(function.offset, address, offset)

        def free_and_fail(status: Value) -> None:
            tape.free()
            fail(status)

        with function.scope():
            tape = Tape(function, [slot.nbytes for slot in step.record])
            self._fail = free_and_fail
            self._while(step.forward, lambda: use_record(tape.append(free_and_fail)))
            state, length = self._variables(step.state), tape.length.value
            with function.loop(0, length) as counter, self._region(state, True):
                self._hold(state)
                use_record(tape.record(length - 1 - counter))
                self.block(step.backward)
                self._stop_if_interrupted()
            tape.free()
        self._fail = fail
        self._forget_written(step)
        self._hold(state)

    def _switch(self, step: ir.Switch) -> None:
        (index,) = self._values(step.index)
        with self._function.scope():
            results = self._variables(step.results, initialised=False)
            for case in self._function.switch(index, len(step.branches)):
                with self._region(results, False):
                    self._forget_written(step)
                    self.block(step.branches[case])
        self._hold(results)

    def _callee(
        self,
        function: Function,
        buffers: Sequence[Buffer],
        arena: Value | None,
        fail: Callable[[Value], None],
    ) -> _FunctionEmitter:
        """An emitter for a function whose first argument is a table: `buffers`, then the arena."""
        slots = _slots(function, buffers)
        arena = (
            function.load(PTR, function.offset(function.arguments[0], len(buffers), PTR))
            if arena is None
            else arena
        )
        callee = _FunctionEmitter(function, self._plan, arena, slots, fail)
        callee.in_loop, callee.timers = self.in_loop, self.timers
        return callee

    def _define(self, body: Block, buffers: Sequence[Buffer]) -> str:
        """Define `i32 function(ptr table)`, whose table holds `buffers` and then an arena."""
        function = self._function.module.function(I32, PTR)
        function.optimize = not body.is_cold
        self._callee(function, buffers, None, function.return_).block(body)
        function.return_(function.constant(0, I32))
        return function.module.define(function)

    def _outlined(self, step: ir.Outlined) -> None:
        buffers = [x for x in _bases(step) if x in self._outside]  # the rest are in the arena
        name = self._define(step.body, buffers)
        table = self._table([*map(self.pointer, buffers), self._arena])
        self._check(self._function.call(name, I32, table))
        self._forget_written(step)

    def _call(self, step: ir.Call) -> None:
        (inputs, outputs, body), shared = step.function, self._function.module.shared
        key = body, self.in_loop
        if key not in shared:
            shared[key] = self._define(body, [*inputs, *outputs])
        frame = self._arena + self._plan.frames[step]
        table = self._table([*map(self.pointer, [*step.operands, *step.results]), frame])
        self._check(self._function.call(shared[key], I32, table))
        self._forget_written(step)

    def _parallel_scan(self, step: ir.Scan) -> None:
        most = min(max(ir.work_of(step) // tuning.TASK_WORK, 16), tuning.MOST_LOOP_TASKS)
        grain = (step.length - 1) // most + 1

        def run(callee: _FunctionEmitter, task: Value) -> None:
            callee.in_loop = True
            end = task.function.minimum(task * grain + grain, step.length)
            with task.function.nonempty_loop(task * grain, end) as row:
                callee._scan_step(step, row)

        self._in_tasks(step, (step.length - 1) // grain + 1, run)

    def _together(self, step: ir.Together) -> None:
        def run(callee: _FunctionEmitter, task: Value) -> None:
            for case in task.function.switch(task, len(step.branches)):
                with callee._region({}, False):
                    callee.block(step.branches[case])

        if step in self._plan.task_bytes:
            return self._in_tasks(step, len(step.branches), run)
        for block in step.branches:
            self.block(block)

    def _in_tasks(
        self, step: Step, count: int, run: Callable[[_FunctionEmitter, Value], None]
    ) -> None:
        """`run` emits one task, whose temporaries are in its scratch memory."""
        caller, buffers = self._function, _bases(step)

        def status(function: Function) -> Value:
            return function.offset(function.arguments[0], len(buffers), PTR)

        def fail(code: Value) -> None:
            code.function.store(code, status(code.function))
            code.function.return_()

        def emit(function: Function, scratch: Value) -> None:
            callee = self._callee(function, buffers, scratch, fail)
            callee._check(function.load(I32, status(function)))
            run(callee, function.arguments[1])

        if (size := self._plan.task_bytes[step] + 1) > KEPT_BYTES:
            give_up = lambda function: fail(function.constant(NO_SCRATCH_STATUS, I32))
            task = define_large_task(caller.module, size, emit, give_up)
        else:
            task = define_task(caller.module, size, emit)
        context = self._table([*map(self.pointer, buffers), caller.constant(0, PTR)])
        parallel_for(caller, caller.address_of(task), context, count)
        self._check(caller.load(I32, caller.offset(context, len(buffers), PTR)))
        self._forget_written(step)


def _bases(step: Step) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer.base for access in step.accesses))


def _slots(function: Function, buffers: Sequence[Buffer]) -> dict[Buffer, Callable[[], Value]]:
    """How to fetch each buffer's address from the table that is the function's first argument."""

    def slot(i: int) -> Callable[[], Value]:
        return lambda: function.load(PTR, function.offset(function.arguments[0], i, PTR))

    return {buffer: slot(i) for i, buffer in enumerate(buffers)}


def new_module(target: Target) -> Module:
    return CheckedModule(target) if config.check_bounds.value else Module(target)


def emit_program(
    program: ir.Program, plan: MemoryPlan, module: Module, entry: str, timers: Timers | None = None
) -> Emitted:
    function = module.function(I32, PTR)
    function.optimize = not program.body.is_cold
    reached = {access.buffer for access in program.body.outside_accesses()}
    constants = [x for x in plan.addressed if x.kind == "constant" and x in reached]
    if plan.has_symbolic_sizes:
        function.late_slot = len(program.inputs) + len(constants)
        constants.append(Buffer("constant", 0, INT64, module.target))
    buffers = [*program.inputs, *constants, *program.outputs]
    arena = function.load(PTR, function.offset(function.arguments[0], len(buffers), PTR))
    arena = function.within(arena, plan.arena_bytes)
    emitter = _FunctionEmitter(function, plan, arena, _slots(function, buffers), function.return_)
    emitter.timers = timers
    emitter.block(program.body)
    function.return_(final_status(function))
    module.define(function, entry)
    return Emitted(module, constants, timers)
