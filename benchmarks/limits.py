"""How close wengert comes to what the machine allows: start-up, bandwidth, threads and scaling.

python limits.py
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert import lax

FIRST_GRADIENT = (
    "import wengert, wengert.numpy as jnp\n"
    "wengert.jit(wengert.grad(lambda x: jnp.sin(x).sum()))(jnp.ones(3))"
)


def best_times(*calls):
    """The calls take turns, so that a busy spell of the machine falls on all alike."""
    return np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(25)], 0)


def best_time(function, *args):
    return best_times(lambda: function(*args))[0]


def process(code, cache):
    # Bytecode is written, as it is when a package is installed.
    environment = os.environ | {"WENGERT_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", f"{code}\nimport os; os._exit(0)"]  # shutdown isn't timed
    return lambda: subprocess.run(command, env=environment, check=True)


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        ours = (process(FIRST_GRADIENT, cache) for cache in ("off", folder))
        floor, *times = best_times(process("import numpy, llvmlite.binding", "off"), *ours)
    cold, warm = times - floor
    print(
        f"start-up: importing NumPy and llvmlite takes {floor * 1e3:.0f} ms; the first gradient "
        f"takes {cold * 1e3:.0f} ms more with no cache, and {warm * 1e3:.0f} with a warm one"
    )


def bandwidth():
    data = np.ones(1 << 26, np.float32)
    threads, target = len(os.sched_getaffinity(0)), data.copy()
    halves = np.array_split(target, threads), np.array_split(data, threads)
    with ThreadPoolExecutor(threads) as pool:
        copying = best_time(lambda: list(pool.map(np.copyto, *halves)))
    ours = best_time(wengert.jit(lambda x: x * 2 + 1), jnp.asarray(data))
    moved = 2 * data.nbytes / 1e9
    print(
        f"streaming 256 MB: {moved / ours:.1f} GB/s, which is {copying / ours:.0%} of memcpy "
        f"on {threads} threads ({moved / copying:.1f} GB/s)"
    )


def on_threads(count, function, x):
    wengert.config.update("wengert_num_threads", count)
    for _ in range(5):
        function(x)


def threads():
    x = jnp.linspace(0, 1, 1 << 20).reshape(1024, 1024)
    for name, function in [
        ("transcendentals", lambda x: jnp.exp(jnp.sin(jnp.tanh(x))) + jnp.log1p(x)),
        ("matmul", lambda x: x @ x),
        ("sort", lambda x: jnp.sort(jnp.sin(x * 1e5))),
    ]:
        one, two = best_times(*(partial(on_threads, n, wengert.jit(function), x) for n in (1, 2)))
        print(f"two threads over one, {name}: {one / two:.2f}")
    wengert.config.update("wengert_num_threads", None)


def recurrence(xs):
    return lax.scan(lambda h, x: (jnp.tanh(h + x),) * 2, xs[0], xs)[1].sum()


def scaling():
    weights = jnp.ones((512, 512)) / 512
    for name, function in [
        ("elementwise", wengert.nn.gelu),
        ("softmax gradient", wengert.grad(lambda x: (wengert.nn.softmax(x) * x).sum())),
        ("layer gradient", wengert.grad(lambda x: jnp.tanh(x @ weights).sum())),
        ("scan gradient", wengert.grad(recurrence)),
    ]:
        times, sizes = [], []
        for rows in (8192, 81920):
            x = jnp.asarray(np.random.default_rng(0).standard_normal((rows, 512), np.float32))
            program = wengert.jit(function).lower(x).compile()
            times.append(best_time(program, x))
            sizes.append(program.memory_analysis().temp_size_in_bytes + 2 * x.nbytes)
        print(
            f"ten times the size, {name}: time x{times[1] / times[0]:.1f}, "
            f"memory x{sizes[1] / sizes[0]:.1f}"
        )


if __name__ == "__main__":
    for measure in (start_up, bandwidth, threads, scaling):
        measure()
        time.sleep(0.1)  # the pool's workers go to sleep
