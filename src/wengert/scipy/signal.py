"""Convolution and spectral analysis."""

from wengert.scipy._convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from wengert.scipy._spectra import csd, detrend, istft, stft, welch

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]
