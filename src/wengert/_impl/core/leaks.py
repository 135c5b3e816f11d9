"""Checking that no tracer outlives its trace."""

from __future__ import annotations

import gc
from typing import Any

from wengert._impl.base import config
from wengert._impl.core.trace import Trace, Tracer


def check_no_leaks(trace: Trace, *keep_alive: Any) -> None:
    """If the user has asked for it, raise when a tracer of the finished `trace` is still held.

    Tracers that only `keep_alive`, or the equations of a staged jaxpr, refer to don't count.
    """
    if not config.check_tracer_leaks.value:
        return
    gc.collect()
    held = {id(x) for x in gc.get_referrers(trace) if isinstance(x, Tracer) and x._trace is trace}
    pending, seen = [keep_alive, getattr(trace, "eqns", ())], set()
    while held and pending:
        x = pending.pop()
        if id(x) not in seen and not isinstance(x, type) and not _is_namespace(x):
            seen.add(id(x))
            held.discard(id(x))
            pending += gc.get_referents(x)
    if held:
        leaked = [x for x in gc.get_referrers(trace) if id(x) in held]
        raise Exception(
            f"Leaked trace of {trace.description}. Leaked tracer(s):\n"
            + "\n".join(f"{tracer!r}: {tracer.origin()}" for tracer in leaked)
            + "\nA transformed function stored these outside itself: return them instead."
        )


def _is_namespace(x: Any) -> bool:
    return type(x).__name__ in ("module", "frame") or (type(x) is dict and "__builtins__" in x)
