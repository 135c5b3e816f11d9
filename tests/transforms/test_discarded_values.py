"""A value that a selection discards gives no NaN, and nothing else is hidden."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp

# Each function, and where its slope is finite
SINGULAR = [
    (jnp.sqrt, lambda x: x > 0),
    (jnp.log, lambda x: x > 0),
    (lambda x: 1 / x, lambda x: x != 0),
    (lambda x: x**0.3, lambda x: x > 0),
    (lambda x: jnp.sin(x) / x, lambda x: x != 0),
    (jnp.arccos, lambda x: abs(x) < 1),
    (jnp.arctanh, lambda x: abs(x) < 1),
    (jax.lax.rsqrt, lambda x: x > 0),
]
# Each step, and what it makes of the elements that may be used
STEPS = [
    (lambda y, w: jnp.tanh(y) * w, lambda ok: ok),
    (lambda y, w: y / (2 + jnp.cos(w * y)), lambda ok: ok),
    (lambda y, w: abs(y) + w, lambda ok: ok),
    (lambda y, w: jnp.where(y > 0.3, y * y, jnp.sin(y * w)), lambda ok: ok),
    (lambda y, w: y.T[::-1], lambda ok: ok.T[::-1]),
    (lambda y, w: y.reshape(-1, y.shape[0]), lambda ok: ok.reshape(-1, ok.shape[0])),
    (lambda y, w: y.sum(0, keepdims=True), lambda ok: ok.all(0, keepdims=True)),
    (lambda y, w: y.max(1, keepdims=True), lambda ok: ok.all(1, keepdims=True)),
    (lambda y, w: jnp.tanh(y).prod(1, keepdims=True), lambda ok: ok.all(1, keepdims=True)),
    (lambda y, w: y * y.mean(1)[:, None], lambda ok: ok & ok.all(1)[:, None]),
    (lambda y, w: jnp.stack([y, w * y]).sum(0), lambda ok: ok),
    (lambda y, w: jnp.concatenate([y, y * w]), lambda ok: jnp.concatenate([ok, ok])),
]
WRAPPERS = [lambda f: f] * 3 + [jax.jit, jax.checkpoint]


def random_program(seed):
    rng = np.random.default_rng(seed)
    pick = lambda items: items[rng.integers(len(items))]
    singular, is_regular = pick(SINGULAR)
    singular, select = pick(WRAPPERS)(singular), pick(WRAPPERS)(jnp.where)
    steps = [pick(STEPS) for _ in range(rng.integers(5))]
    steps = [(pick(WRAPPERS)(step), keep) for step, keep in steps]

    def program(x, w, protected):
        ok = is_regular(x)
        y = singular(jnp.where(ok, x, 0.5) if protected else x)
        for step, keep in steps:
            y, ok = step(y, w), keep(ok)
        return jnp.sin(select(ok, y, w)).sum() + (x * x).sum()

    x = rng.uniform(0.2, 0.8, (4, 4))
    x.flat[rng.choice(16, 3)] = [0, -1, 1]
    return program, jnp.asarray(x), jnp.asarray(0.7)


@pytest.mark.parametrize("seed", range(120))
def test_gradients_are_those_of_the_form_with_two_wheres(seed):
    def derivative(protected):
        program, x, w = random_program(seed)
        first = jax.grad(lambda x, w: program(x, w, protected), (0, 1))
        total = lambda x, w: sum(jnp.cos(y).sum() for y in first(x, w))
        return [
            first,
            jax.jit(first),
            jax.grad(total, (0, 1)),
            lambda x, w: jax.jvp(first, (x, w), (x + 1, w))[1],
            lambda x, w: jax.vmap(first, (0, None))(jnp.stack([x, x.T]), w),
        ][seed % 5](x, w)

    with jax.enable_x64():
        results = derivative(False), derivative(True)
    for got, expected in zip(*results):
        assert np.isfinite(expected).all()
        assert_allclose(got, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.sqrt(x) ** 2,
        lambda x: jnp.where(x >= 0, jnp.sqrt(x) ** 2, 0),
        lambda x: abs(jnp.sqrt(x)) ** 2,
        lambda x: (lambda r: jnp.where(x > 0, r, 0) + r * r)(jnp.sqrt(x)),
        lambda x: jnp.where(jnp.arange(2) > 0, jnp.sqrt(x) ** 2, 0).sum(),
    ],
)
def test_a_cotangent_that_is_only_zero_hides_nothing(function, transform):
    assert np.isnan(transform(jax.grad(function))(0.0))


def test_a_choice_by_number_and_a_batched_branch():
    cases = lambda x: jax.lax.select_n(jnp.arange(3), x, jnp.sqrt(x), jnp.log(x)).sum()
    assert_allclose(jax.grad(cases)(jnp.array([-1.0, 4, 2])), [1, 0.25, 0.5])
    branch = jax.vmap(lambda x: jax.lax.cond(x > 0, jnp.sqrt, jnp.sin, x))
    assert_allclose(jax.grad(lambda x: branch(x).sum())(jnp.array([0.0, 4])), [1, 0.25])


def test_the_distance_of_a_point_from_itself():
    def energy(x):
        r = jnp.linalg.norm(x[:, None] - x, axis=-1)
        return jnp.where(jnp.eye(2, dtype=bool), 0, 1 / r).sum()

    assert_allclose(jax.grad(energy)(jnp.array([[0.0, 0], [2, 0]])), [[0.5, 0], [-0.5, 0]])


def test_a_long_chain_of_selections_grows_linearly():
    def chain(x, length):
        for i in range(length):
            x = jnp.where(x > -i, jnp.sin(x), 0.0)
        return x

    sizes = [len(jax.make_jaxpr(jax.grad(chain), 1)(1.0, n).eqns) for n in (100, 400)]
    assert sizes[1] < 4.1 * sizes[0]


def test_selections_whose_sides_meet_cost_nothing_before_them():
    def selections(function):
        eqns = jax.make_jaxpr(jax.grad(function))(1.0).eqns
        return sum(eqn.primitive.name == "select_n" for eqn in eqns)

    leaky = lambda x: jnp.where(x > 0, x, 0.1 * x)
    assert selections(lambda x: leaky(jnp.sin(jnp.sin(x)))) == selections(leaky)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("kind", ["eigh", "svd", "complex"])
def test_repeated_values_that_are_unused(kind, transform):
    def corner(a):
        if kind == "svd":
            u, s, vt = jnp.linalg.svd(a, full_matrices=False)
            return ((u[:, :1] * s[:1]) @ vt[:1])[0, 1]
        w, v = jnp.linalg.eigh(a.astype(complex) if kind == "complex" else a)
        return (w[-1] * v[0, -1] * v[1, -1].conj()).real

    with jax.enable_x64():
        a, steps = jnp.diag(jnp.array([4.0, 1, 1])), 1e-6 * np.eye(9).reshape(9, 3, 3)
        expected = [(corner(a + h) - corner(a - h)) / 2e-6 for h in steps]
        assert_allclose(transform(jax.grad(corner))(a).ravel(), expected, atol=1e-8)


def test_repeated_values_that_are_used_are_not_hidden():
    def rebuilt(a):
        w, v = jnp.linalg.eigh(a)
        return ((v * w) @ v.T)[1, 2]

    assert np.isnan(jax.grad(rebuilt)(jnp.diag(jnp.array([4.0, 0, 0])))).any()
