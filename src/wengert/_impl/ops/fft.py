"""Discrete Fourier transforms: matrix products for small ones, and `scipy.fft` for the rest."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.core.array import ArrayLike, as_array, from_numpy
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.ops.broadcasting import zeros_like_aval
from wengert._impl.ops.convert import convert
from wengert._impl.ops.dot import dot_general
from wengert._impl.ops.elementwise import add, complex_p, conj, imag, mul, real, sub
from wengert._impl.ops.foreign import HostFunction, foreign_call
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.ops.shape import reshape
from wengert._impl.ops.slicing import pad, slice_in_dim
from wengert._impl.transforms.batching import move_axis
from wengert._impl.transforms.jvp import deflinear

_DIRECT_LENGTH = 32  # up to here, one product with the whole matrix, however large the batch
_LARGEST_PRIME = 128
_STAGED_SIZE = 4096  # up to this many elements, several stages cost less than a call to Python
_THREADED_SIZE = 1 << 18


class FftType(enum.IntEnum):
    """The kinds of transform."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Any:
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
    if config.num_threads.value:
        return int(config.num_threads.value)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _numpy_rule(x: np.ndarray, *, fft_type: FftType, fft_lengths: Shape) -> np.ndarray:
    import scipy.fft

    if x.size == 0 or 0 in fft_lengths:
        result = _shape_rule(shaped(x.shape, x.dtype), fft_type=fft_type, fft_lengths=fft_lengths)
        return np.zeros(result.shape, result.dtype)
    workers = _thread_count() if x.size >= _THREADED_SIZE else 1
    if len(fft_lengths) == 1:
        return getattr(scipy.fft, fft_type.name.lower())(x, fft_lengths[0], workers=workers)
    return getattr(scipy.fft, fft_type.name.lower() + "n")(x, fft_lengths, workers=workers)


@lru_cache(maxsize=256)
def _on_host(fft_type: FftType, fft_lengths: Shape) -> HostFunction:
    """One object for each transform, so that the compiler can merge equal calls."""
    return HostFunction(
        lambda x: [_numpy_rule(x, fft_type=fft_type, fft_lengths=fft_lengths)], borrows=True
    )


def _radices(length: int) -> list[int]:
    """Factors of `length`: few, and small where they can be."""
    divisors = [d for d in range(2, math.isqrt(length) + 1) if length % d == 0]
    if length <= _DIRECT_LENGTH or not divisors:
        return [length]
    radix = max([d for d in divisors if d <= 16], default=divisors[0])
    return [radix, *_radices(length // radix)]


def _roots(rows: int, columns: int, order: int, sign: int, like: Any, rank: int = 2) -> list[Any]:
    """The two parts of exp(sign 2 pi i j k / order) at [j, k]."""
    turns = np.outer(np.arange(rows), np.arange(columns)).reshape(
        (1,) * (rank - 2) + (rows, columns)
    )
    roots = np.exp(sign * 2j * np.pi / order * (turns % order))
    roots = np.where(4 * turns % order == 0, np.round(roots), roots)
    return [from_numpy(part, like.dtype) for part in (roots.real, roots.imag)]


def _complex_product(product: Any, x: Sequence[Any], y: Sequence[Any]) -> list[Any]:
    """Multiply values that are lists of parts. `x` may be a real part alone."""
    parts = [product(x[0], y[0]), product(x[0], y[1])]
    if len(x) == 1:
        return parts
    return [sub(parts[0], product(x[1], y[1])), add(parts[1], product(x[1], y[0]))]


def _transform_axis(parts: list[Any], axis: int, sign: int) -> list[Any]:
    """Transform one axis, by Cooley and Tukey's method, and move it to the end."""
    shape = parts[0].shape
    length, radix = shape[axis], _radices(shape[axis])[0]
    rest = length // radix
    if rest > 1:
        parts = [reshape(x, (*shape[:axis], radix, rest, *shape[axis + 1 :])) for x in parts]
    contract = lambda x, matrix: dot_general(x, matrix, (((axis,), (0,)), ((), ())))
    parts = _complex_product(contract, parts, _roots(radix, radix, radix, sign, parts[0]))
    if rest == 1:
        return parts
    twiddles = _roots(rest, radix, length, sign, parts[0], parts[0].ndim)
    parts = _complex_product(mul, parts, [move_axis(x, -2, axis) for x in twiddles])
    result_shape = (*shape[:axis], *shape[axis + 1 :], length)
    return [reshape(move_axis(x, -1, -2), result_shape) for x in _transform_axis(parts, axis, sign)]


def _bin_counts(length: int) -> np.ndarray:
    """How many bins of the whole spectrum each bin of the half stands for."""
    bins = np.arange(length // 2 + 1)
    return np.where((bins == 0) | (2 * bins == length), 1.0, 2.0)


def _scale_bins(x: Any, factors: np.ndarray) -> Any:
    return mul(x, from_numpy(factors.reshape((1,) * (x.ndim - 1) + (-1,)), x.dtype))


def _decomposition(x: Any, *, fft_type: FftType, fft_lengths: Shape) -> Any:
    result = _shape_rule(x.aval, fft_type=fft_type, fft_lengths=fft_lengths)
    if result.size == 0:
        return zeros_like_aval(result)
    if max(fft_lengths) > _DIRECT_LENGTH and (
        max(x.size, result.size) > _STAGED_SIZE
        or max(radix for length in fft_lengths for radix in _radices(length)) > _LARGEST_PRIME
    ):
        return foreign_call(_on_host(fft_type, fft_lengths), [x], [result])[0]
    parts = [x] if fft_type is FftType.RFFT else [real(x), imag(x)]
    is_inverse, length = fft_type in (FftType.IFFT, FftType.IRFFT), fft_lengths[-1]
    if is_inverse:
        counts = _bin_counts(length) if fft_type is FftType.IRFFT else np.ones(1)
        padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1], 0)]
        parts = [_scale_bins(part, counts / math.prod(fft_lengths)) for part in parts]
        parts = [pad(part, scalar_like(part, 0), padding) for part in parts]
    for _ in fft_lengths:
        parts = _transform_axis(parts, x.ndim - len(fft_lengths), 1 if is_inverse else -1)
    if fft_type is FftType.IRFFT:
        return parts[0]
    return complex_p.bind(*(slice_in_dim(part, 0, result.shape[-1], axis=-1) for part in parts))


def _transpose(cotangent: Any, x: Any, *, fft_type: FftType, fft_lengths: Shape) -> list[Any]:
    size, counts = math.prod(fft_lengths), _bin_counts(fft_lengths[-1])
    if cotangent.size == 0:
        return [None]
    if fft_type is FftType.RFFT:
        return [fft(_scale_bins(conj(cotangent), size / counts), FftType.IRFFT, fft_lengths)]
    if fft_type is FftType.IRFFT:
        return [_scale_bins(conj(fft(cotangent, FftType.RFFT, fft_lengths)), counts / size)]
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
