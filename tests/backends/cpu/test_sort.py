import ctypes

import numpy as np
import pytest
from guarded_memory import guarded

from wengert._impl.backends.cpu.engine import load
from wengert._impl.backends.cpu.kernels.sort import sort_positions, sort_row
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import F32, I32, I64, PTR
from wengert._impl.compiler.loop_ir.program import Sort

KEYS = [(I32, np.int32), (I64, np.int64)]


def compiled(emit):
    """`emit(function, source, target, scratch, length)` as a function of arrays and a length."""
    module = Module(host_target())
    function = module.function(None, PTR, PTR, PTR, I64)
    emit(function, *function.arguments)
    module.define(function, "run")
    library = load(module)

    def run(source, target, scratch, length):
        native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library.address("run"))
        native(source.ctypes.data, target.ctypes.data, scratch.ctypes.data, length)

    return run


def patterns(shape, dtype):
    random, limits = np.random.default_rng(shape), np.iinfo(dtype)
    spread = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    extremes = random.choice(np.array([limits.min, -1, 0, limits.max], dtype), shape)
    yield from (spread, extremes, np.sort(spread, 0), np.sort(spread, 0)[::-1])
    yield np.full(shape, limits.max, dtype)
    yield extremes ^ random.integers(0, 5, shape, dtype)  # tied but for the last bits


def check_rows(run, length, dtype):
    for at_end in (True, False):
        source, target, scratch = (guarded(length, dtype, at_end) for _ in range(3))
        for keys in patterns(length, dtype):
            source[:] = keys
            run(source, target, scratch, length)
            assert np.array_equal(target, np.sort(keys)) and np.array_equal(source, keys)
            run(source, source, scratch, length)
            assert np.array_equal(source, target)


@pytest.mark.parametrize(("key", "dtype"), KEYS)
def test_rows_of_run_time_length(key, dtype):
    run = compiled(lambda f, x, y, scratch, n: sort_row(f, key, x, y, n, scratch))
    for length in [*range(135), 255, 256, 257, 1000, 4097, 50_001]:
        check_rows(run, length, dtype)


@pytest.mark.parametrize(("key", "dtype"), KEYS)
@pytest.mark.parametrize("length", [0, 1, 2, 3, 5, 8, 13, 16, 17, 32, 33, 128])
def test_short_rows_need_no_scratch(key, dtype, length):
    assert not Sort.needs_scratch(length, key.element_bytes)
    check_rows(compiled(lambda f, x, y, *_: sort_row(f, key, x, y, length)), length, dtype)


@pytest.mark.parametrize("key_count", [1, 2, 5])
def test_positions_are_sorted_stably(key_count):
    run = compiled(lambda f, x, y, scratch, n: sort_positions(f, x, key_count, n, y, scratch))
    for length in [*range(35), 64, 257, 5000]:
        keys, scratch = guarded(length * key_count, np.int64), guarded(2 * length, np.int64)
        positions = guarded(length, np.int32)
        for rows in patterns((length, key_count), np.int64):
            keys[:] = rows.ravel()
            run(keys, positions, scratch, length)
            assert np.array_equal(positions, np.lexsort(rows.T[::-1]))


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="needs `scratch`"):
        compiled(lambda f, x, y, *_: sort_row(f, I32, x, y, 10**6))
    with pytest.raises(TypeError, match="i32 or i64"):
        compiled(lambda f, x, y, *_: sort_row(f, F32, x, y, 4))
    with pytest.raises(ValueError, match="at least one key"):
        compiled(lambda f, x, y, scratch, n: sort_positions(f, x, 0, n, y, scratch))
