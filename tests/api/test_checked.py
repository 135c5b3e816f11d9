"""The checked mode, and what `debug_nans` says about the backward pass."""

import operator

import numpy as np
import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import lax

TABLE = np.arange(12.0, dtype=np.float32).reshape(4, 3)
ACCESSES = [
    lambda x, i: x[i],
    lambda x, i: x[jnp.stack([i, i * 0]), 1],
    lambda x, i: x.at[i].set(1.0),
    lambda x, i: x.at[i, :2].add(1.0),
    lambda x, i: jnp.take(x, i, 0),
    lambda x, i: jnp.take_along_axis(x, i + jnp.zeros((1, 3), int), 0),
    lambda x, i: lax.dynamic_index_in_dim(x, i),
    lambda x, i: jax.ops.segment_sum(x[0], i + jnp.zeros(3, int), 4),
]
SETTINGS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.jit(jax.grad(lambda x, i: f(x, i).sum())),
    "vmap": lambda f: lambda x, i: jax.jit(jax.vmap(f, (None, 0)))(x, jnp.stack([i * 0, i])),
    "scan": lambda f: lambda x, i: lax.map(lambda j: f(x, j), jnp.stack([i * 0, i])),
    "checkpoint": lambda f: jax.jit(jax.checkpoint(f)),
    "unused": lambda f: jax.jit(lambda x, i: (f(x, i), x)[1]),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("access", ACCESSES)
def test_an_index_out_of_bounds(access, setting):
    function, x = SETTINGS[setting](access), jnp.asarray(TABLE)
    expected = function(x, jnp.int32(3))
    function(x, jnp.int32(7))
    with jax.checked():
        np.testing.assert_array_equal(function(x, jnp.int32(3)), expected)
        line = f"test_checked.py:{access.__code__.co_firstlineno}"
        with pytest.raises(IndexError, match=rf"(?s)index 7 is out of bounds.*shape \(4,.*{line}"):
            function(x, jnp.int32(7))


@pytest.mark.parametrize("divide", [lambda x, y: x // y, lambda x, y: x % y, lax.div, jnp.divmod])
@pytest.mark.parametrize("setting", ["eager", "jit"])
def test_an_integer_division_by_zero(divide, setting):
    function = SETTINGS[setting](lambda x, y: divide(x, y))
    with jax.checked():
        function(jnp.array([5, 6]), jnp.array([1, 2]))
        with pytest.raises(
            ZeroDivisionError, match=r"(?s)division of 6 by zero.*\(2,\).*test_check"
        ):
            function(jnp.array([5, 6]), jnp.array([1, 0]))


@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x, i: jax.jit(f)(x, i),
        lambda f, x, i: jax.vmap(f)(x[None], i[None]),
        lambda f, x, i: jax.grad(f)(x, i),
        lambda f, x, i: jax.checkpoint(f)(x, i),
        lambda f, x, i: lax.cond(i > 0, f, f, x, i),
        lambda f, x, i: lax.map(jax.tree_util.Partial(f, x), i[None]),
        lambda f, x, i: jax.tree.map(f, [x], [i]),
        lambda f, x, i: jax.named_call(f)(x, i),
    ],
)
@pytest.mark.parametrize("function", [jnp.take, operator.getitem])
def test_our_function_given_straight_to_a_transformation(apply, function):
    with jax.checked(), pytest.raises(IndexError, match="index 7"):
        apply(function, jnp.ones(3), jnp.int32(7))


def test_what_is_intended_passes():
    @jax.jit
    def function(x, i):
        explicit = x.at[i].get(mode="clip"), x.at[i].set(0, mode="drop"), x.take(i, mode="fill")
        return explicit, x[-i // 3], jnp.interp(i * 9.0, x, x), jnp.sort(x), x / 0

    with jax.checked():
        assert function(jnp.arange(4.0), 9)[0][0] == 3


def test_paths_that_are_not_taken_are_not_checked():
    x = jnp.arange(4.0)
    lookup = lambda i: lax.cond(i < 4, lambda: x[i], lambda: -1.0)
    total = lambda n: lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, x[c[0]]), (0, 0.0))[1]
    with jax.checked():
        assert jax.jit(jax.vmap(lookup))(jnp.array([1, 9])).tolist() == [1, -1]
        assert jax.jit(jax.vmap(total))(jnp.array([4, 1] * 20)).tolist() == [3, 0] * 20
        with pytest.raises(IndexError, match="index 4"):
            jax.jit(jax.vmap(total))(jnp.array([5, 1] * 20))


def test_the_flag_and_that_it_adds_nothing_when_off():
    def trace():
        return str(jax.make_jaxpr(lambda x, i: x[i] * (i // i))(TABLE, 1))

    assert "fail_where" not in trace()
    jax.config.update("wengert_checked", True)
    try:
        assert trace().count("fail_where") == 2
    finally:
        jax.config.update("wengert_checked", False)


def guarded_root(x):
    root = jnp.sqrt(x)
    return jnp.where(x > 0, root @ jnp.eye(2), 0.0).sum()


def guarded_log(x):
    return jnp.where(x > 0, jnp.eye(2) @ jnp.cbrt(x), 0.0).sum()


def length(x):
    return jnp.sqrt((x[:1] * x[:1]).sum())


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("function", [guarded_root, guarded_log, length])
def test_a_nan_of_the_backward_pass_names_the_forward_line(function, transform):
    line = f"test_checked.py:{function.__code__.co_firstlineno + 1} "
    with (
        jax.debug_nans(),
        pytest.raises(FloatingPointError, match=f"backward pass.*{line}") as info,
    ):
        transform(jax.grad(function))(jnp.array([0.0, 1.0]))
    assert ("where" in str(info.value)) == (function is not length)
