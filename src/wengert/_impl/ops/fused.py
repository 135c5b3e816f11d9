"""A product and a sum in one step, and polynomials that are made of such steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.elementwise import add, mul, multiply_add_p
from wengert._impl.ops.families import FLOAT, elementwise
from wengert._impl.ops.scalars import scalar_like, to_array


def _one_rounding(x: float, y: float, z: float, is_single: bool) -> float:
    if not (math.isfinite(x) and math.isfinite(y) and x and y):
        return x * y + z
    if not math.isfinite(z):
        return z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        nearest = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    # An odd last bit can't be mistaken for a tie by the rounding to float32 that follows.
    if is_single and nearest != exact and nearest / math.ulp(nearest) % 2 == 0:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


def _fma_numpy(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(_one_rounding, 4, 1)(x, y, z, x.itemsize == 4), x.dtype)


fma_p = elementwise(
    "fma",
    FLOAT,
    _fma_numpy,
    lambda t, r, x, y, z: mul(t, y),
    lambda t, r, x, y, z: mul(x, t),
    lambda t, r, x, y, z: t,
    eager_compile_size=16,
)


def fma(a: Any, b: Any, c: Any) -> Array:
    """Elementwise `a * b + c`, rounded once, in float32 or float64."""
    a, b, c = to_array(a), to_array(b), to_array(c)
    if a.aval.kind == "f" and a.dtype.itemsize < 4:
        message = f"fma supports float32 and float64, got {a.dtype}. `fmuladd` takes any float."
        raise NotImplementedError(at_user_line(message))
    return fma_p.bind(a, b, c)


def fmuladd(a: Any, b: Any, c: Any) -> Array:
    """Elementwise `a * b + c`, rounded once or twice as the processor prefers."""
    return multiply_add_p.bind(to_array(a), to_array(b), to_array(c))


def polynomial(x: Any, coeffs: Sequence[Any], *, unroll: int | None = None) -> Array:
    """`coeffs[0] + coeffs[1] x + ...` by Horner's rule. `unroll` is a hint."""
    if unroll is not None and unroll < 1:
        raise ValueError(at_user_line(f"unroll must be positive, got {unroll}."))
    x = to_array(x)
    terms = [scalar_like(x, c) if type(c) in (int, float, complex) else to_array(c) for c in coeffs]
    if len(terms) < 2:
        return add(full_like(x, 0), terms[0]) if terms else full_like(x, 0)
    total: Array = terms.pop()
    for term in reversed(terms):
        total = fmuladd(total, x, term) if x.aval.kind == FLOAT else add(mul(total, x), term)
    return total
