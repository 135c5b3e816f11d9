"""Every stack of three transformations, against finite differences and Python loops.

A program is written once, against a namespace: ours, or a plain one of NumPy and Python. Each
transformation maps a function from one array to one array of the same shape to another such.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import lax

POINT = np.array([0.6, -0.45])
DIRECTION = np.array([0.8, -0.5])
SCALES = np.array([1.0, -0.7])  # the two elements of a batch take different branches
STEP = 2e-3


@jax.custom_jvp
def opaque_sin(x):
    return jnp.sin(lax.stop_gradient(x))  # only the rule gives it a derivative


opaque_sin.defjvp(lambda p, t: (opaque_sin(p[0]), t[0] * jnp.cos(p[0])))


@jax.custom_vjp
def opaque_square(x):
    return lax.stop_gradient(x) ** 2


opaque_square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * g,))


def python_scan(f, carry, xs, reverse=False):
    ys = {}
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, np.stack([ys[i] for i in range(len(xs))])


def python_while(going, step, value):
    while going(value):
        value = step(value)
    return value


OURS = SimpleNamespace(
    np=jnp,
    scan=lax.scan,
    cond=lax.cond,
    switch=lax.switch,
    while_loop=lax.while_loop,
    add_at=lambda x, i, y: x.at[i].add(y),
    custom_sin=opaque_sin,
    custom_square=opaque_square,
)
PLAIN = SimpleNamespace(
    np=np,
    scan=python_scan,
    cond=lambda pred, f, g, *args: (f if pred else g)(*args),
    switch=lambda i, branches, *args: branches[i](*args),
    while_loop=python_while,
    add_at=lambda x, i, y: x + y * (np.arange(len(x)) == i),
    custom_sin=np.sin,
    custom_square=np.square,
)


def branch_in_scan(m, x):
    def step(carry, row):
        new = m.cond(row > 0, lambda c: m.custom_sin(c * x), lambda c: c * row + x, carry)
        return new, new[0] * row

    carry, ys = m.scan(step, m.np.ones(2), x, reverse=True)
    return carry + ys


def indexing_in_switch(m, x):
    i = m.np.argmax(x)
    branches = [lambda y: m.add_at(y, 1 - i, m.np.exp(x[i])), lambda y: m.np.tanh(y[::-1]) * x[i]]
    return m.switch(i, branches, x * x[0])


def reverse_rule_in_scan(m, x):
    return m.scan(lambda c, row: (m.custom_square(c) * x + row, row), x, x)[0]


def uneven_while(m, x):
    steps = 2 + (x[0] > 0)
    return m.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, m.np.sin(c[1]) * x), (0, x))[1]


def slope(f, x, direction):
    near, far = (f(x + h * direction) - f(x - h * direction) for h in (STEP, 2 * STEP))
    return (8 * near - far) / (12 * STEP)


# name -> (the transformation, its meaning without it)
LAYERS = {
    "jit": (jax.jit, lambda f: f),
    "checkpoint": (jax.checkpoint, lambda f: f),
    "vmap": (
        lambda f: lambda x: jax.vmap(f, 1, 1)(x[:, None] * SCALES) @ DIRECTION,
        lambda f: lambda x: sum(f(x * s) * d for s, d in zip(SCALES, DIRECTION)),
    ),
    "jvp": (
        lambda f: lambda x: jax.jvp(f, (x,), (DIRECTION,))[1],
        lambda f: lambda x: slope(f, x, DIRECTION),
    ),
    "vjp": (
        lambda f: lambda x: jax.vjp(f, x)[1](DIRECTION)[0],
        lambda f: lambda x: np.array([slope(f, x, unit) @ DIRECTION for unit in np.eye(2)]),
    ),
}


def refusal(program, stack):
    """The error of a stack (innermost first) that is not defined for the program."""
    modes = [name for name in stack if name in ("jvp", "vjp")]
    return TypeError if program is reverse_rule_in_scan and modes[:1] == ["jvp"] else None


def check(program, stack, layers=LAYERS):
    ours, plain = (lambda x: program(OURS, x)), (lambda x: program(PLAIN, x))
    for name in stack:
        ours, plain = layers[name][0](ours), layers[name][1](plain)
    with jax.enable_x64(), jax.enable_checks():
        if error := refusal(program, stack):
            with pytest.raises(error, match="forward-mode|reverse mode only once"):
                ours(jnp.asarray(POINT))
        else:
            np.testing.assert_allclose(ours(jnp.asarray(POINT)), plain(POINT), 1e-5, 1e-6)


PROGRAMS = [branch_in_scan, indexing_in_switch, reverse_rule_in_scan, uneven_while]
STACKS = list(itertools.product(LAYERS, repeat=3))


def all_but_while(m, x):
    return indexing_in_switch(m, branch_in_scan(m, x) / 3 + x)


@pytest.mark.parametrize("stack", STACKS, ids="-".join)
def test_stack(stack):
    check(all_but_while, stack)


@pytest.mark.parametrize("stack", list(itertools.product(LAYERS, repeat=2)), ids="-".join)
@pytest.mark.parametrize("program", [reverse_rule_in_scan, uneven_while])
def test_one_sided_derivatives(program, stack):
    check(program, stack)


@pytest.mark.sweep
@pytest.mark.parametrize("stack", STACKS, ids="-".join)
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("policy", [None, lambda primitive, *_, **__: len(primitive.name) == 3])
def test_each_program_and_policy(program, stack, policy):
    with_policy = (lambda f: jax.checkpoint(f, policy=policy)), (lambda f: f)
    check(program, stack, LAYERS | {"checkpoint": with_policy})
