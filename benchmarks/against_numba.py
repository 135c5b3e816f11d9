"""The forward passes of three loop workloads, beside the same loops written for Numba.

python against_numba.py
"""

import math

import numba
import numpy as np
from limits import best_time

import wengert
import wengert.compat
import wengert.numpy as jnp

wengert.compat.install()
import workloads  # noqa: E402

ONE = np.float32(1)


@numba.njit
def numba_ode(p, y0):
    def field(u, v):
        return p[0] * u - p[1] * u * v, p[2] * u * v - p[3] * v

    h, two, total = np.float32(1e-3), np.float32(2), 0.0
    u, v = y0
    for _ in range(10_000):
        a, b = field(u, v)
        c, d = field(u + h / two * a, v + h / two * b)
        e, f = field(u + h / two * c, v + h / two * d)
        g, k = field(u + h * e, v + h * f)
        u += h / np.float32(6) * (a + two * c + two * e + g)
        v += h / np.float32(6) * (b + two * d + two * f + k)
        total += u * u + v * v
    return total / 20_000


@numba.njit
def numba_heat(u):
    u, new = u.copy(), u.copy()
    for _ in range(200):
        for i in range(1, u.shape[0] - 1):
            above, row, below, out = u[i - 1], u[i], u[i + 1], new[i]
            for j in range(u.shape[1] - 2):
                around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
                out[j + 1] = row[j + 1] + np.float32(0.2) * (around - np.float32(4) * row[j + 1])
        u, new = new, u
    return u


@numba.njit
def numba_newton(means, eccentricities):
    result = np.empty_like(means)
    for i in range(len(means)):
        e = np.float32(math.pi)
        error = e - eccentricities[i] * math.sin(e) - means[i]
        while abs(error) > 1e-5:
            e -= error / (ONE - eccentricities[i] * math.cos(e))
            error = e - eccentricities[i] * math.sin(e) - means[i]
        result[i] = e
    return result


def main():
    for name, theirs, forward in [
        ("ode_fit_grad", numba_ode, lambda f: lambda *args: f(*args)[0]),
        ("heat_stencil", numba_heat, lambda f: f),
        ("batched_newton", numba_newton, lambda f: f),
    ]:
        function, arguments = workloads.WORKLOADS[name][1](np.random.default_rng(0))
        ours, arrays = wengert.jit(forward(function)), list(map(jnp.asarray, arguments))
        np.testing.assert_allclose(ours(*arrays), theirs(*arguments), rtol=2e-3, atol=2e-3)
        times = best_time(ours, *arrays), best_time(theirs, *arguments)
        print(
            f"{name}: {times[0] * 1e3:.3f} ms, Numba {times[1] * 1e3:.3f} ms, "
            f"{times[0] / times[1]:.2f} times its time"
        )


if __name__ == "__main__":
    main()
