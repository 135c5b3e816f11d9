import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert as jax
import wengert.numpy as jnp
from wengert import lax
from wengert.ad_checkpoint import saved_residuals

X = np.array([0.0, 1.0, 4.0], np.float32)


@pytest.fixture(params=["eager", "jit", "disable_jit"])
def run(request):
    with jax.disable_jit(request.param == "disable_jit"), jax.enable_checks():
        yield lambda f, *args: (f if request.param == "eager" else jax.jit(f))(*args)


def test_cond_and_switch(run):
    f = lambda p, x: lax.cond(p, lambda y: {"a": y * x}, lambda y: {"a": -y}, 2.0)["a"]
    assert [run(f, p, 3.0) for p in (True, False, 0.5, 0)] == [6, -2, 6, -2]
    g = lambda i: lax.switch(i, [lambda: 10, lambda: 20, lambda: 30])
    assert [run(g, i) for i in (-1, 1, 7)] == [10, 20, 30]
    assert run(lambda p: lax.cond(p, 1, lambda x: x + 1, 5, lambda x: x - 1), False) == 4


@pytest.mark.parametrize("unroll", [1, 2, True])
def test_scan(run, unroll):
    step = lambda total, x: (total + x["x"], [total, None])
    total, (before, _) = run(lambda x: lax.scan(step, 0, {"x": x}, reverse=True, unroll=unroll), X)
    assert total == 5
    assert_array_equal(before, [5, 4, 0])


def test_empty_loops(run):
    carry, ys = run(lambda xs: lax.scan(lambda c, x: (c + 1, x), 7, xs), np.zeros((0, 2)))
    assert (carry, ys.shape) == (7, (0, 2))
    assert run(lambda n: lax.fori_loop(3, n, lambda i, x: x + 1, 7), 0) == 7


def test_while_and_fori(run):
    assert run(lambda n: lax.while_loop(lambda x: x < n, lambda x: x + 1.5, 0), 4) == 4.5
    assert run(lambda n: lax.fori_loop(1, n, lambda i, x: i * x, 1), 5) == 24
    assert run(jax.grad(lambda x: lax.fori_loop(0, 3, lambda i, y: y * x, 1.0)), 2.0) == 12


@pytest.mark.parametrize("batch_size", [None, 0, 2, 5])
def test_map(batch_size):
    doubled, ones = lax.map(lambda x: (2 * x, 1), X, batch_size=batch_size)
    assert_array_equal([doubled, ones], [2 * X, [1, 1, 1]])


def test_associative_scan():
    assert_array_equal(lax.associative_scan(jnp.add, X, reverse=True), [5, 5, 4])


def test_a_weak_carry_takes_the_type_of_the_body():
    assert lax.scan(lambda c, x: (c + x, None), 0, X.astype(np.float16))[0].dtype == np.float16


def test_a_branch_that_is_not_taken_has_no_derivative(run):
    f = jax.vmap(lambda x: lax.cond(x > 0, jnp.sqrt, lambda y: y, x))
    assert_allclose(run(jax.grad(lambda x: f(x).sum()), X), [1, 0.5, 0.25])


def test_a_loop_in_a_branch_runs_only_for_elements_that_take_it(run):
    grow = lambda x: lax.while_loop(lambda y: y < 5, lambda y: 2 * y, x)  # endless for zero
    assert_array_equal(
        run(jax.vmap(lambda x: lax.cond(x > 0, grow, jnp.negative, x)), X), [0, 8, 8]
    )


def test_a_branch_that_is_not_taken_makes_no_nan():
    with jax.debug_nans():
        assert_allclose(jax.vmap(lambda x: lax.cond(x > 0, jnp.sqrt, abs, x))(X - 3), [3, 2, 1])


def test_batched_loops_end_separately(run):
    f = jax.vmap(
        jax.vmap(lambda n, x: lax.fori_loop(0, n, lambda i, y: y + x, 0.0), (0, None)), (None, 0)
    )
    assert_array_equal(run(f, np.arange(4), X), np.outer(X, np.arange(4)))


def test_a_tangent_spreads_through_the_carry():
    rotate = lambda x: lax.scan(
        lambda c, _: ((c[2], 2 * c[0], 3 * c[1]), None), (x, 1.0, 1.0), length=2
    )
    assert jax.grad(lambda x: rotate(x)[0][2])(1.0) == 6
    assert_array_equal(jax.vmap(rotate)(X)[0][2], 6 * X)


def test_while_is_linearized_and_transposed():
    f = lambda x: lax.while_loop(lambda y: y < 9, lambda y: y * x, x)
    assert jax.linearize(f, 2.0)[1](1.0) == 32
    assert jax.grad(lambda x: x * f(lax.stop_gradient(x)))(2.0) == 16
    assert jax.grad(f)(2.0) == 32


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_invariant_residuals_are_not_stacked(wrap):
    f = lambda w, x: lax.scan(wrap(lambda c, _: (jnp.sin(w) @ c, None)), x, length=7)[0]
    shapes = [aval.shape for aval, _ in saved_residuals(f, np.eye(3), X)]
    assert [shape for shape in shapes if shape[0] == 7] == [(7, 3)]


def test_differentiation_leaves_effects_in_the_loop():
    seen = []

    def f(x):
        return lax.fori_loop(0, 3, lambda i, y: jax.debug.callback(seen.append, x) or y * x, 1.0)

    assert (jax.grad(f)(2.0), seen) == (12, [2, 2, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.cond(True, lambda: 1, lambda: 1.0), TypeError, "equal output types"),
        (lambda: lax.cond(True, lambda: 1, lambda: (1,)), TypeError, "pytree structure"),
        (lambda: lax.cond(X > 0, lambda: 1, lambda: 1), TypeError, "scalar"),
        (lambda: lax.cond(None, lambda: 1, lambda: 1), TypeError, "boolean"),
        (lambda: lax.switch(1.0, [int, int]), TypeError, "integer"),
        (lambda: lax.switch(0, []), ValueError, "Empty"),
        (
            lambda: lax.scan(lambda c, x: ({"h": c["h"] + X}, x), {"h": 0.0}, X),
            TypeError,
            r"carry\['h'\] enters as float32\[\] and leaves as float32\[3\]",
        ),
        (
            lambda: lax.while_loop(lambda x: x < 3, lambda x: x + 0.5, np.int32(0)),
            TypeError,
            r"enters as int32\[\] and leaves as float32\[\]",
        ),
        (lambda: lax.while_loop(lambda x: True, lambda x: [1], (1,)), TypeError, "structure"),
        (lambda: lax.while_loop(lambda x: 1, lambda x: x, 0), TypeError, "boolean scalar"),
        (lambda: lax.scan(lambda c, x: c, 0, X), TypeError, "pair"),
        (lambda: lax.scan(lambda c, x: (c, x), 0, (X, X[:2])), ValueError, "different leading"),
        (lambda: lax.scan(lambda c, x: (c, x), 0, X, length=2), ValueError, "length"),
        (lambda: lax.scan(lambda c, x: (c, x), 0), ValueError, "no values"),
        (lambda: lax.fori_loop(np.int8(0), np.int16(1), max, 0), TypeError, "equal types"),
    ],
)
def test_errors_name_the_cause_and_the_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "test_control_flow.py:" in str(caught.value)


@pytest.mark.parametrize("lower, upper, total", [(0.0, 3.0, 3.0), (0.5, 3.0, 4.5)])
def test_fori_loop_takes_floats_as_bounds(lower, upper, total):
    loop = lambda lower, upper: lax.fori_loop(lower, upper, lambda i, x: x + i, 0.0)
    assert loop(lower, upper) == jax.jit(loop)(lower, upper) == total
