"""Long programs: repeated stretches, equal kernels and code that only orders steps."""

import random

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.compiler import tuning
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.trace import use_trace

RNG = np.random.default_rng(0)


def deep_loss(layers, x):
    for w, b in layers:
        x = x + jnp.tanh(wengert.nn.softmax(x @ w) + b)
    return (x * x).mean()


def deep_arguments(depth):
    normal = lambda *shape: RNG.standard_normal(shape, np.float32) / 4
    return [(normal(24, 24), normal(24)) for _ in range(depth)], normal(16, 24)


def on_numpy(function, *args):
    with use_trace(REFERENCE), wengert.disable_jit():
        return function(*wengert.tree.map(jnp.asarray, args))


def assert_trees_close(actual, expected):
    for x, y in zip(*map(wengert.tree.leaves, (actual, expected)), strict=True):
        assert_allclose(x, y, rtol=2e-3, atol=2e-4 * np.abs(y).max())


def test_a_deeper_network_has_no_more_kernels():
    kernels = []
    for depth in (60, 240):
        args = deep_arguments(depth)
        compiled = wengert.jit(wengert.grad(deep_loss)).lower(*args).compile()
        kernels.append(compiled.runtime_executable().kernel_count)
        assert_trees_close(compiled(*args), on_numpy(wengert.grad(deep_loss), *args))
    assert kernels[1] < 1.3 * kernels[0] < 250 and "function0(" in compiled.loop_ir()


def test_constants_may_differ_between_repeats():
    def chain(x):
        for c in np.linspace(0.001, 0.002, 500).tolist():
            x = x - jnp.sin(x + c) * c
        return x

    x, slopes = RNG.standard_normal(40, np.float32), wengert.vmap(wengert.grad(chain))
    compiled = wengert.jit(slopes).lower(x).compile()
    assert compiled.loop_ir().count("sin(") < 100
    assert_allclose(compiled(x), on_numpy(slopes, x), rtol=1e-4)


def test_equal_kernels_are_emitted_once_and_unequal_ones_apart():
    sizes = [100 + i % 3 for i in range(60)]
    step = lambda xs: [jnp.exp(x) * (-0.0 if i % 2 else 0.0) for i, x in enumerate(xs)]
    compiled = wengert.jit(step).lower(xs := [jnp.ones(n) for n in sizes]).compile()
    assert compiled.llvm_ir().count("define internal void") == 6
    assert [bool(np.signbit(x).all()) for x in compiled(xs)] == [False, True] * 30


def test_unoptimised_sequencing_gives_the_same_bits():
    def program(x, s):
        for i in range(30):
            x = jnp.tanh(x @ x.T * s[i % 5]) + jnp.exp(s).sum()
            s = lax.fori_loop(0, 50, lambda _, s: jnp.sin(s * 3 + 1), s + x[0, :5] @ x[:5, :5])
        return x, s

    args = RNG.standard_normal((200, 200), np.float32), RNG.standard_normal(5, np.float32)
    cold = wengert.jit(program).lower(*args).compile()
    with wengert.disable_rewrites("mark_cold"):
        hot = wengert.jit(program).lower(*args).compile()
        assert not hot.loop_ir().startswith("cold")
    assert cold.loop_ir().startswith("cold")
    for x, y in zip(cold(*args), hot(*args)):
        assert_array_equal(x, y)


def test_a_random_hash_is_two_operations():
    text = wengert.jit(lambda k: wengert.random.bits(k, (999,))).lower(wengert.random.key(0))
    assert text.compile().llvm_ir().count("call <") < 30


STEPS = [
    lambda x, y, c: (jnp.sin(x) + y * c, y),
    lambda x, y, c: (x, jnp.tanh(x @ y.T @ y / 9)),
    lambda x, y, c: (x - x.mean(0), y / (1 + abs(y).max(1, keepdims=True))),
    lambda x, y, c: (x.at[1].set(y[2] * c), y),
    lambda x, y, c: (y[::-1], jnp.where(x > c, x, c)),
    lambda x, y, c: (lax.fori_loop(0, 3, lambda i, z: jnp.cos(z + y), x), y),
    lambda x, y, c: (x, y + lax.fori_loop(0, 3, lambda i, s: s / 2 + x[i, 0], c)),
    lambda x, y, c: (lax.cond(x[0, 0] > -9, lambda: x * c, lambda: y), y),
    lambda x, y, c: (jnp.concatenate([x[1:], y[:1]]), jnp.cumsum(y, 1) / 9),
    lambda x, y, c: (wengert.checkpoint(lambda z: jnp.sin(z * z))(x), y),
    lambda x, y, c: (x + np.arange(x.shape[1]) / 50, y * jnp.cos(x[2, 3] + c)),
]


def check_random_repeats(seed):
    rng = random.Random(seed)
    pattern, shape = rng.choices(STEPS, k=rng.randint(2, 6)), rng.choice([(4, 5), (9, 16), (30, 7)])
    numbers = [rng.choice([0.5, rng.random()]) for _ in range(12)]

    def layers(x, y):
        kept = []
        for c in numbers:
            for step in pattern:
                x, y = step(x, y, np.float32(c))
            x, y = jnp.tanh(x / 2), jnp.tanh(y / 2) + 0.3
            kept.append(x.sum() + y.sum())
        return (x, y), jnp.stack(kept)

    function = rng.choice([
        layers,
        wengert.grad(lambda x, y: layers(x, y)[1].sum(), (0, 1)),
        lambda x, y: lax.scan(lambda pair, _: layers(*pair), (x, y), None, 2),
        lambda x, y: lax.map(lambda z: layers(z, y), jnp.stack([x, y])),
    ])  # fmt: skip
    args = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
    with wengert.enable_checks(True):
        compiled = wengert.jit(function).lower(*args).compile()
        assert_trees_close(compiled(*args), on_numpy(function, *args))
        return "function0(" in compiled.loop_ir()


@pytest.mark.parametrize(
    "seeds", [range(16), pytest.param(range(16, 400), marks=pytest.mark.sweep)], ids=str
)
def test_random_programs_with_repeats(seeds, monkeypatch):
    for name, value in {"FEWEST_SHARED": 10, "SHORTEST_STRETCH": 8, "SHORTEST_COLD": 0}.items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(tuning, "UNOPTIMISED_WORK", 1)
    assert sum(map(check_random_repeats, seeds)) > len(seeds) // 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [5, 16, 37, 130])
def test_our_lu_has_the_pivots_of_lapack(order, dtype):
    a = RNG.standard_normal((3, order, order)).astype(dtype)
    a[1, :, 2], a[2, 3, 3] = 0, np.nan
    with wengert.enable_x64(True):
        factors, pivots, permutation = map(np.asarray, wengert.jit(lax.linalg.lu)(a))
    for i in range(2):
        expected, swaps, _ = scipy.linalg.get_lapack_funcs("getrf", [a])(a[i])
        assert_array_equal(pivots[i], swaps)
        assert_allclose(factors[i], expected, atol=2e4 * np.finfo(dtype).eps)
        product = (np.tril(factors[i], -1) + np.eye(order)) @ np.triu(factors[i])
        assert_allclose(product, a[i][permutation[i]], atol=1e3 * np.finfo(dtype).eps)
    assert np.isnan(factors[2, -1, -1]) and sorted(permutation[2]) == list(range(order))
