"""What a profile holds: spans of Python's time, and the times of compiled programs' steps."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.system.clock import TICKS
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.base.source import Source
from wengert._impl.runtime.native_program import TimedCall

if TYPE_CHECKING:
    from wengert._impl.compiler.loop_ir.describing import Description

_MOST_SLICES = 50_000  # beyond these, calls only add to the totals


class Span(NamedTuple):
    category: str
    name: str
    start: float  # nanoseconds of `time.perf_counter_ns`
    end: float
    details: dict[str, Any]


class StepTime(NamedTuple):
    """A step's share of the wall time, in nanoseconds. Steps on several threads divide theirs."""

    description: Description
    runs: int
    total: float
    inner: list[StepTime]
    last_start: float

    @property
    def own(self) -> float:
        return self.total - sum(step.total for step in self.inner)

    def walk(self, outer: Source | None = None) -> Iterator[tuple[StepTime, Source]]:
        """Itself and all within it, each with its source, or else with that of its loop."""
        source = self.description.source
        source = source if source.code or outer is None else outer
        yield self, source
        for step in self.inner:
            yield from step.walk(source)


class Recording:
    def __init__(self) -> None:
        self.origin = time.perf_counter_ns()
        self.spans: list[tuple[int, Span]] = []  # each with its thread
        self.calls: list[tuple[int, TimedCall]] = []
        self.totals: dict[Any, TimedCall] = {}  # for each program, all of its calls as one
        self._slices, self._lock = 0, threading.Lock()
        self._first_reading: tuple[int, int] | None = None
        self._tick_ns = 0.0

    def add_span(self, category: str, name: str, start: int, details: dict[str, Any]) -> None:
        """Add one that ends now."""
        span = Span(category, name, max(start, self.origin), time.perf_counter_ns(), details)
        self.spans.append((threading.get_native_id(), span))

    def add_call(self, call: TimedCall) -> None:
        with self._lock:
            self._first_reading = self._first_reading or _read_both_clocks()
            if (total := self.totals.get(call.timers)) is None:
                self.totals[call.timers] = call._replace(table=call.table.copy())
            else:
                total.table[:, :2] += call.table[:, :2]
            if self._slices < _MOST_SLICES:
                self._slices += len(call.table) + 1
                self.calls.append((threading.get_native_id(), call))

    def steps_of(self, call: TimedCall) -> list[StepTime]:
        """The outermost steps that ran in a call."""
        assert self._first_reading is not None
        first_ticks, first_ns = self._first_reading
        if not self._tick_ns:
            time.sleep(0.02)  # so that the two readings are not too close to compare
            ticks, now = _read_both_clocks()
            self._tick_ns = (now - first_ns) / (ticks - first_ticks)
        rows, children = call.table.tolist(), dict[int | None, list[int]]()
        for i in np.flatnonzero(call.table[:, 1]).tolist():
            children.setdefault(call.timers.parents[i], []).append(i)

        def step(i: int, scale: float) -> StepTime:
            (ticks, runs, start), inner = rows[i], children.get(i, [])
            share = min(ticks / max(sum(rows[k][0] for k in inner), 1), 1)
            began = first_ns + (start - first_ticks) * self._tick_ns
            steps = [step(k, scale * share) for k in inner]
            return StepTime(call.timers.steps[i], runs, ticks * scale, steps, began)

        return [step(i, self._tick_ns) for i in children.get(None, [])]


def _read_both_clocks() -> tuple[int, int]:
    address = engine.load_routine(TICKS, host_target()).address(TICKS.name)
    read = ctypes.PYFUNCTYPE(ctypes.c_int64)(address)
    read()
    return read(), time.perf_counter_ns()
