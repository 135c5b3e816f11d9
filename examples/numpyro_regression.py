"""Bayesian regression with outliers, in NumPyro.

    python -m wengert examples/numpyro_regression.py [plot.png]

Needs NumPyro (see docs/ecosystem.md) and Matplotlib. The data are simulated.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

SLOPE, INTERCEPT = 1.5, -0.5


def model(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    # Heavy tails keep the outliers from pulling the line.
    numpyro.sample("y", dist.StudentT(3, intercept + slope * x, noise), obs=y)


def main(path="numpyro_regression.png"):
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 60)
    y = INTERCEPT + SLOPE * x + rng.normal(0, 0.4, x.size)
    y[-10::3] -= 5

    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y)
    mcmc.print_summary()
    draws = jax.device_get(mcmc.get_samples())
    lines = draws["intercept"][:, None] + draws["slope"][:, None] * x

    figure, (fit, posterior) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    fit.plot(x, y, "k.", label="data")
    fit.fill_between(x, *np.quantile(lines, [0.025, 0.975], 0), alpha=0.5, label="95% interval")
    fit.plot(x, np.polyval(np.polyfit(x, y, 1), x), "C1--", label="least squares")
    fit.set(xlabel="x", ylabel="y")
    fit.legend()
    posterior.hist(draws["slope"], 50, density=True, label="posterior")
    posterior.axvline(SLOPE, color="k", label="true value")
    posterior.set(xlabel="slope", ylabel="density")
    posterior.legend()
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
