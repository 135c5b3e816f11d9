"""How soon Ctrl-C acts, and what long use leaves behind: `python benchmarks/endurance.py`."""

import os
import resource
import signal
import threading
import time
from pathlib import Path

import wengert
import wengert.numpy as jnp
from wengert import lax


def interruption():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    spin = lambda x: lax.while_loop(lambda x: x.max() < 2, jnp.sin, x)
    delays = []
    for function, shape in [(spin, ()), (spin, (1 << 22,)), (wengert.vmap(spin), (64, 100))]:
        compiled = wengert.jit(function).lower(jnp.ones(shape)).compile()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            compiled(jnp.ones(shape))
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - 0.3)
    print(f"Ctrl-C stops a loop within {max(delays) * 1e3:.0f} ms")


def report(label):
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = Path("/proc/self/maps").read_text().count("\n")
    print(f"{label}: {pages * resource.getpagesize() >> 20} MiB, {mappings} mappings", flush=True)


def long_use():
    wengert.config.update("jax_enable_compilation_cache", False)
    x, increment = jnp.ones(100), wengert.jit(lambda x: x + 1)
    for i in range(1_000_001):
        increment(x)
        if i in (10, 1_000_000):
            report(f"after {i} calls")
    for i in range(20_001):
        wengert.jit(lambda x, i=i: x + i)(x)
        if i % 5000 == 0:
            report(f"after {i} compiles")


if __name__ == "__main__":
    interruption()
    long_use()
