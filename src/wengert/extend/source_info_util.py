"""Where in the user's code an operation came from."""

from wengert._impl.base.source import Source as SourceInfo, register_exclusion
from wengert._impl.core.trace import current_source as current

__all__ = ["SourceInfo", "current", "register_exclusion", "summarize"]


def summarize(source_info: SourceInfo) -> str:
    """The file, line and function."""
    return str(source_info)
