"""Arrays with a short last axis, and updates with gaps, which would need shuffles or gathers."""

import random

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert import lax


def check(function, *shapes, dtype=np.float32, seed=0):
    """The loop IR, once results agree with the evaluator's. Small whole numbers keep all exact."""
    numbers = np.random.default_rng(seed)
    arguments = [jnp.asarray(numbers.integers(-3, 4, shape).astype(dtype)) for shape in shapes]
    with wengert.enable_checks(True):
        program = wengert.jit(function).lower(*arguments).compile()
    with wengert.disable_jit():
        expected = function(*arguments)
    for x, y in zip(*map(wengert.tree.leaves, (program(*arguments), expected)), strict=True):
        np.testing.assert_array_equal(x, y, err_msg=f"seed {seed}")
    return program.runtime_executable().loop_ir()


def turned(y):
    return y + jnp.array([y[1], -y[2], y[0] - y[1]])


@pytest.mark.parametrize(
    "run",
    [
        wengert.vmap(lambda y: lax.fori_loop(0, 3, lambda i, y: turned(turned(y)), y)),
        lambda y: lax.while_loop(lambda y: abs(y).max() < 50, wengert.vmap(turned), y),
        wengert.grad(
            lambda y: lax.fori_loop(0, 3, lambda i, y: wengert.vmap(turned)(y), y)[:, 0].sum()
        ),
    ],
    ids=["scan", "while", "gradient"],
)
def test_a_loop_carries_components_apart(run):
    inside = [line for line in check(run, (200, 3)).splitlines() if line.startswith(" " * 8)]
    assert inside and not any("3*n0" in line for line in inside)


@pytest.mark.parametrize("operation", ["set", "add"])
@pytest.mark.parametrize(
    "index", [np.s_[::2], np.s_[1:-1:2, 2::3], np.s_[:, ::-2], np.s_[5, 1::2], np.s_[::2, ::2]]
)
def test_updates_with_gaps_divide_no_index(index, operation):
    update = lambda x, y: getattr(x.at[index], operation)(y[index])
    for function in update, wengert.grad(lambda x, y: (x[index] * y[index]).sum()):
        text = check(function, (41, 201), (41, 201))
        assert function is not update or "quotient" not in text


def random_program(seed, shape):
    count = shape[-1]

    def value(pick, arrays, depth):
        if not depth:
            return pick.choice(arrays)
        x, y = (value(pick, arrays, pick.randrange(depth)) for _ in range(2))
        i, j = pick.randrange(count), pick.randrange(count)
        match pick.randrange(12):
            case 0 | 1 | 2:
                parts = [pick.choice([x, y])[..., pick.randrange(count)] for _ in range(count)]
                return jnp.stack(parts, -1)
            case 3:
                return jnp.where(pick.choice([x, x[..., :1], x[:1]]) > 0, x - y, y)
            case 4:
                reduce = pick.choice([jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all])
                return y + jnp.clip(reduce(x, pick.choice([-1, None]), keepdims=True), -3, 3)
            case 5:
                return x.at[..., i : i + 2].add(y[..., j : j + 1])
            case 6:
                return jnp.roll(x, 1, pick.randrange(x.ndim)) + jnp.arange(count, dtype=x.dtype)
            case 7:
                widths = [(0, 0)] * (x.ndim - 1) + [(i, count - 1 - i)]
                return y + jnp.pad(x[..., j : j + 1], widths, constant_values=2)
            case 8:
                return (x.reshape(-1, count) * 2).reshape(shape)
            case 9:
                index = tuple(slice(pick.randrange(2), None, pick.randint(1, 3)) for _ in shape)
                return pick.choice([x, jnp.zeros_like(x)]).at[index].set(y[index])
            case 10:
                config = [(pick.randrange(2), 1, pick.randrange(3)) for _ in shape]
                return lax.slice(lax.pad(x, y.max(), config), [0] * x.ndim, shape)
        return lax.cond(x.sum() > 0, lambda: x + y, lambda: x)

    def step(arrays, _=None):
        pick = random.Random(seed)
        results = [jnp.clip(value(pick, arrays, pick.choice([0, 2, 3, 4])), -9, 9) for _ in "xyz"]
        return results[:2], results[2]

    def each(x, y):
        body = lambda c: (c[0] + 1, step(c[1])[0])
        return lax.while_loop(lambda c: c[0] < 2 + c[1][0][..., 1].max() % 2, body, (0, [x, y]))

    return [each, lambda *xs: lax.scan(step, list(xs), None, 3), lambda *xs: step(xs)][seed % 3]


@pytest.mark.parametrize(
    "seeds", [range(36), pytest.param(range(36, 1200), marks=pytest.mark.sweep)], ids=str
)
def test_random_programs_on_components(seeds):
    for seed in seeds:
        pick = random.Random(-seed)
        shape = pick.choice([(40, 2), (33, 3), (100, 4), (9, 21, 3), (50, 7), (2, 70, 2)])
        dtype = pick.choice([np.float32, np.int32])
        check(random_program(seed, shape), shape, shape, dtype=dtype, seed=seed)
