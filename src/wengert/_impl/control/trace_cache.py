"""Where the traces of users' functions are kept, and what is logged about tracing and compiling."""

from __future__ import annotations

import importlib
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from types import FunctionType
from typing import Any, NamedTuple

from wengert._impl.base import config, events
from wengert._impl.base.config import TraceContext
from wengert._impl.base.source import at_user_line, user_source
from wengert._impl.base.tree import PyTreeDef
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr

_ATTRIBUTE = "_wengert_traces"
_TRACES_PER_FUNCTION = 2048


class Signature(NamedTuple):
    """All that a trace of a function depends on."""

    variant: Hashable  # how the function is wrapped
    statics: tuple[tuple[int | str, type, Any], ...]  # the place, type and value of each
    tree: PyTreeDef
    avals: tuple[ShapedArray, ...]
    context: TraceContext
    axis_sizes: tuple[Any, ...]


class KeepsTraces:
    """Marks a callable object whose `__dict__` may hold its traces."""


class Traces:
    """The traces of one function, by signature."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = None if owner is None else weakref.ref(owner)
        self.bodies: dict[Signature, Any] = {}
        _all_traces.add(self)

    def remember(self, signature: Signature, body: Any) -> None:
        if len(self.bodies) >= _TRACES_PER_FUNCTION:
            self.bodies.clear()
        self.bodies[signature] = body

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


_all_traces: weakref.WeakSet[Traces] = weakref.WeakSet()
_by_function: weakref.WeakKeyDictionary[Any, Traces] = weakref.WeakKeyDictionary()


def traces_of(function: Any) -> Traces:
    """A function's traces, which live as long as it does.

    A trace can refer back to its function, through a custom rule or a callback. A global table
    would then keep both for ever, so wherever it can, the function holds its traces itself.
    """
    if isinstance(function, FunctionType | KeepsTraces):
        traces = function.__dict__.get(_ATTRIBUTE)
        if traces is None or traces.owner() is not function:  # `functools.wraps` copies attributes
            traces = function.__dict__[_ATTRIBUTE] = Traces(function)
        return traces
    try:
        return _by_function.get(function) or _by_function.setdefault(function, Traces())
    except TypeError:  # it can't be hashed or weakly referenced
        return Traces()


def forget_all_traces() -> None:
    for traces in list(_all_traces):
        traces.bodies.clear()


def log(message: str) -> None:
    # Programs that run under the alias configure the logger by JAX's name.
    name = "jax" if sys.modules.get("jax") is sys.modules["wengert"] else "wengert"
    importlib.import_module("logging").getLogger(name).warning(message)


@contextmanager
def tracing(name: str, purpose: str) -> Iterator[None]:
    """Enter this to trace a function. Traces for `jit` are monitored, and may be forbidden."""
    if purpose == "jit" and config.no_tracing.value:
        message = f"re-tracing function {name} for `jit`, but 'no_tracing' is set"
        raise RuntimeError(at_user_line(message))
    is_timed = purpose == "jit" and events.is_timing()
    with events.timed(events.TRACING, name) if is_timed else nullcontext():
        with events.phase(events.Phase.TRACING, name):
            yield


def _count_operations(jaxpr: Jaxpr) -> int:
    inner = (x for eqn in jaxpr.eqns for x in eqn.inner_jaxprs())
    return len(jaxpr.eqns) + sum(map(_count_operations, inner))


def note_compilation(jaxpr: Jaxpr, name: str, compile: Callable[[], Any]) -> None:
    """Call before running `jaxpr` as native code. The first call compiles it, and says so.

    `compile` must keep its result, since the caller then asks for it again.
    """

    def announce() -> None:
        if config.log_compiles.value:
            log(f"Compiling {name} for argument types {tuple((jaxpr.general or jaxpr).in_avals)}.")
        with events.compiling(name, lambda: _count_operations(jaxpr)):
            compile()

    (jaxpr.general or jaxpr).memoize("compiled", announce)


def _differences(new: Signature, old: Signature, names: Callable[[], list[str]]) -> list[str]:
    changes = []
    if new.tree != old.tree:
        changes.append(f"the arguments' pytree structure is {new.tree}, and was {old.tree}")
    else:
        changes += [
            f"argument {name} has type {now}, and had {before}"
            for name, now, before in zip(names(), new.avals, old.avals)
            if now is not before
        ]
    now, before = ({item[0]: item[1:] for item in x.statics} for x in (new, old))
    for place in {**now, **before}:
        if now.get(place) != before.get(place):
            shown = [repr(x[place][1]) if place in x else "absent" for x in (now, before)]
            changes.append(f"static argument {place} is {shown[0]}, and was {shown[1]}")
    changes += [f"the flag {name} has changed" for name in new.context.differences(old.context)]
    if new.axis_sizes != old.axis_sizes:
        changes.append(f"the named axes are {new.axis_sizes}, and were {old.axis_sizes}")
    return changes


def reasons_for_miss(
    signature: Signature, traces: Traces, names: Callable[[], list[str]]
) -> list[str]:
    """How `signature` differs from the nearest one that was traced before."""
    earlier = [old for old in traces.bodies if old.variant == signature.variant]
    changes = min((_differences(signature, old, names) for old in earlier), key=len, default=None)
    return changes or ["it has no stored trace: it is a new function, or it closes over tracers"]


def explain_miss(description: str, reasons: list[str]) -> None:
    listed = "".join(f"\n  * {reason}" for reason in reasons)
    log(f"TRACING CACHE MISS at {user_source()}. Tracing {description}, because:{listed}")
