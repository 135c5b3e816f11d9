"""tinygp with JAXopt: maximum likelihood for a long quasiseparable and a dense Gaussian process."""

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
from tinygp import GaussianProcess, kernels

jax.config.update("jax_enable_x64", True)


def long_series(p, t, y):
    s = jnp.exp(p)
    kernel = kernels.quasisep.SHO(omega=s[0], quality=s[1], sigma=s[2])
    kernel += kernels.quasisep.Matern32(scale=s[3], sigma=s[4])
    return -GaussianProcess(kernel, t, diag=s[5] ** 2).log_probability(y) / len(t)


def short_series(p, t, y):
    s = jnp.exp(p)
    kernel = s[0] * kernels.ExpSquared(s[1]) * kernels.ExpSineSquared(scale=3.0, gamma=s[2])
    kernel += s[3] * kernels.Matern52(s[4])
    return -GaussianProcess(kernel, t, diag=s[5] ** 2).log_probability(y) / len(t)


def prepare():
    rng = np.random.default_rng(0)

    def observe(n, span):
        t = np.sort(rng.uniform(0, span, n))
        y = np.sin(2.1 * t + np.sin(0.3 * t)) + 0.7 * np.sin(0.21 * t) + 0.3 * rng.normal(size=n)
        return jnp.asarray(t), jnp.asarray(y)

    data = observe(20000, 2000), observe(900, 90)
    fits = [jax.jit(jaxopt.LBFGS(f, maxiter=20, tol=1e-9).run) for f in (long_series, short_series)]
    starts = jnp.log(jnp.array([[2.0, 5.0, 1.0, 10.0, 1.0, 0.5], [1.0, 5.0, 1.0, 1.0, 10.0, 0.5]]))

    def job():
        found = [fit(start, *d) for fit, start, d in zip(fits, starts, data)]
        return {
            "loss": np.array([float(f.state.value) for f in found]),
            "noise": np.exp([float(f.params[5]) for f in found]),
        }

    return job
