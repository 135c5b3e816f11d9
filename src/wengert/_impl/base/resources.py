"""The cores and the memory that this process may use, within its cgroups (versions 1 and 2)."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from wengert._impl.base.system import host

_MEMBERSHIP, _MOUNT, _MEMINFO = "/proc/self/cgroup", "/sys/fs/cgroup", "/proc/meminfo"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "PJRT_NPROC", "NPROC")


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _fields(*path: str) -> dict[str, int]:
    """The numbers of a file whose lines each start with a name and a number."""
    rows = (line.split() for line in _read(*path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _cgroups(controller: str) -> Iterator[tuple[str, int]]:
    """The folder and the version of each of this process's cgroups, and of their ancestors."""
    for line in _read(_MEMBERSHIP).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        root, version = (os.path.join(_MOUNT, controller), 1) if controllers else (_MOUNT, 2)
        parts = [part for part in group.split("/") if part]
        for depth in range(len(parts) + 1):
            yield os.path.join(root, *parts[:depth]), version


def _cpu_quotas() -> Iterator[float]:
    for folder, version in _cgroups("cpu"):
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(ValueError):
            quota, period = map(int, " ".join(_read(folder, name) for name in files).split())
            if quota > 0 and period > 0:
                yield quota / period


def available_cores() -> int:
    """The cores that this process may use, given its affinity and its cgroups' CPU quotas."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return max(1, min([cores, *map(math.ceil, _cpu_quotas())]))


def requested_threads() -> int | None:
    """The least number of threads that the variables of OpenMP and of JAX ask for, if any does."""
    flags = os.environ.get("XLA_FLAGS", "")
    counts = [os.environ.get(x, "").split(",")[0].strip() for x in _THREAD_VARIABLES]
    counts += re.findall(r"intra_op_parallelism_threads=(\d+)", flags)[-1:]
    counts += ["1"] * bool(re.search(r"xla_cpu_multi_thread_eigen=(?i:false|0)", flags))
    return min((int(x) for x in counts if x.isdecimal() and int(x)), default=None)


def _memory_limits() -> Iterator[tuple[int, str, int]]:
    for folder, version in _cgroups("memory"):
        text = _read(folder, "memory.max" if version == 2 else "memory.limit_in_bytes").strip()
        if text.isdigit():
            yield int(text), folder, version


def total_memory() -> int:
    """The most bytes that this process could have."""
    return min([host.physical_memory(), *(limit for limit, _, _ in _memory_limits())])


def free_memory() -> int:
    """How many more bytes the system says that it can have now. Cached files count as free."""
    system, amounts = _fields(_MEMINFO), [total_memory(), host.available_memory()]
    if "MemAvailable:" in system:
        amounts.append(1024 * (system["MemAvailable:"] + system.get("SwapFree:", 0)))
    for limit, folder, version in _memory_limits():
        used = _read(folder, "memory.current" if version == 2 else "memory.usage_in_bytes")
        counts, prefix = _fields(folder, "memory.stat"), "" if version == 2 else "total_"
        cached = sum(counts.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
        amounts.append(limit - int(used or 0) + cached)
    return min(amounts)
