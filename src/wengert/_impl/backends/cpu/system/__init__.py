"""What generated code needs of the operating system: threads, signals and memory.

`calls` emits the system's own functions. Each system has a file with the same names.
"""

import sys

if sys.platform == "win32":
    from wengert._impl.backends.cpu.system import windows as calls
else:
    from wengert._impl.backends.cpu.system import posix as calls

__all__ = ["calls"]
