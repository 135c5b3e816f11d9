"""What Python code needs of the operating system. Each system has a file with the same names."""

import sys

if sys.platform == "win32":
    from wengert._impl.base.system import windows as host
else:
    from wengert._impl.base.system import posix as host

__all__ = ["host"]
