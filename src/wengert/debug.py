"""Looking at the values inside transformed and compiled code."""

from wengert._impl.api.debugger import breakpoint
from wengert._impl.api.debugging import (
    debug_callback as callback,
    debug_log as log,
    debug_print as print,
)
from wengert._impl.api.describing import (
    inspect_array_sharding,
    visualize_array_sharding,
    visualize_sharding,
)

__all__ = [
    "breakpoint",
    "callback",
    "log",
    "inspect_array_sharding",
    "print",
    "visualize_array_sharding",
    "visualize_sharding",
]
