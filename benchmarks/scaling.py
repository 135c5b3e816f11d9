"""Time large programs on one thread and on all, and project their times on 16 and 64 cores.

    wengert scaling.py [--scale 10] [NAME ...]

A projection comes from a run on one core, in which a stand-in for the thread pool notes when each
job and task starts and ends. Those tasks, and the serial stretches between them, are then dealt out
to so many cores. It knows nothing of memory bandwidth or shared caches.
"""

import argparse
import heapq
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque

import numpy as np

JOB, TASK, END = range(3)
JOB_SECONDS, THREAD_SECONDS = 1e-6, 1e-7  # to start a job, and more for each thread that it uses
LOG = np.zeros((1 << 22, 3), np.int64)  # the first row counts the others: seconds, nanos, event


def record_instead_of_sharing():
    from wengert._impl.backends.cpu.system import pool
    from wengert._impl.backends.llvm.types import I32, I64, PTR

    def build(module):
        f = module.function(None, PTR, PTR, I64)
        (task, context, count), log = f.arguments, f.constant(LOG.ctypes.data, I64).to(PTR)

        def note(event):
            row = f.minimum(f.load(I64, log) + 1, len(LOG) - 1)
            f.store(row, log)
            f.call_external(
                "clock_gettime", I32, f.constant(time.CLOCK_MONOTONIC, I32), log + row * 24
            )
            f.store(f.constant(event, I64), log + row * 24 + 16)

        note(JOB)
        with f.loop(0, count) as index:
            note(TASK)
            f.call(task, None, context, index)
        note(END)
        module.define(f, pool.PARALLEL_FOR.name)

    pool.PARALLEL_FOR.build = build


def recorded(call):
    """One call as a task: a list of stretches in seconds, and of jobs, which are lists of tasks."""
    LOG[0], last = 0, time.clock_gettime(time.CLOCK_MONOTONIC)
    call()
    end, tasks, jobs = time.clock_gettime(time.CLOCK_MONOTONIC), [[]], []
    assert LOG[0, 0] < len(LOG) - 1, "the log is full"
    for seconds, nanoseconds, event in LOG[1 : LOG[0, 0] + 1].tolist():
        now = seconds + nanoseconds / 1e9
        tasks[-1].append(now - last)
        last = now
        if event == JOB:
            jobs.append([])
            tasks[-1].append(jobs[-1])
            tasks.append([])
        elif event == TASK:
            tasks[-1] = []
            jobs[-1].append(tasks[-1])
        else:
            tasks.pop(), jobs.pop()
    return [*tasks[0], end - last]


def projected(task, cores):
    """The time of a task. A core that starts a job works on that alone until all of it is done."""
    clock, order, idle, open_jobs = [], itertools.count(), cores - 1, deque()

    class Job:
        def __init__(self, tasks, owner):
            self.waiting, self.unfinished, self.owner = deque(tasks), len(tasks), owner

    def start(job, now, is_owner):
        waiting = job.waiting.popleft() if is_owner else job.waiting.pop()
        heapq.heappush(clock, (now, next(order), (iter(waiting), job, is_owner)))

    heapq.heappush(clock, (0.0, next(order), (iter(task), None, True)))
    while True:
        now, _, running = heapq.heappop(clock)
        parts, job, is_owner = running
        part = next(parts, None)
        if isinstance(part, float):
            heapq.heappush(clock, (now + part, next(order), running))
        elif part:
            open_jobs.append(inner := Job(part, running))
            now += JOB_SECONDS + THREAD_SECONDS * min(len(part), idle + 1)
            start(inner, now, True)
        elif part is not None:
            heapq.heappush(clock, (now, next(order), running))
        elif job is None:
            return now
        else:
            job.unfinished -= 1
            if job.waiting:
                start(job, now, is_owner)
            else:
                is_outermost = job.owner[1] is None  # whose owner helps others meanwhile
                idle += is_outermost or not is_owner
                if not job.unfinished:
                    idle -= is_outermost
                    heapq.heappush(clock, (now, next(order), job.owner))
        while idle and open_jobs:
            if open_jobs[0].waiting:
                start(open_jobs[0], now, False)
                idle -= 1
            else:
                open_jobs.popleft()


def measure(name, scale, records):
    import jax
    from large_workloads import WORKLOADS

    if records:
        record_instead_of_sharing()
    function, arguments = WORKLOADS[name][1](np.random.default_rng(0), scale)
    compiled, arguments = jax.jit(function), jax.device_put(arguments)

    def seconds(cores):
        jax.config.update("wengert_num_threads", cores)
        if records:
            return projected(recorded(lambda: compiled(*arguments)), cores)
        start = time.perf_counter()
        compiled(*arguments)
        return time.perf_counter() - start

    cores = len(os.sched_getaffinity(0))
    counts = [1, cores, 16, 64] if records else [1, cores]
    compiled(*arguments), compiled(*arguments)
    rounds = max(min(int(0.5 / seconds(1)), 9), 2)
    runs = [{n: seconds(n) for n in counts} for _ in range(rounds)]
    print(json.dumps([min(run[n] for run in runs) for n in counts]))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure is not None:
        return measure(*options.names, options.scale, options.measure)
    from large_workloads import WORKLOADS

    print(f"{'':26}{'one, ms':>9}{'measured':>10}{'projected':>10}{'on 16':>7}{'on 64':>7}")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or WORKLOADS:
            command = [sys.executable, "-m", "wengert", __file__, name, f"--scale={options.scale}"]
            (one, every), (alone, *others) = (
                json.loads(
                    subprocess.check_output(
                        [*command, f"--measure={records}"],
                        env=os.environ | {"WENGERT_CACHE_DIR": "off" if records else folder},
                    )
                )
                for records in (0, 1)
            )
            rows.append([one / every, *(alone / x for x in others)])
            print(f"{name:26}{one * 1e3:9.1f}" + "{:10.2f}{:10.2f}{:7.1f}{:7.1f}".format(*rows[-1]))
    means = map(statistics.geometric_mean, zip(*rows))
    print(f"{'geometric mean':35}" + "{:10.2f}{:10.2f}{:7.1f}{:7.1f}".format(*means))


if __name__ == "__main__":
    main()
