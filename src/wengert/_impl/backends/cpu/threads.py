"""The Python side of the native thread pool, and the threads of devices that call back."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from wengert._impl.backends.cpu.system import blocks, interrupt, pool
from wengert._impl.base import config
from wengert._impl.base.flags import FLAGS, thread_overrides
from wengert._impl.base.resources import available_cores, requested_threads
from wengert._impl.base.system import host
from wengert._impl.core import hooks
from wengert._impl.devices.devices import local_device_count


def thread_count() -> int:
    """How many threads compiled code uses. The pool is shared, so this is the global setting."""
    return _limit(config.num_threads.get_global())


@cache
def prepare() -> None:
    """Set up the state that generated code reads. No thread starts until there is work for it."""
    interrupt.STATE[interrupt.WORKER_KEY] = host.new_thread_key()
    interrupt.STATE[interrupt.MAIN_THREAD] = threading.main_thread().ident or 0
    config.num_threads.on_update(_set_thread_count)
    config.num_cpu_devices.on_update(
        lambda n: _set_thread_count(config.num_threads.get_global(), n)
    )
    _set_thread_count(config.num_threads.get_global())
    blocks.take_over()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_other_threads)


def current_limit() -> int:
    """How many threads may compute at once."""
    prepare()
    return pool.STATE[pool.THREAD_COUNT]


def _limit(requested: int | None, devices: int = 0) -> int:
    if requested is None:
        requested = available_cores()
        if limit := requested_threads():  # in JAX, each device has a thread of its own anyway
            requested = min(requested, max(limit, devices or local_device_count("cpu")))
    return min(requested, pool.MAX_THREADS)


def _set_thread_count(requested: int | None, devices: int = 0) -> None:
    pool.STATE[pool.THREAD_COUNT] = _limit(requested, max(devices, 0))


def _forget_other_threads() -> None:
    """In a forked child, only the thread that forked is left, and it is now the main one."""
    blocks.take_over()
    count = pool.STATE[pool.THREAD_COUNT]
    ctypes.memset(pool.STATE.address, 0, pool.STATE.size)
    pool.STATE[pool.THREAD_COUNT] = count
    interrupt.STATE[interrupt.FLAGS] = 0
    if interrupt.STATE[interrupt.MAIN_THREAD] != threading.get_ident():
        interrupt.STATE[interrupt.MAIN_THREAD] = threading.get_ident()
        interrupt.STATE[interrupt.MAIN_CALLS] = 0


def run_together(functions: Sequence[Callable[[], Any]]) -> list[Any]:
    """The results of functions that may wait for each other, so the pool can't run them.

    The caller runs the first. Ctrl-C stops the compiled loops of all, as it does the pool's.
    """
    prepare()
    results: list[Any] = [None] * len(functions)
    errors: dict[int, BaseException] = {}
    overrides, state = thread_overrides(), interrupt.STATE
    is_main = threading.get_ident() == state[interrupt.MAIN_THREAD]

    def work(i: int) -> None:
        if is_main:
            host.set_for_thread(state[interrupt.WORKER_KEY], state.address + interrupt.MAIN_THREAD)
        try:
            with ExitStack() as flags:
                for name, value in overrides.items():
                    flags.enter_context(FLAGS[name](value))
                results[i] = functions[i]()
        except BaseException as error:
            errors[i] = error
        finally:
            finished[i].set()

    # Events, since a `join` that Ctrl-C interrupts can't be repeated in every version of Python.
    finished = {i: threading.Event() for i in range(1, len(functions))}
    started = []
    try:
        for i, event in finished.items():
            threading.Thread(target=work, args=(i,), name=f"device {i}", daemon=True).start()
            started.append(event)
        results[0] = functions[0]()
        for event in started:
            event.wait()
    except BaseException:
        if is_main:
            state[interrupt.FLAGS] |= interrupt.STOPPING
        try:
            for event in started:
                event.wait()
        finally:
            if is_main:
                state[interrupt.FLAGS] &= ~interrupt.STOPPING
        raise
    if errors:
        raise errors.pop(min(errors))
    return results


hooks.run_together = run_together
