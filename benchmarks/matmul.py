"""Matrix products beside NumPy's BLAS, in GFLOP/s: `python benchmarks/matmul.py`.

A shape is `MxKxN`, with `:nt` and the like to say which of A and B are transposed.
For one thread, pass `--serial` and set `OPENBLAS_NUM_THREADS=1`.
"""

import argparse
import ctypes
import time

import numpy as np

from wengert._impl.backends.cpu.engine import load
from wengert._impl.backends.cpu.kernels.matmul import Matrix, matmul
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import F32, F64, I64, PTR

SQUARES = [f"{n}x{n}x{n}:{t}" for n in (256, 512, 1024, 2048) for t in ("nn", "nt", "tn", "tt")]
OTHERS = [
    "128x784x512",
    "784x128x512:tn",
    "128x512x784:nt",
    "128x512x10",
    "1024x32x32",
    "32x1024x32:tn",
    "128x128x32",
    "16x16x16",
    "8192x288x64",
    "27x32768x32:tn",
    "301x257x199",
    "97x1001x333:nt",
]


def best_seconds(run, duration):
    best, deadline = float("inf"), time.perf_counter() + duration
    for _ in range(2):
        run()
    while (start := time.perf_counter()) < deadline or best == float("inf"):
        run()
        best = min(best, time.perf_counter() - start)
    return best


def prepare(shape, dtype, threaded):
    """Our product and NumPy's, each repeated enough to be timed, and the operations in a run."""
    sizes, _, order = shape.partition(":")
    m, k, n = map(int, sizes.split("x"))
    random = np.random.default_rng(0)
    a, b = (
        np.asarray(random.random(size, dtype), order="F" if letter == "t" else "C")
        for size, letter in zip([(m, k), (k, n)], order or "nn")
    )
    c, repeats = np.empty((m, n), dtype), max(1, min(200, 10**7 // (m * n * k)))
    a_strides, b_strides = (tuple(s // x.itemsize for s in x.strides) for x in (a, b))
    module = Module(host_target())
    function = module.function(None, PTR, PTR, PTR, I64)
    left, right, result, count = function.arguments
    with function.loop(0, count):
        element = F32 if dtype == np.float32 else F64
        operands = Matrix(left, a_strides), Matrix(right, b_strides)
        matmul(function, element, m, n, k, *operands, result, n, threaded=threaded)
    module.define(function, "product")
    library = load(module)
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library.address("product"))
    arguments = (a.ctypes.data, b.ctypes.data, c.ctypes.data, repeats)

    def ours(library=library):  # the default keeps the code loaded
        native(*arguments)

    def theirs():
        for _ in range(repeats):
            np.matmul(a, b, out=c)

    return ours, theirs, 2 * m * n * k * repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SQUARES + OTHERS)
    parser.add_argument("--x64", action="store_true")
    parser.add_argument("--serial", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each measurement")
    options = parser.parse_args()
    dtype = np.float64 if options.x64 else np.float32
    cases = [prepare(shape, dtype, not options.serial) for shape in options.shapes]
    # Two pools of spinning threads slow each other, so one side finishes before the other starts.
    rate = lambda case, side: case[2] / best_seconds(case[side], options.seconds) / 1e9
    rounds = [[[rate(case, side) for case in cases] for side in (0, 1)] for _ in range(4)]
    ours, theirs = np.max(rounds, 0)
    print(f"{'shape':20}{'wengert':>9}{'numpy':>9}{'ratio':>7}")
    for shape, x, y in zip(options.shapes, ours, theirs):
        print(f"{shape:20}{x:9.1f}{y:9.1f}{x / y:7.2f}")


if __name__ == "__main__":
    main()
