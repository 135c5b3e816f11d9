"""Minimisation, on problems whose minima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert.scipy.optimize import minimize

LIMITED = "l-bfgs-experimental-do-not-rely-on-this"


def rosenbrock(x, root=1.0):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (root - x[:-1]) ** 2)


@pytest.mark.parametrize("method", ["BFGS", LIMITED])
def test_rosenbrock(method):
    with wengert.enable_x64(True):
        result = minimize(rosenbrock, jnp.zeros(5), method=method, tol=1e-4)
    assert_allclose(result.x, np.ones(5), atol=2e-4)
    assert result.status in (0, 4) and result.nit < 80 and result.nfev < 110


def test_compiled_and_batched():
    solve = lambda root: minimize(rosenbrock, jnp.zeros(2), (root,), method="BFGS").x
    roots = np.array([0.5, -1, 1.5], np.float32)
    assert_allclose(wengert.jit(wengert.vmap(solve))(roots), np.c_[roots, roots**2], atol=1e-3)


def test_converges_where_rounding_hides_the_decrease():
    result = minimize(lambda x: 1e4 + jnp.cosh(x - jnp.arange(3)).sum(), jnp.ones(3), method="BFGS")
    assert result.success
    assert_allclose(result.x, [0, 1, 2], atol=1e-4)
    assert_allclose(result.hess_inv, np.eye(3), atol=0.3)


def test_steps_back_from_outside_the_domain():
    result = minimize(
        lambda x: (100 * x - jnp.log(x)).sum(), jnp.array([0.5]), method="BFGS", tol=1e-3
    )
    assert_allclose(result.x, [0.01], rtol=1e-3)


@pytest.mark.parametrize(
    "objective, options, status",
    [(rosenbrock, {"maxiter": 2}, 1), (jnp.sum, {}, 5), (lambda x: jnp.log(x - 1).sum(), {}, -1)],
)
def test_failures_are_reported(objective, options, status):
    result = minimize(objective, jnp.zeros(2), method="BFGS", options=options)
    assert result.status == status and not result.success


def test_bad_arguments():
    with pytest.raises(ValueError, match="not recognized"):
        minimize(rosenbrock, jnp.zeros(2), method="Powell")
    with pytest.raises(TypeError, match="must be a tuple"):
        minimize(rosenbrock, jnp.zeros(2), 1.0, method="BFGS")
    with pytest.raises(TypeError, match="speed"):
        minimize(rosenbrock, jnp.zeros(2), method="BFGS", options={"speed": 1})
