"""The scalar operations of the loop IR. A back end has an emitter for each.

A cost is roughly in additions. An elementwise primitive whose name is here is native.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.base import dtypes

TRANSCENDENTAL = {
    "sqrt": 8,
    "rsqrt": 8,
    "cbrt": 45,
    "pow": 70,
    "exp": 14,
    "exp2": 12,
    "expm1": 19,
    "logistic": 20,
    "tanh": 18,
    "sinh": 30,
    "cosh": 24,
    "log": 16,
    "log1p": 20,
    "asinh": 50,
    "acosh": 45,
    "atanh": 40,
    "sin": 22,
    "cos": 22,
    "tan": 30,
    "asin": 28,
    "acos": 30,
    "atan": 26,
    "atan2": 36,
    "erf": 25,
    "erfc": 45,
    "erf_inv": 32,
}
COSTS = TRANSCENDENTAL | {
    "add": 1,
    "sub": 1,
    "mul": 1,
    "div": 6,
    "rem": 16,
    "multiply_add": 1,
    "fma": 1,
    "neg": 1,
    "abs": 1,
    "sign": 3,
    "max": 2,
    "min": 2,
    "floor": 1,
    "ceil": 1,
    "round_even": 1,
    "round_away": 3,
    "copysign": 1,
    "is_finite": 2,
    "and": 1,
    "or": 1,
    "xor": 1,
    "not": 1,
    "shift_left": 1,
    "shift_right_logical": 1,
    "shift_right_arithmetic": 1,
    "population_count": 4,
    "clz": 4,
    "mulhi": 4,
    "eq": 1,
    "ne": 1,
    "lt": 1,
    "le": 1,
    "gt": 1,
    "ge": 1,
    "select": 1,
    "convert": 2,
    "bitcast": 0,
    "nextafter": 12,
    # The two words of one hash, which are found together.
    "threefry_first": 40,
    "threefry_second": 40,
}


def identity_element(operation: str, dtype: np.dtype) -> Any:
    """The number that `operation` leaves every other unchanged by."""
    if operation in ("add", "or", "xor"):
        return 0
    if operation == "mul":
        return 1
    if dtype.kind == "b":
        return operation != "max"
    if dtypes.kind(dtype) in "iu":
        limits = dtypes.iinfo(dtype)
        return {"max": limits.min, "min": limits.max, "and": limits.min and -1 or limits.max}[
            operation
        ]
    return -np.inf if operation == "max" else np.inf


def python_numbers(array: np.ndarray) -> list[Any]:
    """The elements of stored data, as the numbers that registers hold."""
    flat = array.reshape(-1)
    if flat.dtype.type is np.void:
        return [int.from_bytes(item.tobytes(), "little") for item in flat]
    return flat.tolist()
