"""Discrete Fourier transforms. Eager ones call `scipy.fft`."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.base.resources import available_cores, requested_threads
from wengert._impl.core.array import Array, ArrayLike, as_array
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.ops.broadcasting import zeros_like_aval
from wengert._impl.ops.convert import convert
from wengert._impl.ops.elementwise import complex_p, conj, imag, mul, neg, real
from wengert._impl.ops.fft_lowering import Transform, transform_axis
from wengert._impl.ops.index import axis_iota, where
from wengert._impl.ops.scalars import scalar
from wengert._impl.transforms.batching import move_axis
from wengert._impl.transforms.jvp import deflinear

_THREADED_SIZE = 1 << 18


class FftType(enum.IntEnum):
    """The kinds of transform."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """Transform the last axes of `x`, whose lengths in the signal's domain are `fft_lengths`."""
    if isinstance(fft_type, str):
        if fft_type.upper() not in FftType.__members__:
            raise ValueError(f"Unknown FFT type '{fft_type}'")
        fft_type = FftType[fft_type.upper()]
    elif not isinstance(fft_type, FftType):
        raise TypeError(f"Unknown FFT type value '{fft_type}'")
    x = as_array(x)
    if fft_type is not FftType.RFFT:
        x = convert(x, dtypes.canonicalize_dtype(dtypes.to_complex(x.dtype)))
    elif x.aval.kind == "c":
        raise ValueError("only real valued inputs supported for rfft")
    else:
        x = convert(x, dtypes.canonicalize_dtype(dtypes.to_inexact(x.dtype)))
    if len(fft_lengths) == 0:
        return x
    return fft_p.bind(x, fft_type=fft_type, fft_lengths=tuple(map(int, fft_lengths)))


def _halved(lengths: Shape) -> Shape:
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def _shape_rule(x: ShapedArray, *, fft_type: FftType, fft_lengths: Shape) -> ShapedArray:
    count = len(fft_lengths)
    batch, given = x.shape[:-count], x.shape[-count:]
    expected = _halved(fft_lengths) if fft_type is FftType.IRFFT else fft_lengths
    if given != expected and (fft_type is not FftType.IRFFT or fft_lengths[-1] or count > x.ndim):
        raise ValueError(
            f"{fft_type.name} with fft_lengths {fft_lengths} needs an input whose shape ends in "
            f"{expected}, got {x.shape}."
        )
    if fft_type is FftType.RFFT:
        if x.dtype not in (np.float32, np.float64):
            raise ValueError(f"RFFT input must be float32 or float64, got {x.dtype}")
        return shaped(batch + _halved(fft_lengths), dtypes.to_complex(x.dtype))
    dtype = dtypes.real_dtype(x.dtype) if fft_type is FftType.IRFFT else x.dtype
    return shaped(batch + fft_lengths, dtype)


def _thread_count() -> int:
    cores = available_cores()
    return config.num_threads.value or min(requested_threads() or cores, cores)


def _numpy_rule(x: np.ndarray, *, fft_type: FftType, fft_lengths: Shape) -> np.ndarray:
    import scipy.fft

    if x.size == 0 or 0 in fft_lengths:
        result = _shape_rule(shaped(x.shape, x.dtype), fft_type=fft_type, fft_lengths=fft_lengths)
        return np.zeros(result.shape, result.dtype)
    workers = _thread_count() if x.size >= _THREADED_SIZE else 1
    if len(fft_lengths) == 1:
        return getattr(scipy.fft, fft_type.name.lower())(x, fft_lengths[0], workers=workers)
    return getattr(scipy.fft, fft_type.name.lower() + "n")(x, fft_lengths, workers=workers)


def _scale_bins(x: Any, length: int, single: float, paired: float) -> Any:
    """Scale half of a spectrum. Most of its bins stand for a pair, but the ends for themselves."""
    dtype = dtypes.real_dtype(x.dtype)
    bins = axis_iota(x.shape[-1], x.ndim - 1, x.ndim, np.dtype(np.int32))
    is_single = (bins == 0) | (bins == (0 if length % 2 else length // 2))
    return mul(x, convert(where(is_single, scalar(single, dtype), scalar(paired, dtype)), x.dtype))


def _decomposition(x: Any, *, fft_type: FftType, fft_lengths: Shape) -> Any:
    result = _shape_rule(x.aval, fft_type=fft_type, fft_lengths=fft_lengths)
    if result.size == 0:
        return zeros_like_aval(result)
    parts = [x] if fft_type is FftType.RFFT else [real(x), imag(x)]
    sign = -1 if fft_type in (FftType.FFT, FftType.RFFT) else 1
    stages = [
        (axis, Transform(sign, length, result.shape[axis]))
        for axis, length in enumerate(fft_lengths, x.ndim - len(fft_lengths))
    ]
    share = 1 / math.prod(fft_lengths)
    if fft_type is FftType.IFFT:
        parts = [mul(part, scalar(share, part.dtype)) for part in parts]
    if (
        fft_type is FftType.IRFFT
    ):  # the real part of an inverse is that of the conjugate's transform
        parts = [
            _scale_bins(y, fft_lengths[-1], share, 2 * share) for y in (parts[0], neg(parts[1]))
        ]
        stages = [(axis, own._replace(sign=-1)) for axis, own in stages]
        stages[-1] = x.ndim - 1, stages[-1][1]._replace(is_real=True)
    for axis, transform in stages[::sign]:  # the last axis is the one that may be halved
        parts = transform_axis(parts, axis, transform)
    return parts[0] if fft_type is FftType.IRFFT else complex_p.bind(*parts)


def _transpose(cotangent: Any, x: Any, *, fft_type: FftType, fft_lengths: Shape) -> list[Any]:
    size, length = math.prod(fft_lengths), fft_lengths[-1]
    if cotangent.size == 0:
        return [None]
    if fft_type is FftType.RFFT:
        return [
            fft(_scale_bins(conj(cotangent), length, size, size / 2), FftType.IRFFT, fft_lengths)
        ]
    if fft_type is FftType.IRFFT:
        return [
            _scale_bins(conj(fft(cotangent, FftType.RFFT, fft_lengths)), length, 1 / size, 2 / size)
        ]
    return [fft(cotangent, fft_type, fft_lengths)]


fft_p: Primitive = builtin(
    "fft",
    _shape_rule,
    numpy_rule=_numpy_rule,
    decomposition=_decomposition,
    batch=lambda operands, axes, **params: (
        fft_p.bind(move_axis(operands[0], axes[0], 0), **params),
        0,
    ),
)
deflinear(fft_p, _transpose)
