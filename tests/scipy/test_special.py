"""scipy.special against SciPy, and its awkward points against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from exact_distributions import exact
from numpy.testing import assert_allclose, assert_array_equal
from optable import assert_complete, complexes, floats, ints, row, table
from scipy import special as reference

import wengert
import wengert.numpy as jnp
from wengert.scipy import special


def same(name, *args, **kwargs):
    return row(name, getattr(reference, name), *args, **kwargs)


def legendre(m, n, z, is_normalized=False):
    orders, degrees = np.ogrid[: m + 1, : n + 1]
    orders, degrees = orders[..., None], degrees[..., None]
    if is_normalized:
        return reference.sph_harm_y(degrees, orders, np.arccos(z), 0).real
    return np.where(orders > degrees, 0, reference.lpmv(orders, degrees, z))


def legendre_and_slope(m, n, z):
    return legendre(m, n, z), (legendre(m, n, z + 1e-6) - legendre(m, n, z - 1e-6)) / 2e-6


ANY, POSITIVE, UNIT = floats(5), floats(5, low=0.2, high=6), floats(5, low=0.02, high=0.98)
WIDE, DEGREES = floats(8, low=-14, high=14), ints(5, low=0, high=5)
ROWS = [
    *[same(name, ANY) for name in "erf erfc ndtr log_ndtr expit dawsn".split()],
    same("erfcx", ANY).without("complex"),
    same("owens_t", ANY, POSITIVE).without("other_dtypes"),  # JAX widens float16
    same("entr", ANY).without("grad"),
    same("entr", POSITIVE),
    *[same(name, WIDE) for name in "gammaln gamma gammasgn digamma fresnel sici expi".split()],
    *[same(name, WIDE) for name in "i0 i1 i0e i1e".split()],
    *[same(name, UNIT) for name in "erfinv ndtri logit".split()],
    *[same(name, POSITIVE) for name in "exp1 spence factorial loggamma".split()],
    *[same(name, complexes(4)) for name in "gamma loggamma wofz".split()],
    *[
        same(name, POSITIVE, POSITIVE)
        for name in "beta betaln poch gammainc gammaincc rel_entr kl_div".split()
    ],
    *[same(name, ANY, POSITIVE) for name in "xlogy xlog1py".split()],
    *[
        same(name, POSITIVE, floats(5, low=-2)).without("complex")
        for name in ("boxcox", "boxcox1p")
    ],  # JAX takes complex numbers
    same("comb", floats(5, low=6, high=12), POSITIVE),
    same("comb", ints(5, low=1), DEGREES, repetition=True),
    same("multigammaln", floats(5, low=2), 3),
    same("polygamma", DEGREES, floats(5, low=0.2, high=6)),
    same("zeta", floats(5, low=1.5), POSITIVE),
    same("zeta", WIDE).without("dtypes"),
    same("expn", DEGREES, floats(5, low=0.1, high=3)),
    same("betainc", POSITIVE, POSITIVE, UNIT),
    same("hyp1f1", POSITIVE, POSITIVE, floats(5, low=-9, high=4)),
    # Sixteen second derivatives take minutes to compile. Two are among the awkward points.
    same("hyp2f1", UNIT, POSITIVE, POSITIVE, floats(5, low=-3, high=0.8)).without("second"),
    same("bernoulli", 12),
    same("logsumexp", floats(3, 4), axis=1).without("empty"),
    same("softmax", floats(3, 4), axis=1).without("nonfinite"),
    same("log_softmax", floats(3, 4)).without("nonfinite"),
    row("bessel_jn", lambda z, v: np.stack([reference.jv(n, z) for n in range(v + 1)]), WIDE, v=3),
    same("sph_harm_y", DEGREES, ints(5, low=-3, high=4), UNIT, floats(5, low=0, high=6)).via(
        lambda f, *args: f(*args) if f is reference.sph_harm_y else f(*args, n_max=4)
    ),
    row("sph_harm", lambda m, n, a, p: reference.sph_harm_y(n, m, p, a), -2, 3, UNIT, UNIT).without(
        "dtypes"
    ),
    row("lpmn_values", legendre, 3, 3, UNIT, True).without("scalar"),
    row("lpmn", legendre_and_slope, 3, 3, UNIT).without("scalar").within(1e-4),
]
# Each new shape, dtype and derivative of these compiles a loop, so the sweep has those checks.
LOOPING = "gammainc gammaincc betainc polygamma zeta expn expi exp1 hyp1f1 hyp2f1 bessel_jn".split()
LOOPING += "sph_harm_y sph_harm lpmn lpmn_values".split()
test_rows, _ = table(
    special, [r.without("grad", "edges") if r.name in LOOPING else r for r in ROWS]
)
test_looping_rows = pytest.mark.sweep(table(special, [r for r in ROWS if r.name in LOOPING])[0])
_, test_sweep = table(special, ROWS)


def test_every_function_has_a_row():
    # `test_bessel_and_inverses.py` covers these, which the JAX that rows are compared with lacks.
    newer = "betaincinv cosm1 erfcinv gammainccinv gammaincinv iv jn kn ndtri_exp yn "
    newer += (
        "airy betainccinv ellipe ellipk ellipkm1 ive j0 j1 jv jve k0 k0e k1 k1e kv kve lambertw "
    )
    newer += "spherical_jn y0 y1 yv yve"  # in `test_real_orders_and_quantiles.py`
    assert_complete(special, ROWS, exempt=newer)


@pytest.fixture
def x64():
    with wengert.enable_x64(True), mp.workdps(30):
        yield


def kummer(a, b, x):
    return mp.hyp1f1(a, b, x, zeroprec=200)


# (function, mpmath's, point, arguments to differentiate by in turn)
AWKWARD_DERIVATIVES = [
    (special.digamma, mp.digamma, (-30.5,), (0,)),
    (special.digamma, mp.digamma, (-2.999999,), (0, 0)),
    (special.gammaln, mp.loggamma, (1.0,), (0, 0)),
    (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), (4.0, 4.0), (0, 1)),
    (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), (1e12, 0.5), (0,)),
    (special.beta, mp.beta, (2.0, 2.0), (0, 0)),
    (special.beta, mp.beta, (-0.5, -0.5), (0,)),
    (special.poch, mp.rf, (2.5, 0.0), (1,)),
    (special.poch, mp.rf, (0.0, 3.0), (0,)),
    (special.poch, mp.rf, (-3.0, 2.0), (0,)),
    (special.comb, mp.binomial, (6.0, 3.0), (1, 1)),
    (special.i0, lambda x: mp.besseli(0, x), (0.0,), (0, 0)),
    (special.i1, lambda x: mp.besseli(1, x), (0.0,), (0, 0, 0)),
    (special.i0e, lambda x: mp.besseli(0, x) / mp.exp(x), (1e9,), (0,)),
    (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), (0.0,), (0,)),
    (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), (1e8,), (0,)),
    (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), (0.0,), (0, 0)),
    (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), (-1e8,), (0, 0)),
    (special.dawsn, lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2, (0.0,), (0,)),
    (special.dawsn, lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2, (1e6,), (0,)),
    (lambda x: special.sici(x)[0], mp.si, (0.0,), (0, 0, 0)),
    (special.spence, lambda x: mp.polylog(2, 1 - x), (1.0,), (0, 0)),
    (special.rel_entr, lambda p, q: p * mp.log(p / q), (0.3, 0.3), (0, 1)),
    (special.boxcox, lambda x, r: mp.expm1(r * mp.log(x)) / r, (3.0, 0.0), (1,)),
    (special.boxcox1p, lambda x, r: mp.expm1(r * mp.log1p(x)) / r, (0.0, 0.7), (0,)),
    (special.gammainc, lambda a, x: 1 - mp.exp(-x), (1.0, 0.0), (1, 1)),
    (special.gammainc, lambda a, x: 1 - (1 + x) * mp.exp(-x), (2.0, 0.0), (1, 1)),
    (special.gammaincc, lambda a, x: mp.gammainc(a, x, regularized=True), (2.0, 7.0), (0,)),
    (special.gammaincc, lambda a, x: mp.gammainc(a, x, regularized=True), (3e3, 3e3), (0,)),
    (special.betainc, lambda a, b, x: 1 - (1 - x) ** 3, (1.0, 3.0, 0.0), (2, 2)),
    (special.betainc, lambda a, b, x: x**3, (3.0, 1.0, 1.0), (2,)),
    (special.betainc, lambda a, b, x: mp.betainc(a, b, 0, x, True), (2.0, 2.0, 0.3), (1,)),
    (special.hyp1f1, kummer, (0.0, 1.5, 2.0), (0,)),
    (special.hyp1f1, kummer, (-2.0, 1.5, -30.0), (0,)),
    (special.hyp1f1, kummer, (1.5, 1.5, -4.0), (0,)),
    (special.hyp2f1, mp.hyp2f1, (1.0, 1.0, 2.0, 0.999), (0,)),
    (special.hyp2f1, mp.hyp2f1, (0.0, 1.5, 2.0, 0.95), (0,)),
    (special.hyp2f1, mp.hyp2f1, (-1.0, 1.5, 2.0, -5.0), (0,)),
    (special.hyp2f1, mp.hyp2f1, (0.5, 1.5, 2.0, 0.0), (3, 3)),
    (special.hyp2f1, mp.hyp2f1, (0.5, 1.5, 2.0, 0.95), (0, 3)),
    (lambda z: special.bessel_jn(z, v=1)[1], lambda z: mp.besselj(1, z), (0.0,), (0,)),
]


@pytest.mark.parametrize(
    "function, exact, point, by",
    AWKWARD_DERIVATIVES,
    ids=[f"{f.__name__}{point}{by}" for f, _, point, by in AWKWARD_DERIVATIVES],
)
def test_derivatives_at_awkward_points(function, exact, point, by, x64):
    for index in by:
        function = wengert.grad(function, index)
    expected = mp.diff(exact, point, [by.count(i) for i in range(len(point))])
    assert_allclose(function(*point), float(mp.re(expected)), rtol=1e-9, atol=1e-25)


def test_a_zero_factor_has_no_slope_in_the_logarithm():
    assert wengert.grad(special.xlogy, 1)(0.0, 0.0) == 0
    assert wengert.grad(special.xlog1py, 1)(0.0, -1.0) == 0
    assert wengert.grad(special.rel_entr, 1)(0.0, 0.0) == 0
    assert_allclose(wengert.grad(special.xlogy)(0.0, 2.0), math.log(2), rtol=1e-6)


def test_harmonics_have_a_slope_at_the_pole():
    slope = wengert.grad(lambda theta: special.sph_harm_y(1, 1, theta, 0.0).real)(0.0)
    assert_allclose(slope, -math.sqrt(3 / (8 * math.pi)), rtol=1e-6)


def test_whole_numbers_are_exact(x64):
    assert_array_equal(special.factorial(jnp.arange(18)), [math.factorial(n) for n in range(18)])
    assert_array_equal(special.comb(30, jnp.arange(32)), [math.comb(30, k) for k in range(32)])


def test_hypergeometric_polynomials(x64):
    points = [(-2, 1, 3, 3), (-3, 4.5, 1, 0.999999), (3, 1.5, 1, 0.999999), (-1, 2, -2, -7)]
    points += [(1, -2, 0.5, 1), (0.5, 1, 3, 1), (1, 1, 2, -1e9)]
    expected = [float(mp.hyp2f1(*point)) for point in points]
    assert_allclose(special.hyp2f1(*np.array(points).T), expected, rtol=1e-12)
    points = [(-2, 1.5, 1e4), (-2, 1.5, -1e4), (-2, 1.5, -90), (-1, -2, -30), (0, 1, 3)]
    expected = [float(mp.hyp1f1(*point)) for point in points]
    assert_allclose(special.hyp1f1(*np.array(points).T), expected, rtol=1e-12)


CANCELLING = {
    "hyp1f1": [(-200.5, 1.5, 30), (260, 24.25, -281), (-60, 1, 90), (50, 1.5, -30), (900, 1, -0.9),
               (109, 5.5, -3563), (-20, 2, 95)],
    "hyp2f1": [(-9.25, -37.5, 48.5, -8.25), (1, 30, 1, -100), (-50, 51, 1, 0.375), (-50, 51, 1, 1),
               (-57.5, -0.625, 1, 0.999999), (43, 15.5, 0.5, -137), (0.5, 1.5, 1e12, 1)],
}  # fmt: skip


@pytest.mark.parametrize("name", CANCELLING)
def test_series_that_cancel(name, x64):
    expected = [float(getattr(mp, name)(*point)) for point in CANCELLING[name]]
    assert_allclose(getattr(special, name)(*np.array(CANCELLING[name]).T), expected, rtol=1e-10)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CANCELLING)
def test_slopes_of_series_that_cancel(name, x64):
    columns = np.array([point for point in CANCELLING[name] if point[-1] != 1]).T
    for by in 0, len(columns) - 1:
        slopes = wengert.vmap(wengert.grad(getattr(special, name), by))(*columns)
        assert_allclose(slopes, exact(getattr(mp, name), columns, by), rtol=1e-8)


def test_cancellation_gives_nan_and_not_noise(x64):
    assert np.isnan(special.hyp1f1(51.25, -199.5, -3200.0))


def test_kummer_function_with_a_tiny_lower_parameter(x64):
    columns = np.array([(1, 1e-20, -500), (3.5, 1e-20, -500), (-3, 1e-12, -2000)]).T
    assert_allclose(special.hyp1f1(*columns), exact(mp.hyp1f1, columns), rtol=1e-11)


def test_polygamma_where_its_factors_overflow(x64):
    orders, x = np.array([200, 500, 100, 200]), np.array([35, 432.5, 19500, 1e7])
    expected = [float(mp.polygamma(int(n), at)) for n, at in zip(orders, x)]
    assert_allclose(special.polygamma(orders, x), expected, rtol=1e-11)


def test_rising_factorial_beside_poles(x64):
    columns = np.array([(1e-17, -1), (-1e-12, -2), (-1e9 - 0.25, 3), (-2.5, 1.25), (0.25, -3.5)]).T
    assert_allclose(special.poch(*columns), exact(mp.rf, columns), rtol=1e-12)


@pytest.mark.sweep
def test_parameters_beside_those_with_poles(x64):
    columns = np.array([(2 + 1e-12, 0.5), (1 - 1e-9, 1e-3), (5 - 1e-14, 1)]).T
    assert_allclose(special.expn(*columns), exact(mp.expint, columns), rtol=1e-12)
    columns = np.array([(2, 1e-12, 0.999), (0.01, 1e-15, 0.9), (80, 1e-8, 0.99999)]).T
    expected = exact(lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), columns)
    assert_allclose(wengert.jit(special.betainc)(*columns), expected, rtol=1e-12)


def test_log_beta_has_a_slope_in_a_huge_argument():
    assert_allclose(wengert.grad(special.betaln)(1e10, 2.0), -2e-10, rtol=1e-6)


def test_legendre_functions_of_high_order():
    z = np.array([0.25, 0.875], np.float32)
    expected = reference.sph_harm_y(300, np.arange(151)[:, None], np.arccos(z.astype(float)), 0)
    assert_allclose(special.lpmn_values(150, 300, z, True)[:, 300], expected.real, 1e-3, 1e-4)
    z, orders = np.array([0.999], np.float32), [0, 20, 41, 60]
    expected = reference.lpmv(orders, 60, float(z[0]))
    assert_allclose(special.lpmn_values(60, 60, z, False)[np.array(orders), 60, 0], expected, 1e-3)
    outside = special.lpmn_values(2, 20, np.array([5.0], np.float32), False)[::2, 20, 0]
    polynomial = np.polynomial.Legendre.basis(20)
    assert_allclose(outside, [polynomial(5), -24 * polynomial.deriv(2)(5)], rtol=1e-4)


def test_a_harmonic_of_high_degree_near_the_pole():
    harmonic = lambda polar: special.sph_harm_y(1000, 0, polar, 0.0, n_max=1000).real
    right = lambda polar: mp.legendre(1000, mp.cos(polar)) * mp.sqrt(2001 / (4 * mp.pi))
    expected = [exact(right, np.array([[2.0**-10]]), by)[0] for by in (None, 0)]
    for transform in lambda f: f, wengert.jit:
        results = transform(wengert.value_and_grad(harmonic))(2.0**-10)
        assert_allclose(results, expected, rtol=1e-6)
        assert [x.dtype for x in results] == [np.float32] * 2


def test_harmonics_at_any_polar_angle_and_high_orders():
    n, m, polar = np.array([1, 3, 400]), np.array([1, -1, 150]), np.array([-0.5, 4, 0.5])
    expected = reference.sph_harm_y(n, m, polar, 0.25)
    assert_allclose(special.sph_harm_y(n, m, polar, 0.25), expected, rtol=1e-3)


def test_bad_arguments():
    with pytest.raises(ValueError, match="integer type"):
        special.polygamma(1.0, 2.0)
    with pytest.raises(ValueError, match="does not support complex"):
        special.gammaln(1j)
    with pytest.raises(TypeError, match="requires ndarray or scalar"):
        special.ndtr([1.0])
    with pytest.raises(TypeError, match="missing a required argument"):
        special.xlogy(1.0)
    with pytest.raises(ValueError, match="its order"):
        wengert.grad(special.expn)(1.0, 2.0)


@pytest.mark.parametrize("function", [special.xlogy, special.xlog1py])
def test_a_zero_factor_hides_all_but_nan(function):
    for run in (function, wengert.jit(function)):
        assert_array_equal(run(0.0, np.array([-1, 0, np.inf, np.nan])), [0, 0, 0, np.nan])
