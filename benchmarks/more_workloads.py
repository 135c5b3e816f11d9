"""Further programs of the kinds in `workloads.py`, with sizes that fit no vector or tile."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import cross_entropy, dense_layers, layer_norm, mlp, normal

WORKLOADS = {}


def workload(group):
    def register(make):
        WORKLOADS[make.__name__] = (group, make)
        return make

    return register


@workload("fused")
def symmetrise(rng):
    return (lambda x: 0.5 * (x + x.T)), (normal(rng, 1024, 1024),)


@workload("fused")
def channels_first(rng):
    return (lambda x: x.transpose(0, 3, 1, 2) * 2), (normal(rng, 9, 57, 61, 35),)


@workload("fused")
def column_statistics(rng):
    return (lambda x: (x - x.mean(0)) / x.std(0)), (normal(rng, 20_011, 37),)


@workload("fused")
def k_means_step(rng):
    def step(points, centres):
        nearest = ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(1)
        counts = jnp.bincount(nearest, length=len(centres))
        return jax.ops.segment_sum(points, nearest, len(centres)) / counts[:, None]

    points = normal(rng, 30_001, 7)
    return step, (points, points[:23])


@workload("fused")
def mixture_likelihood_grad(rng):
    def loss(means, log_scales, x):
        z = (x[:, None] - means) * jnp.exp(-log_scales)
        return jax.nn.logsumexp(-0.5 * (z**2).sum(-1) - log_scales.sum(-1), axis=1).mean()

    return jax.grad(loss, (0, 1)), (
        normal(rng, 11, 3),
        normal(rng, 11, 3, scale=0.1),
        normal(rng, 50_021, 3),
    )


@workload("fused")
def batched_small_solves(rng):
    def solve(a, b):
        return jnp.linalg.solve(a @ a.T + jnp.eye(3), b)

    return jax.vmap(solve), (normal(rng, 20_003, 3, 3), normal(rng, 20_003, 3))


@workload("fused")
def largest_scores(rng):
    return (lambda x: (lax.top_k(x, 5)[0], x.argmax(-1))), (normal(rng, 301, 2003),)


@workload("fused")
def interpolate_and_count(rng):
    def program(x, knots):
        y = jnp.interp(x, jnp.linspace(-4, 4, len(knots)), knots)
        return y, jnp.histogram(y, 50, (-3.0, 3.0))[0]

    return program, (normal(rng, 200_003), normal(rng, 101))


@workload("train")
def adam_small_layers(rng):
    def step(params, first, second, x, labels):
        grads = jax.grad(lambda p: cross_entropy(mlp(p, x), labels))(params)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
        update = lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8)
        return jax.tree.map(update, params, first, second), first, second

    params = dense_layers(rng, [13, 50, 50, 50, 7])
    labels = rng.integers(0, 7, 97, dtype=np.int32)
    return step, (params, params, jax.tree.map(np.abs, params), normal(rng, 97, 13), labels)


@workload("train")
def logistic_regression_grad(rng):
    def loss(w, x, y):
        return jnp.logaddexp(0.0, -y * (x @ w)).mean()

    return jax.value_and_grad(loss), (
        normal(rng, 53),
        normal(rng, 40_009, 53),
        np.sign(normal(rng, 40_009)),
    )


@workload("train")
def attention_grad(rng):
    def loss(q, k, v):
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", layer_norm(q), k))
        return (jnp.einsum("bhqk,bkhd->bqhd", weights, v) ** 2).mean()

    return jax.grad(loss, (0, 1, 2)), tuple(normal(rng, 3, 197, 5, 24) for _ in range(3))


@workload("train")
def channels_first_convolution_grad(rng):
    def loss(kernels, x):
        x = jax.nn.relu(lax.conv(x, kernels[0], (1, 1), "SAME"))
        x = (x - x.mean((0, 2, 3), keepdims=True)) * lax.rsqrt(x.var((0, 2, 3), keepdims=True))
        return (lax.conv(x, kernels[1], (2, 2), "VALID") ** 2).mean()

    kernels = [normal(rng, 12, 1, 5, 5, scale=0.2), normal(rng, 20, 12, 3, 3, scale=0.1)]
    return jax.grad(loss), (kernels, normal(rng, 25, 1, 28, 28))


@workload("loop")
def batched_lstm_grad(rng):
    def loss(w, xs):
        def cell(state, x):
            i, f, g, o = jnp.split(jnp.concatenate([state[0], x], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return (lax.scan(cell, (jnp.zeros((17, 50)),) * 2, xs)[1] ** 2).mean()

    return jax.grad(loss), (normal(rng, 61, 200, scale=0.1), normal(rng, 101, 17, 11))


@workload("loop")
def hidden_markov_grad(rng):
    def log_likelihood(transitions, emissions):
        def step(alpha, emission):
            return jax.nn.logsumexp(alpha[:, None] + transitions, axis=0) + emission, None

        return lax.scan(step, emissions[0], emissions[1:])[0].mean()

    return jax.grad(log_likelihood), (normal(rng, 13, 13) - 3, normal(rng, 2001, 13))


@workload("loop")
def edit_distance(rng):
    def distance(a, b):
        def row(i, table):
            def cell(j, table):
                gap = jnp.minimum(table[i - 1, j], table[i, j - 1]) + 1
                return table.at[i, j].set(jnp.minimum(gap, table[i - 1, j - 1] + (a[i] != b[j])))

            return lax.fori_loop(1, len(b), cell, table)

        return lax.fori_loop(1, len(a), row, jnp.arange(len(a))[:, None] + jnp.arange(len(b)))[-1]

    return distance, tuple(rng.integers(0, 4, n, dtype=np.int32) for n in (301, 333))


@workload("loop")
def periodic_waves(rng):
    def step(_, state):
        u, v = state
        around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        v = v + 0.1 * (around - 4 * u)
        return u + 0.1 * v, v

    return (lambda u: lax.fori_loop(0, 100, step, (u, 0 * u))), (normal(rng, 201, 301),)


@workload("loop")
def metropolis_chains(rng):
    def chain(key, x):
        def step(x, key):
            proposal_key, accept_key = jax.random.split(key)
            y = x + 0.5 * jax.random.normal(proposal_key, x.shape)
            accept = jnp.log(jax.random.uniform(accept_key)) < 0.5 * (x @ x - y @ y)
            return lax.cond(accept, lambda: y, lambda: x), None

        return lax.scan(step, x, jax.random.split(key, 500))[0]

    return (lambda x: jax.vmap(chain)(jax.random.split(jax.random.key(0), len(x)), x)), (
        normal(rng, 101, 3),
    )


@workload("loop")
def pendulum_ensemble(rng):
    def simulate(y):
        def step(y, _):
            return y + 0.01 * jnp.array([y[1], -jnp.sin(y[0]) - 0.1 * y[1]]), None

        return lax.scan(step, y, length=500)[0]

    return jax.vmap(simulate), (normal(rng, 2003, 2),)


@workload("loop")
def conjugate_gradients(rng):
    def solve(b):
        laplacian = lambda x: 2.01 * x - jnp.pad(x[1:], (0, 1)) - jnp.pad(x[:-1], (1, 0))
        return jax.scipy.sparse.linalg.cg(laplacian, b, tol=0.0, maxiter=100)[0]

    return solve, (normal(rng, 10_007),)
