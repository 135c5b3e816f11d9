"""A network in Flax that learns to tell three spirals apart.

    python -m wengert examples/flax_spirals.py [plot.png]

Needs Flax, Optax (see docs/ecosystem.md) and Matplotlib. The data are simulated.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx

ARMS = 3


def spirals(rng, count):
    labels, radius = rng.integers(ARMS, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * (radius + labels / ARMS) + rng.normal(0, 0.25, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1), labels


class Network(nnx.Module):
    def __init__(self, width, rngs):
        self.first = nnx.Linear(2, width, rngs=rngs)
        self.second = nnx.Linear(width, width, rngs=rngs)
        self.last = nnx.Linear(width, ARMS, rngs=rngs)

    def __call__(self, x):
        return self.last(nnx.gelu(self.second(nnx.gelu(self.first(x)))))


@nnx.jit
def train_step(model, optimizer, points, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(points), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def main(path="flax_spirals.png"):
    rng = np.random.default_rng(0)
    model = Network(64, nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)
    losses = [float(train_step(model, optimizer, *spirals(rng, 256))) for _ in range(400)]
    points, labels = spirals(rng, 600)
    print(f"Accuracy on new points: {(model(points).argmax(-1) == labels).mean():.1%}")

    figure, (curve, plane) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="cross-entropy")
    grid = np.meshgrid(*[np.linspace(-1.1, 1.1, 200)] * 2)
    plane.pcolormesh(*grid, model(np.stack(grid, -1)).argmax(-1), alpha=0.3)
    plane.scatter(*points.T, c=labels, s=8)
    plane.set(aspect="equal", title="Predicted regions and new points")
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
