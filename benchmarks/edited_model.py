"""How long a new process takes to compile a model of 40 layers, after one of them has changed.

python benchmarks/edited_model.py
"""

import os
import subprocess
import sys
import tempfile
import time


def measure(edited):
    import wengert as jax
    import wengert.numpy as jnp

    def loss(weights, x):
        for i, w in enumerate(weights):
            x = (jnp.tanh if i == edited else jax.nn.gelu)(jax.nn.standardize(x) @ w)
        return (x**2).mean()

    widths = range(64, 64 + 41 * 8, 8)  # so that no two layers share their code
    weights = [jax.ShapeDtypeStruct(shape, "float32") for shape in zip(widths, widths[1:])]
    lowered = jax.jit(jax.grad(loss)).lower(weights, jnp.ones((32, 64)))
    start = time.perf_counter()
    lowered.compile()
    print(time.perf_counter() - start)


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"WENGERT_CACHE_DIR": folder}
        cold, again = (
            float(subprocess.check_output([sys.executable, __file__, edited], env=environment))
            for edited in ("-1", "20")
        )
    print(f"cold {cold:.2f} s, and after the edit {again:.2f} s: {again / cold:.2f} of the time")


if __name__ == "__main__":
    measure(int(sys.argv[1])) if sys.argv[1:] else main()
