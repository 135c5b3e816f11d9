"""PyMC: a varying-intercept, varying-slope logistic regression, sampled by NumPyro's NUTS."""

import numpy as np
import pymc as pm


def prepare():
    rng = np.random.default_rng(0)
    n, groups, k = 4000, 60, 6
    group = rng.integers(groups, size=n)
    x, z = rng.normal(size=(n, k)), rng.normal(size=n)
    beta = np.linspace(-1.5, 2.0, k)
    eta = x @ beta + rng.normal(0.5, 0.7, groups)[group] + rng.normal(1, 0.4, groups)[group] * z
    y = rng.random(n) < 1 / (1 + np.exp(-eta))
    with pm.Model() as model:
        b = pm.Normal("beta", 0, 2.5, shape=k)
        mean = pm.Normal("mean", 0, 2, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1.0, shape=2))
        effect = mean + pm.Normal("raw", 0, 1, shape=(groups, 2)) @ chol.T
        pm.Bernoulli("y", logit_p=x @ b + effect[group, 0] + effect[group, 1] * z, observed=y)

    def job():
        # PyMC builds and compiles its sampler anew on every call.
        trace = pm.sample(
            500,
            tune=500,
            chains=1,
            model=model,
            nuts_sampler="numpyro",
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )
        return {"beta": np.asarray(trace.posterior["beta"]).mean((0, 1))}

    return job
