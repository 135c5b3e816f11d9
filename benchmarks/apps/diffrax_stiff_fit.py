"""Diffrax: fit the rates of a stiff reaction-diffusion system through an implicit solver."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)
CELLS = 32


def field(t, y, rates):
    a, b, diffusion = jnp.exp(rates)
    u, v = y
    spread = diffusion * CELLS**2 * (jnp.roll(y, 1, 1) - 2 * y + jnp.roll(y, -1, 1))
    return jnp.stack([a + u * u * v - (b + 1) * u, b * u - u * u * v]) + spread


def simulate(rates):
    x = jnp.arange(CELLS) / CELLS
    start = jnp.stack([1 + 0.5 * jnp.sin(2 * jnp.pi * x), 3 + 0.3 * jnp.cos(4 * jnp.pi * x)])
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Kvaerno5(),
        0.0,
        6.0,
        0.01,
        start,
        rates,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0.5, 6, 12)),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        max_steps=1024,
    ).ys


def prepare():
    optimiser = optax.adam(0.02)
    observe = jax.jit(simulate)

    @jax.jit
    def step(rates, state, observed):
        loss, slope = jax.value_and_grad(lambda r: jnp.mean((simulate(r) - observed) ** 2))(rates)
        change, state = optimiser.update(slope, state)
        return rates + change, state, loss

    def job():
        observed = observe(jnp.log(jnp.array([1.0, 3.0, 0.02])))
        rates = jnp.log(jnp.array([1.2, 2.6, 0.03]))
        state, losses = optimiser.init(rates), []
        for _ in range(25):
            rates, state, loss = step(rates, state, observed)
            losses.append(float(loss))
        return {"rates": np.exp(np.asarray(rates)), "losses": np.array(losses)}

    return job
