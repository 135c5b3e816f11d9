import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert import lax

A, B = np.float32([[3, 1], [-1, 2]]), np.float32([1, 2])


def opaque(matvec, b):
    """A solver through which no derivative passes."""
    return lax.stop_gradient(jnp.linalg.solve(wengert.jacfwd(matvec)(b), b))


def solve(a, b, **options):
    return lax.custom_linear_solve(lambda x: a @ x, b, opaque, **options)


def cube_root(a, has_aux=False):
    def newton(f, x):
        x = lax.fori_loop(0, 20, lambda _, x: x - f(x) / wengert.grad(f)(x), x)
        return (lax.stop_gradient(x), {"steps": 20}) if has_aux else lax.stop_gradient(x)

    return lax.custom_root(lambda x: x**3 - a, 1.0, newton, lambda g, y: y / g(1.0), has_aux)


@pytest.mark.parametrize("jacobian", [wengert.jacfwd, wengert.jacrev])
def test_linear_solve_derivatives(jacobian):
    by_a, by_b = jacobian(lambda a, b: solve(a, b, transpose_solve=opaque), (0, 1))(A, B)
    inverse = np.linalg.inv(A)
    assert_allclose(by_b, inverse, atol=1e-6)
    assert_allclose(by_a, -inverse[:, :, None] * (inverse @ B), atol=1e-6)


def test_symmetric_solve_to_second_order_in_a_loop():
    def total(t):
        step = lambda x, _: (solve(t * (A + A.T), x, symmetric=True), None)
        return lax.scan(step, B, length=2)[0].sum()

    value = (np.linalg.matrix_power(A + A.T, -2) @ B).sum()
    assert_allclose(wengert.jit(wengert.grad(wengert.grad(total)))(1.0), 6 * value, rtol=1e-5)


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (0, 1)])
def test_batched_solve_with_auxiliary_data(axes):
    def run(a, b):
        solver = lambda matvec, b: (opaque(matvec, b), {"count": 7})
        return lax.custom_linear_solve(lambda x: a @ x, b, solver, has_aux=True)

    a = A if axes[0] is None else np.stack([A, 2 * A])
    b = B if axes[1] is None else np.stack([B, 3 * B], 1)
    x, aux = wengert.vmap(run, axes)(a, b)
    assert_allclose(x, np.linalg.solve(a, b.T[..., None])[..., 0], atol=1e-6)
    assert aux["count"].tolist() == [7, 7]


def test_linear_solve_errors():
    with pytest.raises(TypeError, match="transpose_solve required"):
        wengert.grad(lambda b: solve(A, b).sum())(B)
    with pytest.raises(TypeError, match=r"matvec\(\) output pytree"):
        lax.custom_linear_solve(lambda x: [x], B, opaque)
    with pytest.raises(ValueError, match=r"solve\(\) output shapes"):
        lax.custom_linear_solve(lambda x: x, B, lambda _, b: b[:1])


def test_root_derivatives():
    a = np.float32([8, 27])
    assert_allclose(wengert.vmap(wengert.grad(cube_root))(a), a ** (-2 / 3) / 3, rtol=1e-5)
    second = wengert.jit(wengert.grad(wengert.grad(cube_root)))
    assert_allclose(second(8.0), -2 / 9 * 8 ** (-5 / 3), rtol=1e-5)


def test_root_with_auxiliary_data():
    gradient, aux = wengert.grad(lambda a: cube_root(a, True), has_aux=True)(8.0)
    assert_allclose(gradient, 1 / 12, rtol=1e-5)
    assert aux == {"steps": 20}


def test_root_checks_structures():
    with pytest.raises(TypeError, match=r"f\(\) output pytree"):
        lax.custom_root(lambda x: (x, x), 0.0, lambda f, x: x, lambda g, y: y)
