"""Starting and stopping a profile, and annotating it."""

from __future__ import annotations

import functools
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wengert._impl.api.jit import living_functions
from wengert._impl.api.profiling.perfetto import trace_file
from wengert._impl.api.profiling.recording import Recording
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import Source, function_name
from wengert._impl.runtime import executable

_session: Recording | None = None
_files: list[Path] = []  # which `stop_trace` writes
_lock = threading.Lock()


def _new_directory(log_dir: Any) -> Path:
    stem = Path(log_dir).absolute() / "plugins" / "profile" / time.strftime("%Y_%m_%d_%H_%M_%S")
    directory, attempt = stem, 1
    while True:
        try:
            directory.mkdir(parents=True)
            return directory
        except FileExistsError:
            if not directory.exists():
                raise
            attempt += 1
            directory = stem.with_name(f"{stem.name}_{attempt}")


def _drop_fast_paths() -> None:
    for function in list(living_functions):
        function.drop_fast_paths()


def record(recording: Recording | None) -> None:
    """Send what happens from now on to `recording`, or with None, to nothing."""
    global _session
    _session, Source.keeps_callers = recording, recording is not None
    executable.kernel_listeners[:] = [recording.add_call] if recording else []
    _drop_fast_paths()


def start_trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> None:
    """Start recording kernels and annotations, for `stop_trace` to write under `log_dir`.

    `create_perfetto_trace` adds a copy of the file, named `perfetto_trace.json.gz`.
    """
    if create_perfetto_link or profiler_options is not None:
        raise NotImplementedError(
            "create_perfetto_link and profiler_options are not supported. Open the trace file "
            "that is written under log_dir in Perfetto."
        )
    with _lock:
        if _session is not None:
            raise RuntimeError("Profile has already been started. Only one can run at a time.")
        directory = _new_directory(log_dir)
        names = [f"{platform.node() or 'host'}.trace.json.gz", "perfetto_trace.json.gz"]
        _files[:] = [directory / name for name in names[: 1 + bool(create_perfetto_trace)]]
        record(Recording())


def stop_trace() -> None:
    """Stop recording, and write `log_dir/plugins/profile/TIME/HOST.trace.json.gz`."""
    with _lock:
        if _session is None or not _files:
            raise RuntimeError("No profile started: call start_trace first.")
        recording, paths = _session, _files[:]
        _files.clear()
        record(None)
    content = trace_file(recording)
    for path in paths:
        path.write_bytes(content)


@contextmanager
def trace(
    log_dir: os.PathLike[str] | str,
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: Any = None,
) -> Iterator[None]:
    """A context that runs between `start_trace` and `stop_trace`."""
    start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield
    finally:
        stop_trace()


class TraceAnnotation:
    """A context that shows in the trace under `name`, with the keywords as its details."""

    _category = "annotation"

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._details = name, kwargs
        self._starts: list[int] = []

    def set_metadata(self, **kwargs: Any) -> None:
        """Add details."""
        self._details = self._details | kwargs

    @staticmethod
    def is_enabled() -> bool:
        """Whether a trace is being recorded."""
        return _session is not None

    def __enter__(self) -> TraceAnnotation:
        self._starts.append(time.perf_counter_ns())
        return self

    def __exit__(self, *exception: Any) -> None:
        start, session = self._starts.pop(), _session
        if session is not None:
            session.add_span(self._category, self._name, start, self._details)


class StepTraceAnnotation(TraceAnnotation):
    """A `TraceAnnotation` for one step of a training loop. Give it `step_num`."""

    _category = "step"


@for_user
def annotate_function(
    func: Callable[..., Any], name: str | None = None, **decorator_kwargs: Any
) -> Callable[..., Any]:
    """Make each call of `func` a `TraceAnnotation`."""
    label = name or getattr(func, "__qualname__", None) or function_name(func)

    @functools.wraps(func)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(label, **decorator_kwargs):
            return func(*args, **kwargs)

    return annotated
