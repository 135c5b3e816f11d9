import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_programs import TASK, pool_runner

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.system import pool
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I64, PTR
from wengert._impl.base import config


@pytest.fixture(params=[1, 2, 8])
def threads(request):
    before = config.num_threads.get_global()
    config.num_threads.set_global(request.param)
    yield request.param
    config.num_threads.set_global(before)


def tallies(count, repeats=1):
    run, tally = pool_runner()
    counts = np.zeros(max(count, 0) + 1, np.int64)
    for _ in range(repeats):
        run(tally, counts.ctypes.data, count)
    return counts.tolist()


@pytest.mark.parametrize("count", [-1, 0, 1, 2, 3, 7, 8, 9, 1001])
def test_each_task_runs_once(threads, count):
    assert tallies(count, repeats=200) == [200] * count + [0]


def test_sleeping_workers_wake_and_start_on_their_own_share(threads):
    run, _ = pool_runner()
    barrier, firsts = threading.Barrier(threads, timeout=30), {}

    def task(context, i):
        if threading.get_ident() not in firsts:
            firsts[threading.get_ident()] = i
            barrier.wait()

    for _ in range(3):
        time.sleep(0.02)
        firsts.clear()
        run(TASK(task), None, 4 * threads)
        assert sorted(firsts.values()) == list(range(0, 4 * threads, 4))


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_the_share_of_a_slow_thread_is_stolen(threads):
    run, _ = pool_runner()
    stolen, waits = threading.Event(), []

    def task(context, i):
        if i == 0:
            waits.append(stolen.wait(30))
        elif i == 1:
            stolen.set()

    run(TASK(task), None, 8)
    assert waits == [True]


def test_nested_calls(threads):
    run, tally = pool_runner()
    counts = np.zeros(50, np.int64)
    run(TASK(lambda context, i: run(tally, context, 50)), counts.ctypes.data, 20)
    assert counts.tolist() == [20] * 50


def test_concurrent_calls(threads):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: tallies(33, repeats=500), range(4)))
    assert results == [[500] * 33 + [0]] * 4


def test_parking_big_stacks_and_the_thread_count(threads):
    module = Module(host_target())
    task = module.function(None, PTR, I64)
    scratch = task.allocate(2 << 20)
    task.atomic_store(task.constant(1, I64), scratch)
    task.atomic_update("add", task.arguments[0], task.atomic_load(I64, scratch))
    name = module.define(task)
    main = module.function(I64, PTR)
    with main.loop(0, 20):
        pool.parallel_for(main, main.address_of(name), main.arguments[0], 16)
        pool.park_workers(main)
    main.return_(pool.thread_count(main))
    module.define(main, "main")
    library, total = engine.load(module), np.zeros(1, np.int64)
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address("main"))
    before = threading.stack_size(8 << 20)  # the caller runs tasks too
    try:
        with ThreadPoolExecutor(1) as caller:
            assert caller.submit(function, total.ctypes.data).result() == threads
    finally:
        threading.stack_size(before)
    assert total[0] == 320


@pytest.mark.parametrize("threads", [8], indirect=True)
def test_idle_threads_join_nested_jobs(threads):
    run, _ = pool_runner()
    barrier, seen = threading.Barrier(threads, timeout=30), set()

    def inner(context, i):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            barrier.wait()

    task = TASK(inner)
    time.sleep(0.02)
    run(TASK(lambda context, i: run(task, None, 8) if i else None), None, 2)
    assert len(seen) == threads and not barrier.broken


@pytest.mark.parametrize("threads", [3, 70, 256], indirect=True)
def test_three_levels_on_many_threads(threads):
    run, tally = pool_runner()
    counts = np.zeros(300, np.int64)
    middle = TASK(lambda context, i: run(tally, context, 300))
    for _ in range(3):
        run(TASK(lambda context, i: run(middle, context, 3)), counts.ctypes.data, 130)
    assert counts.tolist() == [3 * 130 * 3] * 300
