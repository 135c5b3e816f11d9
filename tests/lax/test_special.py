"""The special functions of lax: their table rows, and their formulas over the whole domain."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optable import custom, floats, row, table
from scipy import special, stats

import wengert
from wengert import lax


def by_shape(a, x):
    return (special.gammainc(a + 1e-6, x) - special.gammainc(a - 1e-6, x)) / 2e-6


POSITIVE, UNIT = floats(5, low=0.2, high=6), floats(5, low=0.02, high=0.98)
LOOPING = [
    row("polygamma", special.polygamma, custom(lambda rng: np.arange(5)), POSITIVE).without("grad"),
    row("zeta", special.zeta, floats(5, low=1.5), POSITIVE),
    row("igamma", special.gammainc, POSITIVE, POSITIVE),
    row("igammac", special.gammaincc, POSITIVE, POSITIVE),
    row("igamma_grad_a", by_shape, POSITIVE, POSITIVE).without("second"),
    row(
        "random_gamma_grad",
        lambda a, x: -by_shape(a, x) / stats.gamma.pdf(x, a),
        POSITIVE,
        POSITIVE,
    ).without("second", "dtypes"),
    row("betainc", special.betainc, POSITIVE, POSITIVE, UNIT),
]
STRAIGHT = [
    row("lgamma", special.gammaln, floats(5, low=-6, high=6)),
    row("digamma", special.digamma, floats(5)),
    row("bessel_i0e", special.i0e, floats(5)),
    row("bessel_i1e", special.i1e, floats(5)),
]
ROWS = STRAIGHT + LOOPING
test_rows, _ = table(lax, STRAIGHT + [case.without("grad", "edges", "vmap") for case in LOOPING])
_, test_sweep = table(lax, ROWS)

ONE = [
    -1e20,
    -1000.5,
    -30,
    -2.5,
    -1e-30,
    0,
    1e-30,
    0.5,
    1,
    2,
    3,
    9.99,
    10,
    1e3,
    1e30,
    np.inf,
    np.nan,
]
TWO = [-1, 0, 1e-20, 0.01, 0.9, 1, 1.5, 3, 50, 2500, 2600, 1e30, np.inf, np.nan]
SHAPES = [-1, 0.01, 1, 2.5, 400, np.nan]


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 2e-6), (np.float64, 2e-12)])
@pytest.mark.parametrize(
    "function, reference, grid",
    [
        (lax.lgamma, special.gammaln, [ONE]),
        (lax.digamma, special.digamma, [ONE]),
        (lax.bessel_i0e, special.i0e, [ONE]),
        (lax.bessel_i1e, special.i1e, [ONE]),
        (lax.zeta, special.zeta, [[0.5, 1, 1.01, 2, 4.5, 30], [-7.25, -2, 0, 0.1, 3, 1e9]]),
        (lax.igamma, special.gammainc, [TWO, TWO]),
        (lax.igammac, special.gammaincc, [TWO, TWO]),
        (lax.betainc, special.betainc, [SHAPES, SHAPES, [-1, 0, 1e-9, 0.4, 0.99, 1, 2]]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_compiled_formulas_at_extremes(function, reference, grid, dtype, tolerance):
    arguments = np.array(list(itertools.product(*grid)), dtype).T
    with wengert.enable_x64(dtype == np.float64), np.errstate(all="ignore"):
        expected = reference(*arguments.astype(np.float64)).astype(dtype)
        actual = wengert.jit(function)(*arguments)
    assert_allclose(actual, expected, rtol=tolerance, atol=np.finfo(dtype).tiny)


def test_gamma_samples_have_slopes_where_the_density_underflows():
    a, x = np.float32([50, 2, 1e8]), np.float32([1e-30, 2000, 1e8])
    log_gap = np.log(x.astype(float)) - special.digamma(a + np.array([1.0, 0, 0]))
    expected = [-1e-30 / 50 * log_gap[0], log_gap[1] * (1 + 1 / 2000) + 1 / 2000, 1]
    assert_allclose(lax.random_gamma_grad(a, x), expected, rtol=1e-5)


def test_narrow_floats_are_computed_in_float32():
    x = np.float16([0.1, 2.5, 300])
    assert_allclose(wengert.jit(lax.lgamma)(x), special.gammaln(x.astype(float)), rtol=1e-3)
