"""Linux and macOS."""

from __future__ import annotations

import ctypes
import os
import sys

assert sys.platform != "win32"


def can_run_native_code() -> bool:
    return sys.platform in ("linux", "darwin") and os.uname().machine in (
        "x86_64",
        "aarch64",
        "arm64",
    )


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """A bound. Linux says more in its files."""
    return physical_memory()


def cache_folder() -> str:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default)


def is_private(path: str, descriptor: int | None = None) -> bool:
    """Whether no other user can write there. `descriptor` has it open."""
    status = os.stat(path if descriptor is None else descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def last_change(status: os.stat_result) -> float:
    return status.st_ctime


def new_thread_key() -> int:
    """A slot of thread-local storage that native code can read."""
    key = ctypes.c_uint64()
    if error := ctypes.CDLL(None).pthread_key_create(ctypes.byref(key), None):
        raise OSError(error, os.strerror(error))
    return key.value


def set_for_thread(key: int, word: int) -> None:
    ctypes.CDLL(None).pthread_setspecific(ctypes.c_void_p(key), ctypes.c_void_p(word))


def runtime_symbols() -> dict[str, int]:
    """Those that a search of the process might find in the wrong library."""
    return {}
