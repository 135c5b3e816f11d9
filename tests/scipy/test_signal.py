"""The table of `wengert.scipy.signal`."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose
from optable import assert_complete, complexes, floats, row, table

from wengert.scipy import signal


def like_scipy(name, *args, **kwargs):
    return row(name, getattr(scipy.signal, name), *args, **kwargs).within(1e-4).without("edges")


ROWS = [
    like_scipy("convolve", floats(3, 4, 2), floats(2, 2, 2), "same"),
    like_scipy("correlate", complexes(5), complexes(3), method="fft"),
    like_scipy("convolve2d", floats(2, 3), floats(4, 5), "valid"),
    like_scipy("correlate2d", complexes(4, 5), complexes(2, 4), "same"),
    like_scipy("fftconvolve", floats(3, 7), floats(3, 4), "same", axes=(1,)),
    like_scipy("detrend", floats(9, 2), axis=0, bp=[4]),
    like_scipy("stft", floats(21, 2), 2.0, nperseg=6, noverlap=4, boundary="even", axis=0),
    like_scipy(
        "stft",
        floats(20),
        window=("tukey", 0.5),
        nperseg=5,
        nfft=8,
        detrend="linear",
        boundary=None,
    ),
    like_scipy("istft", complexes(5, 2, 6), 2.0, noverlap=5, time_axis=2, freq_axis=0),
    like_scipy("csd", floats(2, 30), floats(1, 30), 3.0, nperseg=7, average="median"),
    like_scipy("welch", floats(24, 2), nperseg=8, noverlap=3, scaling="spectrum", axis=0),
]
test_rows, test_sweep = table(signal, ROWS)


def test_every_function_has_a_row():
    assert_complete(signal, ROWS)


@pytest.mark.parametrize(
    "name", ["convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve"]
)
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_modes_with_either_operand_larger(name, mode):
    rng = np.random.default_rng(0)
    for shapes in [((5, 6), (2, 3)), ((2, 3), (5, 6)), ((4, 1), (4, 4)), ((3, 2), (4, 4))]:
        a, b = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes)
        assert_allclose(
            getattr(signal, name)(a, b, mode), getattr(scipy.signal, name)(a, b, mode), atol=1e-5
        )


@pytest.mark.parametrize("length", range(4, 16, 2))
def test_the_median_is_unbiased_for_any_number_of_segments(length):
    x, options = np.random.default_rng(0).normal(size=length), {"nperseg": 4, "average": "median"}
    assert_allclose(signal.welch(x, **options), scipy.signal.welch(x, **options), atol=1e-5)
