"""Sparse Jacobians and Hessians equal dense ones, and their patterns are tight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert as jax
import wengert.numpy as jnp
from wengert import lax

N = 12
RNG = np.random.default_rng(0)
PICKS, MASK = RNG.integers(N, size=N), RNG.random(N) < 0.5
MATRIX = RNG.normal(size=(N, N)) * (RNG.random((N, N)) < 0.15)
grid = lambda x: x.reshape(3, 4)


@jax.custom_vjp
def custom(x):
    return jnp.roll(x, 1) ** 2


custom.defvjp(lambda x: (jnp.roll(x, 1) ** 2, x), lambda x, t: (2 * x * jnp.roll(t, -1),))


def smoothing(x):
    return lax.fori_loop(1, N, lambda i, y: y.at[i].set(x[i] * x[i - 1]), x)


def settling(x):
    step = lambda c: (c[0] + 1, c[1].at[1:4].add(jnp.sin(c[1][:3])))
    return lax.while_loop(lambda c: c[0] < 2 + 3 * x[5], step, (0, x))[1]


# Steps from N numbers to N, whose patterns are exactly the nonzeros for some input
EXACT = {
    "square": lambda x: x * x,
    "roll": lambda x: jnp.sin(x) * jnp.roll(x, 2),
    "gather": lambda x: x[PICKS] * x,
    "fill": lambda x: x.at[PICKS + 3].get(mode="fill", fill_value=1.0),
    "scatter": lambda x: x.at[PICKS[:5]].add(x[5:10] ** 2),
    "set": lambda x: x.at[2:9:3].set(x[:3]).at[np.array([0, 11])].set(x[4:6]),
    "mask": lambda x: jnp.where(MASK, x, x[::-1]) + ~MASK * jnp.roll(x, 1),
    "matrix": lambda x: MATRIX @ jnp.cos(x) + x @ MATRIX,
    "batched product": lambda x: jnp.einsum("ab,ac->acb", grid(x)[:, :2], grid(x)[:, 2:]).ravel(),
    "rows": lambda x: (grid(x) - grid(x).mean(1, keepdims=True)).T.ravel(),
    "cumsum": lambda x: lax.cumsum(grid(x), 1, reverse=True).ravel(),
    "pad": lambda x: jnp.pad(x[:-2], 1, mode="reflect") + lax.pad(x[:4], x[7], [(0, 2, 2)]),
    "convolution": lambda x: jnp.convolve(x, np.array([1.0, 0, 2]), "same"),
    "window": lambda x: lax.reduce_window(x, 0.0, lax.add, (3,), (1,), "SAME"),
    "scan": lambda x: lax.scan(lambda c, y: (y * y, c * y), x[0], x, reverse=True)[1],
    "map": lambda x: lax.map(lambda row: row * row[::-1] + x[3], grid(x)).ravel(),
    "repeated": lambda x: lax.fori_loop(0, 2, lambda _, y: y * jnp.roll(y, 1), x),
    "counter": smoothing,
    "custom": custom,
    "checkpoint": jax.checkpoint(jax.jit(lambda x: x * x[0])),
    "dense row": lambda x: x.at[0].set((x * x).sum()),
}
LOOSE = {
    "where": lambda x: jnp.where(x > 0.5, jnp.roll(x, 1), x**2),
    "cond": lambda x: lax.cond(x[0] > 0.5, lambda: x[::-1] ** 2, lambda: jnp.roll(x, 3)),
    "sort": lambda x: jnp.sort(grid(x), 1).ravel(),
    "slice": lambda x: x.at[:3].mul(lax.dynamic_slice(x, [x.argmax()], [3])),
    "update": lambda x: lax.dynamic_update_slice(
        grid(x), grid(x)[:1, :2] ** 2, [1, x.argmin()]
    ).ravel(),
    "moving scatter": lambda x: grid(x).at[:, x[:2].argsort()].add(grid(x)[:, 2:]).ravel(),
    "max": lambda x: (grid(x) * grid(x).max(0)).ravel(),
    "pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), "SAME"),
    "fft": lambda x: jnp.fft.irfft(jnp.fft.rfft(grid(x)) * np.arange(3)).ravel(),
    "solve": lambda x: jax.vmap(lambda r: jnp.linalg.solve(jnp.diag(3 + r * r) + 0.2, r))(
        grid(x)
    ).ravel(),
    "filter": lambda x: jnp.convolve(x, x[:2], "same"),
    "while": settling,
    "mapped while": lambda x: jax.vmap(settling)(jnp.stack([x, x[::-1]])).sum(0),
}
STEPS = EXACT | LOOSE


@pytest.fixture(autouse=True)
def wide():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("name", STEPS)
def test_each_operation(name):
    function, x = STEPS[name], np.random.default_rng(1).random(N)
    dense, derivative = jax.jacrev(function)(x), jax.sparse_jacobian(function)
    assert_allclose(derivative(x).todense(), dense, atol=1e-12)
    pattern = derivative.pattern(x)
    if name in EXACT:
        assert_array_equal(pattern.todense(), dense != 0)
    assert pattern.nse < N * N / 2


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(24, 400))]
)
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    steps = [STEPS[name] for name in rng.choice(list(STEPS), rng.integers(2, 4))]

    def function(x):
        for step in steps:
            x = jnp.sin(step(x))
        return x

    sparse, dense = jax.sparse_jacobian(function), jax.jacrev(function)
    if seed % 2:
        total = lambda x: function(x)[::2].sum()
        sparse, dense = jax.sparse_hessian(total), jax.hessian(total)
    dense = jax.jit(dense)
    for x in rng.random((6, N)):
        assert_allclose(sparse(x).todense(), dense(x), rtol=1e-8, atol=1e-10)


def passes(derivative, x):
    derivative(x)
    return derivative._prepare((x,), {})[0].passes


def test_dense_rows_and_columns_take_a_pass_each():
    x = jnp.linspace(0, 1, 50_000)
    arrow = lambda x: jnp.append(jnp.diff(x) * x[0], ((x - x.mean()) ** 2).sum())
    assert passes(jax.sparse_jacobian(arrow), x) == (3, 1)
    assert passes(jax.sparse_jacobian(lambda x: x.reshape(-1, 100).sum(1)), x) == (0, 1)
    assert passes(jax.sparse_hessian(lambda x: (x[0] * x**2).sum()), x) == (2, 0)


def test_trees_other_arguments_and_transformations():
    def function(scale, p, shift, *, name):
        return {name: scale * p["a"] * jnp.roll(p["b"], shift)[:, None], "total": p["b"][0] ** 2}

    p, todense = {"a": RNG.random((3, 2)), "b": RNG.random(3)}, lambda x: x.todense()
    derivative = jax.sparse_jacobian(function, (1, 0))
    for shift in (1, 2):
        got = jax.jit(lambda s, p: derivative(s, p, shift, name="y"))(2.0, p)  # noqa: B023
        got = jax.tree.map(todense, got, is_leaf=lambda x: hasattr(x, "nse"))
        jax.tree.map(assert_allclose, got, jax.jacfwd(function, (1, 0))(2.0, p, shift, name="y"))
    xs, roll = RNG.random((3, N)), STEPS["roll"]
    batch = jax.vmap(jax.sparse_jacobian(roll))(xs)
    assert_allclose(batch.todense(), jax.vmap(jax.jacfwd(roll))(xs))
    assert_allclose(batch[1].to_scipy().tocsc().toarray(), jax.jacfwd(roll)(xs[1]))
    closing = lambda w: jax.sparse_jacobian(lambda x: w * x * x)(xs[0]).data.sum()
    assert_allclose(jax.grad(closing)(3.0), 2 * xs[0].sum())


def test_nothing_to_find_and_what_is_refused():
    assert jax.sparse_hessian(jnp.sum)(jnp.ones(5)).nse == 0
    assert jax.sparse_jacobian(jnp.sin)(jnp.ones(0)).shape == (0, 0)
    with pytest.raises(TypeError, match="real floating-point inputs"):
        jax.sparse_jacobian(jnp.sin)(jnp.arange(3))
    with pytest.raises(ValueError, match="It is dense"):
        jax.sparse_jacobian(lambda x: x - x.mean())(jnp.ones(100_000))


def test_custom_rules_that_are_not_true_derivatives():
    reverse = jax.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (reverse(x), None), lambda _, t: (-t,))
    double = jax.custom_jvp(lambda x: x)
    double.defjvp(lambda primals, tangents: (double(*primals), 2 * tangents[0]))
    x = jnp.arange(1.0, 7)
    for rule in reverse, double:
        product = lambda x, rule=rule: rule(x) * x
        assert_allclose(jax.sparse_jacobian(product)(x).todense(), jax.jacrev(product)(x))
    plain = jax.custom_gradient(lambda x: (x, lambda t: -t))
    for rule in plain, double:
        arrow = lambda x, rule=rule: rule(x[0]) * jnp.sum(x[1:] ** 2)
        assert_allclose(jax.sparse_hessian(arrow)(x).todense(), jax.hessian(arrow)(x))


def test_an_infinite_slope_stays_in_its_row():
    found = jax.sparse_jacobian(lambda x: jnp.append(jnp.sqrt(x), x.sum()))(jnp.arange(8.0))
    assert_array_equal(found.todense()[-1], 1)
