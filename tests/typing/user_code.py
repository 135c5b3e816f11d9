"""Typical user code, for mypy and pyright. Each planted mistake ignores its error, and both
checkers are told to report an ignore that is not needed.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import assert_type

import numpy as np

import wengert as jax
import wengert.numpy as jnp
from wengert import Array, lax
from wengert.scipy.special import gammaln


def loss(weights: Array, x: Array, scale: float = 1.0) -> Array:
    return scale * jnp.mean(jax.nn.relu(x @ weights) ** 2)


@jax.jit(static_argnames="steps")
def repeated(x: Array, steps: int) -> tuple[Array, Array]:
    return lax.scan(lambda carry, _: (lax.sin(carry), carry), x, length=steps)


key, other = jax.random.split(jax.random.key(0))
x = jax.random.normal(key, (8, 3))
weights = jnp.linspace(0, 1, 3, dtype=jnp.float32)

assert_type(other, Array)
assert_type(weights, Array)
assert_type(x.T.reshape(-1).sum() + 1, Array)
assert_type(x.at[0].set(1.0)[:, 1], Array)
assert_type(jnp.where(x > 0, lax.exp(x), jnp.add(x, 1)), Array)
assert_type(jnp.linalg.solve(x.T @ x, gammaln(weights)), Array)
assert_type(jax.jit(loss)(weights, x, scale=2.0), Array)
assert_type(jax.vmap(loss, (None, 0))(weights, x), Array)
assert_type(repeated(x, steps=2), tuple[Array, Array])
print(float(loss(weights, x)), np.asarray(x.block_until_ready()), x.tolist(), jax.scipy.stats.norm)
print(jax.jit(loss).lower(weights, x).compile(), jax.grad(loss)(weights, x))


def mistakes() -> None:
    jax.jitt(loss)  # type: ignore[attr-defined]
    jnp.sinn(x)  # type: ignore[attr-defined]
    x.summ()  # type: ignore[attr-defined]
    x.at[0].sett(1.0)  # type: ignore[attr-defined]
    jax.jit(loss)(weights)  # type: ignore[call-arg]
    jax.jit(loss, static_argnum=2)  # type: ignore[call-overload]
    jax.grad(loss)(weights, x, scal=2.0)  # type: ignore[call-arg]
    jax.vmap(loss)(weights, "x")  # type: ignore[arg-type]
