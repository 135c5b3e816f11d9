"""The thread pool, which is itself generated code.

A range of tasks is one word. Its owner takes tasks from the front of it and other threads from the
back, by compare-and-swap. A thread reads what the job is only after it has claimed a task, and the
job lasts until that task is counted as done, so a worker that wakes late can never run a stale job.

The outermost job gives each thread a range, in its slot. A job that a task starts has one range,
which idle threads share. Bitmaps say which ranges still have tasks, and which workers sleep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from wengert._impl.backends.cpu.system import calls, interrupt
from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, U64
from wengert._impl.backends.llvm.values import Operand, Value

MAX_THREADS = 256
_MAX_NESTED = 64  # jobs at once. With so many, no thread is idle.
_STACK_BYTES = 16 << 20
_MAX_TASKS = 2**31 - 1  # a range packs both of its ends into one word
_SPINS = 8192  # a few hundred microseconds
_SPINS_PER_YIELD = 256

# Offsets in a job.
_TASK, _CONTEXT, _UNFINISHED = 0, 8, 16
# Offsets in a slot, whose first word is its range, and in a nested job's record, likewise.
_MUTEX, _CONDITION, _SLOT_BYTES = 128, 192, 256
_NESTED_JOB, _RECORD_BYTES = 8, 128
# Offsets in the state. Words that different threads write are on different cache lines.
THREAD_COUNT, _PARKED, _WORKERS, _STARTING = 0, 8, 16, 24
_OWNER = 128  # the thread whose job is the outermost
_JOB, _SHARES, _LOADED = 256, 280, 288  # the last is a bitmap of slots
_SLEEPERS = 384  # and so is this
_OPEN, _TAKEN = 512, 640  # bitmaps of records
_RECORDS = 768
_SLOTS = _RECORDS + _MAX_NESTED * _RECORD_BYTES

STATE = SharedState("wengert_pool_state", _SLOTS + MAX_THREADS * _SLOT_BYTES)


def parallel_for(function: Function, task: Value, context: Value, count: Operand) -> None:
    """Run `void task(ptr context, i64 i)` for each `i` in `range(count)`, and wait for all.

    Tasks may call this too. While the pool serves another thread, the caller runs them all itself.
    """
    function.call_external(PARALLEL_FOR, None, task, context, function.value(count, I64))


def thread_count(function: Function) -> Value:
    """How many threads a `parallel_for` may use. Python can change it at any moment."""
    return function.atomic_load(I64, STATE.pointer(function) + THREAD_COUNT)


def park_workers(function: Function) -> None:
    """Send spinning workers to sleep, so that another library's threads have the cores."""
    function.atomic_store(function.constant(1, I64), STATE.pointer(function) + _PARKED)


def _slot(state: Value, thread: Value) -> Value:
    return state + (thread * _SLOT_BYTES + _SLOTS)


def _ends(packed: Value) -> tuple[Value, Value]:
    return packed & 0xFFFFFFFF, packed >> 32


def _is_empty(function: Function, slot: Value) -> Value:
    begin, end = _ends(function.atomic_load(I64, slot, "seq_cst"))
    return begin >= end


def _pause(function: Function) -> None:
    if function.target.triple.startswith("x86_64"):
        function.call_external("llvm.x86.sse2.pause", None)
    else:
        function.call_external("llvm.aarch64.isb", None, function.constant(15, I32))


# Bitmaps


def _word(bitmap: Value, position: Value) -> Value:
    return bitmap + (position >> 6) * 8


def _bit(position: Value) -> Value:
    return position.function.constant(1, I64) << (position & 63)


def _lowest(bits: Value) -> Value:
    return bits.function.intrinsic("cttz", bits, flags=[False])


def _below(count: Value) -> Value:
    """A word whose lowest `count` bits are set. It is positive, and may be over 64."""
    f = count.function
    return (f.constant(-1, I64).to(U64) >> (64 - f.minimum(count, 64)).to(U64)).to(I64)


@contextmanager
def _each_set(f: Function, bitmap: Value, count: Operand, start: Value) -> Iterator[Value]:
    """Run the block for the set bits among the first `count`, in each word from `start` round."""
    with f.nonempty_loop(0, count, 64) as first:
        unseen = f.variable(_below(f.value(count, I64) - first))
        with f.forever() as scanning:
            bits = f.atomic_load(I64, _word(bitmap, first)) & unseen.value
            scanning.exit_if(bits.eq(0))
            later = bits & -_bit(start)
            position = _lowest(f.select(later.ne(0), later, bits))
            unseen.value &= ~_bit(position)
            yield first + position


# Running tasks


def _define_drain(module: Module) -> str:
    """`drain(range, job, bitmap, position, from_front, parts)` empties a range.

    It claims one of so many `parts` of what is left at a time, or a single task.
    """
    f = module.function(None, PTR, PTR, PTR, I64, I64, I64)
    tasks, job, bitmap, position, from_front, parts = f.arguments
    done = f.variable(f.constant(0, I64))
    with f.forever() as claiming:
        packed = f.atomic_load(I64, tasks)
        begin, end = _ends(packed)
        claiming.exit_if(begin >= end)
        count = f.variable(f.constant(1, I64))
        with f.when(end - begin > parts):
            count.value = (end - begin) / parts
        rest = packed + f.select(from_front.ne(0), count.value, -(count.value << 32))
        with f.when(f.compare_exchange(tasks, packed, rest)):
            with f.when((end - begin).eq(count.value)):
                f.atomic_update("and", _word(bitmap, position), ~_bit(position))
            task, context = f.load(PTR, job + _TASK), f.load(PTR, job + _CONTEXT)
            first = f.select(from_front.ne(0), begin, end - count.value)
            with f.nonempty_loop(first, first + count.value) as index:
                f.call(task, None, context, index)
            done.value += count.value
    with f.when(done.value > 0):
        f.atomic_update("sub", job + _UNFINISHED, done.value)
    return module.define(f)


def _record(state: Value, position: Value) -> Value:
    return state + (position * _RECORD_BYTES + _RECORDS)


def _drain_nested(f: Function, drain: str, position: Value, from_front: bool) -> None:
    state = STATE.pointer(f)
    record, side = _record(state, position), f.constant(from_front, I64)
    parts = thread_count(f) * 4
    f.call(drain, None, record, record + _NESTED_JOB, state + _OPEN, position, side, parts)


def _has_nested_work(f: Function, thread: Value) -> Value:
    is_open = f.atomic_load(I64, STATE.pointer(f) + _OPEN, "seq_cst").ne(0)
    return is_open & (thread < thread_count(f))


def _define_work(module: Module, drain: str) -> str:
    """`work(thread)` empties that thread's slot, then the others, and then the nested jobs."""
    f = module.function(None, I64)
    (thread,), state = f.arguments, STATE.pointer(f)

    def empty(slot: Value, is_own: bool) -> None:
        arguments = slot, f.constant(is_own, I64), f.constant(_MAX_TASKS, I64)
        f.call(drain, None, _slot(state, slot), state + _JOB, state + _LOADED, *arguments)

    empty(thread, True)
    with f.when(thread < thread_count(f)):
        with _each_set(f, state + _LOADED, f.atomic_load(I64, state + _SHARES), thread) as other:
            empty(other, False)
        with _each_set(f, state + _OPEN, _MAX_NESTED, thread) as position:
            _drain_nested(f, drain, position, from_front=False)
    return module.define(f)


def _define_worker(module: Module, work: str) -> str:
    """`worker(thread)` is the whole life of a thread of the pool."""
    f = module.function(PTR, PTR)
    thread, state = f.arguments[0].to(I64), STATE.pointer(f)
    slot, sleepers = _slot(state, thread), _word(state + _SLEEPERS, thread)
    has_work = lambda: ~_is_empty(f, slot) | _has_nested_work(f, thread)
    interrupt.enrol_worker(f)
    with f.forever():
        f.call(work, None, thread)
        spins = f.variable(f.constant(0, I64))
        with f.forever() as waiting:
            waiting.exit_if(has_work())
            _pause(f)
            spins.value += 1
            with f.when((spins.value & (_SPINS_PER_YIELD - 1)).eq(0)):
                calls.yield_core(f)
            tired = (spins.value > _SPINS) | f.atomic_load(I64, state + _PARKED).ne(0)
            with f.when(tired):
                calls.lock(f, slot + _MUTEX)
                f.atomic_update("or", sleepers, _bit(thread))
                with f.when(~has_work()):
                    calls.wait(f, slot + _CONDITION, slot + _MUTEX)
                f.atomic_update("and", sleepers, ~_bit(thread))
                calls.unlock(f, slot + _MUTEX)
            waiting.exit_if(tired)
    return module.define(f)


# Starting jobs


def start_thread(f: Function, body: Value, argument: Value, handle: Value) -> Value:
    """Whether a thread with a large stack now runs `ptr body(ptr argument)`."""
    return calls.start_thread(f, body, argument, handle, _STACK_BYTES)


def _define_start(module: Module, worker: str) -> str:
    """`start(wanted)` makes that many threads, the caller included, and says how many there are."""
    f = module.function(I64, I64)
    (wanted,), state = f.arguments, STATE.pointer(f)
    handle = f.allocate(8)
    zero, one = f.constant(0, I64), f.constant(1, I64)
    started = lambda: f.atomic_load(I64, state + _WORKERS) + 1
    with f.when(started() < wanted), f.when(f.compare_exchange(state + _STARTING, zero, one)):
        with f.forever() as starting:
            threads = started()
            starting.exit_if(threads >= wanted)
            slot = _slot(state, threads)
            calls.prepare_waiting(f, slot + _MUTEX, slot + _CONDITION)
            starting.exit_if(~start_thread(f, f.address_of(worker), threads.to(PTR), handle))
            f.atomic_store(threads, state + _WORKERS)
        f.atomic_store(zero, state + _STARTING)
    f.return_(f.minimum(started(), wanted))
    return module.define(f)


def _define_wake(module: Module) -> str:
    """`wake(threads, most)` wakes at most so many sleepers, among the first `threads`."""
    f = module.function(None, I64, I64)
    (threads, most), state = f.arguments, STATE.pointer(f)
    left = f.variable(most)
    f.fence()  # either a worker sees the work before it sleeps, or it is seen here to be asleep
    with _each_set(f, state + _SLEEPERS, threads, f.constant(0, I64)) as thread:
        slot = _slot(state, thread)
        calls.lock(f, slot + _MUTEX)
        f.atomic_update("and", _word(state + _SLEEPERS, thread), ~_bit(thread))
        calls.unlock(f, slot + _MUTEX)
        calls.wake(f, slot + _CONDITION)
        left.value -= 1
        with f.when(left.value.eq(0)):
            f.return_()
    return module.define(f)


def _describe(f: Function, job: Value) -> None:
    task, context, count = f.arguments
    f.store(task, job + _TASK)
    f.store(context, job + _CONTEXT)
    f.atomic_store(count, job + _UNFINISHED)


def _wait_for(f: Function, job: Value, meanwhile: Callable[[], None] = lambda: None) -> None:
    spins = f.variable(f.constant(0, I64))
    with f.forever() as waiting:
        waiting.exit_if(f.atomic_load(I64, job + _UNFINISHED).eq(0))
        meanwhile()
        _pause(f)
        spins.value += 1
        with f.when((spins.value & (_SPINS_PER_YIELD - 1)).eq(0)):
            calls.yield_core(f)
            # Only the main thread can run Python's signal handlers, and so tell workers to stop.
            interrupt.interrupted(f)


def _run_outermost(f: Function, shares: Value, work: str, wake: str) -> None:
    state, count, zero = STATE.pointer(f), f.arguments[2], f.constant(0, I64)
    with f.when(f.atomic_load(I64, state + _PARKED).ne(0)):
        f.atomic_store(zero, state + _PARKED)
    _describe(f, state + _JOB)
    f.atomic_store(shares, state + _SHARES)
    with f.nonempty_loop(0, shares, 64) as first:
        f.atomic_store(_below(shares - first), _word(state + _LOADED, first))
    with f.nonempty_loop(0, shares) as thread:
        begin, end = count * thread / shares, count * (thread + 1) / shares
        f.atomic_store(begin | (end << 32), _slot(state, thread))
    f.call(wake, None, shares, shares)
    f.call(work, None, zero)

    def help_nested_jobs() -> None:
        with f.when(_has_nested_work(f, zero)):
            f.call(work, None, zero)

    _wait_for(f, state + _JOB, help_nested_jobs)


def _run_nested(f: Function, start: str, drain: str, wake: str) -> None:
    """Return from the function, unless there is no record left for the job."""
    state, count = STATE.pointer(f), f.arguments[2]
    with f.forever() as searching:
        taken = f.atomic_load(I64, state + _TAKEN)
        searching.exit_if(taken.eq(-1))
        position = _lowest(~taken)
        with f.when(f.compare_exchange(state + _TAKEN, taken, taken | _bit(position))):
            record, threads = _record(state, position), f.call(start, I64, thread_count(f))
            _describe(f, record + _NESTED_JOB)
            f.atomic_update("or", state + _OPEN, _bit(position))
            f.atomic_store(count << 32, record)
            f.call(wake, None, threads, count - 1)
            _drain_nested(f, drain, position, from_front=True)
            _wait_for(f, record + _NESTED_JOB)
            f.atomic_update("and", state + _TAKEN, ~_bit(position))
            f.return_()


def _build(module: Module) -> None:
    module.optimize = False
    drain, wake = _define_drain(module), _define_wake(module)
    work = _define_work(module, drain)
    start = _define_start(module, _define_worker(module, work))
    f = module.function(None, PTR, PTR, I64)
    (task, context, count), state = f.arguments, STATE.pointer(f)
    wanted, zero = f.minimum(thread_count(f), count), f.constant(0, I64)
    with f.when((wanted > 1) & (count <= _MAX_TASKS)):
        caller = calls.thread_id(f)
        owner = f.atomic_load(I64, state + _OWNER)
        with f.when(owner.eq(0)), f.when(f.compare_exchange(state + _OWNER, zero, caller)):
            interrupt.claim_workers(f)
            f.atomic_store(wanted, state + _SHARES)  # a new worker looks for work at once
            _run_outermost(f, f.call(start, I64, wanted), work, wake)
            f.atomic_store(zero, state + _OWNER)
            f.return_()
        with f.when(owner.eq(caller) | interrupt.is_worker(f)):
            _run_nested(f, start, drain, wake)
    with f.loop(0, count) as index:
        f.call(task, None, context, index)
    module.define(f, PARALLEL_FOR.name)


PARALLEL_FOR = Routine("wengert_parallel_for", _build)
