"""Times a sparse Jacobian and a sparse Hessian, beside asdex on JAX and CasADi.

    python benchmarks/sparse_derivatives.py

It needs `jax`, `asdex` and `casadi`. Setting up is the pattern, the colouring and the first call.
"""

import os
import time
import timeit

os.environ["WENGERT_CACHE_DIR"] = "off"

import asdex
import casadi
import jax
import numpy as np

import wengert

wengert.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_x64", True)


def brusselator(roll, u, v):
    spread = lambda w: roll(w, 1, 0) + roll(w, -1, 0) + roll(w, 1, 1) + roll(w, -1, 1) - 4 * w
    return 1 + u * u * v - 4.4 * u + 10 * spread(u), 3.4 * u - u * u * v + 10 * spread(v)


def swing(lib, x, v, angle, spin, force):
    """The terms of a cart-pole's cost: effort, and the defects of Euler steps, over time."""
    sin, cos = lib.sin(angle), lib.cos(angle)
    push = (force + 0.1 * sin * (spin * spin + 9.8 * cos)) / (1 + 0.1 * sin * sin)
    states, rates = (x, v, angle, spin), (v, push, spin, -push * cos - 9.8 * sin)
    defects = [s[1:] - s[:-1] - 0.01 * r[:-1] for s, r in zip(states, rates)]
    return force[:-1] ** 2 + 100 * sum(d * d for d in defects)


def on_arrays(jnp, problem, size):
    if problem == "Jacobian":
        return lambda z: jnp.stack(brusselator(jnp.roll, *z.reshape(2, size, size))).ravel()
    return lambda z: swing(jnp, *z.reshape(5, size)).sum()


def ours(problem, size, z):
    find = wengert.sparse_jacobian if problem == "Jacobian" else wengert.sparse_hessian
    derivative, z = find(on_arrays(wengert.numpy, problem, size)), wengert.numpy.asarray(z)
    return lambda: derivative(z).block_until_ready(), lambda found: found.data


def with_asdex(problem, size, z):
    find = asdex.jacobian if problem == "Jacobian" else asdex.hessian
    z = jax.numpy.asarray(z)
    derivative = jax.jit(find(on_arrays(jax.numpy, problem, size), z))
    return lambda: derivative(z).block_until_ready(), lambda found: found.data


def with_casadi(problem, size, z):
    def roll(w, shift, axis):
        order = np.roll(np.arange(size), shift).tolist()
        return w[:, order] if axis else w[order, :]

    symbols = casadi.SX.sym("z", z.size)
    if problem == "Jacobian":
        fields = [casadi.reshape(x, size, size).T for x in casadi.vertsplit(symbols, size * size)]
        rates = casadi.vertcat(*(casadi.vec(x.T) for x in brusselator(roll, *fields)))
        matrix = casadi.jacobian(rates, symbols)
    else:
        matrix, _ = casadi.hessian(
            casadi.sum1(swing(casadi, *casadi.vertsplit(symbols, size))), symbols
        )
    function, data = casadi.Function("f", [symbols], [matrix]), np.empty(matrix.nnz())
    buffer, call = function.buffer()  # its fastest call, which converts nothing
    buffer.set_arg(0, memoryview(z))
    buffer.set_res(0, memoryview(data))
    return lambda keep=(function, buffer): call(), lambda _: data


def main():
    print(f"{'':32}{'set up, s':>10}{'a call, ms':>12}{'entries':>10}")
    ours("Jacobian", 4, np.ones(32))[0]()  # the imports
    for problem, size, larger in [("Jacobian", 256, 810), ("Hessian", 2000, 20_000)]:
        norms = []
        for side, n in [(ours, size), (with_asdex, size), (with_casadi, size), (ours, larger)]:
            z = np.random.default_rng(0).random(2 * n * n if problem == "Jacobian" else 5 * n)
            start = time.perf_counter()
            call, data_of = side(problem, n, z)
            data = np.asarray(data_of(call()))
            setup, each = (
                time.perf_counter() - start,
                min(timeit.repeat(call, number=3, repeat=15)) / 3,
            )
            name = f"{problem:9}{z.size:9} {side.__name__:13}"
            print(f"{name}{setup:10.2f}{1e3 * each:12.3f}{data.size:10}")
            norms.append(np.linalg.norm(data))
        np.testing.assert_allclose(norms[1:3], norms[0], rtol=1e-9)


if __name__ == "__main__":
    main()
