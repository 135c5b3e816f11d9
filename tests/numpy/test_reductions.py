import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optable import bools, complexes, floats, ints, row, table

import wengert
import wengert.numpy as jnp


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


X, WEIGHTS, LEVELS = floats(3, 4, 2), floats(4, low=0.5), floats(3, low=0, high=1)
MASK = np.array([[True], [False], [True], [True]])
# NumPy interpolates beside an infinity through inf - inf, and gives NaN.
QUANTILES = [
    *rows("quantile nanquantile", X, LEVELS, axis=1),
    *rows("percentile nanpercentile", X, 30, axis=(0, 2), keepdims=True),
    *(
        row("quantile", np.quantile, floats(7), LEVELS, method=method)
        for method in ("lower", "higher", "midpoint", "nearest", "inverted_cdf")
    ),
    *rows("quantile", X, LEVELS, axis=1, method="inverted_cdf", weights=WEIGHTS),
]
ROWS = [
    *rows("sum prod max min ptp mean var std argmax argmin cumsum cumprod median", X, axis=1),
    *rows("nansum nanprod nanmax nanmin nanmean nanvar nanstd nanmedian", X, axis=1),
    *rows("nanargmax nanargmin nancumsum nancumprod", X, axis=1),
    *rows("sum max", X, axis=(1, 0), keepdims=True, initial=0.5, where=MASK),
    *rows("mean std nanvar", X, axis=(1, 2), keepdims=True, where=MASK),
    *rows("sum mean cumsum", ints(3, 4, dtype=np.int8)),
    *rows("argmax", X, keepdims=True),
    *rows("var", complexes(3, 4), axis=0, ddof=1),
    *rows("var", floats(3, 4), axis=1, correction=1.5, mean=floats(3, 1)),
    *rows("all any count_nonzero", ints(6, 2, low=0, high=2), axis=1),
    *rows("all any", bools(6, 2), axis=1, where=bools(2)),
    *rows("cumulative_sum cumulative_prod", X, axis=1, include_initial=True),
    *rows("allclose array_equal array_equiv", ints(1, low=0, high=2), ints(1, low=0, high=2)),
    *rows("average", X, axis=1, weights=WEIGHTS, returned=True),
    *rows("average", X, axis=(2, 0), weights=floats(2, 3, low=0.5), keepdims=True),
    row("cov", np.cov, floats(2, 4), floats(4), fweights=ints(4, low=1), aweights=WEIGHTS).without(
        "empty"
    ),
    *rows("cov", complexes(5, 2), rowvar=False, bias=True),
    *rows("corrcoef", floats(3, 5)),
    *(r.without("nonfinite", "empty") for r in QUANTILES),
]
test_rows, test_sweep = table(jnp, ROWS)


def test_narrow_floats_are_summed_in_single_precision():
    ones = jnp.ones(5000, jnp.float16) * 100
    assert ones.mean() == 100
    assert ones.mean().dtype == jnp.float16
    assert ones.var() == 0
    assert jnp.ones(1000, jnp.bfloat16).sum() == 1000


def test_an_infinite_initial_value_saturates_for_integers():
    assert jnp.max(jnp.array([-5, -3]), initial=-np.inf) == -3


def test_quantiles_beside_infinities_and_nans():
    x = jnp.array([[1, 2, np.inf], [1, np.nan, 3], [np.nan] * 3])
    assert_array_equal(jnp.quantile(x, 0.5, axis=1), [2, np.nan, np.nan])
    assert_array_equal(jnp.nanquantile(x, 0.75, axis=1), [np.inf, 2.5, np.nan])
    assert_array_equal(jnp.nanargmax(x, axis=1), [2, 2, -1])
    assert jnp.percentile(x[0], 25, interpolation="higher") == 2


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "max", "prod"])
def test_ignored_nans_do_not_reach_gradients(name):
    x = jnp.array([1.0, np.nan, 4.0, 2.0])
    want = wengert.grad(getattr(jnp, name))(jnp.array([1.0, 4.0, 2.0]))
    assert_allclose(wengert.grad(getattr(jnp, f"nan{name}"))(x), np.insert(want, 1, 0), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x.sum(axis=2), ValueError, "out of bounds"),
        (lambda x: x.sum(axis=(0, -2)), ValueError, "duplicate"),
        (lambda x: x.sum(out=x), NotImplementedError, "immutable"),
        (lambda x: x.sum(where=x), ValueError, "boolean"),
        (lambda x: x[0].sum(where=x > 0), ValueError, "more axes"),
        (lambda x: x.max(where=x > 0), ValueError, "initial"),
        (lambda x: x[:0].max(), ValueError, "zero-size"),
        (lambda x: x[:0].argmin(), ValueError, "empty"),
        (lambda x: x.var(ddof=1, correction=1), ValueError, "simultaneously"),
        (lambda x: jnp.quantile(x, 0.5, method="cubic"), ValueError, "one of"),
        (lambda x: wengert.jit(jnp.sum)(x, 0), wengert.errors.ConcretizationTypeError, "axis"),
    ],
)
def test_bad_arguments(call, error, text):
    with pytest.raises(error, match=text):
        call(jnp.ones((2, 3)))


def test_large_eager_variance():
    x = np.random.default_rng(0).normal(100, 1, (600, 500)).astype(np.float32)
    assert_allclose(jnp.var(x, 0, ddof=1), x.var(0, np.float64, ddof=1), rtol=1e-4)


def test_a_masked_complex_element_never_wins():
    x, mask = np.complex64([complex(-np.inf, -1), 3]), np.array([True, False])
    lowest = complex(-np.inf, -np.inf)
    assert_array_equal(jnp.max(x, where=mask, initial=lowest), x[0])
    assert_array_equal(jnp.min(-x, where=mask, initial=-lowest), -x[0])
