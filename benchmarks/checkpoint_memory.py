"""Peak memory of the gradient of 256 layers: `python benchmarks/checkpoint_memory.py`.

Each variant runs in a process of its own. "Resident" is how far the first call raises that
process's peak resident set above what it held after compiling; "planned" is the compiler's own
figure for its temporaries.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

import wengert as jax
import wengert.numpy as jnp

LAYERS, BATCH, WIDTH = 256, 4096, 64


def layer(x, weights):
    return x + jnp.tanh(x @ weights) / 16


def chain(x, weights):
    for w in weights:
        x = layer(x, w)
    return x


def nested(x, weights):
    """Four checkpointed quarters, each made in the same way."""
    if len(weights) <= 4:
        return chain(x, weights)
    quarter = len(weights) // 4
    for start in range(0, len(weights), quarter):
        x = jax.checkpoint(nested)(x, weights[start : start + quarter])
    return x


VARIANTS = {"plain": chain, "nested": nested}


def peak_resident_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(name):
    rng = np.random.default_rng(0)
    weights = [jnp.float32(rng.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5) for _ in range(LAYERS)]
    x = jnp.float32(rng.normal(size=(BATCH, WIDTH)))
    gradient = jax.jit(jax.grad(lambda weights, x: jnp.mean(VARIANTS[name](x, weights) ** 2)))
    compiled = gradient.lower(weights, x).compile()
    before = peak_resident_bytes()
    result = compiled(weights, x)
    resident = peak_resident_bytes() - before
    start = time.perf_counter()
    compiled(weights, x)
    return {
        "seconds": time.perf_counter() - start,
        "resident": resident,
        "planned": compiled.memory_analysis().temp_size_in_bytes,
        "gradient": np.stack(result).tolist(),
    }


def main():
    runs = {}
    for name in VARIANTS:
        run = runs[name] = json.loads(subprocess.check_output([sys.executable, __file__, name]))
        print(
            f"{name:7} resident {run['resident'] / 2**20:6.1f} MiB   "
            f"planned {run['planned'] / 2**20:6.1f} MiB   {run['seconds'] * 1e3:6.0f} ms"
        )
    plain, saving = (np.array(run["gradient"]) for run in runs.values())
    error = np.abs(plain - saving).max() / np.abs(plain).max()
    ratio = runs["plain"]["resident"] / max(runs["nested"]["resident"], 1)
    print(f"peak memory falls {ratio:.1f} times; gradients differ by {error:.1e} of the largest")
    return 0 if ratio >= 4 and error < 1e-5 else 1


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        sys.exit(main())
