"""The memory plan: where in one arena each temporary lives, packed by lifetime."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.printing import format_program
from wengert._impl.compiler.loop_ir.program import (
    Block,
    Buffer,
    Call,
    Copy,
    Load,
    Program,
    RegisterOp,
    Scan,
    Step,
    Switch,
    Together,
    While,
    WhileBackward,
)
from wengert._impl.compiler.loop_ir.verifying import InvalidProgram
from wengert._impl.core.sizes import at_most, is_static, typical

_ALIGNMENT = 64


class MemoryPlan(NamedTuple):
    addressed: Collection[Buffer]
    offsets: dict[Buffer, int]  # a small temporary that has none lives in registers alone
    arena_bytes: int
    task_bytes: dict[Step, int]  # for loops that run on threads, with offsets in a task's scratch
    has_symbolic_sizes: bool
    frames: dict[Step, int]  # for each call, where the offsets of its function count from

    def thread_bytes(self, block: Block) -> int:
        """The most scratch memory that one thread holds at a time, for the loops in `block`."""
        return max(
            (
                self.task_bytes.get(step, 0) + self.thread_bytes(inner)
                for step in block.steps
                for inner in ([step.function.body] if isinstance(step, Call) else step.blocks())
            ),
            default=0,
        )


def _has_tasks(step: Step) -> bool:
    return isinstance(step, Together) or isinstance(step, Scan) and step.parallel


def in_registers(carried: Sequence[Buffer]) -> list[Buffer]:
    """Which of the buffers that a loop or a branch passes on are in registers meanwhile."""
    small = sorted((x for x in carried if x.is_small and x.nbytes), key=lambda x: x.nbytes)
    vectors = accumulate(-(-x.nbytes // _ALIGNMENT) for x in small)
    return [x for x, count in zip(small, vectors) if count <= tuning.MOST_CARRIED]


def _carried(step: Step) -> list[Sequence[Buffer]]:
    if isinstance(step, WhileBackward):
        return [step.forward.carry, step.state]
    if isinstance(step, Scan | While):
        return [step.carry]
    return [step.results] if isinstance(step, Switch) else []


def _addressed(program: Program) -> Collection[Buffer]:
    """The buffers that some step reaches through a pointer, in the order of their first use."""
    found: list[Buffer] = []
    for step in (step for body in program.bodies() for step in body.all_steps()):
        if isinstance(step, RegisterOp | Copy | Switch):
            constants = (a.buffer for a in step.accesses if a.buffer.kind == "constant")
            found += [x for x in constants if not x.is_known]
        for carried in _carried(step):
            held = set(in_registers(carried))
            found += [x for x in carried if x.is_small and x.nbytes and x not in held]
        if isinstance(step, Scan) and not step.parallel:
            found += [whole for _, whole in [*step.inputs, *step.outputs]]
        elif isinstance(step, Load):
            found.append(step.source)
        elif isinstance(step, Copy):
            found += [] if step.target.is_small else [step.source, step.target]
        elif not isinstance(step, RegisterOp | While | WhileBackward | Switch):
            found += [access.buffer for access in step.accesses]
    return dict.fromkeys(buffer.base for buffer in found)


def _aligned(size: int) -> int:
    return (size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


class _Arena:
    """First fit, over a sorted list of the gaps below `top`."""

    def __init__(self) -> None:
        self._gaps: list[tuple[int, int]] = []
        self._top = self.size = 0
        self.slots: list[int] = []  # the sizes of the places that follow it, known at run time
        self._free_slots: list[int] = []

    def take_slot(self, size: int) -> int:
        fitting = [i for i in self._free_slots if at_most(size, self.slots[i])]
        if not fitting:
            self.slots.append(size)
            return len(self.slots) - 1
        self._free_slots.remove(slot := min(fitting, key=lambda i: typical(self.slots[i])))
        return slot

    def release_slot(self, slot: int) -> None:
        self._free_slots.append(slot)

    def take(self, size: int) -> tuple[int, int]:
        size = _aligned(size)
        for i, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[i : i + 1] = [(start + size, end)] if end - start > size else []
                return start, start + size
        self._top += size
        self.size = max(self.size, self._top)
        return self._top - size, self._top

    def release(self, place: tuple[int, int]) -> None:
        (start, end), gaps = place, self._gaps
        if start == end:
            return
        i = bisect_left(gaps, place)
        if i < len(gaps) and gaps[i][0] == end:
            end = gaps.pop(i)[1]
        if i and gaps[i - 1][1] == start:
            i -= 1
            start = gaps.pop(i)[0]
        if end == self._top:
            self._top = start
        else:
            gaps.insert(i, (start, end))


def borrow_outputs(program: Program) -> None:
    """Move large temporaries into outputs that are not written until they are dead."""
    is_large = lambda x: is_static(x.size) and not x.is_small and x.nbytes >= tuning.CACHE_BYTES
    if not (outputs := list(filter(is_large, program.outputs))):
        return
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for position, step in enumerate(program.body.steps):
        for access in step.accesses:
            first.setdefault(access.buffer.base, position)
            last[access.buffer.base] = position
    guests = [x for x in program.body.temporaries if x in last and is_large(x)]
    for guest in sorted(guests, key=lambda x: (-last[x], -x.size)):
        fits = (x for x in outputs if x.dtype == guest.dtype and x.size >= guest.size)
        if free := [x for x in fits if first.get(x, 0) > last[guest]]:
            guest.move_into(host := min(free, key=lambda x: (x.size, first[x])))
            first[host] = first[guest]


def plan_memory(
    program: Program, has_symbolic_sizes: bool = False, has_threads: bool = True
) -> MemoryPlan:
    addressed, offsets = _addressed(program), {}
    frames: dict[Step, int] = {}
    frame_bytes: dict[Block, int] = {}
    task_bytes: dict[Step, int] = {}
    slots: dict[Buffer, int] = {}

    def place_block(block: Block, arena: _Arena) -> None:
        own = {x for x in block.temporaries if x in addressed or not x.is_small}
        bases = [
            [x for x in dict.fromkeys(a.buffer.base for a in step.accesses) if x in own]
            for step in block.steps
        ]
        last = {buffer: position for position, found in enumerate(bases) for buffer in found}
        places: dict[Buffer, Any] = {}
        for position, (step, found) in enumerate(zip(block.steps, bases)):
            for buffer in found:
                if buffer in places:
                    continue
                if not is_static(buffer.size):
                    places[buffer] = slots[buffer] = arena.take_slot(buffer.nbytes)
                else:
                    places[buffer] = arena.take(buffer.nbytes)
                    offsets[buffer] = places[buffer][0]
            if isinstance(step, Call):
                arena.release(frame := arena.take(frame_bytes[step.function.body]))
                frames[step] = frame[0]
            if not (has_threads and _has_tasks(step) and fits_in_scratch(step)):
                for inner in step.blocks():
                    place_block(inner, arena)
            for buffer in found:
                if last[buffer] == position:
                    (arena.release_slot if buffer in slots else arena.release)(places[buffer])

    def fits_in_scratch(step: Step) -> bool:
        scratch = _Arena()
        for block in step.blocks():
            place_block(block, scratch)
        if not scratch.slots and scratch.size <= tuning.TASK_SCRATCH_BYTES:
            task_bytes[step] = scratch.size
        return step in task_bytes

    for body in program.bodies():
        place_block(body, arena := _Arena())
        frame_bytes[body] = arena.size
    *starts, end = accumulate(map(_aligned, arena.slots), initial=arena.size)
    offsets.update((buffer, starts[slot]) for buffer, slot in slots.items())
    return MemoryPlan(addressed, offsets, end, task_bytes, has_symbolic_sizes, frames)


def format_plan(program: Program, plan: MemoryPlan) -> str:
    return f"{format_program(program, plan.offsets)}\nthe arena has {plan.arena_bytes} bytes"


def verify_plan(program: Program, plan: MemoryPlan) -> None:
    """Check that no two temporaries of a block are in one place while both are needed."""
    bodies = program.bodies()
    inner = (block for body in bodies for step in body.all_steps() for block in step.blocks())
    for block in (*bodies, *inner):
        own = {x for x in block.temporaries if x in plan.offsets and is_static(x.size) and x.nbytes}
        lifetimes: dict[Buffer, list[int]] = {}
        for position, step in enumerate(block.steps):
            for buffer in own.intersection(access.buffer.base for access in step.accesses):
                lifetimes.setdefault(buffer, [position, position])[1] = position
        alive: list[Buffer] = []
        for buffer, (first, _) in lifetimes.items():
            alive, start = [x for x in alive if lifetimes[x][1] >= first], plan.offsets[buffer]
            if any(-x.nbytes < plan.offsets[x] - start < buffer.nbytes for x in alive):
                raise InvalidProgram("two temporaries overlap")
            alive.append(buffer)
