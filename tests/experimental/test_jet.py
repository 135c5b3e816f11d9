"""Taylor mode, against nested forward derivatives and against mpmath."""

import math

import mpmath
import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert import lax, nn
from wengert.experimental.jet import jet
from wengert.scipy import special


@wengert.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (x**3, x), lambda x, t: (3 * x * x * t,))

FUNCTIONS = {
    "arithmetic": lambda x, y: (x * y - 2) / (y + 3) + 1 / x - x / 2 + x**-2,
    "circular": lambda x, y: jnp.sin(x) * jnp.tan(y) + jnp.arctan2(x, y) + jnp.arcsinh(x),
    "exponential": lambda x, y: jnp.tanh(jnp.exp(x)) + jnp.log(y) * jnp.sqrt(x) + x**y,
    "special": lambda x, y: special.erf(x) + special.gammaln(y) + nn.softplus(x) + nn.gelu(y),
    "pieces": lambda x, y: jnp.where(x > y, abs(x - 3), jnp.sort(y)) * jnp.max(x * y) * nn.relu(x),
    "moves": lambda x, y: jnp.pad(x @ y.T, 1)[1:, :3].at[jnp.array([0, 0])].mul(y[0, 0]).cumsum(),
    "fourier": lambda x, y: abs(jnp.fft.fft(x * y)) + nn.softmax(x).prod(),
    "solves": lambda x, y: jnp.linalg.solve(jnp.linalg.cholesky(x @ x.T + jnp.eye(2)), y),
    "calls": lambda x, y: wengert.jit(lambda x: wengert.checkpoint(jnp.cos)(x) * y)(x * x),
    "loops": lambda x, y: lax.scan(lambda c, row: (jnp.sin(c * row), None), x[0], y)[0],
    "gradient": lambda x, y: wengert.grad(lambda x: jnp.tanh(x * y).sum())(x),
    "stopped": lambda x, y: lax.stop_gradient(x) * y * jnp.floor(3 * y),
}


def nested(function, primals, series):
    def along(t):
        curve = lambda terms: sum(x * t**k / math.factorial(k) for k, x in enumerate(terms))
        return function(*(curve([x, *terms]) for x, terms in zip(primals, series)))

    found = []
    for _ in series[0]:
        along = lambda t, lower=along: wengert.jvp(lower, (t,), (1.0,))[1]
        found.append(along(0.0))
    return found


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_are_those_of_nested_jvps(name):
    rng, function = np.random.default_rng(0), FUNCTIONS[name]
    with wengert.enable_x64(True):
        primals, series = rng.uniform(0.2, 1.2, (2, 2, 3)), rng.standard_normal((2, 3, 2, 3))
        value, actual = jet(function, primals, series)
        np.testing.assert_allclose(value, function(*map(jnp.asarray, primals)))
        np.testing.assert_allclose(actual, nested(function, primals, series), 1e-8, 1e-10)


def test_high_orders_take_few_operations_and_compose_with_transformations():
    def coefficients(x):
        function = lambda x: jnp.exp(jnp.sin(x)) / jnp.sqrt(1 + cube(x))
        return jnp.stack(jet(function, [x], [[1.0] + [0.0] * 11], factorial_scaled=False)[1])

    exact = mpmath.taylor(lambda x: mpmath.exp(mpmath.sin(x)) / mpmath.sqrt(1 + x**3), 0.5, 13)
    exact = np.array(exact, float)
    with wengert.enable_x64(True):
        assert len(wengert.make_jaxpr(coefficients)(0.5).eqns) < 20 * 12**2
        batched = wengert.jit(wengert.vmap(coefficients))(np.array([0.5, 0.1]))
        np.testing.assert_allclose(batched[0], exact[1:13], 1e-9)
        np.testing.assert_allclose(wengert.grad(lambda x: coefficients(x)[-1])(0.5), 13 * exact[13])


def test_results_may_be_trees_and_constants_and_chains_long():
    def function(x):
        for _ in range(600):
            x = -x
        return {"x": x, "constant": 2.0, "sign": x > 0}

    values, series = jet(function, (3.0,), ((1.0, 5.0),))
    assert values == {"x": 3, "constant": 2, "sign": True}
    assert series == {"x": [1, 5], "constant": [0, 0], "sign": [False, False]}


def test_mismatched_series_are_refused():
    with pytest.raises(ValueError, match="inconsistent"):
        jet(jnp.add, (1.0, 2.0), ([1.0], [1.0, 2.0]))
    with pytest.raises(TypeError, match="terms of their shapes"):
        jet(jnp.sin, (jnp.ones(2),), ([1.0],))
