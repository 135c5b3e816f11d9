"""Times Pallas kernels, a call from C, and the first result of a saved executable.

    python benchmarks/deployment.py

It needs JAX and a C compiler.
"""

import ctypes
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert.experimental import pallas
from wengert.experimental.serialize_executable import serialize

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import pallas_kernels as kernels  # noqa: E402

normal = lambda *shape: np.random.default_rng(0).standard_normal(shape, np.float32)
seconds = lambda f, number=1: min(timeit.repeat(f, number=number, repeat=9)) / number


def attention(q, k, v):
    return wengert.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v


def time_pallas():
    import jax
    from jax.experimental import pallas as theirs

    print(f"{'Pallas':12}{'ms':>8}{'jit, ms':>10}{'JAX, ms':>10}")
    for kernel, plain, args in [
        (kernels.product, jnp.matmul, normal(2, 1024, 1024)),
        (kernels.softmax, wengert.nn.softmax, [normal(4096, 1024)]),
        (kernels.attention, attention, normal(3, 8, 1024, 64)),
    ]:
        sides = [(wengert, functools.partial(kernel, wengert, pallas)), (wengert, plain)]
        times, results = [], []
        for package, f in [*sides, (jax, functools.partial(kernel, jax, theirs))]:
            call = functools.partial(package.jit(f), *package.device_put(list(args)))
            results.append(np.asarray(call()))
            times.append(1e3 * seconds(lambda call=call: call().block_until_ready()))
        np.testing.assert_allclose(results[0], results[2], rtol=1e-3, atol=1e-3)
        print(f"{kernel.__name__:12}{times[0]:8.2f}{times[1]:10.2f}{times[2]:10.2f}")


REPEAT = """
#include "model.h"
void repeat(int count, const void *const *inputs, void *const *outputs) {
    while (count--) step(inputs, outputs);
}
"""


def network(x, w):
    return jnp.tanh(jnp.tanh(x @ w) @ w.T) @ w


def time_c(folder):
    print(f"\n{'a network':12}{'C, us':>8}{'Python, us':>12}{'object, KB':>12}")
    for size, count in [(8, 10_000), (512, 10)]:
        arrays, function = list(normal(3, size, size)), wengert.jit(network)
        wengert.deploy.write_library(folder / "model", {"step": function.lower(*arrays[:2])})
        (folder / "repeat.c").write_text(REPEAT)
        link = [
            "cc",
            "-shared",
            "-fPIC",
            "repeat.c",
            "model.o",
            "-lm",
            "-lpthread",
            "-o",
            f"{size}.so",
        ]
        subprocess.run(link, cwd=folder, check=True)
        table = (ctypes.c_void_p * 3)(*(x.ctypes.data for x in arrays))
        repeat = ctypes.CDLL(folder / f"{size}.so").repeat
        from_c = seconds(functools.partial(repeat, count, table, ctypes.byref(table, 16))) / count
        from_python = seconds(functools.partial(function, *map(jnp.array, arrays[:2])), count)
        kilobytes = (folder / "model.o").stat().st_size / 1000
        print(f"{size:<12}{from_c * 1e6:8.2f}{from_python * 1e6:12.2f}{kilobytes:12.0f}")


LOAD = """
import pickle, sys, numpy
from wengert.experimental.serialize_executable import deserialize_and_load
saved, args = pickle.load(open(sys.argv[1], "rb"))
deserialize_and_load(*saved)(*args)
"""


def time_loading(folder):
    args = list(normal(2, 256, 256))
    saved = serialize(
        wengert.jit(wengert.grad(lambda *a: network(*a).sum())).lower(*args).compile()
    )
    (folder / "saved").write_bytes(pickle.dumps((saved, args)))
    environment = os.environ | {"WENGERT_CACHE_DIR": "off", "PYTHONDONTWRITEBYTECODE": ""}
    times = {LOAD: [], "import numpy, llvmlite.binding": []}
    for code in list(times) * 7:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code, folder / "saved"], env=environment, check=True)
        times[code].append(time.perf_counter() - start)
    loading, importing = map(min, times.values())
    print(
        f"\nA saved executable's first result takes {loading - importing:.3f} s beyond the imports."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        time_c(Path(name))
        time_loading(Path(name))
    time_pallas()
