"""Measure the error of the compiled elementary functions, and print it as a Markdown table.

    python benchmarks/accuracy.py [--samples N] [FUNCTION ...]

Arguments are drawn from every binade and around each function's awkward points. NumPy or SciPy, in
a wider type where there is one, picks out the results that look worst; those and a random
selection are then measured against mpmath. Set WENGERT_CPU to measure another instruction set.
"""

import argparse
import ctypes

import mpmath as mp
import numpy as np
from scipy import special

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.math import elementwise
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I64, PTR

mp.mp.prec = 120
LANES = 16
MEASURED = 500


def in_float64(function):
    return lambda x: function(x.astype(np.float64))


FUNCTIONS = {
    "sqrt": (np.sqrt, mp.sqrt),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "pow": (np.power, mp.power),
    "exp": (np.exp, mp.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mp.expm1),
    "log": (np.log, mp.log),
    "log1p": (np.log1p, mp.log1p),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), mp.sigmoid),
    "sinh": (np.sinh, mp.sinh),
    "cosh": (np.cosh, mp.cosh),
    "tanh": (np.tanh, mp.tanh),
    "asinh": (np.arcsinh, mp.asinh),
    "acosh": (np.arccosh, mp.acosh),
    "atanh": (np.arctanh, mp.atanh),
    "sin": (np.sin, mp.sin),
    "cos": (np.cos, mp.cos),
    "tan": (np.tan, mp.tan),
    "asin": (np.arcsin, mp.asin),
    "acos": (np.arccos, mp.acos),
    "atan": (np.arctan, mp.atan),
    "atan2": (np.arctan2, mp.atan2),
    "erf": (in_float64(special.erf), mp.erf),
    "erfc": (in_float64(special.erfc), lambda x: mp.erfc(max(-50, min(x, 50)))),
    "erf_inv": (in_float64(special.erfinv), mp.erfinv),
}


def run(name, arguments):
    dtype, module = arguments[0].dtype, Module(host_target())
    function = module.function(None, I64, *[PTR] * (len(arguments) + 1))
    count, *pointers = function.arguments
    type = elementwise.register_type(dtype).vector(LANES)
    with function.loop(0, count, LANES) as index:
        target, *sources = [function.offset(pointer, index, type) for pointer in pointers]
        operands = [function.load(type, source) for source in sources]
        function.store(elementwise.emit(name, operands, dtype, dtype), target)
    module.define(function, "kernel")
    library, result = engine.load(module), np.empty_like(arguments[0])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
    kernel = signature(library.address("kernel"))
    kernel(len(result), *[x.ctypes.data for x in [result, *arguments]])
    return result


def draw(rng, dtype, count):
    """Numbers of either sign: from every binade, of ordinary size, near 1 and near k pi / 2."""
    info, size = np.finfo(dtype), count // 8
    parts = [
        2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-6, size),
        2.0 ** rng.uniform(-30, 45, size),
        rng.uniform(0, 1, size),
        rng.uniform(0, 3, size),
        rng.uniform(0, 30, size),
        rng.uniform(0, info.maxexp * 1.1, size),
        1 + rng.choice([-1, 1], size) * 2.0 ** rng.uniform(-info.nmant - 1, 0, size),
        np.round(2.0 ** rng.uniform(0, info.nmant - 3, size)) * (np.pi / 2),
    ]
    return (rng.permutation(np.concatenate(parts)) * rng.choice([-1, 1], count)).astype(dtype)


def largest_error(name, dtype, count):
    """The largest error in units in the last place."""
    rng, (screen, exact) = np.random.default_rng(0), FUNCTIONS[name]
    arguments = [draw(rng, dtype, count) for _ in range(2 if name in ("pow", "atan2") else 1)]
    result = run(name, arguments)
    wider = np.float64 if dtype == np.float32 else np.longdouble
    wide = screen(*[x.astype(wider) for x in arguments])
    rounded = wide.astype(dtype)
    finite = np.isfinite(rounded)
    if not np.array_equal(result[~finite], rounded[~finite], equal_nan=True):
        return np.inf
    spacing = np.spacing(abs(rounded))
    (usable,) = np.nonzero(finite & (rounded != 0) | finite & (result != 0))
    suspects = usable[np.argsort((abs(result - wide) / spacing)[usable])[-MEASURED:]]
    errors = [
        abs(exact(*[mp.mpf(float(x[i])) for x in arguments]) - float(result[i])) / float(spacing[i])
        for i in [*suspects, *usable[:MEASURED]]
    ]
    return np.max(np.array(errors, dtype=float))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=list(FUNCTIONS))
    parser.add_argument("--samples", type=int, default=2**20)
    options = parser.parse_args()
    count = -(-options.samples // LANES) * LANES
    print(f"Largest error found in {count:,} arguments, in ulp, on {host_target().cpu}.\n")
    print("| function | float32 | float64 |\n| --- | --- | --- |")
    for name in options.functions:
        with np.errstate(all="ignore"):
            errors = [largest_error(name, dtype, count) for dtype in (np.float32, np.float64)]
        print(f"| `{name}` | {errors[0]:.2f} | {errors[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
