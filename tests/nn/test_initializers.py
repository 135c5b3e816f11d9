"""Initializers give JAX's values from the same key."""

import jax
import numpy as np
import pytest

from wengert import random
from wengert.nn import initializers

SHAPE = (2, 4, 5)
PRESETS = [
    f"{author}_{distribution}"
    for author in ("glorot", "he", "kaiming", "lecun", "xavier")
    for distribution in ("normal", "uniform")
]
CASES = [
    *((name, (), None) for name in [*PRESETS, "uniform", "normal", "delta_orthogonal"]),
    ("constant", (np.arange(5),), "int32"),
    pytest.param("truncated_normal", (0.5, None, -1.0, 3.0), None, marks=pytest.mark.sweep),
    pytest.param("orthogonal", (2.0, 1), None, marks=pytest.mark.sweep),
    ("variance_scaling", (0.3, "fan_geo_avg", "normal", (0,), 1, -1), None),
    pytest.param(
        "variance_scaling", (0.3, "fan_out", "uniform"), "complex64", marks=pytest.mark.sweep
    ),
    pytest.param(
        "variance_scaling",
        (0.3, "fan_in", "truncated_normal"),
        "complex64",
        marks=pytest.mark.sweep,
    ),
]


@pytest.mark.parametrize("name, args, dtype", CASES)
def test_values_are_those_of_jax(name, args, dtype):
    expected = getattr(jax.nn.initializers, name)(*args)(jax.random.key(5), SHAPE, dtype)
    actual = getattr(initializers, name)(*args)(random.key(5), SHAPE, dtype)
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), 1e-4, 1e-6, strict=True)


def test_constants_and_dtypes():
    np.testing.assert_array_equal(initializers.zeros(None, (2,)), np.zeros(2, "f"), strict=True)
    np.testing.assert_array_equal(initializers.ones(None, (2,), "i"), np.ones(2, "i"), strict=True)
    for make in (initializers.he_normal, initializers.orthogonal):
        assert make(dtype="float16")(random.key(0), (2, 2)).dtype == np.float16
        assert make()(random.key(0), (0, 2)).shape == (0, 2)


@pytest.mark.parametrize(
    "init, shape",
    [
        (initializers.he_normal(), (3,)),
        (initializers.orthogonal(), (3,)),
        (initializers.delta_orthogonal(), (3, 3)),
        (initializers.delta_orthogonal(), (3, 4, 2)),
        (initializers.variance_scaling(1, "fan", "normal"), (3, 3)),
        (initializers.variance_scaling(1, "fan_in", "flat"), (3, 3)),
    ],
)
def test_bad_arguments(init, shape):
    with pytest.raises(ValueError):
        init(random.key(0), shape)
