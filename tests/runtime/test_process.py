"""The process as a whole: signals, children, threads, and the limits of memory and depth."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_programs import PRESS_CTRL_C, run_python

import wengert
import wengert.numpy as jnp
from wengert import lax, random

PRELUDE = """
import multiprocessing, os, signal, threading, time, numpy as np
import wengert, wengert.numpy as jnp
from wengert import lax
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(source, **environment):
    return run_python(PRELUDE + PRESS_CTRL_C + source, **environment)


def test_ctrl_c_stops_every_kind_of_loop():
    source = """
signal.signal(signal.SIGINT, signal.default_int_handler)
spin = lambda x: lax.while_loop(lambda x: x.max() < 2, jnp.sin, x)
count = lambda x: lax.fori_loop(0, 2**31 - 1, lambda i, x: jnp.sin(x), x)
cases = [(spin, ()), (spin, (1 << 20,)), (count, (100,)), (wengert.vmap(spin), (64, 100))]
for function, shape in cases:
    compiled = wengert.jit(function).lower(jnp.ones(shape)).compile()
    threading.Timer(0.2, press_ctrl_c).start()
    try:
        compiled(jnp.ones(shape))
    except KeyboardInterrupt:
        print(int(wengert.jit(jnp.sum)(jnp.ones(1 << 22))))
"""
    assert run(source, WENGERT_NUM_THREADS="3").split() == [str(1 << 22)] * 4


@pytest.mark.fork
@pytest.mark.parametrize("is_cached", [False, True])
def test_children_compute_and_compile_while_the_parent_does(is_cached, tmp_path):
    """With the first program cached, the thread is still importing the compiler at the fork."""
    if is_cached:
        run("wengert.jit(jnp.sum)(jnp.ones(1 << 22))", WENGERT_CACHE_DIR=str(tmp_path))
    source = """
x, total = jnp.ones(1 << 22), wengert.jit(jnp.sum)
total(x)
done = threading.Event()
def keep_busy():
    n = 100
    while not done.is_set():
        total(x), wengert.jit(lambda y: jnp.sort(y) @ y)(jnp.ones(n := n + 1))
(thread := threading.Thread(target=keep_busy)).start()
for n in range(2, 8):
    time.sleep(0.01)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(total(x) + wengert.jit(lambda y: jnp.sort(y) @ y)(jnp.ones(n))) - x.size)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
thread.join()
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(int(pool.apply(jnp.sum, (jnp.arange(5),))))
"""
    printed = run(source, WENGERT_NUM_THREADS="3", WENGERT_CACHE_DIR=str(tmp_path))
    assert printed.split() == "2 3 4 5 6 7 10".split()


@pytest.mark.fork
def test_forks_while_other_threads_are_in_blas_and_lapack():
    source = """
a = jnp.asarray(np.eye(200) + 1)
functions = [wengert.jit(jnp.linalg.inv), jnp.linalg.inv, lambda a: a @ a]
expected, done = [f(a) for f in functions], threading.Event()
def is_right(i):
    return np.allclose(functions[i](a), expected[i], atol=1e-4)
def keep_busy(i):
    while not done.is_set():
        assert is_right(i)
    print("ended")
signal.alarm(100)
for i in range(3):
    done.clear()
    (thread := threading.Thread(target=keep_busy, args=(i,))).start()
    for _ in range(5):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(not is_right(i))
        assert os.waitpid(child, 0)[1] == 0
    done.set()
    thread.join()
"""
    assert run(source, OPENBLAS_NUM_THREADS="2").split() == ["ended"] * 3


def test_results_have_the_same_bits_on_any_number_of_threads():
    def function(x):
        return x.sum(), x.sum(0), x @ x.T, x[:20] @ x.T, wengert.nn.softmax(x), jnp.cumsum(x, 1)

    x = jnp.asarray(np.random.default_rng(0).standard_normal((700, 3001), np.float32))
    before, results = wengert.config.wengert_num_threads, []
    try:
        for count in (1, 2, 8):
            wengert.config.update("wengert_num_threads", count)
            results.append([y.tobytes() for y in wengert.jit(function)(x)])
    finally:
        wengert.config.update("wengert_num_threads", before)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("protocol", [2, 5])
def test_arrays_pickle(protocol):
    large = wengert.jit(lambda: jnp.arange(1 << 19))()
    for x in [large, jnp.asarray(1.5), jnp.ones((2, 0)), jnp.arange(3, dtype=jnp.bfloat16)]:
        for y in (pickle.loads(pickle.dumps(x, protocol)), copy.deepcopy(x)):
            assert (y.aval, y.tobytes()) == (x.aval, x.tobytes())
    key = pickle.loads(pickle.dumps(random.key(7), protocol))
    assert wengert.jit(random.key_data)(key).tolist() == [0, 7]


def test_many_threads_call_and_compile_at_once():
    shared = wengert.jit(lambda x: lax.fori_loop(0, 3, lambda i, x: jnp.roll(x, 1) + i, x))
    gradient = wengert.jit(wengert.grad(lambda x: (x * x).sum()))

    def work(n):
        x = np.arange([5, 1000, 1 << 20][n % 3], dtype=np.float32) + n
        own = wengert.jit(lambda x: x[::-1] + n, donate_argnums=0)
        for _ in range(3):
            np.testing.assert_array_equal(shared(x), np.roll(x, 3) + 3)
            np.testing.assert_array_equal(gradient(x), 2 * x)
            np.testing.assert_array_equal(own(jnp.asarray(x)), x[::-1] + n)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(work, range(24)))
    finally:
        sys.setswitchinterval(interval)


IMPOSSIBLE = {
    "zeros": lambda x, n: jnp.zeros((n, n)),
    "arange": lambda x, n: jnp.arange(n * n, dtype=np.float32),
    "broadcast": lambda x, n: jnp.broadcast_to(x, (n, n)) + 1,
    "temporary": lambda x, n: jnp.sort(jnp.broadcast_to(x, (n, n)))[0, 0],
    "stacked": lambda x, n: lax.scan(lambda c, _: (c, jnp.full(n, c)), x, length=n)[1],
}


@pytest.mark.parametrize("n", [1 << 26, (1 << 31) - 1])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_allocation_raises_memory_error(name, compiled, n):
    function = wengert.jit(IMPOSSIBLE[name], static_argnums=1) if compiled else IMPOSSIBLE[name]
    # NumPy has an error of its own for sizes that don't fit 63 bits.
    with pytest.raises(
        MemoryError if compiled or 4 * n * n < 1 << 63 else (MemoryError, ValueError)
    ):
        function(jnp.float32(1), n)


@linux_only
def test_a_memory_cap_gives_memory_error_and_the_process_goes_on():
    source = """
import resource
fill = wengert.jit(lambda x, n: jnp.full(n, x), static_argnums=1)
middle = wengert.jit(lambda x, n: jnp.sort(jnp.full(n, x))[n // 2], static_argnums=1)
fill(1.0, 1 << 23)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), resource.RLIM_INFINITY))
for function in (fill, middle, lambda x, n: jnp.full(n, x)):
    try:
        function(1.0, 1 << 29)
    except MemoryError:
        print(int(function(2.0, 100).max()))
"""
    assert run(source).split() == ["2"] * 3


def test_long_chains_need_no_deep_recursion():
    def chain(x):
        for i in range(700):
            x = (x.T if i % 2 else x[::-1]) + 1
        return x

    x = np.arange(100, dtype=np.float32).reshape(10, 10)
    np.testing.assert_array_equal(wengert.jit(chain)(x), chain(x))
    np.testing.assert_array_equal(wengert.jit(wengert.grad(lambda x: chain(x).sum()))(x), x**0)


def test_what_is_absurdly_deep_is_refused():
    cyclic, deep, nested = [], 1.0, jnp.sin
    cyclic.append(cyclic)
    for _ in range(5000):
        deep, nested = [deep], wengert.jit(nested)
    for tree in (cyclic, deep):
        with pytest.raises((RecursionError, ValueError)):
            wengert.jit(lambda x: x)(tree)
    with pytest.raises(RecursionError):
        nested(1.0)
    assert wengert.jit(lambda x: x + 1)(1) == 2


@pytest.mark.sweep
@linux_only
def test_memory_is_bounded_over_many_compiles_and_calls():
    source = """
import resource
def usage():
    pages = int(open("/proc/self/statm").read().split()[1])
    return pages * resource.getpagesize(), len(open("/proc/self/maps").readlines())
x = jnp.ones(3)
for i in range(5000):
    function = wengert.jit(lambda x: x + i)
    for _ in range(200):
        function(x)
    if i == 2500:
        before = usage()
print(*np.subtract(usage(), before))
"""
    size, mappings = map(int, run(source, WENGERT_CACHE_DIR="").split())
    assert size < 8 << 20 and mappings < 200


@pytest.mark.sweep
def test_an_array_of_over_two_billion_elements():
    n = (1 << 31) + 1000
    with wengert.enable_x64(True):
        x = wengert.jit(lambda: (jnp.arange(n) % 100).astype(np.int8).at[n - 5].set(101))()

        def look(x, i):
            rows = x.reshape(8, -1)
            taken = x[jnp.stack([i, i - 1] * 40)][0], lax.dynamic_slice(x, [i], [100])[0]
            return x.sum(), x.argmax(), rows.max(1)[-1], rows.T[i % (n // 8), 7], *taken

        total = n // 100 * 4950 + sum(range(n % 100)) + 101 - (n - 5) % 100
        expected = [total, n - 5, 101, *[(n - 200) % 100] * 3]
        assert [int(y) for y in wengert.jit(look)(x, n - 200)] == expected
    assert x[n - 5] == x[-5] == x.max() == wengert.jit(lambda x: x[n - 5])(x) == 101


def test_threads_that_all_need_lapack_first():
    source = """
import sys
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
function, start = wengert.jit(jnp.linalg.svdvals), threading.Barrier(8)
def work(n):
    start.wait()
    return round(float(function(np.ones((n, n)))[0]))
print(*ThreadPoolExecutor(8).map(work, range(20, 28)))
"""
    assert run(source).split() == list(map(str, range(20, 28)))


def test_programs_run_on_a_thread_with_a_small_stack():
    source = """
from wengert import nn
x = jnp.asarray(np.random.default_rng(0).normal(size=(600, 600)), jnp.float32)
small = x[:32].reshape(12, 40, 40)
attention = lambda x: nn.softmax(x @ x.T / 25) @ x
rows = lambda x: lax.map(lambda row: jnp.sort(jnp.outer(row, row).ravel())[7], x[:8, :200])
cases = [(jnp.matmul, x, x), (jnp.matmul, x.T, x[0]), (attention, x), (rows, x), (jnp.sort, x)]
cases += [(jnp.fft.fft, x.ravel()[: 1 << 16]), (jnp.linalg.inv, x), (jnp.linalg.svd, small)]
calls = [(wengert.jit(f).lower(*args).compile(), args) for f, *args in cases]
results = []
run_all = lambda: results.append(wengert.tree.leaves([f(*args) for f, args in calls]))
run_all()
threading.stack_size(128 << 10)
thread = threading.Thread(target=run_all)
thread.start()
thread.join()
print(all(np.allclose(a, b, 1e-3, 1e-3) for a, b in zip(*results, strict=True)), len(results))
"""
    assert run(source).split() == ["True", "2"]
