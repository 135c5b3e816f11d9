"""Which frames tracebacks show."""

from types import FrameType

from wengert._impl.base.source import (
    UnfilteredStackTrace,
    api_boundary,
    is_library_file,
    register_exclusion,
)
from wengert._impl.base.source import excluded_paths as _exclude_paths

__all__ = [
    "UnfilteredStackTrace",
    "_exclude_paths",
    "api_boundary",
    "include_frame",
    "register_exclusion",
]


def include_frame(f: FrameType) -> bool:
    """Whether the frame is the user's, rather than library code."""
    return not is_library_file(f.f_code.co_filename)
