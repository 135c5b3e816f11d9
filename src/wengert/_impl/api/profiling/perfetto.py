"""A recording in the JSON trace format that Perfetto reads."""

from __future__ import annotations

import gzip
import itertools
import json
import os
from collections.abc import Iterator, Sequence

from wengert._impl.api.profiling.recording import Recording, Span, StepTime

_Placed = tuple[StepTime, float, float]


def _place(steps: Sequence[StepTime], start: float, end: float, as_timed: bool) -> list[_Placed]:
    """Steps between two times. Those of a loop are laid end to end, each as its total."""
    placed = []
    for step in steps:
        start = min(max(start, step.last_start) if as_timed else start, end)
        placed.append((step, start, start := min(start + step.total, end)))
    return placed


def _spans(steps: Sequence[_Placed], depth: int) -> Iterator[Span]:
    """The steps, with a span around each run of them that shares a named scope."""
    scope_of = lambda x: x[0].description.source.scope[depth : depth + 1]
    for scope, group in itertools.groupby(steps, scope_of):
        run = list(group)
        if scope:
            yield Span("scope", scope[0], run[0][1], run[-1][2], {})
            yield from _spans(run, depth + 1)
            continue
        for step, start, end in run:
            name, source, operations, moved = step.description
            details = {"scope": source.name_stack, "source": str(source), "runs": step.runs}
            details |= {"operations": operations * step.runs, "bytes": moved * step.runs}
            details["stack"] = "\n".join(map(str, source.stack()))
            yield Span("kernel", name, start, end, details)
            yield from _spans(_place(step.inner, start, end, as_timed=False), depth)


def trace_file(recording: Recording) -> bytes:
    spans = list(recording.spans)
    for thread, call in recording.calls:
        spans.append((thread, Span("call", call.name, call.start_ns, call.end_ns, {})))
        placed = _place(recording.steps_of(call), call.start_ns, call.end_ns, as_timed=True)
        spans += [(thread, span) for span in _spans(placed, 0)]
    events = []
    # Whole nanoseconds, so that no rounding lets a span stick out of the one around it.
    for thread, span in sorted(spans, key=lambda x: (round(x[1].start), -round(x[1].end))):
        start, end = (round(x) - recording.origin for x in (span.start, span.end))
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        named = {"ph": "X", "cat": span.category, "name": span.name, "args": span.details}
        events.append({**named, **times, "pid": os.getpid(), "tid": thread})
    text = json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, default=str)
    return gzip.compress(text.encode(), compresslevel=1)
