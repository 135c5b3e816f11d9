"""The events that tracing, compiling and running record, for `monitoring` and the profiler."""

from __future__ import annotations

import enum
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

TRACING = "/jax/core/compile/jaxpr_trace_duration"
COMPILING = "/jax/core/compile/backend_compile_duration"


class Channel:
    def __init__(self) -> None:
        self.listeners: list[Callable[..., Any]] = []

    def register(self, callback: Callable[..., Any]) -> None:
        """Call `callback` with the arguments of each record of this kind."""
        self.listeners.append(callback)

    def unregister(self, callback: Callable[..., Any]) -> None:
        """Stop calling `callback`."""
        if callback not in self.listeners:
            raise ValueError(f"{callback!r} is not a registered listener.")
        self.listeners.remove(callback)

    def notify(self, values: tuple[Any, ...], labels: dict[str, Any]) -> None:
        for listener in list(self.listeners):
            listener(*values, **labels)


occurrences, durations, spans, scalars = Channel(), Channel(), Channel(), Channel()


def is_timing() -> bool:
    return bool(durations.listeners or spans.listeners or scalars.listeners)


@contextmanager
def timed(event: str, fun_name: str) -> Iterator[None]:
    """Record a block's start as a scalar, and at its end its duration and its span."""
    start, labels = time.time(), {"fun_name": fun_name}
    scalars.notify((event, start), labels)
    yield
    end = time.time()
    durations.notify((event, end - start), labels)
    spans.notify((event, start, end), labels)


def record_cache_lookup(is_hit: bool) -> None:
    for event in ("compile_requests_use_cache", "cache_hits" if is_hit else "cache_misses"):
        occurrences.notify((f"/jax/compilation_cache/{event}",), {})


class Phase(enum.Enum):
    """What a thread is doing. One phase may interrupt another."""

    IMPORTING = "imports"
    TRACING = "tracing"
    COMPILING = "compiling"
    RUNNING = "running"


# A profiler's: the first gives a context around each phase. The second is told of each function
# that is traced in order to be compiled, and how that differs from its earlier traces.
phase_watcher: Callable[[Phase, str], AbstractContextManager[None]] | None = None
new_traces = Channel()

_SLOW_SECONDS = 2.0
_compiling = threading.local()


def phase(kind: Phase, name: str = "") -> AbstractContextManager[None]:
    return nullcontext() if phase_watcher is None else phase_watcher(kind, name)


def compiled_name() -> str:
    """That of the function that this thread is compiling."""
    return getattr(_compiling, "name", "an operation")


@contextmanager
def compiling(name: str, count_operations: Callable[[], int]) -> Iterator[None]:
    """On a terminal, a compilation that takes long says so."""

    def announce() -> None:
        print(f"wengert: compiling {name}, {count_operations():,} operations", file=sys.stderr)

    outer, _compiling.name = compiled_name(), name
    notice = threading.Timer(_SLOW_SECONDS, announce)
    try:
        with suppress(AttributeError, ValueError, RuntimeError):  # no stream, or no thread
            if sys.stderr.isatty():
                notice.start()
        with phase(Phase.COMPILING, name), timed(COMPILING, name) if is_timing() else nullcontext():
            yield
    finally:
        notice.cancel()
        _compiling.name = outer
