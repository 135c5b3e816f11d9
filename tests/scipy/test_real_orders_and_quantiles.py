"""Functions that JAX lacks, held to SciPy and mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert.scipy import linalg, special, stats
from wengert.test_util import check_grads

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ORDERS = np.array([0, 1e-9, 0.3, 0.5, 1, 2.5, 7.8, 40, 250.2, -0.4, -1, -2.5, -6.3, np.nan])
POINTS = np.array([1e-30, 1e-3, 0.7, 2, 2.1, 9, 31, 45, 240, 650, 3e4, -1.3, np.nan])
EXACT = {"jv": mp.besselj, "yv": mp.bessely, "iv": mp.besseli, "kv": mp.besselk}


@pytest.fixture(autouse=True)
def wide():
    with wengert.enable_x64():
        yield


@pytest.mark.parametrize("name", ["jv", "yv", "iv", "kv", "ive", "kve"])
def test_real_orders(name):
    expected = getattr(scipy.special, name)(ORDERS[:, None], POINTS)
    got = np.asarray(getattr(special, name)(ORDERS[:, None], POINTS))
    overflows = ~np.isfinite(expected) & np.isinf(got) & (POINTS > 0)  # SciPy gives NaN for some
    assert_allclose(got[~overflows], expected[~overflows], rtol=2e-11, atol=1e-290)


def test_ends_of_the_domain():
    v = np.array([0, 0.5, 2.0])
    for function, at_zero, at_infinity in [
        (special.jv, [1, 0, 0], 0),
        (special.yv, -np.inf, 0),
        (special.iv, [1, 0, 0], np.inf),
        (special.kve, np.inf, 0),
    ]:
        assert_allclose(function(v, 0.0), at_zero)
        assert_allclose(function(v, np.inf), at_infinity)
    assert np.isnan(special.jv(1e12, 3.0))
    assert_allclose(special.kv(1000.0, 700.0), float(mp.besselk(1000, 700)), rtol=1e-12)
    with pytest.raises(TypeError, match="complex"):
        special.jv(0.5, 1j)


@pytest.mark.parametrize("name", EXACT)
def test_slopes_by_order_and_argument(name):
    v, x = np.array([0, 0.5, 2, -1, 7.3]), np.array([0.4, 3, 1.1, 6, 4])
    got = wengert.vmap(wengert.grad(getattr(special, name), (0, 1)))(v, x)
    with mp.workdps(30):
        for slopes, orders in zip(got, [(1, 0), (0, 1)]):
            expected = [float(mp.diff(EXACT[name], point, orders, h=1e-10)) for point in zip(v, x)]
            assert_allclose(slopes, expected, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("name", "j0 j1 y0 y1 k0 k1 k0e k1e ellipk ellipe ellipkm1 airy".split())
def test_one_argument(name):
    x = np.array([-40, -3, -1, -1e-5, 0, 1e-200, 0.3, 1 - 1e-9, 1, 1.5, 12, 14, 90, np.nan])
    got, expected = getattr(special, name)(x), getattr(scipy.special, name)(x)
    assert_allclose(got, expected, rtol=1e-12)
    check_grads(getattr(special, name), (0.6,), 1, ["rev"])


def test_elliptic_slopes_at_zero():
    assert_allclose(wengert.grad(special.ellipk)(0.0), np.pi / 8)
    assert_allclose(wengert.grad(wengert.grad(special.ellipe))(0.0), -3 * np.pi / 64)


@pytest.mark.parametrize("derivative", [False, True])
@pytest.mark.needs("scipy", "1.15")  # whose own values are wrong before
def test_spherical(derivative):
    n, x = np.array([0, 1, 2, 9, 60])[:, None], np.array([0, 1e-8, 1.5, 8, 70, -3])
    expected = scipy.special.spherical_jn(n, x, derivative)
    assert_allclose(special.spherical_jn(n, x, derivative), expected, rtol=1e-12, atol=1e-300)


def test_lambertw_on_every_sheet():
    rng = np.random.default_rng(0)
    z = np.exp(rng.uniform(-4, 3, 4000) + 1j * rng.uniform(-np.pi, np.pi, 4000))
    z = np.concatenate([z, z / 10 - 1 / np.e, z**80, np.linspace(-2, 2, 401)])
    for k in (0, -1, 1, 7):
        assert_allclose(special.lambertw(z, k), scipy.special.lambertw(z, k), rtol=1e-12)
    assert_allclose(
        special.lambertw(-0.3678794411714), complex(mp.lambertw(-0.3678794411714)), 1e-14
    )
    check_grads(lambda x: special.lambertw(x, -1).real, (-0.2,), 2)
    assert wengert.grad(lambda x: special.lambertw(x).real)(0.0) == 1


@pytest.mark.parametrize(
    "name, shapes",
    [("gamma", [0.4]), ("beta", [2.5, 0.7]), ("chi2", [3.0]), ("t", [2.5]), ("t", [np.inf])],
)
def test_quantiles(name, shapes):
    q = np.array([0, 1e-30, 1e-4, 0.3, 0.5, 0.8, 1, 1.5])
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    for method in ("ppf", "isf"):
        expected = getattr(theirs, method)(q, *shapes, 0.5, 2)
        assert_allclose(getattr(ours, method)(q, *shapes, 0.5, 2), expected, rtol=1e-10)
    if np.isfinite(shapes[0]):
        check_grads(ours.isf, (0.3, *shapes), 1, ["rev"])


@pytest.mark.needs("scipy", "1.15")  # whose own values are wrong before
def test_student():
    x = np.array([-1e200, -30, -1e-3, 0, 2, np.inf])
    assert_allclose(stats.t.cdf(x, 1.0), scipy.stats.cauchy.cdf(x), rtol=1e-12)
    assert_allclose(stats.t.sf(x, 4.5), scipy.stats.t.sf(x, 4.5), rtol=1e-12)
    assert_allclose(stats.t.ppf(1e-200, 1.0), -1e200 / np.pi, rtol=1e-12)
    assert_allclose(wengert.grad(stats.t.ppf, (0, 1))(0.5, 1.0), [np.pi, 0])


def test_logm():
    a = np.random.default_rng(0).normal(size=(5, 5))
    for x in a, a @ a.T, np.array([[1, 1e4], [0, 1.0]]), np.eye(3):
        assert_allclose(linalg.logm(x), scipy.linalg.logm(x), atol=1e-11)
    assert np.isnan(linalg.logm(np.zeros((2, 2)))).all()
    check_grads(lambda x: linalg.logm(x).real, (jnp.eye(5) + a @ a.T,), 1)
    assert_allclose(wengert.jvp(linalg.logm, (jnp.eye(5),), (a,))[1], a, atol=1e-14)
