"""The Threefry-2x32 hash with 20 rounds, and the generator that is built on it.

Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import config
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.eager import EAGER
from wengert._impl.core.primitive import builtin
from wengert._impl.core.sizes import assume_at_most
from wengert._impl.core.trace import state
from wengert._impl.ops.bitwise import (
    bitcast_convert_type,
    bitwise_or,
    bitwise_xor,
    shift_left,
    shift_right_logical,
)
from wengert._impl.ops.broadcasting import iota_p
from wengert._impl.ops.convert import bitcast_convert_type_p, convert
from wengert._impl.ops.elementwise import add
from wengert._impl.ops.families import align_batches, common_shape
from wengert._impl.ops.keys import U32, U64, PRNGImpl, join_words, split_words
from wengert._impl.ops.scalars import scalar, to_array
from wengert._impl.ops.shape import expand_dims, reshape, unstack
from wengert._impl.ops.slicing import concatenate, pad, slice_in_dim
from wengert._impl.transforms.tangents import zero_tangent

# Five groups of four rounds, each followed by an injection of the key.
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24)) * 2 + ((13, 15, 26, 6),)
PARITY = 0x1BD11BDA
_MASK = 0xFFFFFFFF
_HANDFUL = 8  # blocks up to which Python's integers beat a hundred NumPy calls


def _hash_integers(k0: int, k1: int, x0: int, x1: int) -> tuple[int, int]:
    k2 = k0 ^ k1 ^ PARITY
    x0, x1 = x0 + k0, (x1 + k1) & _MASK
    for group, rotations in enumerate(ROTATIONS, 1):
        for r in rotations:
            x0 += x1
            x1 = ((x1 << r | x1 >> 32 - r) ^ x0) & _MASK
        k0, k1, k2 = k1, k2, k0
        x0, x1 = x0 + k0, (x1 + k1 + group) & _MASK
    return x0 & _MASK, x1


def threefry_numpy(*operands: np.ndarray) -> Sequence[np.ndarray]:
    blocks = np.broadcast(*operands)
    if blocks.size <= _HANDFUL:
        words = np.array([_hash_integers(*map(int, block)) for block in blocks], U32).reshape(-1, 2)
        return words[:, 0].reshape(blocks.shape), words[:, 1].reshape(blocks.shape)
    k0, k1, first, second = operands
    k2 = k0 ^ k1 ^ PARITY
    x0, x1, carried = (np.empty(blocks.shape, U32) for _ in range(3))
    np.add(first, k0, x0)
    np.add(second, k1, x1)
    for group, rotations in enumerate(ROTATIONS, 1):
        for r in rotations:
            x0 += x1
            np.right_shift(x1, 32 - r, carried)
            x1 <<= r
            x1 |= carried
            x1 ^= x0
        k0, k1, k2 = k1, k2, k0
        x0 += k0
        x1 += k1 + group
    return x0, x1


def _threefry_decomposition(k0: Any, k1: Any, x0: Any, x1: Any) -> list[Any]:
    k2 = bitwise_xor(bitwise_xor(k0, k1), scalar(PARITY, U32))
    x0, x1 = add(x0, k0), add(x1, k1)
    for group, rotations in enumerate(ROTATIONS, 1):
        for r in rotations:
            x0 = add(x0, x1)
            carried = shift_right_logical(x1, scalar(32 - r, U32))
            x1 = bitwise_xor(bitwise_or(shift_left(x1, scalar(r, U32)), carried), x0)
        k0, k1, k2 = k1, k2, k0
        x0, x1 = add(x0, k0), add(x1, add(k1, scalar(group, U32)))
    return [x0, x1]


def _threefry_shape(*avals: ShapedArray) -> list[ShapedArray]:
    if len(avals) != 4 or any(aval.dtype != U32 for aval in avals):
        raise TypeError(f"threefry2x32 takes four uint32 arrays, got {list(map(str, avals))}.")
    return [shaped(common_shape("threefry2x32", avals), U32)] * 2


def _threefry_batch(operands: Sequence[Any], axes: Sequence[Any]) -> tuple[Any, list[int]]:
    aligned, axis = align_batches(operands, axes)
    return threefry2x32_p.bind(*aligned), [axis, axis]


def _threefry_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, list[Any]]:
    results = threefry2x32_p.bind(*primals)
    return results, list(map(zero_tangent, results))


threefry2x32_p = builtin(
    "threefry2x32",
    _threefry_shape,
    multiple_results=True,
    numpy_rule=threefry_numpy,
    decomposition=_threefry_decomposition,
    batch=_threefry_batch,
    jvp=_threefry_jvp,
    eager_compile_size=1 << 16,
)

# The generator's functions take one key, typed or raw, and return keys of the same form.


def _words_of(key: Any) -> Sequence[Any]:
    return split_words(key) if key.aval.kind == "k" else unstack(key, 0)


def _raw_keys(first: Any, second: Any) -> Any:
    return concatenate([expand_dims(first, (-1,)), expand_dims(second, (-1,))], first.ndim)


def _keys_like(key: Any, first: Any, second: Any) -> Any:
    if key.aval.kind == "k":
        return bitcast_convert_type_p.bind(join_words(first, second), new_dtype=key.dtype)
    return _raw_keys(first, second)


def _is_evaluated(*arrays: Any) -> bool:
    return state.trace is EAGER and all(
        type(x) is ConcreteArray and x.aval.partition is None for x in arrays
    )


def _derive_now(key: Any, counters: Sequence[int], shape: Shape) -> ConcreteArray:
    """The keys that a few counters hash to, in one step: eager loops split a key at every turn."""
    k0, k1 = key.storage.reshape(-1).view(U32).tolist()
    words = np.array([_hash_integers(k0, k1, 0, counter) for counter in counters], U32)
    data = words.view(key.storage.dtype).reshape(shape + key.shape)
    return ConcreteArray(shaped(data.shape, key.dtype), data)


def positions(shape: Shape) -> tuple[Any, Any]:
    """The high and low words of each element's row-major position."""
    size = math.prod(shape)
    is_short = assume_at_most(size, _MASK)
    flat = iota_p.bind(dtype=U32 if is_short else U64, shape=(size,), dimension=0)
    counter = reshape(flat, shape)
    low, high = (counter, scalar(0, U32)) if is_short else split_words(counter)
    return high, low


def hash_positions(key: Any, shape: Shape) -> Sequence[Any]:
    """The two words of the hash of each element's position."""
    counter = positions(shape)
    return threefry2x32_p.bind(*_words_of(key), *counter)


def threefry_2x32(keypair: Any, count: Any) -> Any:
    """Hash a uint32 array under a pair of uint32 words, pairing its first half with its second."""
    count = to_array(count)
    words = map(to_array, keypair) if isinstance(keypair, tuple | list) else None
    k0, k1 = words or _words_of(to_array(keypair))
    flat = pad(reshape(count, (count.size,)), scalar(0, count.dtype), [(0, count.size % 2, 0)])
    hashed = threefry2x32_p.bind(k0, k1, *unstack(reshape(flat, (2, flat.size // 2)), 0))
    return reshape(slice_in_dim(concatenate(hashed, 0), 0, count.size), count.shape)


def _older_stream(key: Any, count: int) -> Any:
    """The first `count` words of the stream that `jax_threefry_partitionable=False` selects."""
    if count >= _MASK:
        raise NotImplementedError("Drawing 2**32 words needs jax_threefry_partitionable=True.")
    return threefry_2x32(key, iota_p.bind(dtype=U32, shape=(count,), dimension=0))


def threefry_seed(seed: Any) -> Any:
    """The raw key of an integer scalar: its high word, then its low one."""
    if seed.dtype.itemsize == 8:
        low, high = split_words(seed)
        return _raw_keys(high, low)
    return _raw_keys(scalar(0, U32), convert(seed, U32))


def threefry_split(key: Any, shape: Shape) -> Any:
    size = math.prod(shape)
    if not config.threefry_partitionable.value:
        return _keys_like(key, *unstack(reshape(_older_stream(key, 2 * size), (*shape, 2)), -1))
    if _is_evaluated(key) and 0 < size <= _HANDFUL:
        return _derive_now(key, range(size), shape)
    return _keys_like(key, *hash_positions(key, shape))


def threefry_fold_in(key: Any, data: Any) -> Any:
    data = convert(data, U32)
    if _is_evaluated(key, data):
        return _derive_now(key, [int(data.storage)], ())
    return _keys_like(key, *threefry2x32_p.bind(*_words_of(key), scalar(0, U32), data))


def threefry_random_bits(key: Any, bit_width: int, shape: Shape) -> Any:
    dtype = np.dtype(f"u{bit_width // 8}")
    if config.threefry_partitionable.value:
        first, second = hash_positions(key, shape)
        if bit_width == 64:
            return join_words(second, first)
        return convert(bitwise_xor(first, second), dtype)
    size = math.prod(shape)
    words = _older_stream(key, -(-size * bit_width // 32))
    if bit_width == 64:
        high, low = unstack(reshape(words, (2, *shape)), 0)
        return join_words(low, high)
    pieces = bitcast_convert_type(words, dtype)
    return reshape(slice_in_dim(reshape(pieces, (pieces.size,)), 0, size), shape)


THREEFRY = PRNGImpl(
    (2,),
    threefry_seed,
    threefry_split,
    threefry_random_bits,
    threefry_fold_in,
    "threefry2x32",
    "fry",
)
