"""Ctrl-C in compiled loops.

A handler in front of Python's own sets a flag, which is all that a loop normally reads. When it is
set, the main thread takes the GIL and runs Python's handlers. If none raises, the loop goes on.
Otherwise the main thread and the workers that serve it stop, and the call raises that exception.
Calls from other Python threads are left to run, as Python code on those threads would be.
"""

from __future__ import annotations

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import BOOL, I32, I64, PTR
from wengert._impl.backends.llvm.values import Value

INTERRUPTED_STATUS = 2
SIGINT = 2

# Offsets in the state. The exception takes three words.
FLAGS, POLL, MAIN_THREAD, PYTHON_HANDLER, WORKER_KEY, _EXCEPTION = range(0, 48, 8)
MAIN_CALLS, _POOL_OWNER, _OWN_HANDLER = 128, 136, 144
_SIGNALLED, STOPPING = 1, 2

STATE = SharedState("wengert_interrupt_state", 256)


def interrupted(function: Function) -> Value:
    """Whether the program should return `INTERRUPTED_STATUS` now. It costs a load and a branch.

    It may be asked in a task of the pool. It is only ever true in a call that releases the GIL.
    """
    state = STATE.pointer(function)
    with function.scope():
        answer = function.variable(function.constant(False, BOOL))
        with function.when(function.atomic_load(I64, state + FLAGS).ne(0), unlikely=True):
            answer.value = function.call(function.load(PTR, state + POLL), I32).ne(0)
    return answer.value


def enrol_worker(function: Function) -> None:
    """Mark the running thread as one of the pool's. A mark points to the thread that is served."""
    state = STATE.pointer(function)
    key = function.load(calls.THREAD_KEY, state + WORKER_KEY)
    calls.set_local(function, key, state + _POOL_OWNER)


def claim_workers(function: Function) -> None:
    """Record that the pool's threads now work for the thread that the running one serves."""
    state = STATE.pointer(function)
    function.atomic_store(_served_thread(function, state), state + _POOL_OWNER)


def _served_thread(f: Function, state: Value) -> Value:
    mark = calls.get_local(f, f.load(calls.THREAD_KEY, state + WORKER_KEY))
    with f.scope():
        thread = f.variable(calls.thread_id(f))
        with f.when(mark.ne(0)):
            thread.value = f.atomic_load(I64, mark)
    return thread.value


def is_main_thread(f: Function) -> Value:
    return calls.thread_id(f).eq(f.load(I64, STATE.pointer(f) + MAIN_THREAD))


def is_worker(f: Function) -> Value:
    state = STATE.pointer(f)
    mark = calls.get_local(f, f.load(calls.THREAD_KEY, state + WORKER_KEY))
    return mark.to(I64).eq((state + _POOL_OWNER).to(I64))


def _is_stopping(f: Function, state: Value) -> Value:
    return (f.atomic_load(I64, state + FLAGS) & STOPPING).ne(0)


def _exception_words(state: Value) -> list[Value]:
    return [state + (_EXCEPTION + 8 * i) for i in range(3)]


def _go_in_front(f: Function, state: Value) -> None:
    python = f.load(I64, state + PYTHON_HANDLER)
    with f.when(python.ne(0)):
        calls.replace_interrupt_handler(f, python, f.load(PTR, state + _OWN_HANDLER))


def _define_handler(module: Module) -> str:
    f = module.function(None, I32, PTR, PTR)
    state = STATE.pointer(f)
    f.call(f.load(PTR, state + PYTHON_HANDLER), None, *f.arguments)
    _go_in_front(f, state)  # on Windows, Python's handler has put itself back
    f.atomic_update("or", state + FLAGS, f.constant(_SIGNALLED, I64))
    return module.define(f)


def _define_poll(module: Module) -> None:
    f = module.function(I32)
    state = STATE.pointer(f)
    with f.when(~is_main_thread(f)):
        serves_main = _served_thread(f, state).eq(f.load(I64, state + MAIN_THREAD))
        f.return_((serves_main & _is_stopping(f, state)).to(I32))
    with f.when(~_is_stopping(f, state) & (f.load(I64, state + MAIN_CALLS) > 0)):
        f.atomic_update("xchg", state + FLAGS, f.constant(0, I64))
        gil = f.call_external("PyGILState_Ensure", I32)
        with f.when(f.call_external("PyErr_CheckSignals", I32).ne(0)):
            f.call_external("PyErr_Fetch", None, *_exception_words(state))
            f.atomic_update("or", state + FLAGS, f.constant(STOPPING, I64))
        f.call_external("PyGILState_Release", None, gil)
    f.return_(_is_stopping(f, state).to(I32))
    module.define(f, POLL_NAME)


def _build(module: Module) -> None:
    """`i32 run(entry, table)` calls `entry(table)` without the GIL, and may set an exception."""
    module.optimize = False
    handler = _define_handler(module)
    _define_poll(module)
    f = module.function(I32, PTR, PTR)
    (entry, table), state = f.arguments, STATE.pointer(f)
    is_main = is_main_thread(f)
    with f.when(is_main):
        f.store(f.load(I64, state + MAIN_CALLS) + 1, state + MAIN_CALLS)
        # Each `signal.signal` removes our handler, and notebooks call it for every cell.
        f.store(f.address_of(handler), state + _OWN_HANDLER)
        _go_in_front(f, state)
    thread_state = f.call_external("PyEval_SaveThread", PTR)
    status = f.call(entry, I32, table)
    f.call_external("PyEval_RestoreThread", None, thread_state)
    with f.when(is_main):
        f.store(f.load(I64, state + MAIN_CALLS) - 1, state + MAIN_CALLS)
        with f.when(_is_stopping(f, state)):
            f.atomic_update("and", state + FLAGS, f.constant(~STOPPING, I64))
            exception = [f.load(PTR, word) for word in _exception_words(state)]
            f.call_external("PyErr_Restore", None, *exception)
            f.return_(f.constant(INTERRUPTED_STATUS, I32))
    f.return_(status)
    module.define(f, RUN.name)


RUN = Routine("wengert_run_interruptibly", _build)
POLL_NAME = "wengert_poll_signals"
