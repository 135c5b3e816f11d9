"""NumPyro with Funsor: a hidden Markov model whose states are summed out, fitted by NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, init_to_value

STATES = 3


def model(series):
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((STATES, STATES))).to_event(1))
    level = numpyro.sample("level", dist.Normal(jnp.array([-2.0, 0.0, 3.0]), 1.0).to_event(1))
    noise = numpyro.sample("noise", dist.LogNormal(jnp.zeros(STATES), 0.5).to_event(1))

    def step(state, y):
        with numpyro.plate("subjects", series.shape[1], dim=-1):
            state = numpyro.sample(
                "state", dist.Categorical(moves[state]), infer={"enumerate": "parallel"}
            )
            numpyro.sample("y", dist.Normal(level[state], noise[state]), obs=y)
        return state, None

    scan(step, jnp.zeros(series.shape[1], jnp.int32), series)


def prepare():
    rng = np.random.default_rng(0)
    moves = np.full((STATES, STATES), 0.05) + 0.85 * np.eye(STATES)
    state, rows = np.zeros(10, int), []
    for _ in range(100):
        state = (rng.random((10, 1)) > moves[state].cumsum(1)).sum(1)
        rows.append(rng.normal(np.array([-2.0, 0.0, 3.0])[state], np.array([0.6, 0.8, 1.0])[state]))
    series = jnp.asarray(np.array(rows), jnp.float32)
    start = init_to_value(values={"level": jnp.array([-2.0, 0.0, 3.0]), "noise": jnp.ones(STATES)})
    mcmc = MCMC(
        NUTS(model, init_strategy=start), num_warmup=150, num_samples=250, progress_bar=False
    )

    def job():
        mcmc.run(jax.random.key(0), series)
        mean = {name: np.asarray(draws).mean(0) for name, draws in mcmc.get_samples().items()}
        order = np.argsort(mean["level"])  # The states may be found in any order.
        return {
            "level": mean["level"][order],
            "noise": mean["noise"][order],
            "stay": np.diag(mean["moves"])[order],
        }

    return job
