"""Operations on the bits of integers and booleans."""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array
from wengert._impl.ops.convert import bitcast_convert_type_p, convert
from wengert._impl.ops.families import BITS, INTEGER, binary, elementwise, unary
from wengert._impl.ops.scalars import scalar, to_array, widen
from wengert._impl.ops.shape import concatenate, expand_dims, unstack

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def _unsigned(x: np.ndarray) -> np.ndarray:
    bits = x.view(_UNSIGNED[x.itemsize])
    return bits & (2 ** dtypes.itemsize_bits(x.dtype) - 1) if x.dtype.isbuiltin == 2 else bits


def _signed(x: np.ndarray) -> np.ndarray:
    bits = x.view(_SIGNED[x.itemsize])
    if x.dtype.isbuiltin != 2:
        return bits
    spare = 8 - dtypes.itemsize_bits(x.dtype)
    return (bits << spare) >> spare


def _clz(x: np.ndarray) -> np.ndarray:
    smeared, width = _unsigned(x), dtypes.itemsize_bits(x.dtype)
    for step in range((width - 1).bit_length()):
        smeared = smeared | (smeared >> (1 << step))
    return width - np.bitwise_count(smeared)


def _mulhi(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    kind = dtypes.kind(x.dtype)
    if x.itemsize < 8:
        return (x.astype(f"{kind}8") * y.astype(f"{kind}8")) >> dtypes.itemsize_bits(x.dtype)
    a, b, mask = _unsigned(x), _unsigned(y), 0xFFFFFFFF
    middle = (a >> 32) * (b & mask) + (((a & mask) * (b & mask)) >> 32)
    carry = ((a & mask) * (b >> 32) + (middle & mask)) >> 32
    high = (a >> 32) * (b >> 32) + (middle >> 32) + carry
    return high - b * (x < 0) - a * (y < 0)


and_p = elementwise("and", BITS, lambda x, y: widen(x) & widen(y))
or_p = elementwise("or", BITS, lambda x, y: widen(x) | widen(y))
xor_p = elementwise("xor", BITS, lambda x, y: widen(x) ^ widen(y))
not_p = elementwise("not", BITS, lambda x: ~widen(x))
# NumPy, like XLA, shifts everything out when the amount is negative or too large.
shift_left_p = elementwise("shift_left", INTEGER, lambda x, y: widen(x) << widen(y))
shift_right_logical_p = elementwise(
    "shift_right_logical", INTEGER, lambda x, y: _unsigned(x) >> _unsigned(y)
)
shift_right_arithmetic_p = elementwise(
    "shift_right_arithmetic", INTEGER, lambda x, y: _signed(x) >> _signed(y)
)
population_count_p = elementwise(
    "population_count", INTEGER, lambda x: np.bitwise_count(_unsigned(x))
)
clz_p = elementwise("clz", INTEGER, _clz)
mulhi_p = elementwise("mulhi", INTEGER, _mulhi)

bitwise_and = binary(and_p, "Elementwise `x & y`.", "bitwise_and")
bitwise_or = binary(or_p, "Elementwise `x | y`.", "bitwise_or")
bitwise_xor = binary(xor_p, "Elementwise `x ^ y`.", "bitwise_xor")
bitwise_not = unary(not_p, "Elementwise `~x`.", "bitwise_not")
shift_left = binary(shift_left_p, "Elementwise `x << y`.")
shift_right_logical = binary(shift_right_logical_p, "Shift right, filling with zeros.")
shift_right_arithmetic = binary(shift_right_arithmetic_p, "Shift right, copying the top bit.")
population_count = unary(population_count_p, "The number of bits that are set in each element.")
clz = unary(clz_p, "The number of leading zero bits in each element.")
mulhi = binary(mulhi_p, "The upper half of the double-width product of integers.")


def _reinterpret(x: Any, dtype: Any) -> Any:
    if x.dtype == dtype and x.aval.kind in "iu" and not x.weak_type:
        return x
    return bitcast_convert_type_p.bind(x, new_dtype=dtype)


def bitcast_convert_type(operand: Any, new_dtype: Any) -> Array:
    """Read the same bits as another dtype.

    A narrower dtype adds a last axis, with the lowest bits first; a wider one consumes it.
    """
    x, dtype = to_array(operand), dtypes.canonicalize_dtype(new_dtype)
    old, new = dtypes.itemsize_bits(x.dtype), dtypes.itemsize_bits(dtype)
    if old == new or {x.aval.kind, dtypes.kind(dtype)} & set("bc0"):
        return _reinterpret(x, dtype)
    source, target = _UNSIGNED[x.dtype.itemsize], _UNSIGNED[dtype.itemsize]
    if max(old, new) % min(old, new) or (new > old and x.shape[-1:] != (new // old,)):
        raise ValueError(
            at_user_line(
                f"Cannot bitcast {x.aval.str_short()} to {dtype}: one width must divide the other, "
                "and to widen, the last axis must hold exactly the bits of one new element."
            )
        )
    bits = _reinterpret(x, source)
    if new < old:
        bits = expand_dims(bits, (-1,))
        shifted = [shift_right_logical(bits, scalar(n, source)) for n in range(0, old, new)]
        pieces = bitwise_and(concatenate(shifted, x.ndim), scalar(2**new - 1, source))
        return _reinterpret(convert(pieces, target), dtype)
    parts = unstack(convert(bitwise_and(bits, scalar(2**old - 1, source)), target), -1)
    joined = parts[0]
    for i, piece in enumerate(parts[1:], 1):
        joined = bitwise_or(joined, shift_left(piece, scalar(i * old, target)))
    return _reinterpret(joined, dtype)
