"""Separable resampling: along each axis, a sample is a weighted sum of the pixels near it.

Pixel `i` covers the interval from `i` to `i + 1`, and is sampled at its centre.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.base import config, dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.avals import Shape, canonicalize_shape
from wengert._impl.core.eager import fused_when_large
from wengert._impl.core.trace import Tracer
from wengert._impl.numpy.axes import canonical_axes
from wengert._impl.numpy.promotion import NDArray, ensure_array, promote_dtypes_inexact
from wengert._impl.ops.precision import Precision


class ResizeMethod(enum.Enum):
    """How the pixels near a sample are weighted."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        if s not in _METHOD_NAMES:
            raise ValueError(f'Unknown resize method "{s}": expected one of {list(_METHOD_NAMES)}.')
        return _METHOD_NAMES[s]


_METHOD_NAMES = {
    "nearest": ResizeMethod.NEAREST,
    **dict.fromkeys(["linear", "bilinear", "trilinear", "triangle"], ResizeMethod.LINEAR),
    **dict.fromkeys(["cubic", "bicubic", "tricubic"], ResizeMethod.CUBIC),
    **dict.fromkeys(["cubic-pytorch", "bicubic-pytorch"], ResizeMethod.CUBIC_PYTORCH),
    "lanczos3": ResizeMethod.LANCZOS3,
    "lanczos5": ResizeMethod.LANCZOS5,
    "area": ResizeMethod.AREA,
}


def _cubic(a: float, distance: Any) -> NDArray:
    """The kernel of Keys (1981), "Cubic convolution interpolation for digital image processing"."""
    inner = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    outer = a * (distance - 1) * (distance - 2) ** 2
    return jnp.where(distance < 1, inner, jnp.where(distance < 2, outer, 0))


def _lanczos(radius: int, distance: Any) -> NDArray:
    return jnp.where(distance < radius, jnp.sinc(distance) * jnp.sinc(distance / radius), 0)


_KERNELS: dict[ResizeMethod, Any] = {
    ResizeMethod.LINEAR: lambda distance: jnp.maximum(1 - distance, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: functools.partial(_cubic, -0.5),
    ResizeMethod.CUBIC_PYTORCH: functools.partial(_cubic, -0.5),
}
_RADII = dict.fromkeys(_KERNELS, 2) | {
    ResizeMethod.LINEAR: 1,
    ResizeMethod.LANCZOS3: 3,
    ResizeMethod.LANCZOS5: 5,
}
_MOST_UNROLLED = 12  # taps


def _edge_padded_cubic(pixels: Any, size: int, samples: Any) -> Any:
    """PyTorch's bicubic weights: four taps, of which those beyond the image fall on its edge."""
    taps = [jnp.floor(samples - 0.5) + offset for offset in (-0.5, 0.5, 1.5, 2.5)]
    return sum(
        jnp.where(jnp.clip(tap, 0.5, size - 0.5) == pixels, _cubic(-0.75, abs(samples - tap)), 0)
        for tap in taps
    )


def _count_taps(size: int, scale: Any, method: ResizeMethod, antialias: bool) -> int:
    """How many pixels a sample may need. All of them, if that depends on a traced scale."""
    if not antialias and method is not ResizeMethod.AREA:
        return min(2 * _RADII[method], size)
    if isinstance(scale, Tracer) or not 1 / size < abs(float(scale)) < math.inf:
        return size
    footprint = 1 / float(scale)
    if method is ResizeMethod.AREA:
        return min(math.ceil(abs(footprint) + 1), size)
    return min(math.ceil(2 * _RADII[method] * max(footprint, 1)), size)


def _weights(
    size: int, count: int, scale: Any, shift: Any, method: ResizeMethod, antialias: bool
) -> tuple[NDArray, NDArray]:
    """For each of `count` samples, a column of the pixels that it reads, and their shares."""
    with config.numpy_dtype_promotion("standard"):
        dtype = jnp.promote_types(jnp.result_type(scale, shift), jnp.float32)
    footprint, taps = 1 / scale, _count_taps(size, scale, method, antialias)
    samples = (jnp.arange(count, dtype=dtype)[None] + 0.5 - shift) * footprint
    places = jnp.arange(taps, dtype=np.int32)[:, None]
    if taps < size:
        places += jnp.clip(jnp.floor(samples + (1 - taps) / 2), 0, size - taps).astype(np.int32)
    return places, _shares(places.astype(dtype) + 0.5, size, samples, footprint, method, antialias)


def _shares(
    pixels: Any, size: int, samples: Any, footprint: Any, method: ResizeMethod, antialias: bool
) -> NDArray:
    distance = abs(samples - pixels)
    if method is ResizeMethod.CUBIC_PYTORCH and not antialias:
        return _edge_padded_cubic(pixels, size, samples)
    if method is ResizeMethod.AREA:
        width = abs(footprint)
        weights = jnp.clip((width + 1) / 2 - distance, 0, jnp.minimum(width, 1))
    else:
        weights = _KERNELS[method](distance / jnp.maximum(footprint, 1) if antialias else distance)
    total = weights.sum(0, keepdims=True)
    usable = (samples >= 0) & (samples <= size) & (abs(total) > 1e-4)
    return jnp.where(usable, weights / jnp.where(usable, total, 1), 0)


def _resample(
    image: Any,
    shape: Shape,
    maps: dict[int, tuple[Any, Any]],
    method: ResizeMethod,
    antialias: bool,
    precision: Any,
) -> NDArray:
    (image,) = promote_dtypes_inexact(image)
    # Axes that shrink go first, and near ones go when the image is small: they are gathered from.
    growth = lambda axis: shape[axis] / max(image.shape[axis], 1)
    for axis in sorted(
        maps, key=lambda axis: (growth(axis) > 1, -axis if growth(axis) > 1 else axis)
    ):
        places, weights = _weights(image.shape[axis], shape[axis], *maps[axis], method, antialias)
        if len(places) < image.shape[axis]:
            image = _sum_taps(image, axis, places, weights)
        else:
            product = jnp.tensordot(
                image, weights.astype(image.dtype), (axis, 0), precision=precision
            )
            image = jnp.moveaxis(product, -1, axis)
    return image


@fused_when_large(1 << 16)
def _sum_taps(image: Any, axis: int, places: Any, weights: Any) -> NDArray:
    dtype = image.dtype if image.dtype.itemsize >= 4 else np.float32
    take = lambda places: jnp.take(image, places, axis, mode="clip").astype(dtype)
    trailing = tuple(range(2, image.ndim - axis + 1))
    weights = jnp.expand_dims(weights.astype(dtype), trailing)
    lead = lambda x: jnp.expand_dims(x, tuple(range(axis)))
    if len(places) > _MOST_UNROLLED:
        return (take(places) * lead(weights)).sum(axis).astype(image.dtype)
    terms = (take(own) * lead(weight) for own, weight in zip(places, weights))
    return functools.reduce(operator.add, terms).astype(image.dtype)


def _checked(
    name: str, image: ArrayLike, shape: Sequence[int], method: Any
) -> tuple[Any, Shape, ResizeMethod]:
    image, shape = ensure_array(name, image), canonicalize_shape(shape)
    if len(shape) != image.ndim or any(size < 0 for size in shape):
        raise ValueError(
            f"{name} needs a size for each axis of an image of shape {image.shape}, got {shape}."
        )
    return (
        image,
        shape,
        method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method),
    )


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> NDArray:
    """Resample so that position `x` along `spatial_dims` moves to `x * scale + translation`.

    Samples that come from outside the image are zero.
    """
    image, shape, method = _checked("scale_and_translate", image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ValueError("Nearest neighbor resampling is not supported for scale_and_translate.")
    axes = canonical_axes(spatial_dims, image.ndim)
    scale, translation = promote_dtypes_inexact(jnp.asarray(scale), jnp.asarray(translation))
    if not scale.shape == translation.shape == (len(axes),):
        raise ValueError(
            f"scale and translation need an entry for each of {len(axes)} spatial dimensions, got "
            f"shapes {scale.shape} and {translation.shape}."
        )
    return _resample(
        image, shape, dict(zip(axes, zip(scale, translation))), method, antialias, precision
    )


def _nearest(image: Any, axis: int, count: int) -> NDArray:
    size = image.shape[axis]
    if count % size == 0:
        return jnp.repeat(image, count // size, axis)
    return jnp.take(image, (2 * np.arange(count) + 1) * size // (2 * count), axis, mode="clip")


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> NDArray:
    """Resample an image to a new shape, which lists every axis.

    `method` is "nearest", "linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5" or "area".
    With `antialias`, the kernel widens when the image shrinks.
    """
    image, shape, method = _checked("resize", image, shape, method)
    if not (image.size and math.prod(shape)):
        nearest = method is ResizeMethod.NEAREST
        return jnp.zeros(shape, image.dtype if nearest else dtypes.to_inexact(image.dtype))
    changed = [axis for axis, size in enumerate(image.shape) if size != shape[axis]]
    if method is ResizeMethod.NEAREST:
        for axis in changed:
            image = _nearest(image, axis, shape[axis])
        return image
    maps = {axis: (shape[axis] / image.shape[axis], 0.0) for axis in changed}
    return _resample(image, shape, maps, method, antialias, precision)
