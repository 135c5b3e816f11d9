"""Short-time Fourier transforms, and the spectral estimates that average them."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np

import wengert.numpy as jnp
from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy.axes import canonical_axis
from wengert._impl.numpy.promotion import (
    NDArray,
    ensure_array,
    ensure_arrays,
    promote_dtypes_inexact,
)
from wengert._impl.ops.convert import convert_like
from wengert._impl.ops.window import overlap_add, windows

_DEFAULT_SEGMENT = 256
_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _without_line(x: Any) -> NDArray:
    """`x` less its least-squares line along the last axis."""
    size = x.shape[-1]
    x = x - x.mean(-1, keepdims=True)
    if size < 2:
        return x
    time = np.arange(size) - (size - 1) / 2
    ramp = jnp.broadcast_to(jnp.asarray(time / np.linalg.norm(time), x.dtype), x.shape)
    return x - ramp * (x * ramp).sum(-1, keepdims=True)


def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None
) -> NDArray:
    """The data less its mean ("constant"), or less a line between each pair of breakpoints `bp`."""
    if overwrite_data is not None:
        raise NotImplementedError("overwrite_data is not supported, because arrays are immutable.")
    if type not in ("constant", "linear"):
        raise ValueError(f"Trend type must be 'linear' or 'constant', got {type!r}.")
    (x,) = promote_dtypes_inexact(jnp.asarray(data))
    if type == "constant":
        return x - x.mean(axis, keepdims=True)
    x = jnp.moveaxis(x, axis, -1)
    breaks = np.asarray(bp).ravel()
    if ((breaks < 0) | (breaks > x.shape[-1])).any():
        raise ValueError(f"Breakpoints must be between 0 and the length {x.shape[-1]}, got {bp}.")
    pieces = jnp.split(x, sorted(set(breaks.tolist())), -1)
    return convert_like(
        jnp.moveaxis(jnp.concatenate(list(map(_without_line, pieces)), -1), -1, axis), x
    )


def _taper(window: Any, size: int, dtype: Any) -> NDArray:
    """The weights that `window` names or lists."""
    if not isinstance(window, str | tuple):
        weights = jnp.asarray(window, dtype)
        if weights.shape != (size,):
            raise ValueError(
                f"window must be a vector of length nperseg={size}, got shape {weights.shape}."
            )
        return weights
    if window == "hann" and size > 1:
        return jnp.asarray(np.sin(np.pi * np.arange(size) / size) ** 2, dtype)
    from scipy.signal import get_window

    return jnp.asarray(get_window(window, size), dtype)


def _step_and_length(size: int, noverlap: int | None, nfft: int | None) -> tuple[int, int]:
    overlap = size // 2 if noverlap is None else int(noverlap)
    length = size if nfft is None else int(nfft)
    if size < 1:
        raise ValueError(f"nperseg must be a positive integer, got {size}.")
    if overlap >= size:
        raise ValueError(f"noverlap must be less than nperseg, got {overlap} and {size}.")
    if length < size:
        raise ValueError(f"nfft must be greater than or equal to nperseg, got {length} and {size}.")
    return size - overlap, length


class _Framing(NamedTuple):
    """How a signal is cut into segments and transformed."""

    taper: Any
    step: int
    length: int
    onesided: bool

    def frequencies(self, fs: Any) -> NDArray:
        cycles = (np.fft.rfftfreq if self.onesided else np.fft.fftfreq)(self.length)
        return jnp.asarray(cycles, dtypes.real_dtype(self.taper.dtype)) * fs

    def spectra(self, x: Any, trend: Any) -> NDArray:
        """The transforms of the segments of the last axis, as (..., segment, frequency)."""
        units, size = (1,) * (x.ndim - 1), self.taper.size
        frames = windows(x, (*units, size), (*units, self.step), (*units, 1))
        frames = frames.reshape(*frames.shape[: x.ndim], size)
        if trend:
            frames = trend(frames) if callable(trend) else detrend(frames, type=trend)
        frames = frames * self.taper.reshape(*units, 1, size)
        return (jnp.fft.rfft if self.onesided else jnp.fft.fft)(frames, self.length)


def _framing(
    x: Any, window: Any, nperseg: int | None, noverlap: int | None, nfft: int | None, onesided: bool
) -> _Framing:
    available, named = x.shape[-1], isinstance(window, str | tuple)
    size = int(nperseg) if nperseg is not None else _DEFAULT_SEGMENT if named else len(window)
    if size > available:
        if not named:
            raise ValueError(
                f"The window, of length {size}, is longer than the signal, of {available}."
            )
        warnings.warn(
            f"nperseg={size} is greater than the input length, so it is {available}.", stacklevel=3
        )
        size = available
    if onesided and x.aval.kind == "c":
        warnings.warn("Input data is complex, switching to return_onesided=False", stacklevel=3)
        onesided = False
    step, length = _step_and_length(size, noverlap, nfft)
    return _Framing(_taper(window, size, x.dtype), step, length, onesided)


def _pad_last(x: Any, before: int, after: int, **options: Any) -> NDArray:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **options)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[NDArray, NDArray, NDArray]:
    """The short-time Fourier transform: frequencies, segment times, and spectra with time last."""
    (x,) = promote_dtypes_inexact(ensure_array("stft", x))
    if boundary is not None and boundary not in _EXTENSIONS:
        raise ValueError(f"boundary must be None or one of {list(_EXTENSIONS)}, got {boundary!r}.")
    axis, real = canonical_axis(axis, x.ndim), dtypes.real_dtype(x.dtype)
    if not x.size:
        return jnp.zeros(x.shape, real), jnp.zeros(x.shape, real), x.astype(dtypes.to_complex(real))
    x = jnp.moveaxis(x, axis, -1)
    framing = _framing(x, window, nperseg, noverlap, nfft, return_onesided)
    size = framing.taper.size
    if boundary is not None:
        x = _pad_last(x, size // 2, size // 2, **_EXTENSIONS[boundary])
    if padded:
        x = _pad_last(x, 0, (size - x.shape[-1]) % framing.step % size)
    spectra = framing.spectra(x, detrend) / abs(framing.taper.sum())
    centres = np.arange(spectra.shape[-2]) * framing.step + (size / 2 if boundary is None else 0)
    return framing.frequencies(fs), jnp.asarray(centres, real) / fs, jnp.moveaxis(spectra, -1, axis)


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[NDArray, NDArray]:
    """The times and the signal whose `stft` is closest to `Zxx` (Griffin and Lim, 1984).

    As in SciPy and JAX, there are as many times as the signal's first axis has elements.
    """
    spectra = ensure_array("istft", Zxx)
    if spectra.ndim < 2:
        raise ValueError(f"Input stft must be at least 2d, got shape {spectra.shape}.")
    time_axis, freq_axis = (canonical_axis(axis, spectra.ndim) for axis in (time_axis, freq_axis))
    if time_axis == freq_axis:
        raise ValueError("Must specify differing time and frequency axes.")
    spectra = jnp.moveaxis(
        spectra.astype(dtypes.to_complex(spectra.dtype)), (time_axis, freq_axis), (-2, -1)
    )
    *batch, count, bins = spectra.shape
    implied = 2 * (bins - 1) if input_onesided else bins
    size = implied if nperseg is None else int(nperseg)
    if nfft is None:
        nfft = size if input_onesided and size == implied + 1 else implied
    step, length = _step_and_length(size, noverlap, nfft)
    real, units = dtypes.real_dtype(spectra.dtype), (1,) * len(batch)
    taper = _taper(window, size, real).reshape(*units, 1, size)
    frames = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(spectra, length)[..., :size]
    total = size + (count - 1) * step

    def assemble(frames: Any) -> NDArray:
        lead = frames.shape[:-2]
        frames = frames.reshape(*lead, count, *units, size)
        signal = overlap_add(frames, (*lead, total), (*units, step), (*units, 1))
        return signal[..., size // 2 : total - size // 2] if boundary else signal

    coverage = assemble(jnp.broadcast_to(taper**2, (*units, count, size)))
    x = assemble(frames * taper * taper.sum()) / jnp.where(coverage > 1e-10, coverage, 1)
    x = jnp.moveaxis(x, -1, time_axis - (freq_axis < time_axis))
    return jnp.arange(len(x), dtype=real) / fs, x


def _unbiased_median(values: Any) -> NDArray:
    """The median over segments, scaled to estimate the mean (Allen et al. 2012, appendix B)."""
    terms = (values.shape[-2] - 1) | 1
    bias = sum((-1) ** (k + 1) / k for k in range(1, terms + 1))
    return (jnp.median(values.real, -2) + 1j * jnp.median(values.imag, -2)) / bias


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[NDArray, NDArray]:
    """Frequencies, and the cross power spectral density of two signals by Welch's method."""
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"scaling must be 'density' or 'spectrum', got {scaling!r}.")
    if average not in ("mean", "median"):
        raise ValueError(f"average must be 'mean' or 'median', got {average!r}.")
    signals = promote_dtypes_inexact(*ensure_arrays("csd", *([x] if y is None else [x, y])))
    signals = [jnp.moveaxis(signal, axis, -1) for signal in signals]
    lengths = [signal.shape[-1] for signal in signals]
    lead = jnp.broadcast_shapes(*(signal.shape[:-1] for signal in signals))
    if not all(signal.size for signal in signals):
        empty = jnp.moveaxis(jnp.zeros((*lead, min(lengths)), signals[0].dtype), -1, axis)
        return empty.real, empty.astype(dtypes.to_complex(empty.dtype))
    signals = [_pad_last(signal, 0, max(lengths) - signal.shape[-1]) for signal in signals]
    framing = _framing(signals[0], window, nperseg, noverlap, nfft, return_onesided)
    spectra = [framing.spectra(signal, detrend) for signal in signals]
    products = spectra[0].conj() * spectra[-1]
    power = products.mean(-2) if average == "mean" else _unbiased_median(products)
    taper = framing.taper
    power /= fs * (taper * taper).sum() if scaling == "density" else taper.sum() ** 2
    if framing.onesided:
        # Every frequency but zero and Nyquist's stands for its negative too.
        power = power.at[..., 1 : (framing.length + 1) // 2].multiply(2)
    return framing.frequencies(fs), jnp.moveaxis(power, -1, axis)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[NDArray, NDArray]:
    """Frequencies, and the power spectral density of a signal by Welch's method."""
    options = (
        fs,
        window,
        nperseg,
        noverlap,
        nfft,
        detrend,
        return_onesided,
        scaling,
        axis,
        average,
    )
    frequencies, power = csd(x, None, *options)
    return frequencies, power.real
