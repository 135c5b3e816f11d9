"""A neural ODE in Diffrax that learns the motion of a damped pendulum.

    python -m wengert examples/diffrax_neural_ode.py [plot.png]

Needs Diffrax, Equinox, Optax (see docs/ecosystem.md) and Matplotlib. The data are simulated.
"""

import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax

TIMES = jnp.linspace(0, 4, 20)


def pendulum(state):
    angle, speed = state
    return jnp.stack([speed, -jnp.sin(angle) - 0.3 * speed])


def paths(field, starts, times=TIMES):
    def solve(start):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: field(y)),
            diffrax.Tsit5(),
            times[0],
            times[-1],
            0.1,
            start,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-5),
        ).ys

    return jax.vmap(solve)(starts)


def main(path="diffrax_neural_ode.png"):
    data_key, model_key = jax.random.split(jax.random.key(0))
    starts = jax.random.uniform(data_key, (32, 2), minval=-1.5, maxval=1.5)
    observed = paths(pendulum, starts)
    network = eqx.nn.MLP(2, 2, 32, 2, jnp.tanh, key=model_key)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, 400))

    @eqx.filter_jit
    def train_step(network, state):
        loss = lambda network: jnp.mean((paths(network, starts) - observed) ** 2)
        value, gradients = eqx.filter_value_and_grad(loss)(network)
        updates, state = optimizer.update(gradients, state)
        return eqx.apply_updates(network, updates), state, value

    state, losses = optimizer.init(eqx.filter(network, eqx.is_array)), []
    for _ in range(400):
        network, state, value = train_step(network, state)
        losses.append(float(value))

    start, times = jnp.array([[1.2, 0.0]]), jnp.linspace(0, 15, 200)
    true, learnt = (paths(field, start, times)[0] for field in (pendulum, network))
    print(f"Largest error on a new, longer path: {abs(true - learnt).max():.3f}")
    figure, (curve, plane) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="mean squared error")
    plane.plot(*true.T, label="pendulum")
    plane.plot(*learnt.T, "--", label="network")
    plane.set(xlabel="angle", ylabel="speed", aspect="equal")
    plane.legend()
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
