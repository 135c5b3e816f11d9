"""The gradient of a long loop over a state of 1 MB, within a memory budget.

    python benchmarks/memory_budget.py [STEPS]

It needs `jax` and `equinox`, whose loop is given as many snapshots, and a tenth of the steps.
Each row is a process of its own.
"""

import resource
import subprocess
import sys
import time

BUDGET, PEER = 80 * 2**20, "Equinox on JAX"


def measure(side, steps):
    jax = __import__("jax" if side == PEER else "wengert")
    jnp, lax = jax.numpy, jax.lax

    def step(x, w):  # a ring of coupled phases
        return x + 1e-5 * (w + jnp.sin(jnp.roll(x, 1) - x))

    def final(x, w):
        if side == "scan":
            return lax.scan(lambda x, _: (step(x, w), None), x, length=steps)[0]
        loop = lambda c: c[0] < steps, lambda c: (c[0] + 1, step(c[1], w)), (0, x)
        if side == "while_loop":
            return lax.while_loop(*loop)[1]
        from equinox.internal import while_loop

        return while_loop(*loop, kind="checkpointed", checkpoints=BUDGET // x.nbytes)[1]

    if jax.__name__ == "wengert":
        jax.config.update("wengert_memory_budget", BUDGET)
    loss, args, times = (
        lambda x, w: jnp.cos(final(x, w)).sum(),
        (jnp.sin(jnp.arange(2.0**18)), 1.0),
        [],
    )
    for function in loss, jax.grad(loss, (0, 1)):
        compiled = jax.jit(function).lower(*args).compile()
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(*args))
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    ratio, slope = times[1] / times[0], result[1]
    print(
        f"{side:16}{steps:8}{times[0]:12.1f}{times[1]:13.1f}{ratio:7.1f}{peak:13.0f}{slope:14.1f}"
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        sys.exit(measure(sys.argv[2], int(sys.argv[1])))
    print(f"{'':19}steps  forward, s  gradient, s  ratio  process, MB         slope", flush=True)
    long = int(sys.argv[1]) if sys.argv[1:] else 100_000
    rows = [("scan", long), ("while_loop", long), ("while_loop", long // 10), (PEER, long // 10)]
    for side, steps in rows:
        subprocess.run([sys.executable, __file__, str(steps), side], check=True)
