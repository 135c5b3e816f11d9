"""What devices cost and gain: parallel chains, the overhead of a call, and a sum over MPI.

Run `python benchmarks/devices.py` on a quiet machine with at least two cores. It needs JAX, mpi4py
and the mpich wheel. Each measurement runs in a process of its own.
"""

import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def best_times(calls, number, rounds):
    """The seconds per call of each function, which take turns so that noise falls on all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds + 1):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(number):
                call()
            best[i] = min(best[i], (time.perf_counter() - start) / number)
    return best


def load(library, devices):
    jax = importlib.import_module(library)
    jax.config.update("jax_num_cpu_devices", devices)
    return jax


def chains(library):
    """Two random-walk Metropolis chains, one after the other and under `pmap`."""
    jax = load(library, 2)
    jnp = jax.numpy
    log_density = lambda x: -jnp.sum(jnp.log1p(x**2)) - jnp.sum(jnp.diff(x) ** 2)

    def step(state, key):
        x, current = state
        move, test = jax.random.split(key)
        proposal = x + 0.2 * jax.random.normal(move, x.shape)
        proposed = log_density(proposal)
        accept = jnp.log(jax.random.uniform(test)) < proposed - current
        return (jnp.where(accept, proposal, x), jnp.where(accept, proposed, current)), x[0]

    def chain(key):
        x = jnp.zeros(50)
        return jax.lax.scan(step, (x, log_density(x)), jax.random.split(key, 50_000))[1]

    keys = jax.random.split(jax.random.key(0))
    single, both = jax.jit(chain), jax.pmap(chain)
    in_turn = lambda: [single(key).block_until_ready() for key in keys]
    return best_times([in_turn, lambda: both(keys).block_until_ready()], 1, 15)


def small_call(library):
    jax = load(library, 2)
    f = jax.pmap(lambda x: x + jax.lax.pmean(x, "i"), "i")
    x = f(np.ones((2, 8), np.float32))
    return best_times([lambda: f(x).block_until_ready()], 1000, 7)


def sum_over_mpi(library):
    """4 MB from each of two processes. mpi4py writes into a buffer that it is given."""
    jax = load(library, 1)
    jax.distributed.initialize()
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    data = np.ones((1, 1 << 20), np.float32)
    x, received = jax.device_put(data), np.empty_like(data)
    f = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
    times = best_times([lambda: f(x), lambda: world.Allreduce(data, received)], 20, 20)
    np.testing.assert_array_equal(f(x), received)
    return times if world.rank == 0 else []


def measure(case, library, launcher=()):
    command = [*launcher, sys.executable, __file__, case.__name__, library]
    settings = {"FI_PROVIDER": "shm,tcp", "FI_TCP_IFACE": LOOPBACK, "UCX_TLS": "self,sm"}
    output = subprocess.check_output(command, env=os.environ | settings, text=True, timeout=600)
    return list(map(float, output.split()))


def main():
    for library in ("wengert", "jax"):
        serial, parallel = measure(chains, library)
        print(
            f"two chains, {library}: {serial * 1e3:.0f} ms in turn, {parallel * 1e3:.0f} ms with "
            f"pmap, {serial / parallel:.2f} times faster" + " (target 1.7)" * (library != "jax")
        )
    (ours,), (theirs,) = measure(small_call, "wengert"), measure(small_call, "jax")
    print(
        f"small pmap call: {ours * 1e6:.1f} µs, JAX {theirs * 1e6:.1f} µs, ratio "
        f"{ours / theirs:.2f} (target 0.5)"
    )
    mpiexec = Path(sys.executable).parent / "mpiexec"
    launcher = [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", LOOPBACK, "-n", "2"]
    ours, bare = measure(sum_over_mpi, "wengert", launcher)
    print(
        f"psum of 4 MB over MPI: {ours * 1e6:.0f} µs, mpi4py {bare * 1e6:.0f} µs, ratio "
        f"{ours / bare:.2f} (target 1.2)"
    )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(*globals()[sys.argv[1]](sys.argv[2]))
    else:
        main()
