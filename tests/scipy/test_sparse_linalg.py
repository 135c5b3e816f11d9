import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal
from optable import assert_complete, complexes, floats, row, table
from structured_matrices import definite, dominant, hermitian_part

import wengert
import wengert.numpy as jnp
from wengert.scipy.sparse import linalg

SOLVERS = pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres"])


def solver_row(name, a, b, **options):
    def call(f, a, b):
        a = hermitian_part(a) if name == "cg" else a
        return f(a, b, tol=1e-12 if a.real.dtype == np.float64 else 1e-6, **options)[0]

    return (
        row(name, lambda a, b, **options: [np.linalg.solve(a, b)], a, b)
        .via(call)
        .without("other_dtypes")
    )


ROWS = [
    solver_row("cg", definite(5, 5), floats(5, low=-1)),
    solver_row("cg", definite(3, 3, complex=True), complexes(3), M=lambda x: x / 2),
    solver_row("bicgstab", dominant(4, 4, complex=True), complexes(4), M=lambda x: x / 2),
    solver_row("gmres", dominant(5, 5), floats(5, low=-1), restart=3, solve_method="incremental"),
    solver_row("gmres", dominant(3, 3, complex=True), complexes(3), M=lambda x: x / 2).without(
        "second"
    ),
]
test_rows, test_sweep = table(linalg, ROWS)


def test_every_function_has_a_row():
    assert_complete(linalg, ROWS)


@SOLVERS
def test_pytrees_and_special_right_hand_sides(name):
    operator = lambda x: {"u": 2 * x["u"] + x["v"][0], "v": x["v"] * 3 + jnp.array([1, 0]) * x["u"]}
    guess = {"u": 5.0, "v": jnp.ones(2)}
    solve = wengert.jit(lambda b: getattr(linalg, name)(operator, b, guess)[0])
    x = solve({"u": 4.0, "v": jnp.array([7.0, 9])})
    assert_allclose([x["u"], *x["v"]], [1, 2, 3], atol=1e-4)
    assert_array_equal(solve({"u": 0.0, "v": jnp.zeros(2)})["v"], 0)
    assert np.isnan(solve({"u": np.nan, "v": jnp.zeros(2)})["v"]).all()


@SOLVERS
def test_the_iterates_are_scipys(name):
    rng = np.random.default_rng(0)
    a, b = definite(8, 8).draw(rng, None), rng.normal(size=8)
    options = {"maxiter": 2, **({"restart": 2} if name == "gmres" else {})}
    expected, _ = getattr(scipy.sparse.linalg, name)(a, b, **options)
    assert_allclose(getattr(linalg, name)(a, b, **options)[0], expected, atol=1e-5)


@SOLVERS
def test_bad_arguments(name):
    solve = getattr(linalg, name)
    with pytest.raises(ValueError, match="square"):
        solve(jnp.ones((2, 3)), jnp.ones(3))
    with pytest.raises(ValueError, match="matching shapes"):
        solve(jnp.eye(2), jnp.ones(2), jnp.ones(3))
    with pytest.raises(TypeError, match="function or a matrix"):
        solve([[1.0]], jnp.ones(1))
