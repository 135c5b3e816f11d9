"""OTT: move one point cloud towards another along the gradient of their Sinkhorn cost."""

import jax
import jax.numpy as jnp
import numpy as np
from ott.geometry import pointcloud
from ott.solvers import linear


def prepare():
    rng = np.random.default_rng(0)
    source = jnp.asarray(rng.normal(size=(1200, 8)), jnp.float32)
    target = jnp.asarray(
        rng.normal(size=(1000, 8)) + 2 * rng.integers(2, size=(1000, 1)), jnp.float32
    )

    def cost(x):
        out = linear.solve(
            pointcloud.PointCloud(x, target, epsilon=0.5), threshold=1e-3, max_iterations=300
        )
        return out.reg_ot_cost

    @jax.jit
    def step(x):
        value, slope = jax.value_and_grad(cost)(x)
        return x - 0.1 * len(x) * slope, value

    def job():
        x, costs = source, []
        for _ in range(8):
            x, value = step(x)
            costs.append(float(value))
        return {"costs": np.array(costs), "centre": np.asarray(x).mean(0)}

    return job
