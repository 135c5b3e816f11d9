"""Rounding floats to a narrower format while keeping their dtype."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array
from wengert._impl.core.primitive import Primitive
from wengert._impl.ops import elementwise as ops
from wengert._impl.ops.families import FLOAT, elementwise
from wengert._impl.ops.scalars import scalar, scalar_like


def _reduce_precision(x: Any, *, exponent_bits: int, mantissa_bits: int) -> Any:
    own = dtypes.finfo(x.dtype)
    wide = ops.convert(x, np.dtype(np.float64 if x.dtype.itemsize == 8 else np.float32))
    result, unsigned = wide, np.dtype(f"u{wide.dtype.itemsize}")
    if mantissa_bits < own.nmant:
        # Adding just under half of the last place that is kept, and that bit, rounds ties to even.
        dropped = np.finfo(wide.dtype).nmant - mantissa_bits
        bits = ops.bitcast_convert_type(wide, unsigned)
        last = ops.shift_right_logical(bits, scalar(dropped, unsigned))
        bias = ops.add(
            ops.bitwise_and(last, scalar(1, unsigned)), scalar(2 ** (dropped - 1) - 1, unsigned)
        )
        bits = ops.bitwise_and(
            ops.add(bits, bias), scalar(-(2**dropped) % 2 ** (8 * unsigned.itemsize), unsigned)
        )
        result = ops.bitcast_convert_type(bits, wide.dtype)
    if exponent_bits < own.nexp:
        size, largest = ops.abs(result), 2 ** (exponent_bits - 1) - 1
        size = ops.select(
            ops.lt(size, scalar_like(size, 2.0 ** (1 - largest))), scalar_like(size, 0), size
        )
        size = ops.select(
            ops.ge(size, scalar_like(size, 2.0 ** (largest + 1))), scalar_like(size, np.inf), size
        )
        result = ops.copysign(size, wide)
    return ops.convert_like(ops.select(ops.ne(wide, wide), wide, result), x)


reduce_precision_p: Primitive = elementwise(
    "reduce_precision",
    FLOAT,
    None,
    lambda t, r, x, **params: reduce_precision_p.bind(t, **params),
    decomposition=_reduce_precision,
    transpose=lambda t, x, **params: [reduce_precision_p.bind(t, **params)],
)


def reduce_precision(operand: Any, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest value of a format with these widths, which has no subnormals."""
    exponent_bits, mantissa_bits = operator.index(exponent_bits), operator.index(mantissa_bits)
    if exponent_bits < 1 or mantissa_bits < 0:
        given = f"got {exponent_bits} and {mantissa_bits}"
        message = f"reduce_precision needs exponent_bits >= 1 and mantissa_bits >= 0, {given}."
        raise ValueError(at_user_line(message))
    return reduce_precision_p.bind(
        operand, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits
    )
