import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp
from wengert import lax
from wengert.custom_batching import custom_vmap, sequential_vmap

XS = np.float32([1, 2, 3])


@custom_vmap
def sine(x):
    return jnp.sin(x)


@sine.def_vmap
def cosine_to_show_that_the_rule_ran(axis_size, in_batched, xs):
    return jnp.cos(xs), in_batched[0]


@pytest.mark.parametrize(
    "f",
    [
        sine,
        jax.jit(sine),
        jax.checkpoint(sine),
        lambda x: lax.cond(x > 0, sine, jnp.exp, x),
        lambda x: lax.map(sine, x[None])[0],
    ],
)
def test_the_rule_survives(f):
    assert_allclose(f(jnp.float32(1)), np.sin(1), rtol=1e-6)
    assert_allclose(jax.vmap(f)(XS), np.cos(XS), rtol=1e-6)
    assert_allclose(jax.jit(jax.vmap(f))(XS), np.cos(XS), rtol=1e-6)


def test_derivatives():
    push = lambda x, t: jax.jvp(sine, (x,), (t,))
    assert_allclose(jax.vmap(push)(XS, XS), [np.cos(XS), -np.sin(XS) * XS], rtol=1e-6)
    assert_allclose(jax.vmap(push, (None, 0))(1.0, XS)[1], -np.sin(1) * XS, rtol=1e-6)
    assert_allclose(jax.grad(sine)(1.0), np.cos(1), rtol=1e-6)
    assert_allclose(jax.grad(lambda x: jax.vmap(sine)(x).sum())(XS), -np.sin(XS), rtol=1e-6)


def test_the_rule_sees_trees_with_the_batch_first_and_its_closure():
    def run(scale, columns):
        f = custom_vmap(lambda pair: {"y": scale * pair[0] * pair[1]})

        @f.def_vmap
        def rule(axis_size, in_batched, pair):
            assert (axis_size, in_batched, pair[0].shape) == (3, [(True, False)], (3, 2))
            return {"y": scale * pair[0] * pair[1]}, {"y": True}

        return jax.vmap(lambda x: f(pair=(x, 2.0)), 1)(columns)["y"]

    columns = np.stack([XS, -XS])
    assert_allclose(jax.jit(run)(5.0, columns), 10 * columns.T)


def test_sequential_vmap_shows_the_function_one_element():
    @sequential_vmap
    def product(x, y):
        return jax.pure_callback(lambda a, b: float(a) * float(b), jnp.float32(0), x, y)

    table = jax.vmap(jax.vmap(product, (None, 0)), (0, None))(XS, XS)
    assert_allclose(table, np.outer(XS, XS))
    cube = sequential_vmap(lambda x: x**3)
    assert_allclose(jax.jacfwd(cube)(XS), np.diag(3 * XS**2))
    assert_allclose(jax.vmap(jax.grad(cube))(XS), 3 * XS**2)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda size, batched, x: ([x], True), "batching specification"),
        (lambda size, batched, x: ([x], [True]), "does not match that of original"),
        (lambda size, batched, x: (x.sum(), True), "as batched"),
    ],
)
def test_a_wrong_rule_is_explained(rule, message):
    f = custom_vmap(jnp.sin)
    with pytest.raises(AttributeError, match="No batching rule"):
        f(1.0)
    f.def_vmap(rule)
    with pytest.raises(ValueError, match=message):
        jax.vmap(f)(XS)
