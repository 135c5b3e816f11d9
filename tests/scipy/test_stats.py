"""scipy.stats against SciPy."""

import functools
import inspect
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optable import assert_complete, custom, floats, ints, row, table
from scipy import stats as reference

import wengert
import wengert.numpy as jnp
from wengert.scipy import stats


def same(name, *args, **kwargs):
    return row(name, functools.reduce(getattr, name.split("."), reference), *args, **kwargs)


def covariance(*batch):
    def draw(rng):
        a = rng.normal(size=(*batch, 3, 3))
        return a @ a.swapaxes(-1, -2) + np.eye(3)

    return custom(draw)


def evaluate_kde(kde, data, weights, points):
    density = kde(data, "silverman", weights)
    return density(points), density.logpdf(points), density.integrate_kde(density), density.neff


ANY, POSITIVE, UNIT = floats(6), floats(6, low=0.6, high=4), floats(6, low=0.05, high=0.95)
SHIFT, COUNTS = floats(6, low=-1, high=0.5), ints(6, low=-1, high=9)
PLACED = SHIFT, POSITIVE
# The arguments of each distribution, after the point.
PARAMETERS = {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), PLACED),
    **dict.fromkeys("chi2 gamma pareto t".split(), (POSITIVE, *PLACED)),
    "beta": (POSITIVE, POSITIVE, *PLACED),
    "truncnorm": (floats(6, low=-3, high=0), POSITIVE, *PLACED),
    "gennorm": (POSITIVE,),
    "vonmises": (POSITIVE,),
    "wrapcauchy": (UNIT,),
    "bernoulli": (UNIT,),
    "geom": (UNIT,),
    "poisson": (POSITIVE,),
    "binom": (ints(6, low=3), UNIT),
    "nbinom": (ints(6, low=1), UNIT),
    "betabinom": (ints(6, low=3), POSITIVE, POSITIVE),
}
# What JAX 0.10.2 lacks
NEWER = dict.fromkeys(["truncnorm", "beta", "chi2", "gamma"], "ppf isf") | {"t": "ppf isf cdf sf"}


def distribution_rows(name, parameters):
    module = getattr(stats, name)
    discrete = "pmf" in module.__all__
    for function in module.__all__:
        if function == "entropy":
            continue
        point = UNIT if function in ("ppf", "isf") else COUNTS if discrete else ANY
        case = same(f"{name}.{function}", point, *parameters).within(5e-5)
        if function.startswith("log"):  # infinite outside the support; `exp` of it is checked
            case = case.without("grad")
        if name in ("gamma", "chi2", "gumbel_l", "gumbel_r") and function.endswith("pdf"):
            case = case.without("nonfinite")  # SciPy's density at infinity is NaN, and ours 0
        if function in NEWER.get(name, "").split():
            case = case.without("dtypes")
        yield case.without("complex")  # which a few of JAX's formulas let through


SAMPLE, SIMPLEX = floats(4, 5), custom(lambda rng: rng.dirichlet([2, 2, 2], 4).T[:2])
ROWS = [
    *[case for item in PARAMETERS.items() for case in distribution_rows(*item)],
    same("poisson.entropy", custom(lambda rng: [0.01, 3, 40, 59, 61, 200])),
    same("dirichlet.logpdf", SIMPLEX, custom(lambda rng: rng.uniform(1, 3, 3))),
    same("dirichlet.pdf", SIMPLEX, custom(lambda rng: rng.uniform(1, 3, 3))),
    *[
        same(
            f"multinomial.{name}",
            custom(lambda rng: rng.multinomial(6, [0.3, 0.3, 0.4], 4), np.int32),
            6,
            np.array([0.25, 0.25, 0.5]),
        )
        for name in ("logpmf", "pmf")
    ],
    *[
        same(f"multivariate_normal.{name}", floats(4, 3, low=-2), floats(3, low=0), covariance())
        for name in ("logpdf", "pdf")
    ],
    same("mode", ints(9, 4, low=0, high=4), axis=0),
    same("mode", ints(3, 4, low=0, high=4), axis=None, keepdims=True),
    *[
        same("rankdata", ints(3, 7, low=0, high=4), method, axis=1)
        for method in ("average", "min", "max", "dense", "ordinal")
    ],
    same("rankdata", SAMPLE),
    same("sem", SAMPLE, axis=1).without("complex"),  # of complex data, real as in SciPy
    same("sem", SAMPLE, axis=0, nan_policy="omit").without("nonfinite", "complex"),
    same("gaussian_kde", floats(2, 7, low=-2, high=2), floats(7, low=1), floats(2, 3, low=-1))
    .via(evaluate_kde)
    .without("edges"),
]


def is_costly(case):
    """Whether each new shape, dtype and derivative compiles a loop."""
    name, _, function = case.name.partition(".")
    looping = name in ("beta", "gamma", "chi2", "gennorm", "poisson", "t")
    is_tail = function.endswith(("cdf", "sf", "ppf"))
    return not function or (looping and is_tail)


def quick(case):
    """The default run compiles only the logarithms of densities. The sweep does all."""
    if is_costly(case) and "." in case.name:
        return case.without("jit", "vmap", "grad", "edges", "dtypes")
    if is_costly(case):
        return case.without("grad", "edges")
    return case if "logp" in case.name else case.without("jit", "vmap", "dtypes")


test_rows, _ = table(stats, [quick(case) for case in ROWS])
test_whole_rows, test_sweep = table(stats, ROWS)
test_whole_rows = pytest.mark.sweep(test_whole_rows)


def test_every_function_has_a_row():
    assert_complete(stats, ROWS)
    modules = [name for name in stats.__all__ if inspect.ismodule(getattr(stats, name))]
    names = {f"{name}.{f}" for name in modules for f in getattr(stats, name).__all__}
    newer = {"truncnorm.ppf", "truncnorm.isf"}  # in `test_bessel_and_inverses.py`
    assert names - newer <= {case.name for case in ROWS}


@pytest.mark.parametrize(
    "name, args",
    [
        ("norm.logcdf", (-50.0,)),
        ("norm.logsf", (-6.0,)),
        ("norm.isf", (1e-30,)),
        ("cauchy.cdf", (-1e9,)),
        ("cauchy.ppf", (1e-9,)),
        ("gamma.logsf", (1e-6, 2.0)),
        ("expon.cdf", (1e-12,)),
        ("gumbel_l.logcdf", (-200.0,)),
        ("t.logpdf", (1.0, 1e7)),
        ("vonmises.logpdf", (1e-3, 1e6)),
        ("truncnorm.logpdf", (30.5, 30.0, 31.0)),
        ("truncnorm.logsf", (12.0, 0.0, math.inf)),
        ("binom.logpmf", (2.0, 1e7, 1e-7)),
    ],
)
def test_tails_keep_their_relative_accuracy(name, args):
    case = same(name)
    ours = functools.reduce(getattr, name.split("."), stats)
    assert_allclose(ours(*args), case.reference(*args), rtol=5e-5)


def test_gradients_on_the_edge_of_the_support():
    grad = wengert.grad
    assert grad(stats.gamma.logpdf)(0.0, 1.0) == -1
    assert grad(stats.beta.logpdf)(0.0, 1.0, 3.0) == -2
    assert grad(stats.poisson.logpmf, 1)(0, 0.0) == -1
    assert grad(stats.bernoulli.logpmf, 1)(1, 1.0) == 1
    assert grad(stats.vonmises.logpdf, 1)(0.0, 0.0) == 1
    assert grad(stats.laplace.cdf)(0.0) == 0.5
    assert grad(grad(stats.logistic.logpdf))(0.0) == -0.5
    assert_allclose(grad(stats.gennorm.cdf)(0.0, 2.0), 1 / math.sqrt(math.pi), rtol=1e-6)
    slopes = grad(stats.truncnorm.logpdf, (0, 1, 2))(1.0, 0.0, math.inf)
    assert_allclose(slopes, [-1, math.sqrt(2 / math.pi), 0], rtol=1e-6)


def test_batches_of_covariances():
    rng = np.random.default_rng(0)
    x, mean, cov = rng.normal(size=(4, 3)), rng.normal(size=3), covariance(4).draw(rng, None)
    expected = [reference.multivariate_normal.logpdf(p, mean, c) for p, c in zip(x, cov)]
    assert_allclose(stats.multivariate_normal.logpdf(x, mean, cov), expected, rtol=1e-5)


def test_kde_integrals_and_samples():
    data = np.random.default_rng(0).normal(3, 2, 40)
    ours, theirs = wengert.jit(stats.gaussian_kde)(data), reference.gaussian_kde(data)
    assert_allclose(ours.integrate_box_1d(1, 4), theirs.integrate_box_1d(1, 4), rtol=1e-5)
    assert_allclose(ours.integrate_gaussian(1.0, 2.0), theirs.integrate_gaussian(1, 2), rtol=1e-5)
    draws = ours.resample(wengert.random.key(0), (4000,))
    assert draws.shape == (1, 4000)
    assert_allclose(draws.var(), data.var() + theirs.covariance[0, 0], rtol=0.1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="incompatible shapes"):
        stats.multivariate_normal.logpdf(jnp.ones(2), jnp.ones(2), jnp.eye(3))
    with pytest.raises(ValueError, match="unknown method"):
        stats.rankdata(jnp.ones(2), "best")
    with pytest.raises(NotImplementedError, match="nan_policy"):
        stats.mode(jnp.ones(2), nan_policy="omit")
    with pytest.raises(ValueError, match="bw_method"):
        stats.gaussian_kde(jnp.arange(3), "wide")


def test_a_density_of_python_numbers_is_not_weak():
    assert (stats.norm.logpdf(0.5) * jnp.float16(2)).dtype == np.float32
