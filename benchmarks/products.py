"""Products against the machine: one row against its bandwidth, and large ones against its FMAs.

Each is timed in turn with the limit that it is held to, on all threads, and the best times count.
"""

import ctypes
import time
from functools import partial

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert._impl.backends.cpu.engine import load
from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import F32, I64, PTR

TASKS, TOTALS = 256, 12


def multiplying(count):
    """A function that does `count` multiply-adds of float32, in registers."""
    module = Module(host_target())
    vector, task = F32.vector(module.target.vector_bytes // 4), module.function(None, PTR, I64)
    factor = task.load(vector, task.arguments[0])
    totals = [task.variable(factor + i) for i in range(TOTALS)]
    with task.loop(0, count // (TASKS * TOTALS * vector.lanes)):
        for total in totals:
            total.value = task.multiply_add(total.value, factor, factor)
    task.store(sum(total.value for total in totals) * 0, task.arguments[0] + 64)
    main = module.function(None, PTR)
    parallel_for(main, main.address_of(module.define(task)), main.arguments[0], TASKS)
    module.define(main, "run")
    library, memory = load(module), np.full(32, 0.5, np.float32)
    return lambda: ctypes.CFUNCTYPE(None, ctypes.c_int64)(library.address("run"))(
        memory.ctypes.data
    )


def best_in_turn(*calls):
    best = [float("inf")] * len(calls)
    for _ in range(12):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def main():
    normal = lambda *shape: jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))
    layouts = {"x @ w": wengert.jit(jnp.matmul), "x @ w.T": wengert.jit(lambda x, w: x @ w.T)}
    x, w = normal(1, 8192), normal(8192, 8192)
    for name, product in layouts.items():
        ours, limit = best_in_turn(partial(product, x, w), partial(wengert.jit(jnp.sum), w))
        print(f"one row, {name:8}{w.nbytes / ours / 1e9:6.0f} GB/s, {limit / ours:.0%} of a sum's")
    x, w = normal(2048, 2048), normal(2048, 2048)
    for name, product in layouts.items():
        ours, limit = best_in_turn(partial(product, x, w), multiplying(2048**3))
        rate = 2 * 2048**3 / ours / 1e9
        print(f"2048 rows, {name:8}{rate:4.0f} GFLOP/s, {limit / ours:.0%} of the peak")


if __name__ == "__main__":
    main()
