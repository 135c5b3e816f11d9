"""What code generation needs to know about the processor."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


# What `WENGERT_CPU` may name, to generate code for less than the host offers.
_LEVELS = {
    "x86-64": "+sse2",
    "x86-64-v3": "+sse2,+sse4.1,+avx,+avx2,+fma,+f16c,+bmi2",
}


@cache
def host_target() -> Target:
    """The processor that runs this process."""
    from llvmlite import binding

    triple, cpu = binding.get_process_triple(), os.environ.get("WENGERT_CPU")
    if cpu is None:
        cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    elif cpu in _LEVELS and triple.startswith("x86_64"):
        features = _LEVELS[cpu]
    else:
        raise ValueError(f"WENGERT_CPU is {cpu!r}; on x86-64 it may be one of {list(_LEVELS)}")
    enabled = features.split(",")
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, features, 16, 32, True)
    if "+avx512vl" in enabled:
        return Target(triple, cpu, features, 64, 32, True)
    return Target(triple, cpu, features, 32 if "+avx2" in enabled else 16, 16, "+fma" in enabled)
