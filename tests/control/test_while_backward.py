"""Reverse mode through while loops."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp
from wengert import lax


def decay(rate, y0=1.0, end=2.0):
    """y' = -rate y, by Heun's method with steps that adapt to its difference from Euler's."""

    def step(state):
        t, y, h = state
        h = jnp.minimum(h, end - t)
        euler = y - h * rate * y
        heun = y - h * rate * (y + euler) / 2
        error = lax.stop_gradient(abs(heun - euler))
        t, y = lax.cond(error < 1e-5, lambda: (t + h, heun), lambda: (t, y))
        return t, y, lax.stop_gradient(h) * jnp.clip(0.9 * jnp.sqrt(1e-5 / error), 0.2, 2)

    return lax.while_loop(lambda state: state[0] < end, step, (0.0, y0, 0.1))[1]


def interpreted(f):
    def run(*args):
        jaxpr = jax.make_jaxpr(f)(*args)
        with jax.disable_jit():
            return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *args)[0]

    return run


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, interpreted])
@pytest.mark.parametrize("inner", [lambda f: f, jax.checkpoint])
def test_the_gradient_of_an_adaptive_solver_is_the_analytic_one(wrap, inner):
    assert_allclose(wrap(jax.grad(inner(decay)))(0.7), -2 * np.exp(-1.4), rtol=1e-3)


def test_elements_may_take_different_numbers_of_steps():
    rates = np.linspace(0.1, 1.5, 40, dtype=np.float32)
    expected = -2 * np.exp(-2 * rates)
    assert_allclose(jax.jit(jax.vmap(jax.grad(decay)))(rates), expected, rtol=2e-3)
    assert_allclose(jax.grad(lambda r: jax.vmap(decay)(r).sum())(rates), expected, rtol=2e-3)


def power(x, n):
    return lax.fori_loop(0, n, lambda _, y: y * x, jnp.ones_like(x))


@pytest.mark.parametrize("n", [0, 1, 5, 3000])
@pytest.mark.parametrize("size", [1, 10, 500])
def test_traced_bounds(n, size):
    x = np.linspace(0.9999, 1.0001, size, dtype=np.float32)
    with jax.enable_checks(True):
        slope = jax.jit(jax.grad(lambda x, n: power(x, n).sum()))(x, n)
    assert_allclose(slope, n * x.astype(float) ** (n - 1), rtol=1e-3)


def test_nested_loops_and_either_mode_on_top():
    def f(x, n):
        return lax.fori_loop(0, n, lambda i, total: total + power(x, i), 0.0)

    assert_allclose(jax.jit(jax.grad(f))(2.0, 5), 1 + 4 + 12 + 32)
    assert_allclose(jax.jit(jax.hessian(f))(2.0, 5), 2 + 12 + 48)
    assert_allclose(jax.jit(jax.grad(jax.grad(f)))(2.0, 5), 2 + 12 + 48)


def test_debugging_effects_run_once_and_others_are_refused():
    def slope(effect):
        def step(y):
            jax.jit(effect)(lax.stop_gradient(y))
            return 2 * y

        return jax.jit(jax.grad(lambda x: lax.while_loop(lambda y: y < 1, step, x)))(0.25)

    seen = []
    assert slope(lambda y: jax.debug.callback(seen.append, y)) == 4 and seen == [0.25, 0.5]
    with pytest.raises(ValueError, match="effects"):
        slope(lambda y: jax.experimental.io_callback(lambda y: None, None, y))


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_tape_that_outgrows_memory_raises():
    code = (
        "import resource, wengert as jax\n"
        "loop = lambda x, n: jax.lax.fori_loop(0, n, lambda _, y: y * y, x).sum()\n"
        "slope, x = jax.jit(jax.grad(loop)), jax.numpy.ones(100_000)\n"
        "slope(x, 1)\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)\n"
        "try:\n"
        "    slope(x, 10**9)\n"
        "except MemoryError:\n"
        "    print(slope(x, 3)[0])"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "8.0\n"
    )


@pytest.mark.parametrize(
    "start, advance",
    [
        *[
            (lambda impl=impl: jax.random.key(0, impl=impl), lambda k: jax.random.split(k)[0])
            for impl in ("threefry2x32", "rbg", "unsafe_rbg")
        ],
        *[
            (lambda dtype=dtype: jnp.ones(3, dtype), lambda x: x + x)
            for dtype in "bool int8 uint16 float16 bfloat16 float8_e4m3fn complex64".split()
        ],
        (lambda: jnp.ones(3, "int4"), lambda x: x + x),
        (lambda: np.zeros(3, jax.dtypes.float0), lambda x: x),
    ],
)
def test_a_carry_of_any_dtype(start, advance):
    def factor(x):
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.uniform(x)
        return 2.0 if x.dtype == jax.dtypes.float0 else jnp.real(x[0]).astype("float32")

    def scaled(y, other, count):
        step = lambda s: (s[0] + 1, s[1] * factor(s[2]), advance(s[2]))
        return lax.while_loop(lambda s: s[0] < count, step, (0, y, other))[1]

    # The function is linear in y, so its slope is its value at 1.
    slopes = jax.jit(jax.vmap(jax.grad(scaled), (None, None, 0)))(2.0, start(), jnp.array([2, 3]))
    assert_allclose(slopes, [scaled(1.0, start(), n) for n in (2, 3)], 1e-5)
    assert_allclose(jax.jit(jax.grad(scaled))(2.0, start(), 3), slopes[1], 1e-5)
