import os

import pytest
from native_programs import run_python

from wengert._impl.runtime import threads


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ("0::/outside/the/container", {"cpu.max": "200000 100000\n"}, [2]),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, [3]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("nonsense", {}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(threads.cgroup_quotas(str(tmp_path / "membership"), str(tmp_path))) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_affinity_and_quotas(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    monkeypatch.setattr(threads, "cgroup_quotas", lambda: [8.0])
    assert threads.available_cores() == 6
    monkeypatch.setattr(threads, "cgroup_quotas", lambda: [8.0, 2.5])
    assert threads.available_cores() == 3


def test_a_child_forked_while_the_pool_is_busy_has_its_own():
    source = """
        import os, threading, time, numpy as np
        from native_programs import TASK, Box, pool_runner, waiting_call
        words = np.zeros(3, np.int64)
        thread = threading.Thread(target=waiting_call(2), args=(Box(words),))
        thread.start()
        while not words[0]:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            run, _ = pool_runner()
            barrier, arrivals = threading.Barrier(3, timeout=30), []
            run(TASK(lambda context, i: arrivals.append(barrier.wait())), None, 3)
            os._exit(len(arrivals))
        words[1] = 1
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(source, WENGERT_NUM_THREADS="3") == "3"
