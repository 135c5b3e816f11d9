"""One compilation serves every size of a named axis, and agrees with NumPy evaluation."""

import random

import numpy as np
import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import lax, nn
from wengert._impl.base import config
from wengert._impl.compiler import pipeline
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.trace import use_trace

NUMBERS = np.random.default_rng(0)
FIRST, SECOND = (NUMBERS.standard_normal(shape, np.float32) for shape in [(6, 20), (20, 7)])
PICKED = np.array([0, 2, -1, 500])


def model_gradient(x):
    def loss(weights):
        logits = jnp.tanh(x @ weights[0]) @ weights[1]
        return -jnp.take_along_axis(nn.log_softmax(logits), x.argmax(1)[:, None], 1).mean()

    return jax.value_and_grad(loss)((FIRST, SECOND))


def recurrence(x):
    return lax.scan(lambda c, row: (jnp.tanh(c / 2 + row), c.sum()), jnp.zeros(6), x)


def doubling(row):
    return lax.while_loop(lambda c: c < 5, lambda c: 2 * c + 0.1, abs(row[0]))


def draws(x):
    key, n = jax.random.key(1), x.shape[0]
    each = jax.vmap(jax.random.uniform)(jax.random.split(key, n))
    return jax.random.normal(key, x.shape), each, jax.random.categorical(key, x)


# These hold from size 0, with one trace.
GENERAL = {
    "elementwise": lambda x: jnp.exp(x) * 2 + x[:, :1],
    "sums": lambda x: (x.sum(), x.sum(0), x.sum(1), x.mean(0), x.var(0)),
    "reshape": lambda x: (x.reshape(2, -1) + 1, (x.T + 1).reshape(-1, 3), x[::-1]),
    "join": lambda x: (jnp.concatenate([x, x * 2, FIRST.T]), jnp.pad(x, 1), jnp.tile(x, (2, 1))),
    "lookup": lambda x: jnp.asarray(FIRST)[(x[:, 0] * 3).astype(int)],
    "segments": lambda x: jax.ops.segment_sum(x, (x[:, 0] * 3).astype(int), 4),
    "products": lambda x: (
        x @ FIRST,
        x.T @ x,
        x[:, 0] @ x,
        jnp.einsum("ni,ij,nk->jk", x, FIRST, x),
    ),
    "model": model_gradient,
    "scan": recurrence,
    "scan gradient": jax.grad(lambda x: recurrence(x)[1].sum()),
    "vmap of grad": jax.vmap(jax.grad(lambda row: jnp.sin(row @ FIRST).sum())),
    "vmap of while": jax.vmap(doubling),
    "random": draws,
    "size as a number": lambda x: (jnp.arange(x.shape[0]) / x.size, x.shape[0], x * 1j / x.size),
    "order": lambda x: (jnp.sort(x, 0), jnp.argsort(x[:, 0]), jnp.cumsum(x, 0)),
}
# These need some elements.
FROM_THREE = {
    "slices": lambda x: (x[1:] - x[:-1], x[::2], x[-1], x[:3], x[: x.shape[0] // 2]),
    "slice gradient": jax.grad(lambda x: (x[1:] * x[:-1]).sum() + x[::2].sum()),
    "gather and scatter": lambda x: (x[PICKED], x.at[PICKED].add(1.0), x.at[1:, 2].set(3.0)),
    "extremes": lambda x: (x.max(0), x.argmax(), jnp.roll(x, 1, 0)),
    "fori_loop": lambda x: lax.fori_loop(0, x.shape[0], lambda i, c: c + x[i], jnp.zeros(6)),
    "attention": lambda x: nn.softmax(x[:, :2] @ x[:, 2:4].T) @ x,
    "shuffle": lambda x: jax.random.permutation(jax.random.key(0), x),
}


@pytest.fixture
def compilations(monkeypatch):
    found, original = [], pipeline.compile_jaxpr
    monkeypatch.setattr(pipeline, "compile_jaxpr", lambda *a: found.append(a) or original(*a))
    return found


def assert_agree(compiled, function, *args, tolerance=1e-3):
    with use_trace(REFERENCE):
        expected = function(*map(jnp.asarray, args))
    with config.check_bounds(True), jax.enable_checks(True):
        actual = compiled(*args)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert x.shape == np.shape(y)
        np.testing.assert_allclose(x, y, tolerance, tolerance * np.abs(y).max(initial=1) / 10)


@pytest.mark.parametrize("name", [*GENERAL, *FROM_THREE])
def test_one_trace_and_one_compilation(name, compilations):
    function, traces = (GENERAL | FROM_THREE)[name], []
    compiled = jax.jit(lambda x: traces.append(x) or function(x), abstracted_axes={0: "n"})
    for n in (5, 17, 300, 4200 if name != "attention" else 700, *[1, 2] * (name in GENERAL)):
        assert_agree(compiled, function, NUMBERS.standard_normal((n, 6), np.float32))
    assert len(compilations) == 1
    if name in GENERAL:
        with np.errstate(all="ignore"):
            assert_agree(compiled, function, np.zeros((0, 6), np.float32))
    assert len(traces) == 1


def test_sizes_that_the_general_trace_does_not_cover():
    function = FROM_THREE["slices"]
    compiled = jax.jit(function, abstracted_axes=("n",))
    for n in (9, 2, 1, 3):
        assert_agree(compiled, function, NUMBERS.standard_normal((n, 6), np.float32))
    with pytest.raises(ValueError, match="zero-size array"):
        jax.jit(jnp.max, abstracted_axes=("n",))(np.zeros(0))


MOVES = [
    lambda x, y: (x.T, y.T),
    lambda x, y: (x * 3 ^ y, x - y),
    lambda x, y: (x[::-1], y[:, ::-1]),
    lambda x, y: (x[1:], y[:-1]),
    lambda x, y: (x[::2], y[::2] + 1),
    lambda x, y: (x - x.sum(0), y + x.max(1, keepdims=True)),
    lambda x, y: (x + y.sum(), jnp.cumsum(y, 1)),
    lambda x, y: (jnp.concatenate([x, y]), jnp.concatenate([y * 5, x])),
    lambda x, y: (x.reshape(x.shape[::-1]), y.T),
    lambda x, y: (jnp.pad(x, ((1, 2), (0, 0))), lax.pad(y, 7, [(2, 1, 0), (0, 0, 0)])),
    lambda x, y: (x[y[:, 0] % 11 - 2], y.at[x[:, 0] % 9].add(x)),
    lambda x, y: (x + jnp.arange(x.shape[1]) % x.shape[0], jnp.sort(y, 0)),
    lambda x, y: (((x % 3 * 1.0) @ (y % 2 * 1.0).T @ (x % 2 * 1.0)).astype(int) % 97, y),
    lambda x, y: (lax.scan(lambda c, row: (c + row, c ^ row), y[0], x)[1], y),
]


@pytest.mark.parametrize(
    "seed", [*range(25), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(25, 500))]
)
def test_random_programs_with_two_dynamic_axes(seed):
    rng = random.Random(seed)
    moves = rng.choices(MOVES, k=rng.randint(2, 5))

    def function(x, y):
        for move in moves:
            x, y = move(x, y)
        return x, y

    axes = rng.choice([("n", "m"), ("n", None), (None, "n")])
    compiled, fixed = jax.jit(function, abstracted_axes=axes), rng.choice([7, 16, 33])
    for _ in range(3):
        shape = [rng.choice([6, 7, 17, 64, 100, 301]) if name else fixed for name in axes]
        x, y = NUMBERS.integers(-9, 9, (2, *shape), np.int32)
        assert_agree(compiled, function, x, y, tolerance=0)


def test_trees_static_arguments_and_donation():
    def step(weights, scale, batch):
        return batch["x"] * scale + weights, batch["y"].cumsum()

    axes = (None, None, {"x": {0: "n"}, "y": ("m",)})
    compiled = jax.jit(step, static_argnums=1, donate_argnums=2, abstracted_axes=axes)
    for n in (40, 50, 50, 50):
        batch = {"x": jnp.ones((n, 3)), "y": jnp.ones(n + 1)}
        scaled, sums = compiled(jnp.arange(3.0), 2, batch)
        assert scaled.tolist() == [[2, 3, 4]] * n and sums[-1] == n + 1 and batch["x"].is_deleted()


def test_transformations_from_outside():
    total = jax.jit(lambda x: (x * x).mean(), abstracted_axes=("n",))
    assert jax.grad(total)(jnp.ones(4)).tolist() == [0.5] * 4
    assert jax.vmap(total)(jnp.ones((2, 3))).tolist() == [1, 1]


def test_the_jaxpr_shows_the_names():
    traced = jax.make_jaxpr(lambda x: jnp.tile(x, 2), abstracted_axes=("n",))(np.ones(3))
    assert [str(aval) for aval in traced.in_avals + traced.out_avals] == [
        "float32[n]",
        "float32[2*n]",
    ]


def test_two_sizes_for_one_name():
    with pytest.raises(
        TypeError, match="'n' to axes of two sizes: 3 in the argument x, and 4 in y"
    ):
        jax.jit(lambda x, y: x, abstracted_axes=("n",))(np.ones(3), np.ones(4))
    with pytest.raises(ValueError, match="names axis 0 of the argument y"):
        jax.jit(lambda x, y: x, abstracted_axes=("n",))(np.ones(3), 1.0)
    with pytest.raises(TypeError, match=r"incompatible shapes.*\(n,\), \(m,\)"):
        jax.jit(jnp.add, abstracted_axes=(("n",), ("m",)))(np.ones(3), np.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        len,
        list,
        jnp.fft.fft,
        lambda x: x.reshape(2, -1),
        lambda x: np.zeros(x.shape),
        lambda x: lax.associative_scan(jnp.add, x),
        lambda x: jax.pure_callback(np.sin, jax.typeof(x), x),
    ],
)
def test_what_needs_a_static_size(function):
    with pytest.raises(TypeError, match="a static size is needed, but `abstracted_axes` leaves n"):
        jax.jit(function, abstracted_axes=("n",))(np.ones(4, np.float32))
