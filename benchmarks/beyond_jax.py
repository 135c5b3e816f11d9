"""What dynamic sizes and the gradient of a while loop cost: `python benchmarks/beyond_jax.py`.

Each measurement runs in a process of its own, with no disk cache. The sweep needs JAX.
"""

import os
import resource
import subprocess
import sys
import time
import timeit

import numpy as np


def model(widths):
    """`value_and_grad` of a classifier, its weights, and a function that makes a batch."""
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    weights = [
        (jnp.asarray(rng.normal(0, m**-0.5, (m, n)), "f"), jnp.zeros(n))
        for m, n in zip(widths, widths[1:])
    ]

    def loss(weights, x, labels):
        for w, b in weights[:-1]:
            x = jnp.tanh(x @ w + b)
        scores = jax.nn.log_softmax(x @ weights[-1][0] + weights[-1][1])
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    def batch(n):
        x = rng.standard_normal((n, widths[0]), np.float32)
        return jax.device_put((x, rng.integers(widths[-1], size=n)))

    return jax.value_and_grad(loss), weights, batch


AXES = {"abstracted_axes": (None, {0: "n"}, {0: "n"})}


def sweep():
    import jax

    function, weights, batch = model([64, 128, 128, 10])
    batches = [batch(n) for n in range(10, 1010, 10)]
    start = time.perf_counter()
    compiled = jax.jit(function, **AXES if jax.__name__ == "wengert" else {})
    jax.block_until_ready([compiled(weights, *x) for x in batches])
    print(f"100 batch sizes on {jax.__name__}: {time.perf_counter() - start:.2f} s")


def against_static():
    import jax

    for widths in ([64, 128, 128, 10], [784, 512, 10], [8, 16, 3], [20, 2]):
        function, weights, batch = model(widths)
        arguments = (weights, *batch(1000))
        both = jax.jit(function, **AXES), jax.jit(function)
        for x, y in zip(*(jax.tree.leaves(f(*arguments)) for f in both)):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-6)
        rounds = [
            [timeit.timeit(lambda f=f, xs=arguments: f(*xs), number=20) / 20 for f in both]
            for _ in range(20)
        ]
        dynamic, static = np.min(rounds, 0)
        print(f"{widths} at size 1000: {dynamic * 1e6:.0f} us, {dynamic / static:.2f} of static")


def million_steps(kind):
    import jax
    import jax.numpy as jnp

    def last(rate, steps):
        step = lambda x: x + 1e-6 * jnp.sin(rate * x)
        if kind == "scan":
            return jax.lax.scan(lambda x, _: (step(x), None), rate, length=10**6)[0].sum()
        going, advance = (lambda c: c[0] < steps), (lambda c: (c[0] + 1, step(c[1])))
        return jax.lax.while_loop(going, advance, (0, rate))[1].sum()

    peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    arguments = jnp.linspace(0.5, 1, 16), 10**6
    gradient, before = jax.jit(jax.grad(last)).lower(*arguments).compile(), peak()
    seconds = min(timeit.repeat(lambda: gradient(*arguments), number=1, repeat=7))
    print(f"a million steps of {kind}: {seconds * 1e3:.0f} ms, {peak() - before:.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        os.environ["WENGERT_CACHE_DIR"] = "off"
        subprocess.run([sys.executable, __file__, "sweep"], check=True)
        for words in ("sweep", "against_static", "million_steps scan", "million_steps while"):
            subprocess.run([sys.executable, "-m", "wengert", __file__, *words.split()], check=True)
