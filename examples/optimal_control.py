"""Swing a pendulum up with little torque: direct collocation, solved by SciPy.

    python -m wengert examples/optimal_control.py [plot.png]

The constraints' Jacobian and the Lagrangian's Hessian are sparse, and found from the program.
Needs Matplotlib.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

import wengert
import wengert.numpy as jnp

wengert.config.update("jax_enable_x64", True)
POINTS, SECONDS = 200, 8.0
STEP = SECONDS / (POINTS - 1)


def effort(z):
    return STEP * jnp.sum(z.reshape(3, POINTS)[2] ** 2)


def defects(z):
    """The errors of the trapezoidal rule, and of the ends: at rest, first down and then up."""
    angle, speed, torque = z.reshape(3, POINTS)
    states, rates = jnp.stack([angle, speed]), jnp.stack([speed, torque - jnp.sin(angle)])
    steps = jnp.diff(states) - STEP / 2 * (rates[:, 1:] + rates[:, :-1])
    ends = jnp.array([angle[0], speed[0], angle[-1] - jnp.pi, speed[-1]])
    return jnp.concatenate([steps.ravel(), ends])


def for_scipy(derivative):
    return lambda *args: derivative(*args).to_scipy().tocsr()


def main(path="optimal_control.png"):
    jacobian = wengert.sparse_jacobian(defects)
    curvature = wengert.sparse_hessian(lambda z, multipliers: multipliers @ defects(z))
    guess = np.concatenate([np.linspace(0, np.pi, POINTS), np.zeros(2 * POINTS)])
    print("The Jacobian's pattern:", jacobian.pattern(guess))
    result = minimize(
        wengert.jit(wengert.value_and_grad(effort)),
        guess,
        method="trust-constr",
        jac=True,
        hess=for_scipy(wengert.sparse_hessian(effort)),
        constraints=NonlinearConstraint(
            wengert.jit(defects), 0, 0, for_scipy(jacobian), for_scipy(curvature)
        ),
    )
    if not result.success:
        raise SystemExit(result.message)
    print(f"Effort {result.fun:.3f} after {result.nit} iterations")

    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for values, name in zip(result.x.reshape(3, POINTS), ["angle", "speed", "torque"]):
        axes.plot(np.linspace(0, SECONDS, POINTS), values, label=name)
    axes.set(xlabel="time")
    axes.legend()
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
