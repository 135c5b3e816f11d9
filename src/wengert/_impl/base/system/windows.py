"""Windows."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from functools import cache

assert sys.platform == "win32"

_kernel, _security = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
_OWNER_AND_ACCESS_LIST, _TOKEN_USER, _OWN_TOKEN = 5, 1, ctypes.c_void_p(-4)
# In SDDL: the system, administrators, the local administrator, and two ways to say the owner
_TRUSTED = {"SY", "BA", "LA", "CO", "OW"}
_READING, _READING_BITS = "(FR|FX|GR|GX|RC|CC|SW|LO|WP)*", 0xA01200A9
_RUNTIME = """malloc realloc free _aligned_malloc _aligned_free signal memcpy memmove memset
fmod fmodf fma fmaf floor floorf ceil ceilf trunc truncf rint rintf nearbyint nearbyintf"""


def can_run_native_code() -> bool:
    return "AMD64" in sys.version


def _memory_status() -> list[int]:
    """The words of a `MEMORYSTATUSEX`, which starts with its size."""
    status = (ctypes.c_uint64 * 8)(64)
    if not _kernel.GlobalMemoryStatusEx(status):
        raise ctypes.WinError()
    return list(status)


def physical_memory() -> int:
    return _memory_status()[1]


def available_memory() -> int:
    return _memory_status()[4]  # what may still be committed


def cache_folder() -> str:
    return os.environ.get("LOCALAPPDATA", "")


def _taken(succeeded: int, text: ctypes.c_wchar_p) -> str:
    """A string that the system has allocated."""
    if not succeeded:
        raise ctypes.WinError()
    value = text.value or ""
    _kernel.LocalFree(text)
    return value


@cache
def _user() -> str:
    user, size, text = (ctypes.c_void_p * 32)(), ctypes.c_uint32(), ctypes.c_wchar_p()
    if not _security.GetTokenInformation(_OWN_TOKEN, _TOKEN_USER, user, 256, ctypes.byref(size)):
        raise ctypes.WinError()
    return _taken(
        _security.ConvertSidToStringSidW(ctypes.c_void_p(user[0]), ctypes.byref(text)), text
    )


def is_private(path: str, descriptor: int | None = None) -> bool:
    """Whether no other user can write there. A file that is open can't be replaced."""
    found, size, text = ctypes.create_string_buffer(4096), ctypes.c_uint32(), ctypes.c_wchar_p()
    if not _security.GetFileSecurityW(
        path, _OWNER_AND_ACCESS_LIST, found, 4096, ctypes.byref(size)
    ):
        raise ctypes.WinError()
    describe = _security.ConvertSecurityDescriptorToStringSecurityDescriptorW
    sddl = _taken(describe(found, 1, _OWNER_AND_ACCESS_LIST, ctypes.byref(text), None), text)
    if not (parts := re.fullmatch(r"O:(.*?)D:[PAIR]*(\(.*\))", sddl)):
        return False
    writers = {parts[1]}
    for kind, _, rights, _, _, who, *_ in (x.split(";") for x in parts[2][1:-1].split(")(")):
        is_number = rights.startswith("0x")
        writes = (
            int(rights, 16) & ~_READING_BITS if is_number else not re.fullmatch(_READING, rights)
        )
        if writes and kind != "D":
            writers.add(who)
    return writers <= {_user(), *_TRUSTED}


def last_change(status: os.stat_result) -> float:
    return max(status.st_ctime, status.st_mtime)  # the former is when the file was made


def new_thread_key() -> int:
    """A slot of thread-local storage that native code can read."""
    if (key := _kernel.FlsAlloc(None)) < 0:
        raise ctypes.WinError()
    return int(key)


def set_for_thread(key: int, word: int) -> None:
    _kernel.FlsSetValue(key, ctypes.c_void_p(word))


@cache
def runtime_symbols() -> dict[str, int]:
    """Those that a search of the process might find in another C runtime than Python's."""
    runtime = ctypes.CDLL("ucrtbase")
    return {x: ctypes.cast(runtime[x], ctypes.c_void_p).value or 0 for x in _RUNTIME.split()}
