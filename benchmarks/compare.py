"""Time wengert beside JAX on the same programs, and check that they agree.

    python compare.py                       every workload
    python compare.py gelu loop             by name or by group
    python compare.py --peer OTHER/python   JAX from another environment (repeatable)
    python compare.py --x64                 in float64
    python compare.py --warm                our disk cache kept between rounds; JAX stays cold

Each side runs in a process of its own, the sides in turn, ``--rounds`` times,
and the best round counts. With several peers the fastest one counts. A ratio
is the peer's time over ours, so above 1 means that wengert is faster. "first"
is the first call (trace, compile, run) with no disk cache, and "memory" is the
process's peak. The exit status is 1 if a workload fails or its result differs
from the first peer's.
"""

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from apps import summary

TOLERANCE = 2e-3  # of the largest magnitude in each output


def load_workloads(path):
    spec = importlib.util.spec_from_file_location("workloads", path)
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(Path(__file__).parent))
    spec.loader.exec_module(module)
    return module.WORKLOADS


def measure(path, name, output):
    """Run one workload in this process, on whatever ``import jax`` gives."""
    import jax

    jax.config.update("jax_threefry_partitionable", True)  # the default since JAX 0.5
    group, make = load_workloads(path)[name]
    function, arguments = make(np.random.default_rng(0))
    function = function if group == "eager" else jax.jit(function)
    if os.environ.get("BENCHMARK_X64"):
        jax.config.update("jax_enable_x64", True)
        arguments = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, arguments)
    arguments = jax.block_until_ready(jax.device_put(arguments))
    jax.block_until_ready(jax.jit(lambda x: x - 1)(np.float32([1])))  # start the compiler

    def timed(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = function(*arguments)
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls, result

    first, _ = timed(1)
    calls = max(1, int(0.04 / min(timed(1)[0] for _ in range(3))))
    steady = statistics.median(timed(calls)[0] for _ in range(7))
    np.savez(output, *map(np.asarray, jax.tree.leaves(timed(1)[1])))
    memory = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"first": first, "steady": steady, "memory": memory}))


def child(command, *arguments):
    done = subprocess.run(
        [*command, __file__, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"exit {done.returncode}").splitlines()[-1])
    return json.loads(done.stdout.splitlines()[-1])


def check_agreement(ours, theirs):
    with np.load(ours) as a, np.load(theirs) as b:
        if a.files != b.files:
            raise RuntimeError("different number of outputs")
        for key in a.files:
            x, y = a[key], b[key]
            if (x.shape, x.dtype) != (y.shape, y.dtype):
                raise RuntimeError(f"{key} is {x.dtype}{x.shape}, not {y.dtype}{y.shape}")
            error = np.abs(x.astype(complex) - y).max() / (np.abs(y).max() or 1)
            if not error <= TOLERANCE:
                raise RuntimeError(f"{key} differs by {error:.1e}")


def compare(sides, path, name, rounds, warm):
    """Return the best figures of each side."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, f"{i}.npz") for i in range(len(sides))]
        runs = [[] for _ in sides]
        for turn in range(rounds + warm):
            os.environ["WENGERT_CACHE_DIR"] = f"{folder}/cache{0 if warm else turn}"
            for side, output, times in zip(sides, outputs, runs):
                times.append(child(side, "--workloads", path, "--measure", name, output))
        check_agreement(outputs[0], outputs[1])
    return [{k: min(run[k] for run in group) for k in group[0]} for group in runs]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--ours", default=f"{sys.executable} -m wengert")
    parser.add_argument("--peer", action="append")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--x64", action="store_true")
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--workloads", default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--json", type=Path, help="also write the ratios to this file")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--list", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.workloads, *options.measure)
    if options.list:
        return print(json.dumps({k: v[0] for k, v in load_workloads(options.workloads).items()}))

    os.environ["BENCHMARK_X64"] = "1" * options.x64
    sides = [command.split() for command in [options.ours, *(options.peer or [sys.executable])]]
    groups = child(sides[1], "--workloads", options.workloads, "--list")
    if unknown := set(options.names) - {*groups, *groups.values()}:
        parser.error(f"no such workload or group: {', '.join(sorted(unknown))}")
    rows, failed, by_peer = {}, [], []
    print(
        f"{'':34}{'run ms':>10}{'peer':>10}{'ratio':>7}{'first ms':>10}{'peer':>8}{'ratio':>7}"
        f"{'memory':>8}"
    )
    for name, group in groups.items():
        if options.names and not {name, group} & set(options.names):
            continue
        try:
            ours, *peers = compare(sides, options.workloads, name, options.rounds, options.warm)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            failed.append(name)
            print(f"{group:6}{name:28}FAILED: {error}", flush=True)
            continue
        peer = {k: min(x[k] for x in peers) for k in ours}
        by_peer.append([{k: x[k] / ours[k] for k in ours} for x in peers])
        row = rows[name] = {"group": group, "ours": ours, **{k: peer[k] / ours[k] for k in ours}}
        print(
            f"{group:6}{name:28}{ours['steady'] * 1e3:10.4f}{peer['steady'] * 1e3:10.4f}"
            f"{row['steady']:7.2f}{ours['first'] * 1e3:10.0f}{peer['first'] * 1e3:8.0f}"
            f"{row['first']:7.2f}{row['memory']:8.2f}",
            flush=True,
        )
    groups = {row["group"]: [] for row in rows.values()}
    for row in rows.values():
        groups[row["group"]].append(row)
    groups |= {"all": list(rows.values())} if rows else {}
    groups |= {" ".join(side): ratios for side, ratios in zip(sides[1:], zip(*by_peer))}
    for name, chosen in groups.items():
        run, first = (summary([row[k] for row in chosen]) for k in ("steady", "first"))
        print(f"{name}\n    run: {run}\n    first call: {first}")
    if options.json:
        options.json.write_text(json.dumps({"rows": rows, "failed": failed}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
