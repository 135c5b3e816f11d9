"""Results that are in range, or in a window, although a step on the way is not."""

import functools

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation as Expected

import wengert
import wengert.numpy as jnp
import wengert.scipy as jsp
from wengert.scipy.spatial.transform import Rotation

NAN, INF = np.nan, np.inf
LARGE = np.int32([0, 1, 2, 5, 7, 7]) + 2**30


@pytest.fixture(params=["eager", "jit"])
def run(request):
    transform = wengert.jit if request.param == "jit" else lambda f: f
    return lambda f, *args: transform(f)(*map(jnp.asarray, args))


def floats(*values):
    return np.float32(values)


@pytest.mark.parametrize("mode", ["full", "same"])
def test_a_weight_that_is_not_finite_stays_in_its_window(run, mode):
    data, weights = floats(1, 2, 3, 4, 5), floats(INF, 1, 2)
    for ours, theirs in [
        (jnp.convolve, np.convolve),
        (jnp.correlate, np.correlate),
        (jsp.signal.convolve, scipy.signal.convolve),
    ]:
        result = run(functools.partial(ours, mode=mode), data, weights)
        assert_array_equal(result, theirs(data, weights, mode))


def test_windows_of_convolutions_under_vmap_and_transposition(run):
    data, weights = floats([1, 2, 3], [4, 5, 6]), floats([1, NAN], [2, 3])
    pairs = wengert.vmap(wengert.vmap(jnp.convolve, (None, 0)), (0, None))
    assert_array_equal(
        run(pairs, data, weights), [[np.convolve(a, v) for v in weights] for a in data]
    )
    both = run(wengert.vmap(jnp.convolve), data, weights)
    assert_array_equal(both, list(map(np.convolve, data, weights)))
    pull = wengert.linear_transpose(lambda v: jnp.convolve(data[0], v), weights[1])
    assert_array_equal(run(pull, np.ones(4, "f"))[0], [6, 6])
    slope = wengert.grad(lambda v: jnp.convolve(data[0], v).sum())
    assert "skips_padding" not in str(wengert.make_jaxpr(slope)(weights[1]))


@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize(
    "name, values",
    [("std", [1e20, -2e20]), ("std", [1e-25, 3e-25]), ("std", [3e38, 2e38, -3e38]),
     ("var", [1.5e19, -1.5e19]), ("var", [1e-18, 3e-18]), ("nanstd", [1e30, NAN, 0])],
)  # fmt: skip
def test_moments_whose_squares_leave_the_range(run, name, values, count):
    x = np.tile(np.float32(values), count)
    assert_allclose(run(getattr(jnp, name), x), getattr(np, name)(x.astype(float)), 1e-5)


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_slopes_of_moments_at_any_size(run, size):
    x = floats(1, 2, 6) * np.float32(size)
    gap = x.astype(float) - x.astype(float).mean()
    assert_allclose(run(wengert.grad(jnp.std), x), gap / 3 / gap.std(), 1e-5)
    assert_allclose(run(wengert.grad(jnp.var), x), gap * 2 / 3, 1e-5)


def test_complex_moments_under_strict_promotion(run):
    x = np.arange(2000, dtype="c8") * 1j
    with wengert.numpy_dtype_promotion("strict"):
        assert_allclose(run(lambda x: (x.std(), x.var()), x), (x.std(), x.var()), 1e-5)


def test_the_deviation_of_half_floats(run):
    assert run(jnp.std, np.float16([300, -300])) == 300


@pytest.mark.parametrize(
    "formula",
    [
        lambda np, x: np.var(x),
        lambda np, x: np.std(np.stack([x, -x]), 1, where=x > x[0]),
        lambda np, x: np.cov(x, x[::-1]),
        lambda np, x: np.corrcoef(np.stack([x, x[::-1]], 1), rowvar=False),
        lambda np, x: np.histogram(x, 3)[0],
        lambda np, x: np.histogram(x, x[::2], density=True)[0],
        lambda np, x: np.histogram2d(x, x[::-1], 2)[0],
    ],
)
def test_statistics_of_large_integers(run, formula):
    result = run(lambda x: formula(jnp, x), LARGE)
    assert result.itemsize == 4
    assert_allclose(result, formula(np, LARGE), 1e-5)


@pytest.mark.parametrize(
    "mode, options", [("mean", {}), ("median", {}), ("linear_ramp", {"end_values": 2**30 + 9})]
)
def test_borders_of_large_integers(run, mode, options):
    pad = wengert.jit(lambda x: jnp.pad(x, 3, mode, **options))
    assert_array_equal(run(wengert.vmap(pad), LARGE[None])[0], np.pad(LARGE, 3, mode, **options))
    assert_array_equal(jnp.pad(LARGE, 3, mode, **options), np.pad(LARGE, 3, mode, **options))


def test_bincount_of_narrow_integers(run):
    x, weights = np.int8([127, 1, 1]), np.int8([5, 100, 100])
    counts = run(lambda x, w: jnp.bincount(x, w, length=300), x, weights)
    assert_array_equal(counts, np.bincount(x, weights, 300))


def test_quantiles_out_of_range():
    x = floats(1, 2, 3)
    for function, q in [(jnp.quantile, 1.5), (jnp.nanquantile, [0.5, -0.1]), (jnp.percentile, 101)]:
        with pytest.raises(ValueError, match="must be in the range"):
            function(x, q)
    traced = wengert.jit(lambda q: jnp.quantile(x, q, method="lower"))
    assert_array_equal(traced(floats(-0.1, 0.5, 1.5, NAN)), [NAN, 2, NAN, NAN])


def test_a_size_of_minus_one_keeps_an_axis():
    x = np.arange(6, dtype="f").reshape(2, 3)
    assert_allclose(jsp.fft.dctn(x, s=(-1, 2)), scipy.fft.dctn(x, s=(-1, 2)), atol=1e-5)
    assert_allclose(jnp.fft.rfft2(x, (3, -1)), scipy.fft.rfft2(x, (3, -1)), atol=1e-5)
    with pytest.raises(ValueError, match="positive"):
        jnp.fft.fft(x, -1)


@pytest.mark.parametrize("order", [2, 6])
def test_a_pivot_that_is_nan_leaves_no_finite_inverse(run, order):
    a = np.ones((order, order), "f") + np.eye(order, dtype="f")
    a[0, 0] = NAN
    assert np.isnan(run(jnp.linalg.inv, a)).all()
    assert np.isnan(run(jnp.linalg.solve, a[None], np.ones((1, order, 1), "f"))).all()


def test_a_determinant_whose_products_overflow(run):
    a = floats([[2e19, 2e19], [2e19, 2.1e19]], [[1e30, 1e30]] * 2, [[1e30, 0], [0, 1e30]])
    assert_allclose(run(jnp.linalg.det, a), [2e37, 0, INF], 1e-5)


def test_the_rotation_of_a_matrix_is_the_nearest(run):
    a = np.random.default_rng(0).normal(size=(20, 3, 3)).astype("f")
    a *= np.sign(np.linalg.det(a))[:, None, None]
    a[:3] *= floats(1e-30, 1e30, 2)[:, None, None]
    expected = [scipy.linalg.polar(x.astype(float))[0] for x in a]
    assert_allclose(run(lambda a: Rotation.from_matrix(a).as_matrix(), a), expected, atol=1e-5)
    turn = Expected.from_euler("z", -90, True).as_matrix()
    assert_allclose(Rotation.from_matrix(turn).as_matrix(), turn, atol=1e-6)


def test_a_reflection_is_no_rotation():
    mirror = np.diag(floats(1, 1, -1))
    with pytest.raises(ValueError, match="Non-positive determinant"):
        Rotation.from_matrix(mirror)
    assert np.isnan(wengert.jit(Rotation.from_matrix)(mirror).quat).all()


@pytest.mark.parametrize("name", ["logpdf", "cdf", "logcdf", "sf", "logsf"])
@pytest.mark.needs("scipy", "1.15")  # whose own values are wrong before
def test_gamma_where_the_quotient_underflows(run, name):
    args = floats(1e-30, 1e-30, 1e-37, 2), floats(0.01, 0.5, 0.1, 3), 0, floats(1e30, 1e30, 1e6, 1)
    expected = getattr(scipy.stats.gamma, name)(*(np.float64(x) for x in args))
    assert_allclose(run(getattr(jsp.stats.gamma, name), *args), expected, 1e-4)


@pytest.mark.parametrize(
    "name, method, shapes",
    [("cauchy", "logpdf", ()), ("cauchy", "logsf", ()), ("cauchy", "logcdf", ()),
     ("t", "logpdf", (3.0,)), ("pareto", "logpdf", (2.0,)), ("pareto", "logsf", (2.0,))],
)  # fmt: skip
@pytest.mark.needs("scipy", "1.15")  # whose own values are wrong before
def test_heavy_tails_where_the_quotient_overflows(run, name, method, shapes):
    args = floats(1e30, -1e30, 1e5, 3), *shapes, 0, floats(1e-30, 1e-30, 1e-36, 2)
    ours, theirs = (getattr(getattr(x.stats, name), method) for x in (jsp, scipy))
    assert_allclose(run(ours, *args), theirs(*map(np.float64, args)), 1e-5, 1e-30)


def test_beta_where_the_quotient_underflows(run):
    args = 1e-30, 2.0, 3.0, 0.0, 1e30
    assert_allclose(run(jsp.stats.beta.logpdf, *args), scipy.stats.beta.logpdf(*args), 1e-5)
    assert_allclose(run(wengert.grad(jsp.stats.beta.logpdf, (0, 4)), *args), [1e30, -2e-30], 1e-4)


@pytest.mark.parametrize(
    "dtype, args", [("f2", (300, 0, 1)), ("f2", (6e4, -6e4, 1e3)), ("f4", (2e19, 0, 1))]
)
def test_a_normal_density_near_the_end_of_the_range(run, dtype, args):
    result = run(jsp.stats.norm.logpdf, *np.array(args, dtype))
    assert result.dtype == dtype
    assert_allclose(result, scipy.stats.norm.logpdf(*args), 1e-3)
