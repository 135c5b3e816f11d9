"""Working memory for tasks, which may run on a caller's thread, whose stack may be small.

Each thread keeps a list of blocks. A task takes the first while it runs, so a task inside it gets
the second. The blocks are freed when the thread ends.
"""

from __future__ import annotations

from collections.abc import Callable

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I64, PTR
from wengert._impl.backends.llvm.values import Operand, Value

STACK_BYTES = 16 << 10  # the most working memory that one function has on the stack
KEPT_BYTES = 4 << 20  # a thread keeps no larger block
NO_SCRATCH_STATUS = 5
_ALIGNMENT = 64
_NEXT, _SIZE, _HEADER = 0, 8, 16  # offsets in a block

STATE = SharedState("wengert_scratch_state", 8)  # the thread-local key plus one, once there is one


def call_with_scratch(
    function: Function, callee: str, context: Value, index: Value, size: Operand
) -> None:
    """Run `void callee(ptr context, i64 index, ptr scratch)` with `size` aligned bytes."""
    arguments = function.address_of(callee), context, index, function.value(size, I64)
    function.call_external(WITH_SCRATCH, None, *arguments)


def define_task(module: Module, size: int, emit: Callable[[Function, Value], None]) -> str:
    """Define `void task(ptr context, i64 index)`. `emit(function, scratch)` writes its body."""
    if size <= STACK_BYTES:
        task = module.function(None, PTR, I64)
        emit(task, task.allocate(size) if size else task.constant(0, PTR))
        return module.define(task)
    body = module.function(None, PTR, I64, PTR)
    emit(body, body.within(body.arguments[2], size))
    task = module.function(None, PTR, I64)
    call_with_scratch(task, module.define(body), task.arguments[0], task.arguments[1], size)
    return module.define(task)


def define_large_task(
    module: Module,
    size: int,
    emit: Callable[[Function, Value], None],
    give_up: Callable[[Function], None],
) -> str:
    """`define_task`, with memory that is freed after each task. `give_up` must return."""
    body = module.function(None, PTR, I64, PTR)
    emit(body, body.within(body.arguments[2], size))
    task = module.function(None, PTR, I64)
    block = task.call_external("malloc", PTR, task.constant(size + _ALIGNMENT, I64))
    with task.when(block.to(I64).eq(0), unlikely=True):
        give_up(task)
    start = block + (-block.to(I64) & (_ALIGNMENT - 1))
    calls.prefer_huge_pages(task, start, task.constant(size, I64))
    task.call(module.define(body), None, *task.arguments, start)
    task.call_external("free", None, block)
    return module.define(task)


def _define_destructor(module: Module) -> str:
    f = module.function(None, PTR)
    block = f.variable(f.arguments[0])
    with f.forever() as freeing:
        freeing.exit_if(block.value.to(I64).eq(0))
        following = f.load(PTR, block.value + _NEXT)
        f.call_external("free", None, block.value)
        block.value = following
    return module.define(f)


def _define_on_stack(module: Module) -> str:
    """A task can't fail, so if the heap is exhausted it uses the stack after all."""
    f = module.function(None, PTR, PTR, I64, I64)
    callee, context, index, size = f.arguments
    f.call(callee, None, context, index, f.allocate(size))
    return module.define(f)


def _key(f: Function, destructor: str, give_up: Callable[[], None]) -> Value:
    state, zero = STATE.pointer(f), f.constant(0, I64)
    with f.when(f.atomic_load(I64, state).eq(0)):
        cell = f.allocate(8)
        with f.when(~calls.new_key(f, cell, f.address_of(destructor))):
            give_up()
        made = f.load(calls.THREAD_KEY, cell)
        with f.when(~f.compare_exchange(state, zero, made.to(I64) + 1)):
            calls.delete_key(f, made)
    return (f.atomic_load(I64, state) - 1).to(calls.THREAD_KEY)


def _build(module: Module) -> None:
    module.optimize = False
    destructor, on_stack = _define_destructor(module), _define_on_stack(module)
    f = module.function(None, PTR, PTR, I64, I64)
    callee, context, index, size = f.arguments

    def give_up() -> None:
        f.call(on_stack, None, *f.arguments)
        f.return_()

    key = _key(f, destructor, give_up)
    block = f.variable(calls.get_local(f, key))
    with f.when(block.value.to(I64).ne(0)):
        calls.set_local(f, key, f.load(PTR, block.value + _NEXT))
        with f.when(f.load(I64, block.value + _SIZE) < size):
            f.call_external("free", None, block.value)
            block.value = f.constant(0, PTR)
    with f.when(block.value.to(I64).eq(0)):
        block.value = f.call_external("malloc", PTR, size + (_HEADER + _ALIGNMENT))
        with f.when(block.value.to(I64).eq(0)):
            give_up()
        f.store(size, block.value + _SIZE)
    start = block.value + _HEADER
    f.call(callee, None, context, index, start + (-start.to(I64) & (_ALIGNMENT - 1)))
    f.store(calls.get_local(f, key), block.value + _NEXT)
    calls.set_local(f, key, block.value)
    module.define(f, WITH_SCRATCH.name)


WITH_SCRATCH = Routine("wengert_with_scratch", _build)
