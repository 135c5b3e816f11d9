"""Uniform bits, floats, integers and signs, from which all other samples are made."""

from __future__ import annotations

from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert import lax
from wengert._impl.base import config, dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core.avals import Shape
from wengert._impl.library.random.draws import draw_unit, exact, straight
from wengert._impl.library.random.keys import generator_of, random_bits, subkeys
from wengert._impl.numpy.placement import place
from wengert._impl.numpy.promotion import NDArray, ensure_array, ensure_arrays
from wengert._impl.ops.convert import convert
from wengert._impl.ops.scalars import scalar
from wengert._impl.ops.threefry import THREEFRY, hash_positions
from wengert.random._keys import check_key, check_shape
from wengert.random._sampling import check_choice, check_dtype, result_shape, sample, with_rank

# JAX's integers are kept while their remainder misplaces under 2**-8 of the probability.
_BIAS_BITS = 8


@exact
def _bits(key: NDArray, shape: Shape, dtype: Any) -> NDArray:
    return convert(random_bits(key, 8 * dtype.itemsize, shape), dtype)


def draw_streams(key: NDArray, shape: Shape, dtype: Any, count: int) -> list[NDArray]:
    """Independent arrays of bits. One hash by Threefry has two words, so it serves two of them."""
    if count == 1:
        return [_bits(key, shape, dtype)]
    is_paired = generator_of(key) is THREEFRY and config.threefry_partitionable.value
    if not is_paired or dtype.itemsize > 4:
        return [_bits(own, shape, dtype) for own in subkeys(key, count)]
    keys = [key] if count == 2 else subkeys(key, count // 2)
    return [convert(word, dtype) for own in keys for word in hash_positions(own, shape)]


def bits(
    key: Any,
    shape: Any = (),
    dtype: Any = None,
    *,
    num_streams: int | None = None,
    out_sharding: Any = None,
    order: str | None = None,
) -> Any:
    """Uniform unsigned integers, over the whole range of `dtype`.

    With `num_streams` of 1, 2 or 4, a tuple of that many independent arrays. `order="unordered"`
    is a hint.
    """
    key, dtype = check_key("bits", key), check_dtype("bits", dtype, "u")
    check_choice("bits", "order", order, None, "unordered")
    check_choice("bits", "num_streams", num_streams, None, 1, 2, 4)
    streams = draw_streams(key, check_shape("bits", shape), dtype, num_streams or 1)
    placed = tuple([place(x, None, out_sharding) for x in streams])
    return placed if num_streams else placed[0]


@straight
def _stretched(key: NDArray, shape: Shape, dtype: Any, low: NDArray, high: NDArray) -> NDArray:
    return lax.max(low, lax.add(lax.mul(draw_unit(key, shape, dtype), lax.sub(high, low)), low))


@straight
def _between(key: NDArray, shape: Shape, dtype: Any, low: NDArray, high: NDArray) -> NDArray:
    """`_stretched`, where the width may overflow and the largest samples may round up to `high`."""
    fixed = lax.stop_gradient(high)
    scale = lax.select(lax.is_finite(fixed - low), scalar(1, dtype), scalar(2, dtype))
    start = low / scale
    x = (draw_unit(key, shape, dtype) * (high / scale - start) + start) * scale
    gap = jnp.where(lax.is_finite(fixed), fixed - lax.nextafter(fixed, lax.stop_gradient(low)), 0)
    return lax.max(low, lax.select(x >= high, jnp.broadcast_to(high - gap, shape), x))


def _is_plain(low: Any, high: Any) -> bool:
    """Whether these are numbers for which `_stretched` is right, even in half precision."""
    is_known = isinstance(low, int | float) and isinstance(high, int | float)
    return is_known and 2**-10 < high < 2**14 and (low == 0 or -(2**14) < low <= -high)


def uniform(
    key: Any,
    shape: Any = (),
    dtype: Any = None,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    *,
    out_sharding: Any = None,
) -> NDArray:
    """Uniform floats in [minval, maxval)."""
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return sample(draw_unit, key, shape, dtype, out_sharding, name="uniform")
    recipe = _stretched if _is_plain(minval, maxval) else _between
    return sample(recipe, key, shape, dtype, out_sharding, minval, maxval, name="uniform")


def _redrawn(upper: NDArray, place: NDArray, span: NDArray, spare: NDArray) -> NDArray:
    """`span * (upper + place / spare) / 2**width`: a fraction with more digits than one word."""
    fraction = convert(place, np.dtype(np.float32)) / convert(spare, np.dtype(np.float32))
    extra = lax.min(convert(fraction * convert(span, fraction.dtype), span.dtype), span - 1)
    return lax.mulhi(upper, span) + convert(upper * span + extra < extra, span.dtype)


@exact
def _integers(
    key: NDArray, shape: Shape, dtype: Any, low: Any, span: Any, weight: Any, spare: Any
) -> NDArray:
    """`low + (upper * weight + lower) % span`, for two draws. None stands for zero.

    A wide span has no weight. The `spare` largest words, which don't fill a span, would then favour
    its start, and are drawn again.
    """
    width = 8 * span.dtype.itemsize
    upper_key, lower_key = subkeys(key)
    lower = random_bits(lower_key, width, shape)
    offset = lax.rem(lower, span)
    if weight is not None or spare is not None:
        upper = random_bits(upper_key, width, shape)
    if weight is not None:
        offset = lax.rem(lax.add(lax.mul(lax.rem(upper, span), weight), offset), span)
    if spare is not None:
        redrawn = _redrawn(upper, ~lower, span, lax.max(spare, scalar(1, spare.dtype)))
        offset = lax.select(~lower < spare, redrawn, offset)
    return convert(lax.add(low, convert(offset, low.dtype)), dtype)


def _known_range(minval: int, maxval: int, dtype: Any, wide: np.dtype) -> tuple[Any, ...]:
    """The last four arguments of `_integers`, for bounds that are Python integers."""
    info, unsigned = dtypes.iinfo(dtype), np.dtype(f"u{wide.itemsize}")
    modulus = 1 << 8 * wide.itemsize
    low = min(max(minval, int(info.min)), int(info.max))
    span = max(min(maxval, int(info.max) + 1) - low, 1)
    weight = ((1 << 4 * wide.itemsize) % span) ** 2 % modulus % span
    # A span of the whole range wraps to zero, and a remainder by zero is the dividend.
    span_array = scalar(span % modulus, unsigned)
    spare = modulus % span
    is_biased = min(spare, span - spare) >= modulus >> _BIAS_BITS
    return (
        scalar(low, wide),
        span_array,
        scalar(weight, unsigned) if weight else None,
        scalar(spare, unsigned) if is_biased else None,
    )


def _traced_range(minval: Any, maxval: Any, dtype: Any, wide: np.dtype) -> tuple[Any, ...]:
    """The last four arguments of `_integers`, for bounds that are arrays."""
    info, unsigned = dtypes.iinfo(dtype), np.dtype(f"u{wide.itemsize}")

    def clipped(bound: NDArray) -> tuple[NDArray, NDArray]:
        if bound.aval.kind not in "iu":
            bound = convert(bound, dtypes.default_int())
        own = dtypes.iinfo(bound.dtype)
        least = scalar(max(int(info.min), int(own.min)), bound.dtype)
        most = scalar(min(int(info.max), int(own.max)), bound.dtype)
        return convert(lax.clamp(least, bound, most), wide), lax.gt(bound, most)

    (low, _), (high, is_beyond) = clipped(minval), clipped(maxval)
    span = lax.add(convert(lax.sub(high, low), unsigned), convert(is_beyond, unsigned))
    span = lax.select_n(lax.gt(high, low), scalar(1, unsigned), span)
    root = lax.rem(scalar(1 << 4 * wide.itemsize, unsigned), span)
    spare = lax.rem(-span, span)
    is_biased = lax.min(spare, span - spare) >= scalar(
        1 << 8 * wide.itemsize - _BIAS_BITS, unsigned
    )
    return low, span, lax.rem(lax.mul(root, root), span), spare * convert(is_biased, unsigned)


def randint(
    key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None, *, out_sharding: Any = None
) -> NDArray:
    """Uniform integers in [minval, maxval), or `minval` where that range is empty.

    A range whose length is not a power of two has the slight bias of a remainder: under 0.4%
    of the probability is misplaced.
    """
    key = check_key("randint", key)
    dtype = dtypes.check_user_dtype(int if dtype is None else dtype, "randint")
    if dtypes.kind(dtype) not in "iu":
        raise TypeError(at_user_line(f"randint only accepts integer dtypes, got {dtype}."))
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int32)
    if isinstance(minval, int | np.integer) and isinstance(maxval, int | np.integer):
        shape = check_shape("randint", shape)
        extent = _known_range(int(minval), int(maxval), dtype, wide)
    else:
        low, high = ensure_arrays("randint", minval, maxval)
        shape = result_shape("randint", shape, low.shape, high.shape)
        extent = _traced_range(with_rank(low, len(shape)), with_rank(high, len(shape)), dtype, wide)
    return place(_integers(key, shape, dtype, *extent), None, out_sharding)


@straight
def _bernoulli(key: NDArray, shape: Shape, p: NDArray, mode: str) -> NDArray:
    if mode == "low":
        return lax.lt(draw_unit(key, shape, p.dtype), p)
    coarse, fine = draw_unit(key, (2, *shape), p.dtype)
    return fine * float(dtypes.finfo(p.dtype).eps) < p - coarse


def bernoulli(
    key: Any, p: Any = 0.5, shape: Any = None, mode: str = "low", *, out_sharding: Any = None
) -> NDArray:
    """Booleans that are true with probability `p`. Mode "high" resolves much smaller ones."""
    key, p = check_key("bernoulli", key), ensure_array("bernoulli", p)
    if mode not in ("low", "high"):
        raise ValueError(at_user_line(f"bernoulli got mode={mode!r}, expected 'high' or 'low'."))
    if p.aval.kind != "f":
        raise TypeError(
            at_user_line(f"bernoulli probability `p` must have a floating dtype, got {p.dtype}.")
        )
    shape = result_shape("bernoulli", shape, p.shape)
    return place(_bernoulli(key, shape, with_rank(p, len(shape)), mode), None, out_sharding)


@straight
def draw_signs(key: NDArray, shape: Shape, dtype: Any) -> NDArray:
    is_positive = draw_unit(key, shape, dtypes.default_float()) < 0.5
    return jnp.where(is_positive, scalar(1, dtype), scalar(-1, dtype))


def rademacher(
    key: Any, shape: Any = (), dtype: Any = None, *, out_sharding: Any = None
) -> NDArray:
    """Values of -1 and 1, with equal probability."""
    key, dtype = check_key("rademacher", key), check_dtype("rademacher", dtype, "iufc")
    return place(draw_signs(key, check_shape("rademacher", shape), dtype), None, out_sharding)
