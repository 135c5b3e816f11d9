"""The table of `wengert.image`. JAX is the reference, since NumPy has nothing like it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optable import assert_complete, floats, row, table

from wengert import image

SMOOTH = ["linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5", "area"]
ROWS = [
    row("resize", jax.image.resize, floats(5, 2, 6), (3, 2, 8), "linear").without("edges"),
    row("resize", jax.image.resize, floats(6, 2), (4, 6), "nearest").without("edges"),
    row(
        "scale_and_translate",
        jax.image.scale_and_translate,
        floats(2, 5),
        (2, 7),
        (1,),
        floats(1, low=0.5),
        floats(1),
        "cubic",
    ).without("edges"),
]
test_rows, test_sweep = table(image, ROWS)


def test_every_function_has_a_row():
    assert_complete(image, ROWS)


@pytest.mark.parametrize("antialias", [True, False])
def test_the_weights_of_every_method(antialias):
    def weights(module, x, scale, shift):
        return [
            (
                module.resize(x, (4, 11), method, antialias),
                module.scale_and_translate(x, (7, 9), (1,), scale, shift, method, antialias),
            )
            for method in SMOOTH
        ]

    args = np.random.default_rng(0).random((7, 7), np.float32), np.float32([0.8]), np.float32([1.7])
    expected = jax.jit(lambda *args: weights(jax.image, *args))(*args)
    for method, got, want in zip(SMOOTH, weights(image, *args), expected):
        for pair in zip(got, want):
            assert_allclose(*pair, atol=1e-5, err_msg=method)


@pytest.mark.parametrize(("shape", "method"), [((3,), "linear"), ((3, 3), "quintic")])
def test_bad_arguments(shape, method):
    with pytest.raises(ValueError, match="each axis|Unknown resize method"):
        image.resize(np.ones((2, 2)), shape, method)
