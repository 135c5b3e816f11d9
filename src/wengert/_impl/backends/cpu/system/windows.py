"""Calls of Windows. Each function does what its namesake in `posix.py` does."""

from __future__ import annotations

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.types import I32, I64, PTR
from wengert._impl.backends.llvm.values import Value

THREAD_KEY = I32
MAIN_STACK_IS_DEEP = False  # python.exe asks for 2 MB
_SIGINT, _SIG_GET = 2, 2
_FOR_EVER, _STACK_IS_RESERVED = -1, 0x10000


def process_id(f: Function) -> Value:
    return f.call_external("GetCurrentProcessId", I32).to(I64)


def thread_id(f: Function) -> Value:
    return f.call_external("GetCurrentThreadId", I32).to(I64) & 0xFFFFFFFF


def yield_core(f: Function) -> None:
    f.call_external("SwitchToThread", I32)


def sleep(f: Function, milliseconds: int) -> None:
    f.call_external("Sleep", None, f.constant(milliseconds, I32))


def start_thread(f: Function, body: Value, argument: Value, handle: Value, stack: int) -> Value:
    null = f.constant(0, PTR)
    size = f.constant(stack, I64)
    flags = f.constant(_STACK_IS_RESERVED, I32)
    thread = f.call_external("CreateThread", PTR, null, size, body, argument, flags, null)
    f.store(thread, handle)
    return thread.ne(0)


def join_thread(f: Function, handle: Value) -> None:
    f.call_external("WaitForSingleObject", I32, f.load(PTR, handle), f.constant(_FOR_EVER, I32))
    detach_thread(f, handle)


def detach_thread(f: Function, handle: Value) -> None:
    f.call_external("CloseHandle", I32, f.load(PTR, handle))


def prepare_waiting(f: Function, mutex: Value, condition: Value) -> None:
    f.call_external("InitializeSRWLock", None, mutex)
    f.call_external("InitializeConditionVariable", None, condition)


def lock(f: Function, mutex: Value) -> None:
    f.call_external("AcquireSRWLockExclusive", None, mutex)


def unlock(f: Function, mutex: Value) -> None:
    f.call_external("ReleaseSRWLockExclusive", None, mutex)


def wait(f: Function, condition: Value, mutex: Value) -> None:
    time, flags = f.constant(_FOR_EVER, I32), f.constant(0, I32)
    f.call_external("SleepConditionVariableSRW", I32, condition, mutex, time, flags)


def wake(f: Function, condition: Value) -> None:
    f.call_external("WakeConditionVariable", None, condition)


def new_key(f: Function, cell: Value, destructor: Value) -> Value:
    key = f.call_external("FlsAlloc", I32, destructor)
    f.store(key, cell)
    return key.ne(-1)


def delete_key(f: Function, key: Value) -> None:
    f.call_external("FlsFree", I32, key)


def get_local(f: Function, key: Value) -> Value:
    return f.call_external("FlsGetValue", PTR, key)


def set_local(f: Function, key: Value, pointer: Value) -> None:
    f.call_external("FlsSetValue", I32, key, pointer)


def replace_interrupt_handler(f: Function, expected: Value, handler: Value) -> None:
    """The C runtime's console handler calls it. One of our own would run before Python's."""
    number = f.constant(_SIGINT, I32)
    with f.when(f.call_external("signal", I64, number, f.constant(_SIG_GET, I64)).eq(expected)):
        f.call_external("signal", I64, number, handler.to(I64))


def allocate_aligned(f: Function, size: Value, alignment: int) -> Value:
    return f.call_external("_aligned_malloc", PTR, size, f.constant(alignment, I64))


def free_aligned(f: Function, block: Value, size: Value) -> None:
    f.call_external("_aligned_free", None, block)


def prefer_huge_pages(f: Function, block: Value, size: Value) -> None:
    """Large pages need a privilege that few users have."""
