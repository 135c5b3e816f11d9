"""Dynamiqs: a driven Kerr oscillator with loss, and the gradient of its photon number."""

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np

dq.set_progress_meter(False)


def prepare():
    a, times = dq.destroy(32), jnp.linspace(0, 4, 21)

    def photons(drive, detuning):
        h = detuning * a.dag() @ a - 0.05 * a.dag() @ a.dag() @ a @ a + drive * (a + a.dag())
        result = dq.mesolve(h, [0.7 * a], dq.fock(32, 0), times, exp_ops=[a.dag() @ a])
        return result.expects[0, -1].real

    sweep = jax.jit(jax.vmap(jax.value_and_grad(photons), (None, 0)))

    def job():
        number, slope = sweep(1.0, jnp.linspace(-1, 1, 16))
        return {"photons": np.asarray(number), "slope": np.asarray(slope)}

    return job
