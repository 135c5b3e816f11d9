"""Interpolation and quadrature of samples, against SciPy."""

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
from optable import custom, floats, row, table

import wengert.scipy
from wengert.scipy.interpolate import RegularGridInterpolator


def interpolation(*args, **options):
    name = "interpolate.RegularGridInterpolator"
    call = lambda f, grid, values, xi: f(grid, values, bounds_error=False, **options)(xi)
    return row(name, scipy.interpolate.RegularGridInterpolator, *args).via(call).without("dtypes")


RISING = custom(lambda rng: np.cumsum(rng.uniform(0.3, 1, 4)) - 2)
FALLING = custom(lambda rng: 2 - np.cumsum(rng.uniform(0.5, 1, 3)))
POINTS = floats(9, 2, low=-1.5, high=1.5)
ROWS = [
    row("integrate.trapezoid", scipy.integrate.trapezoid, floats(3, 4, low=0), RISING),
    interpolation((RISING, FALLING), floats(4, 3, 2, low=0), POINTS, fill_value=None),
    interpolation((RISING, FALLING), floats(4, 3, low=0), POINTS, method="nearest", fill_value=7),
    interpolation((RISING,), floats(4, low=0), floats(5)).without("grad"),
]
test_rows, test_sweep = table(wengert.scipy, ROWS)


def test_it_is_a_pytree():
    line = RegularGridInterpolator((np.arange(3),), np.array([0, 10, 40]))
    assert wengert.jit(lambda f: f((1.5,)))(line) == 25


def test_bad_grids():
    with pytest.raises(ValueError, match="strictly ascend or descend"):
        RegularGridInterpolator((np.array([0, 2, 1]),), np.ones(3))
    with pytest.raises(ValueError, match="no grid for values"):
        RegularGridInterpolator((np.arange(2),), np.ones(3))
    with pytest.raises(ValueError, match="has dimension 1"):
        RegularGridInterpolator((np.arange(3),), np.ones(3))(np.ones((4, 2)))
