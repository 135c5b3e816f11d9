"""`wengert profile`: where a whole program's time went."""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import site
import sys
import sysconfig
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wengert._impl.base import events
from wengert._impl.base.events import Phase
from wengert._impl.base.source import Source, function_name

_MOST_ROWS = 10
_LEAST_SPAN_NS = 1_000_000
_REST = "other Python"


class _Phases:
    """The main thread's time by phase. An inner phase's time doesn't count for the outer one."""

    def __init__(self) -> None:
        self.times: Counter[str] = Counter()
        self.recording: Any = None
        self._open, self._since = [_REST], time.perf_counter_ns()

    def charge(self) -> None:
        before, self._since = self._since, time.perf_counter_ns()
        self.times[self._open[-1]] += self._since - before

    @contextmanager
    def watch(self, phase: Phase, name: str) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self.charge()
        start = self._since
        self._open.append(phase.value)
        try:
            yield
        finally:
            self.charge()
            self._open.pop()
            if self.recording and name and self._since - start >= _LEAST_SPAN_NS:
                self.recording.add_span(phase.value, f"{phase.name.lower()} {name}", start, {})


@contextmanager
def _watching(phases: _Phases) -> Iterator[None]:
    # Both `import` and `import_module` go through this function when a module is not loaded yet.
    machinery: Any = sys.modules["_frozen_importlib"]
    load = machinery._find_and_load

    def timed_load(name: str, *arguments: Any) -> Any:
        with phases.watch(Phase.IMPORTING, name):
            return load(name, *arguments)

    events.phase_watcher, machinery._find_and_load = phases.watch, timed_load
    try:
        yield
    finally:
        events.phase_watcher, machinery._find_and_load = None, load
        phases.charge()


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return (*(os.path.join(folder, "") for folder in folders), "<frozen")


def _users_place(source: Source) -> tuple[str, int]:
    """The innermost line that is in no installed package, or else the innermost."""
    places = [x for x in source.stack() if x.code is not None]
    files = [x.code.co_filename for x in places if x.code is not None]
    own = (i for i, name in enumerate(files) if not name.startswith(_installed_folders()))
    i = next(own, 0)
    return (files[i], places[i].line) if places else ("", 0)


def _rates(nanoseconds: float, operations: float, moved: float) -> str:
    rates = (f"{x / max(nanoseconds, 1):9.1f}" if x else f"{'-':>9}" for x in (operations, moved))
    return f"{nanoseconds / 1e9:9.3f}{''.join(rates)}"


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _costliest(recording: Any) -> Iterator[str]:
    by_line: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0, 0, 0])
    by_kernel: dict[tuple[str, tuple[str, int]], list[float]] = defaultdict(lambda: [0, 0, 0, 0])
    for call in recording.totals.values():
        for step, source in (x for outer in recording.steps_of(call) for x in outer.walk()):
            name, _, operations, moved = step.description
            name += ", between its kernels" * bool(step.inner)
            amounts = step.own, operations * step.runs, moved * step.runs, step.runs
            for row in (by_line[place := _users_place(source)], by_kernel[name, place]):
                row[:] = map(sum, zip(row, amounts))
    where = lambda path, line: f"{os.path.basename(path)}:{line}" if path else "an unknown line"
    heading = f"{'seconds':>9}{'GFLOP/s':>9}{'GB/s':>9}"
    yield from ["", "The costliest lines, in compiled code:", heading] * bool(by_line)
    for place, row in sorted(by_line.items(), key=lambda x: -x[1][0])[:_MOST_ROWS]:
        text = f"{where(*place)}  {linecache.getline(*place).strip()}"
        yield f"{_rates(*row)}  {_shortened(text, 90)}"
    yield from ["", "The costliest kernels:", f"{heading}{'runs':>10}"] * bool(by_kernel)
    for (name, place), row in sorted(by_kernel.items(), key=lambda x: -x[1][0])[:_MOST_ROWS]:
        yield f"{_rates(*row[:3])}{row[3]:10,}  {where(*place)}  {_shortened(name, 110)}"


def _identity(function: Any) -> str:
    """A name that new objects for the same function share."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    place = f" at {os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else ""
    return function_name(function) + place


def _repeated(traces: dict[str, list[list[str]]]) -> Iterator[str]:
    repeated = sorted((x for x in traces.items() if len(x[1]) > 1), key=lambda x: -len(x[1]))
    yield from ["", "Traced for compiling more than once:"] * bool(repeated)
    for name, reasons in repeated[:_MOST_ROWS]:
        yield f"  {name}, {len(reasons)} times, because"
        counts = Counter(reason for found in reasons[1:] for reason in found)
        yield from (f"    {_shortened(reason, 110)}" for reason, _ in counts.most_common(3))


@contextmanager
def profiling(trace_path: str) -> Iterator[None]:
    """Profile the block. At its end, print the report and write the trace, even after an error."""
    phases, traces = _Phases(), defaultdict[str, list[list[str]]](list)
    note_trace = lambda function, reasons: traces[_identity(function)].append(reasons)
    with open(trace_path, "wb") as file:
        try:
            with _watching(phases):
                session = importlib.import_module("wengert._impl.api.profiling.session")
                session.record(recording := session.Recording())
                phases.recording = recording
                events.new_traces.register(note_trace)
                yield
        finally:
            if phases.recording is not None:
                events.new_traces.unregister(note_trace)
                session.record(None)
                file.write(session.trace_file(recording))
                total = phases.times.total()
                lines = ["", f"{total / 1e9:.3f} seconds in all:"]
                for name in (*(phase.value for phase in Phase), _REST):
                    lines += [
                        f"{phases.times[name] / 1e9:9.3f}{phases.times[name] / total:6.0%}  {name}"
                    ]
                lines += [*_costliest(recording), *_repeated(traces), ""]
                print(
                    *lines,
                    f"The trace is in {trace_path}, for Perfetto.",
                    sep="\n",
                    file=sys.stderr,
                )
