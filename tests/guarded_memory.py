"""Arrays beside pages that can't be touched, so that native code can't overrun them unnoticed."""

import ctypes
import mmap
import os

import numpy as np


def guarded(count, dtype, at_end=True):
    """`count` zeros that end, or else start, exactly at a forbidden page."""
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        if os.name == "nt":
            no_access, before = 1, ctypes.byref(ctypes.c_uint32())
            assert ctypes.windll.kernel32.VirtualProtect(address, page, no_access, before)
        else:
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - size if at_end else 0)
    return memory[start : start + size].view(dtype)
