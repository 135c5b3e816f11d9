"""Finding the user's line behind an operation, and hiding our frames from tracebacks."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, TypeVar

from wengert._impl.base import config, real_jax
from wengert._impl.base.callers import for_caller

_Function = TypeVar("_Function", bound=Callable[..., Any])

PACKAGE_PATH = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
excluded_paths: list[str] = [PACKAGE_PATH]
_is_ours: dict[str, bool] = {}
_METADATA_TYPES = {"__name__": str, "__qualname__": str, "__annotations__": dict}


class Source:
    """Where an operation came from: a place in the user's code, and the enclosing named scopes."""

    __slots__ = ("code", "offset", "scope", "caller")
    keeps_callers = False  # a profiler wants them, and they cost more than tracing does

    def __init__(
        self,
        code: CodeType | None,
        offset: int,
        scope: tuple[str, ...],
        caller: Source | None = None,
    ) -> None:
        self.code, self.offset, self.scope, self.caller = code, offset, scope, caller

    @property
    def line(self) -> int:
        lines = self.code.co_lines() if self.code else ()
        return next((n or 0 for start, end, n in lines if start <= self.offset < end), 0)

    def stack(self) -> list[Source]:
        """This place, and then those of its callers that are known."""
        places = [self]
        while (caller := places[-1].caller) is not None:
            places.append(caller)
        return places

    @property
    def name_stack(self) -> str:
        return "/".join(self.scope)

    def __str__(self) -> str:
        if self.code is None:
            return "an unknown line"
        return f"{self.code.co_filename}:{self.line} ({self.code.co_qualname})"


def register_exclusion(path: str) -> None:
    """Treat the files under `path` as library code, which is never the user's line."""
    if path not in excluded_paths:
        excluded_paths.append(path)
    _is_ours.clear()


def is_library_file(filename: str) -> bool:
    known = _is_ours.get(filename)
    if known is None:
        known = _is_ours[filename] = filename.startswith(tuple(excluded_paths)) or (
            filename.endswith(("contextlib.py", "functools.py"))
        )
    return known


def user_source(scope: tuple[str, ...] = ()) -> Source:
    """The innermost frame of the call stack that is not library code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not (_is_ours.get(code.co_filename) or is_library_file(code.co_filename)):
            caller = _callers(frame) if Source.keeps_callers else None
            return Source(code, frame.f_lasti, scope, caller)
        frame = frame.f_back
    return Source(None, 0, scope)


def _callers(frame: FrameType) -> Source | None:
    frames, chain = [], None
    while (frame := frame.f_back) is not None:  # type: ignore[assignment]
        if not is_library_file(frame.f_code.co_filename):
            frames.append(frame)
    for frame in reversed(frames):
        chain = Source(frame.f_code, frame.f_lasti, (), chain)
    return chain


def at_user_line(message: str) -> str:
    """`message`, followed by the user's line."""
    if real_jax.is_mentioned(message):
        message = f"{message}\n{real_jax.CURE}"
    return f"{message}\nThe operation is at {user_source()}."


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def copy_metadata(wrapper: Any, function: Any) -> Any:
    """Give `wrapper` the name and docstring of `function`, and the attributes of a plain one.

    A callable dataclass counts as plain when `wrapper` is a function.
    """
    is_plain = isinstance(function, FunctionType) or (
        isinstance(wrapper, FunctionType) and hasattr(type(function), "__dataclass_fields__")
    )
    assigned = [
        name
        for name in functools.WRAPPER_ASSIGNMENTS
        if isinstance(getattr(function, name, None), _METADATA_TYPES.get(name, object))
    ]
    wrapper.__name__ = function_name(function)
    return functools.update_wrapper(wrapper, function, assigned, ("__dict__",) if is_plain else ())


def wraps(function: Any) -> Callable[[_Function], _Function]:
    """`copy_metadata`, as a decorator."""
    return lambda wrapper: copy_metadata(wrapper, function)


class UnfilteredStackTrace(Exception):
    """The cause that keeps the whole traceback, when frames are filtered with "remove_frames"."""


def hide_library_frames(error: BaseException) -> None:
    """Drop our frames from the traceback of `error`, unless the user has asked for them."""
    mode = config.traceback_filtering.value
    if mode == "off":
        return
    _is_ours.clear()  # Flax edits the list of excluded paths itself
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not is_library_file(entry.tb_frame.f_code.co_filename):
            kept.append(entry)
        elif mode == "tracebackhide":  # IPython and pytest skip frames with this variable
            entry.tb_frame.f_locals["__tracebackhide__"] = True
        entry = entry.tb_next
    if mode == "tracebackhide":
        return
    if mode == "remove_frames" and not isinstance(error.__cause__, UnfilteredStackTrace):
        whole = UnfilteredStackTrace(str(error)).with_traceback(error.__traceback__)
        whole.__cause__, whole.__context__ = error.__cause__, error.__context__
        error.__cause__ = whole
    filtered = None
    for entry in reversed(kept):
        filtered = TracebackType(filtered, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = filtered


def api_boundary(function: _Function) -> _Function:
    """Make exceptions leave `function` with the user's frames alone."""

    @functools.wraps(function)
    @for_caller
    def filtered(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_library_frames(error)
            raise

    return filtered  # type: ignore[return-value]
