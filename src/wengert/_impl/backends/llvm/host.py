"""Finding out which processor runs this process."""

from __future__ import annotations

import os
from functools import cache

from wengert._impl.backends.llvm.codegen import llvm, process_triple
from wengert._impl.compiler.target import Target

# What `WENGERT_CPU` may name, to generate code for less than the host offers.
LEVELS = {
    "x86-64": "+sse2",
    "x86-64-v3": "+sse2,+sse4.1,+avx,+avx2,+fma,+f16c,+bmi2",
}
# The processors that a library for C may be written for: their architectures and features.
PROCESSORS = {
    **{name: ("x86_64", features) for name, features in LEVELS.items()},
    "x86-64-v4": ("x86_64", f"{LEVELS['x86-64-v3']},+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "aarch64": ("aarch64", "+neon"),
    "neoverse-n1": ("aarch64", "+neon,+dotprod"),
}


def named_target(cpu: str) -> Target:
    """That processor, under this operating system."""
    if cpu not in PROCESSORS:
        raise ValueError(f"cpu is {cpu!r}, but must be None or one of {list(PROCESSORS)}.")
    architecture, features = PROCESSORS[cpu]
    system = process_triple().partition("-")[2]
    return Target.of(f"{architecture}-{system}", "generic" if cpu == "aarch64" else cpu, features)


@cache
def host_target() -> Target:
    triple, cpu = process_triple(), os.environ.get("WENGERT_CPU")
    if cpu is None:
        return Target.of(
            triple, llvm().get_host_cpu_name(), llvm().get_host_cpu_features().flatten()
        )
    if cpu in LEVELS and triple.startswith("x86_64"):
        return Target.of(triple, cpu, LEVELS[cpu])
    raise ValueError(f"WENGERT_CPU is {cpu!r}; on x86-64 it may be one of {list(LEVELS)}")
