"""Decaying two-dimensional turbulence by a pseudo-spectral method, and a gradient through it."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
N, DT = 256, 2e-3


def prepare():
    kx, ky = np.meshgrid(np.fft.fftfreq(N, 1 / N), np.fft.rfftfreq(N, 1 / N), indexing="ij")
    k2 = kx**2 + ky**2
    inverse, keep = 1 / np.where(k2 == 0, 1, k2), k2 < (N / 3) ** 2
    noise = np.fft.rfft2(np.random.default_rng(0).normal(size=(N, N)))
    field = np.fft.irfft2(noise * k2 * np.exp(-k2 / 36))
    start = jnp.asarray(5 * field / field.std())

    def advection(w):
        u, v, wx, wy = (jnp.fft.irfft2(1j * k * w) for k in (ky * inverse, -kx * inverse, kx, ky))
        return -jnp.fft.rfft2(u * wx + v * wy) * keep

    def evolve(vorticity, viscosity, steps):
        half = jnp.exp(-viscosity * k2 * DT / 2)

        @jax.checkpoint
        def step(w, _):
            a = advection(w)
            b = advection(half * (w + DT / 2 * a))
            c = advection(half * w + DT / 2 * b)
            d = advection(half**2 * w + DT * half * c)
            w = half**2 * (w + DT / 6 * a) + DT / 3 * half * (b + c) + DT / 6 * d
            return w, jnp.mean(jnp.fft.irfft2(w) ** 2)

        return jax.lax.scan(step, jnp.fft.rfft2(vorticity), length=steps)[1]

    forward = jax.jit(lambda w: evolve(w, 1e-3, 400))
    sensitivity = jax.jit(jax.grad(lambda w, nu: evolve(w, nu, 40)[-1], (0, 1)))

    def job():
        by_field, by_viscosity = sensitivity(start, 1e-3)
        return {
            "enstrophy": np.asarray(forward(start))[::20],
            "by_viscosity": float(by_viscosity),
            "by_field_norm": float(jnp.linalg.norm(by_field)),
        }

    return job
