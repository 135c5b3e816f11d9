"""An allocator of aligned blocks that recycles them, so that repeated calls take no page faults.

Sizes are rounded up to one of eight classes per doubling, and each class has a list of idle blocks,
the latest first. Up to `KEPT_BYTES` of them are simply kept. While more is idle, a thread, the
reaper, gives back to the system whatever has been idle for a whole tick. What is freed beyond
`ROOM_BYTES` goes back at once, but a program earns more room each time it asks for a size that has
just gone back, as a loop does.

A spin lock guards the lists. NumPy calls the functions as a `PyDataMemAllocator`, whose first
argument is the state. The size that it passes to `free` is not read.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function, Variable
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I32, I64, PTR, U64
from wengert._impl.backends.llvm.values import Value

ALIGNMENT = 64
SMALLEST_BYTES = 4096
KEPT_BYTES, ROOM_BYTES = 32 << 20, 128 << 20
TICK_MILLISECONDS = 900
_REAPER_STACK_BYTES = 1 << 20

# Offsets in the state. `_REAPER` is the id of the process that last started that thread.
IDLE_LIMIT, IDLE_BYTES, USED_BYTES, _PEAK_BYTES, EARNED_BYTES = range(0, 40, 8)
_LOCK, _PROCESS, _REAPER, _IS_REAPING, _TICKS, _LISTS = range(40, 88, 8)
_CLASSES = 512
_RETURNED = 8 * _CLASSES  # from a list to the number of its blocks that were refused in this tick
# Offsets in the header that precedes a block.
_CAPACITY, _LIST, _NEXT, _IDLE_SINCE = -8, -16, -24, -32

STATE = SharedState("wengert_block_state", _LISTS + 16 * _CLASSES)

ALLOCATE, RELEASE, TRIM = "wengert_block_malloc", "wengert_block_free", "wengert_block_trim"
ALLOCATE_ZEROS, REALLOCATE = "wengert_block_calloc", "wengert_block_realloc"
ALLOCATE_ARENA = "wengert_block_arena"


def take_over() -> None:
    """Make the state this process's own."""
    STATE[_LOCK], STATE[_PROCESS] = 0, os.getpid()


def capacity(function: Function, block: Value) -> Value:
    return function.load(I64, block + _CAPACITY)


def _add(f: Function, counter: Value, amount: Value) -> Value:
    total = f.load(I64, counter) + amount
    f.store(total, counter)
    return total


@contextmanager
def _locked(f: Function, state: Value) -> Iterator[None]:
    zero, one = f.constant(0, I64), f.constant(1, I64)
    with f.forever() as waiting:
        waiting.exit_if(f.compare_exchange(state + _LOCK, zero, one))
        # A forked child may find it held by a thread that is gone, until `take_over` has run.
        waiting.exit_if(f.atomic_load(I64, state + _PROCESS).ne(calls.process_id(f)))
        calls.yield_core(f)
    yield
    f.atomic_store(zero, state + _LOCK)


def _give_back(f: Function, block: Value) -> None:
    calls.free_aligned(f, block + -ALIGNMENT, capacity(f, block) + ALIGNMENT)


def _unlink_idle(f: Function, state: Value, before: Value, chain: Variable) -> None:
    """Move to `chain` the blocks that became idle before a tick. It needs the lock."""
    with f.loop(_LISTS, _LISTS + 8 * _CLASSES, 8) as offset:
        link = f.variable(state + offset)
        with f.forever() as walking:
            block = f.load(PTR, link.value)
            walking.exit_if(block.eq(0))
            for is_stale in f.switch(f.load(I64, block + _IDLE_SINCE) < before, 2):
                if is_stale:
                    f.store(f.load(PTR, block + _NEXT), link.value)
                    _add(f, state + IDLE_BYTES, -capacity(f, block))
                    f.store(chain.value, block + _NEXT)
                    chain.value = block
                else:
                    link.value = block + _NEXT


def _give_back_all(f: Function, chain: Variable) -> None:
    with f.forever() as emptying:
        block = chain.value
        emptying.exit_if(block.eq(0))
        chain.value = f.load(PTR, block + _NEXT)
        _give_back(f, block)


def _define_trim(module: Module) -> None:
    """Give every idle block back to the system."""
    f = module.function(None, PTR)
    (state,), chain = f.arguments, f.variable(f.constant(0, PTR))
    with _locked(f, state):
        _unlink_idle(f, state, f.load(I64, state + _TICKS) + 1, chain)
    _give_back_all(f, chain)
    module.define(f, TRIM)


def _define_reaper(module: Module) -> str:
    """The life of a thread, which ends once little is idle."""
    f = module.function(PTR, PTR)
    (state,), zero = f.arguments, f.constant(0, I64)
    with f.forever() as reaping:
        calls.sleep(f, TICK_MILLISECONDS)
        chain = f.variable(f.constant(0, PTR))
        with _locked(f, state):
            idle = f.load(I64, state + IDLE_BYTES)
            _unlink_idle(f, state, _add(f, state + _TICKS, f.constant(1, I64)) - 1, chain)
            left = f.load(I64, state + IDLE_BYTES)
            earned = f.load(I64, state + EARNED_BYTES) - (idle - left)
            f.store(f.maximum(earned, 0), state + EARNED_BYTES)
            with f.loop(_LISTS, _LISTS + 8 * _CLASSES, 8) as offset:
                f.store(zero, state + offset + _RETURNED)
            is_done = left <= KEPT_BYTES
            f.store((~is_done).to(I64), state + _IS_REAPING)
        _give_back_all(f, chain)
        reaping.exit_if(is_done)
    f.return_(f.constant(0, PTR))
    return module.define(f)


def _has_reaper(f: Function, state: Value, reaper: str) -> Value:
    """Whether that thread runs, or could be started. It needs the lock."""
    process, handle = calls.process_id(f), f.allocate(8)
    with f.when(f.load(I64, state + _REAPER).ne(process) | f.load(I64, state + _IS_REAPING).eq(0)):
        f.atomic_store(process, state + _REAPER)
        started = calls.start_thread(f, f.address_of(reaper), state, handle, _REAPER_STACK_BYTES)
        f.store(started.to(I64), state + _IS_REAPING)
        with f.when(started):
            calls.detach_thread(f, handle)
    return f.load(I64, state + _IS_REAPING).ne(0)


def _fresh_block(f: Function, state: Value, size: Value) -> Value:
    """A block from the system. If there is none, the function being emitted returns null."""
    used, idle = f.load(I64, state + USED_BYTES) + size, f.load(I64, state + IDLE_BYTES)
    peak = f.maximum(f.load(I64, state + _PEAK_BYTES), used)
    # Idle blocks of sizes that are no longer asked for must not add much to the peak.
    trim = f.variable(used + idle > peak + (peak >> 1) + KEPT_BYTES)
    result = f.variable(f.constant(0, PTR))
    with f.forever() as trying:
        with f.when(trim.value):
            f.call(TRIM, None, state)
        result.value = calls.allocate_aligned(f, size + ALIGNMENT, ALIGNMENT)
        trying.exit_if(result.value.ne(0))
        with f.when(trim.value):
            f.return_(f.constant(0, PTR))
        trim.value = result.value.eq(0)
    f.store(peak, state + _PEAK_BYTES)
    block = result.value + ALIGNMENT
    calls.prefer_huge_pages(f, block, size)
    return block


def _class_of(f: Function, state: Value, asked: Value) -> tuple[Value, Value]:
    """The size of the blocks that serve a request, and their list."""
    last = f.maximum(f.minimum(asked, 1 << 60), SMALLEST_BYTES).to(I64) - 1
    shift = 60 - f.intrinsic("ctlz", last, flags=[True])
    steps = (last >> shift) + 1
    return steps << shift, state + ((shift * 8 + steps) * 8 + _LISTS)


def _define_allocate(module: Module) -> None:
    f = module.function(PTR, PTR, U64)
    state, asked = f.arguments
    size, head = _class_of(f, state, asked)
    with _locked(f, state):
        block = f.variable(f.load(PTR, head))
        for is_recycled in f.switch(block.value.ne(0), 2):
            if is_recycled:
                f.store(f.load(PTR, block.value + _NEXT), head)
                _add(f, state + IDLE_BYTES, -size)
            else:
                with f.when(f.load(I64, head + _RETURNED) > 0):
                    _add(f, head + _RETURNED, f.constant(-1, I64))
                    earned = f.load(I64, state + EARNED_BYTES) + size
                    limit = f.load(I64, state + IDLE_LIMIT)
                    f.store(f.minimum(earned, limit), state + EARNED_BYTES)
    with f.when(block.value.eq(0)):
        block.value = _fresh_block(f, state, size)
        f.store(size, block.value + _CAPACITY)
        f.store(head, block.value + _LIST)
    f.atomic_update("add", state + USED_BYTES, size)
    f.return_(block.value)
    module.define(f, ALLOCATE)


def _define_allocate_arena(module: Module) -> None:
    """As `ALLOCATE`, but any larger idle block serves a large request, so programs share one."""
    f = module.function(PTR, PTR, U64)
    state, asked = f.arguments
    size = f.variable(asked)
    with f.when(asked > KEPT_BYTES), _locked(f, state):
        head = f.variable(_class_of(f, state, asked)[1])
        with f.forever() as searching:
            searching.exit_if(head.value.eq(state + (_LISTS + 8 * _CLASSES)))
            block = f.load(PTR, head.value)
            with f.when(block.ne(0)):
                size.value = capacity(f, block).to(U64)
            searching.exit_if(block.ne(0))
            head.value += 8
    f.return_(f.call(ALLOCATE, PTR, state, size.value))
    module.define(f, ALLOCATE_ARENA)


def _define_release(module: Module) -> None:
    reaper = _define_reaper(module)
    f = module.function(None, PTR, PTR)
    state, block = f.arguments
    with f.when(block.ne(0)):
        size, head = capacity(f, block), f.load(PTR, block + _LIST)
        f.atomic_update("sub", state + USED_BYTES, size)
        with _locked(f, state):
            idle = f.load(I64, state + IDLE_BYTES) + size
            room = f.load(I64, state + EARNED_BYTES) + ROOM_BYTES
            keeps = f.variable(idle <= f.minimum(room, f.load(I64, state + IDLE_LIMIT)))
            with f.when(idle > KEPT_BYTES):
                keeps.value &= _has_reaper(f, state, reaper)
            for is_kept in f.switch(keeps.value, 2):
                if is_kept:
                    f.store(f.load(I64, state + _TICKS), block + _IDLE_SINCE)
                    f.store(f.load(PTR, head), block + _NEXT)
                    f.store(block, head)
                    f.store(idle, state + IDLE_BYTES)
                else:
                    _add(f, head + _RETURNED, f.constant(1, I64))
        with f.when(~keeps.value):
            _give_back(f, block)
    module.define(f, RELEASE)


def _define_allocate_zeros(module: Module) -> None:
    f = module.function(PTR, PTR, U64, U64)
    state, count, item_size = f.arguments
    size = count * item_size
    block = f.call(ALLOCATE, PTR, state, size)
    with f.when(block.ne(0)):
        f.call_external("memset", PTR, block, f.constant(0, I32), size)
    f.return_(block)
    module.define(f, ALLOCATE_ZEROS)


def _define_reallocate(module: Module) -> None:
    f = module.function(PTR, PTR, PTR, I64)
    state, old, size = f.arguments
    new = f.call(ALLOCATE, PTR, state, size)
    with f.when(new.ne(0) & old.ne(0)):
        f.copy(new, old, f.minimum(size, capacity(f, old)))
        f.call(RELEASE, None, state, old)
    f.return_(new)
    module.define(f, REALLOCATE)


def define_allocator(module: Module) -> None:
    """Define and export the allocator's functions."""
    _define_trim(module)
    _define_allocate(module)
    _define_allocate_arena(module)
    _define_release(module)
    _define_allocate_zeros(module)
    _define_reallocate(module)
