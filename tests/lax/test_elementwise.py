"""The elementwise functions of lax."""

import numpy as np
from optable import bools, complexes, floats, ints, row, table
from scipy import special

from wengert import lax

X, POSITIVE, UNIT, Z = floats(3, 4), floats(5, low=0.2), floats(5, low=-0.9, high=0.9), complexes(5)
BYTES, SHIFTS = ints(9, low=-128, high=128, dtype=np.int8), ints(9, low=0, high=8, dtype=np.int8)
DIVISORS = ints(6, low=1)

ANALYTIC = {
    "neg": (np.negative, X),
    "abs": (np.abs, X),
    "sign": (np.sign, X),
    "square": (np.square, X),
    "reciprocal": (np.reciprocal, POSITIVE),
    "sqrt": (np.sqrt, POSITIVE),
    "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "exp": (np.exp, X),
    "exp2": (np.exp2, X),
    "expm1": (np.expm1, X),
    "log": (np.log, POSITIVE),
    "log1p": (np.log1p, UNIT),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), X),
    "sin": (np.sin, X),
    "cos": (np.cos, X),
    "tan": (np.tan, UNIT),
    "asin": (np.arcsin, UNIT),
    "acos": (np.arccos, UNIT),
    "atan": (np.arctan, X),
    "sinh": (np.sinh, X),
    "cosh": (np.cosh, X),
    "tanh": (np.tanh, X),
    "asinh": (np.arcsinh, X),
    "acosh": (np.arccosh, floats(5, low=1.1)),
    "atanh": (np.arctanh, UNIT),
}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def unsigned(x):
    return x.view(np.uint8)


def leading_zeros(x):
    return 8 - np.ceil(np.log2(unsigned(x) + 1.0)).astype(int)


def round_to_half(x, exponent_bits, mantissa_bits):
    return x.astype(np.float16)


ROWS = [
    *(row(name, reference, x) for name, (reference, x) in ANALYTIC.items()),
    *(row(name, reference, Z) for name, (reference, _) in ANALYTIC.items()),
    *(row(name, reference, floats(3, 1), floats(1, 4)) for name, reference in BINARY.items()),
    *(row(name, reference, complexes(), Z) for name, reference in BINARY.items()),
    *(
        row(name, reference, ints(9, high=-6), ints(9, high=-6))
        for name, reference in COMPARISONS.items()
    ),
    row("min", np.minimum, X, floats()),
    row("div", np.divide, X, floats(1, 4, low=0.5)),
    row("div", np.divide, Z, Z),
    row("div", lambda x, y: np.trunc(x / y).astype(int), ints(6), DIVISORS),
    row("rem", np.fmod, X, floats(3, 1, low=0.5)),
    row("rem", np.fmod, ints(6), DIVISORS),
    row("pow", np.power, POSITIVE, floats(5)),
    row("pow", np.power, Z, Z).within(1e-4),
    row("pow", np.power, floats(5), ints(5, low=0, high=5)),
    *(row("integer_pow", np.power, X, y).within(1e-4) for y in (0, 2, 5, -3)),
    row("cbrt", np.cbrt, X),
    row("atan2", np.arctan2, X, X),
    row("erf", special.erf, X),
    row("erfc", special.erfc, X),
    row("erf_inv", special.erfinv, UNIT),
    row("floor", np.floor, X),
    row("ceil", np.ceil, X),
    row("round", np.round, X),
    row("is_finite", np.isfinite, X),
    row("nextafter", np.nextafter, POSITIVE, UNIT),
    row("clamp", lambda low, x, high: np.clip(x, low, high), floats(high=0), X, floats(3, 4)),
    row("select", np.where, bools(3, 4), X, X),
    row("select_n", lambda i, *xs: np.choose(i, xs), ints(3, 4, low=0, high=3), X, X, X),
    row("real", np.real, Z),
    row("imag", np.imag, Z),
    row("conj", np.conj, Z),
    row("complex", lambda x, y: x + 1j * y, UNIT, floats(low=0)),
    row("convert_element_type", lambda x, dtype: x.astype(dtype), X, complex),
    row("convert_element_type", lambda x, dtype: x.astype(dtype), UNIT, np.int8),
    row("bitcast_convert_type", lambda x, dtype: x[..., None].view(dtype), ints(3), np.uint8),
    row(
        "bitcast_convert_type", lambda x, t: x.view(t)[..., 0], ints(3, 2, dtype=np.int16), np.int32
    ),
    row("reduce_precision", round_to_half, floats(9, low=0.1), 5, 10).without("grad"),
    row("bitwise_and", np.bitwise_and, BYTES, BYTES),
    row("bitwise_or", np.bitwise_or, bools(5), bools(5)),
    row("bitwise_xor", np.bitwise_xor, BYTES, BYTES),
    row("bitwise_not", np.invert, BYTES),
    row("shift_left", np.left_shift, BYTES, SHIFTS),
    row("shift_right_arithmetic", np.right_shift, BYTES, SHIFTS),
    row("shift_right_logical", lambda x, y: (unsigned(x) >> y).astype(np.int8), BYTES, SHIFTS),
    row("population_count", lambda x: np.bitwise_count(unsigned(x)), BYTES),
    row("clz", leading_zeros, BYTES),
    row("mulhi", lambda x, y: x.astype(int) * y >> 8, BYTES, BYTES),
    row("stop_gradient", lambda x: x, [X, ints(2)]).without("grad"),
    row("optimization_barrier", lambda x: x, [X, ints(2), UNIT]),
    row("stage", lambda x: x, X),
]
test_rows, test_sweep = table(lax, ROWS)
