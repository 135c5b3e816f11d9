"""Calls of Linux and macOS."""

from __future__ import annotations

import sys

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.types import I32, I64, PTR
from wengert._impl.backends.llvm.values import Value

THREAD_KEY = I64 if sys.platform == "darwin" else I32  # pthread_key_t
MAIN_STACK_IS_DEEP = True
_SIGINT = 2
_SIGACTION_BYTES = 256  # more than any platform's, all of which start with the handler
_HUGE_PAGES_FROM = 4 << 20
_LARGEST_PAGE = 1 << 16
_MADV_HUGEPAGE, _MADV_DONTNEED = 14, 4


def process_id(f: Function) -> Value:
    return f.call_external("getpid", I32).to(I64)


def thread_id(f: Function) -> Value:
    """What `threading.get_ident` gives."""
    return f.call_external("pthread_self", I64)


def yield_core(f: Function) -> None:
    f.call_external("sched_yield", I32)


def sleep(f: Function, milliseconds: int) -> None:
    f.call_external("usleep", I32, f.constant(1000 * milliseconds, I32))


def start_thread(f: Function, body: Value, argument: Value, handle: Value, stack: int) -> Value:
    """Whether a thread now runs `ptr body(ptr argument)`. Its handle is stored at `handle`."""
    attributes = f.allocate(128)
    f.call_external("pthread_attr_init", I32, attributes)
    f.call_external("pthread_attr_setstacksize", I32, attributes, f.constant(stack, I64))
    error = f.call_external("pthread_create", I32, handle, attributes, body, argument)
    f.call_external("pthread_attr_destroy", I32, attributes)
    return error.eq(0)


def join_thread(f: Function, handle: Value) -> None:
    f.call_external("pthread_join", I32, f.load(PTR, handle), f.constant(0, PTR))


def detach_thread(f: Function, handle: Value) -> None:
    f.call_external("pthread_detach", I32, f.load(PTR, handle))


def prepare_waiting(f: Function, mutex: Value, condition: Value) -> None:
    f.call_external("pthread_mutex_init", I32, mutex, f.constant(0, PTR))
    f.call_external("pthread_cond_init", I32, condition, f.constant(0, PTR))


def lock(f: Function, mutex: Value) -> None:
    f.call_external("pthread_mutex_lock", I32, mutex)


def unlock(f: Function, mutex: Value) -> None:
    f.call_external("pthread_mutex_unlock", I32, mutex)


def wait(f: Function, condition: Value, mutex: Value) -> None:
    f.call_external("pthread_cond_wait", I32, condition, mutex)


def wake(f: Function, condition: Value) -> None:
    f.call_external("pthread_cond_signal", I32, condition)


def new_key(f: Function, cell: Value, destructor: Value) -> Value:
    """Whether `cell` now holds a key of thread-local storage."""
    return f.call_external("pthread_key_create", I32, cell, destructor).eq(0)


def delete_key(f: Function, key: Value) -> None:
    f.call_external("pthread_key_delete", I32, key)


def get_local(f: Function, key: Value) -> Value:
    return f.call_external("pthread_getspecific", PTR, key)


def set_local(f: Function, key: Value, pointer: Value) -> None:
    f.call_external("pthread_setspecific", I32, key, pointer)


def replace_interrupt_handler(f: Function, expected: Value, handler: Value) -> None:
    """Only if the present one is `expected`."""
    action, number = f.allocate(_SIGACTION_BYTES), f.constant(_SIGINT, I32)
    f.call_external("sigaction", I32, number, f.constant(0, PTR), action)
    with f.when(f.load(I64, action).eq(expected)):
        f.store(handler, action)
        f.call_external("sigaction", I32, number, action, f.constant(0, PTR))


def allocate_aligned(f: Function, size: Value, alignment: int) -> Value:
    """Null if there is no room."""
    result = f.allocate(8)
    error = f.call_external("posix_memalign", I32, result, f.constant(alignment, I64), size)
    return f.select(error.eq(0), f.load(PTR, result), f.constant(0, PTR))


def free_aligned(f: Function, block: Value, size: Value) -> None:
    with f.when(size >= 2 * _LARGEST_PAGE):  # `free` keeps the pages in the middle of its heap
        skipped = -block.to(I64) & (_LARGEST_PAGE - 1)
        length = (size - skipped) & -_LARGEST_PAGE
        f.call_external("madvise", I32, block + skipped, length, f.constant(_MADV_DONTNEED, I32))
    f.call_external("free", None, block)


def prefer_huge_pages(f: Function, block: Value, size: Value) -> None:
    """Those take far fewer faults to touch. Advice for whole pages keeps a mapping in one piece."""
    if sys.platform == "linux":
        with f.when(size >= _HUGE_PAGES_FROM):
            before = block.to(I64) & (f.call_external("getpagesize", I32).to(I64) - 1)
            advice = f.constant(_MADV_HUGEPAGE, I32)
            f.call_external("madvise", I32, block + -before, size + before, advice)
