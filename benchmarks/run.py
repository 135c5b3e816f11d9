"""Reproduce every figure in docs/performance.md, and the README's chart. It takes 45 minutes.

    pip install ".[bench,gpt2]" -r benchmarks/apps/requirements.txt
    python benchmarks/run.py [OTHER/bin/python ...]

The arguments are interpreters with other versions of JAX, to compare with besides this one's.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
OURS = f"{sys.executable} -m wengert"
SCRIPTS = """layers text_generation limits products long_chain edited_model sparse_derivatives
memory_budget deployment beyond_jax against_numba checkpoint_memory devices"""


def run(script, *arguments):
    print(f"\n== {script}", *arguments, flush=True)
    return subprocess.run([sys.executable, HERE / script, *arguments]).returncode


def once(*arguments):
    return run("compare.py", "--rounds=1", *arguments)


def main(*others):
    peers = [word for python in (sys.executable, *others) for word in ("--peer", python)]
    with tempfile.TemporaryDirectory() as folder:
        ratios = Path(folder, "ratios.json")
        statuses = [
            run("apps.py", "--json", ratios),
            run("chart.py", ratios, HERE.parent / "docs" / "speed.svg"),
            once(*peers),
            once("--warm"),
            once("--workloads", HERE / "long_workloads.py"),
            *(run(f"{script}.py") for script in SCRIPTS.split()),
            run("scaling.py", "--scale=10"),
        ]
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
