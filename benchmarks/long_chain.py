"""How compile time grows with a program's length: `python benchmarks/long_chain.py`.

It takes the CPU time of `jit(vmap(grad(f)))` for chains of 20,000 and 200,000 operations,
without the disk cache. An argument sets the batch size.
"""

import resource
import sys
import time

import numpy as np

import wengert as jax
import wengert.numpy as jnp

LENGTHS, LIMIT = (20_000, 200_000), 12
BATCH = int(sys.argv[1]) if len(sys.argv) > 1 else 64


def seconds_by_stage(length):
    constants = (np.random.default_rng(length).uniform(2, 4, length // 4) / length).tolist()

    def chain(x):
        for constant in constants:
            x = x - jnp.sin(x + constant) * constant
        return x

    x, times = jnp.linspace(0, 1, BATCH), [time.process_time()]
    traced = jax.jit(jax.vmap(jax.grad(chain))).trace(x)
    times.append(time.process_time())
    result = traced.lower().compile()(x)
    times.append(time.process_time())

    value, slope = np.asarray(x, float), 1.0
    for c in constants:
        value, slope = value - np.sin(value + c) * c, slope * (1 - np.cos(value + c) * c)
    np.testing.assert_allclose(result, slope, rtol=1e-3)
    return np.diff(times)


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    seconds_by_stage(40)  # the compiler's own start-up is not part of either figure
    totals = []
    for length in LENGTHS:
        tracing, compiling = seconds_by_stage(length)
        totals.append(tracing + compiling)
        print(f"{length:6} operations: transform {tracing:6.2f} s, compile {compiling:6.2f} s")
    print(f"ten times the operations take {totals[1] / totals[0]:.1f} times as long")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
    return 0 if totals[1] <= LIMIT * totals[0] else 1


if __name__ == "__main__":
    sys.exit(main())
