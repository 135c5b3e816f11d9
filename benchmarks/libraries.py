"""Time each library's job from process start, on wengert with no disk cache and on JAX.

    python benchmarks/libraries.py [JAX/bin/python]

Both interpreters need the libraries of tests/ecosystem/requirements.txt.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

JOBS = Path(__file__).resolve().parent.parent / "tests" / "ecosystem" / "jobs.py"
LIBRARIES = "optax blackjax numpyro equinox lineax optimistix diffrax orbax".split()


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"WENGERT_CACHE_DIR": "off"})
    return time.perf_counter() - start


def main(peer=sys.executable):
    for library in LIBRARIES:
        sides = [sys.executable, "-m", "wengert", JOBS, library], [peer, JOBS, library]
        ours, theirs = (min(seconds(*side) for _ in range(2)) for side in sides)
        print(f"{library:12}{ours:6.2f} s, JAX {theirs:6.2f} s: {theirs / ours:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
