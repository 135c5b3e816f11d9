"""Checking that no tracer outlives its trace."""

from __future__ import annotations

import gc
import types
import weakref
from typing import Any

from wengert._impl.base import config
from wengert._impl.core.trace import Trace, Tracer


def checking_leaks() -> Any:
    """A context in which a tracer that outlives its transformation is an error at once."""
    return config.check_tracer_leaks(True)


def check_no_leaks(trace: Trace, *keep_alive: Any) -> None:
    """If the user has asked for it, raise when a tracer of the finished `trace` is still held.

    Tracers that `keep_alive` or staged equations refer to don't count: custom rules hold theirs.
    """
    if not config.check_tracer_leaks.value or not _survivors(trace):
        return
    gc.collect()
    held = set(map(id, _survivors(trace))) - _reachable([keep_alive, trace])
    if held:
        leaked = [x for x in _survivors(trace) if id(x) in held]
        raise Exception(
            f"Leaked trace of {trace.description}. Leaked tracer(s):\n"
            + "\n".join(f"{tracer!r}: {tracer.origin()}" for tracer in leaked)
            + "\nA transformed function stored these outside itself: return them instead."
        )


def _survivors(trace: Trace) -> list[Tracer]:
    return [x for x in gc.get_referrers(trace) if isinstance(x, Tracer) and x._trace is trace]


def _reachable(pending: list[Any]) -> set[int]:
    """The ids of the objects that these refer to, other than through modules and classes."""
    seen = set()
    while pending:
        x = pending.pop()
        if id(x) in seen or issubclass(type(x), _OPAQUE) or type(x) is dict and "__builtins__" in x:
            continue
        seen.add(id(x))
        if issubclass(type(x), Trace):
            pending += [x.parent, getattr(x, "eqns", None)]
        else:
            pending += gc.get_referents(x)
    return seen


_OPAQUE = (type, types.ModuleType, types.FrameType, weakref.ref)
