"""Train a small network with its batch split over devices, and compare with one device.

JAX_NUM_CPU_DEVICES=4 python examples/data_parallel.py
JAX_NUM_CPU_DEVICES=2 mpiexec -n 2 python examples/data_parallel.py --mpi
"""

import argparse
from functools import partial

import numpy as np

import wengert as jax
import wengert.numpy as jnp

EXAMPLES, FEATURES, HIDDEN, RATE = 480, 8, 32, 0.1


def make_problem():
    """Initial parameters and synthetic data, the same in every process."""
    rng = np.random.default_rng(0)
    normal = lambda *shape: rng.standard_normal(shape, np.float32)
    params = {"hidden": normal(FEATURES, HIDDEN) / 3, "output": normal(HIDDEN) / 6}
    x = normal(EXAMPLES, FEATURES)
    return params, x, np.sin(x @ normal(FEATURES) / 3)


def loss(params, x, y):
    return jnp.mean((jnp.tanh(x @ params["hidden"]) @ params["output"] - y) ** 2)


def descend(params, gradients):
    return jax.tree.map(lambda p, g: p - RATE * g, params, gradients)


def repeat(step, steps, params, x, y):
    for _ in range(steps):
        params = step(params, x, y)
    return params


def train_on_one_device(steps):
    step = jax.jit(lambda params, x, y: descend(params, jax.grad(loss)(params, x, y)))
    return repeat(step, steps, *make_problem())


def train_with_pmap(steps):
    """Each process passes the examples of its own devices."""

    @partial(jax.pmap, axis_name="batch", in_axes=(None, 0, 0), out_axes=None)
    def step(params, x, y):
        return descend(params, jax.lax.pmean(jax.grad(loss)(params, x, y), "batch"))

    def own(data):
        parts = data.reshape(jax.process_count(), jax.local_device_count(), -1, *data.shape[1:])
        return parts[jax.process_index()]

    params, x, y = make_problem()
    return repeat(step, steps, params, own(x), own(y))


def train_with_shard_map(steps):
    """Each process passes all the examples, and its devices read their blocks."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",))
    shared, split = jax.P(), jax.P("batch")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(shared, split, split), out_specs=shared)
    def step(params, x, y):
        mean_loss = lambda params: jax.lax.pmean(loss(params, x, y), "batch")
        return descend(params, jax.grad(mean_loss)(params))

    return repeat(step, steps, *make_problem())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mpi", action="store_true", help="join the processes of mpiexec or srun")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    if options.mpi:
        jax.distributed.initialize()
    if EXAMPLES % jax.device_count():
        parser.error(f"the number of devices must divide {EXAMPLES}")
    initial, x, y = make_problem()
    expected = train_on_one_device(options.steps)
    for train in (train_with_pmap, train_with_shard_map):
        params = train(options.steps)
        difference = max(abs(params[name] - expected[name]).max() for name in params)
        if jax.process_index() == 0:
            print(
                f"{train.__name__} on {jax.device_count()} devices: loss {loss(initial, x, y):.3f} "
                f"-> {loss(params, x, y):.3f}, at most {difference:.0e} from one device's result"
            )


if __name__ == "__main__":
    main()
