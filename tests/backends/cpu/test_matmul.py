import ctypes
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from guarded_memory import guarded

from wengert._impl.backends.cpu.engine import load
from wengert._impl.backends.cpu.kernels.matmul import Matrix, matmul
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import F16, F32, F64, I64, PTR
from wengert._impl.base import config
from wengert._impl.compiler import tuning

ELEMENTS = {np.float32: F32, np.float64: F64}
LAYOUTS = {
    "rows": lambda rows, columns: (columns, 1),
    "columns": lambda rows, columns: (1, rows),
    "padded rows": lambda rows, columns: (columns + 67, 1),
    "padded columns": lambda rows, columns: (1, rows + 67),
    "spread": lambda rows, columns: (2 * columns + 1, 2),
    "one row": lambda rows, columns: (0, 1),
    "one column": lambda rows, columns: (1, 0),
    "one element": lambda rows, columns: (0, 0),
}
SHAPES = [  # m, k, n
    (1, 1, 1),
    (3, 700, 130),
    (16, 16, 16),
    (7, 9, 5),
    (130, 513, 10),
    (67, 33, 1),
    (101, 130, 97),
    (53, 800, 531),
    (27, 9001, 32),
    (5, 40_000, 3),
    (1100, 20, 33),
]


@pytest.fixture(autouse=True)
def threads_for_small_products(monkeypatch):
    monkeypatch.setattr(tuning, "THREADED_PRODUCT", 1 << 16)


@pytest.fixture
def restored_thread_count():
    before = config.num_threads.get_global()
    yield
    config.config.update("wengert_num_threads", before)


def emit(element, m, n, k, a_strides, b_strides, c_stride, **options):
    """A module with `run(a, b, c, m)`. If `m` is None, it is given at run time."""
    module = Module(host_target())
    function = module.function(None, PTR, PTR, PTR, I64)
    a, b, c, rows = function.arguments
    m = rows if m is None else m
    matmul(
        function,
        element,
        m,
        n,
        k,
        Matrix(a, a_strides),
        Matrix(b, b_strides),
        c,
        c_stride,
        **options,
    )
    module.define(function, "run")
    return module


def multiply(a, b, c, static=True, **options):
    a_strides, b_strides, c_strides = ([s // x.itemsize for s in x.strides] for x in (a, b, c))
    (m, k), n = a.shape, b.shape[1]
    library = load(
        emit(
            ELEMENTS[a.dtype.type],
            m if static else None,
            n,
            k,
            a_strides,
            b_strides,
            c_strides[0],
            **options,
        )
    )
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library.address("run"))
    run(a.ctypes.data, b.ctypes.data, c.ctypes.data, m)


def matrix(shape, layout, dtype, at_end):
    """A guarded matrix and its storage, which is NaN throughout."""
    strides = LAYOUTS[layout](*shape)
    storage = guarded(1 + sum((n - 1) * s for n, s in zip(shape, strides)), dtype, at_end)
    storage[:] = np.nan
    byte_strides = [s * storage.itemsize for s in strides]
    return np.lib.stride_tricks.as_strided(storage, shape, byte_strides), storage


def check(shape, a_layout, b_layout, dtype, at_end=True, **options):
    """Small integers multiply exactly, in whatever order they are summed."""
    (m, k, n), random = shape, np.random.default_rng(shape)
    a, _ = matrix((m, k), a_layout, dtype, at_end)
    b, _ = matrix((k, n), b_layout, dtype, at_end)
    a[:], b[:] = random.integers(-4, 5, a.shape), random.integers(-4, 5, b.shape)
    c, storage = matrix((m, n), "padded rows" if k % 2 else "rows", dtype, at_end)
    multiply(a, b, c, **options)
    assert np.array_equal(c, a @ b), (shape, a_layout, b_layout, options)
    assert np.isnan(storage).sum() == storage.size - c.size


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_transpositions(shape, dtype):
    for a_layout in ("rows", "columns"):
        for b_layout in ("rows", "columns"):
            check(shape, a_layout, b_layout, dtype, threaded=True)
    check(shape, "columns", "rows", dtype, at_end=False, threaded=False)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(layout):
    check((101, 130, 97), layout, layout, np.float32, threaded=False)
    check((9, 11, 13), layout, layout, np.float64, threaded=False)


@pytest.mark.parametrize("typical_m", [None, 1, 5000])
@pytest.mark.parametrize("m", [1, 7, 300])
def test_run_time_rows(m, typical_m):
    options = {"static": False, "threaded": True, "typical_m": typical_m}
    check((m, 400, 70), "padded columns", "rows", np.float32, **options)


@pytest.mark.parametrize("shape", [(9, 5, 7), (30, 800, 45)])
def test_infinities_stay_in_their_rows_and_columns(shape):
    m, k, n = shape
    a, b, c = np.ones((m, k), "f"), np.ones((k, n), "f"), np.empty((m, n), "f")
    a[-1, -1], b[0, -1] = np.inf, -np.inf
    expected = np.full((m, n), k, "f")
    expected[-1], expected[:, -1], expected[-1, -1] = np.inf, -np.inf, np.nan
    multiply(a, b, c, threaded=False)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("shape", [(301, 900, 199), (40, 500, 900), (27, 9001, 32)], ids=str)
def test_bits_do_not_depend_on_the_thread_count(shape, restored_thread_count):
    (m, k, n), random, results = shape, np.random.default_rng(0), []
    a, b = random.random((m, k), "f"), random.random((k, n), "f")
    for count in (1, 2, 3, 7):
        config.config.update("wengert_num_threads", count)
        results.append(np.empty((m, n), "f"))
        multiply(a, b, results[-1], threaded=True)
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], a.astype("d") @ b.astype("d"), rtol=3e-6)


def test_a_small_product_needs_one_routine():
    assert len(emit(F32, 16, 16, 16, (16, 1), (16, 1), 16, threaded=True).dependencies) == 1


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="32 or 64 bits"):
        emit(F16, 2, 2, 2, (2, 1), (2, 1), 2, threaded=False)
    with pytest.raises(ValueError, match="at least 1"):
        emit(F32, 2, 2, 0, (2, 1), (2, 1), 2, threaded=False)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(600))
def test_random_products(seed):
    random = np.random.default_rng(seed)
    shape = tuple(int(2 ** random.uniform(0, top)) for top in (9.5, 13, 10))
    a_layout, b_layout = random.choice([*LAYOUTS, *list(LAYOUTS)[:4] * 3], 2)
    dtype = list(ELEMENTS)[seed % 2]
    at_end, static, threaded = map(bool, random.random(3) < 0.7)
    check(shape, a_layout, b_layout, dtype, at_end, static=static, threaded=threaded)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are those of x86-64")
@pytest.mark.parametrize("level", ["x86-64", pytest.param("x86-64-v3", marks=pytest.mark.sweep)])
def test_products_and_sorts_on_lesser_processors(level):
    if level == "x86-64-v3" and not host_target().has("avx2"):
        pytest.skip("this processor lacks AVX2")
    files = [__file__, os.path.join(os.path.dirname(__file__), "test_sort.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not lesser_processors", *files]
    done = subprocess.run(command, env=os.environ | {"WENGERT_CPU": level}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
