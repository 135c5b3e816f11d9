"""Reverse mode through loops within a memory budget, and through while loops to any order."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp
from wengert import lax

X, W = np.linspace(0.1, 1, 64, dtype=np.float32), np.float32(0.9)
CARRY = X.nbytes


def step(x, w):
    return 0.9 * x + 0.2 * jnp.sin(w * jnp.roll(x, 1))


def scanned(x, w, n=200, reverse=False):
    def body(carry, force):
        x, key = carry
        key, draw = jax.random.split(key)
        x = step(x, w) + 0.01 * force * jax.random.uniform(draw)
        return (x, key), (x[0] * force, x.argmax())

    forces = w * jnp.cos(jnp.arange(n))
    (x, _), (ys, _) = lax.scan(body, (x, jax.random.key(0)), forces, reverse=reverse)
    return x.sum() + (ys**2).sum()


def opened(x, w, n=200):
    return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, step(c[1], w)), (0, x))[1].sum()


def counted(x, w, n=200):
    return lax.fori_loop(0, n, lambda i, x: step(x, w), x).sum()


def nested(x, w):
    return lax.fori_loop(0, 30, lambda i, x: step(x, 0.01 * counted(x, w, 40)), x).sum()


PROGRAMS = {
    "scan": scanned,
    "backwards": lambda x, w: scanned(x, w, 77, True),
    "while": opened,
    "no steps": lambda x, w: opened(x, w, 0) + scanned(x, w, 0),
    "one step": lambda x, w: opened(x, w, 1),
    "nested": nested,
    "several": lambda x, w: sum(jax.jit(f)(x * i, w) for i, f in enumerate([counted, opened] * 2)),
    "branch": lambda x, w: lax.cond(w > 0, counted, opened, x, w),
    "checkpoint": jax.checkpoint(counted),
    "mapped": lambda x, w: jax.vmap(opened, (None, None, 0))(x, w, jnp.array([5, 90])).sum(),
}


def assert_same(got, expected):
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_allclose(x, y, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_budget_that_a_refusal_names_gives_the_same_gradients(name):
    derivative = jax.value_and_grad(PROGRAMS[name], (0, 1))
    expected, budget = derivative(X, W), 0
    for _ in range(4):
        try:
            with jax.memory_budget(budget):
                assert_same(jax.jit(derivative)(X, W), expected)
            break
        except ValueError as error:
            budget = int(re.search(r"(\d+) bytes would do", str(error))[1])
    assert 0 < budget < 60 * CARRY
    with jax.memory_budget(3 * budget):
        assert_same(derivative(X, W), expected)


@pytest.mark.parametrize("program", [counted, opened])
def test_the_least_budget_is_the_least(program):
    with jax.memory_budget(10), pytest.raises(ValueError, match="would do") as info:
        jax.grad(program)(X, W)
    least = int(re.search(r"(\d+) bytes would do", str(info.value))[1])
    with jax.memory_budget(least - 1), pytest.raises(ValueError, match=f"{least} bytes would do"):
        jax.grad(program)(X, W)
    with jax.memory_budget(least):
        assert np.isfinite(jax.grad(program)(X, W)).all()


@pytest.mark.parametrize("program", [counted, opened])
def test_what_is_kept_fits_and_steps_are_repeated_few_times(program, monkeypatch):
    calls, plain = [], step
    count = lambda x: calls.append(1) or x

    @jax.custom_jvp
    def noted(x):
        return jax.pure_callback(count, x, x)

    noted.defjvp(lambda primals, tangents: (noted(*primals), *tangents))
    monkeypatch.setitem(globals(), "step", lambda x, w: plain(noted(x), w))
    with jax.memory_budget(40 * CARRY):
        _, pullback = jax.vjp(lambda x: program(x, W, 2000), X)
        assert sum(x.nbytes for x in jax.tree.leaves(pullback)) < 22 * CARRY
        pullback(1.0)[0].block_until_ready()
    assert math.comb(17 + 2, 2) > 2000 / 17  # so twice more, and once for the residuals
    assert 2000 < len(calls) <= 4 * 2000


def test_loops_that_fit_are_left_alone():
    plain = str(jax.make_jaxpr(jax.grad(counted))(X, W))
    with jax.memory_budget(10**7):
        assert str(jax.make_jaxpr(jax.grad(counted))(X, W)) == plain


@pytest.mark.parametrize(
    "derivative",
    [
        lambda f: jax.hessian(f, 1),
        lambda f: lambda x, w: jax.vmap(jax.grad(f), (0, None))(jnp.stack([x, -x]), w),
        lambda f: lambda x, w: jax.linearize(f, x, w)[1](x, w),
    ],
)
def test_other_transformations_within_a_budget(derivative):
    expected = derivative(scanned)(X, W)
    with jax.memory_budget(30 * CARRY):
        assert_same(derivative(scanned)(X, W), expected)


def test_prints_happen_once_and_other_effects_are_refused(capsys):
    def loop(effect):
        body = lambda i, x: (effect(i), step(x, W))[1]
        return jax.grad(lambda x: lax.fori_loop(0, 50, body, x).sum())(X).block_until_ready()

    with jax.memory_budget(12 * CARRY):
        loop(lambda i: jax.debug.print("{}", i))
        assert capsys.readouterr().out.split() == list(map(str, range(50)))
        with pytest.raises(ValueError, match="can't be run again"):
            loop(lambda i: jax.experimental.io_callback(print, None, i))


@pytest.mark.parametrize("order", [2, pytest.param(3, marks=pytest.mark.sweep)])
def test_a_while_loop_in_reverse_mode_again(order):
    functions = [lambda w: opened(X[:3], w, 12), lambda w: counted(X[:3], w, 12)]
    for _ in range(order):
        functions = list(map(jax.grad, functions))
    assert_same(functions[0](W), functions[1](W))
