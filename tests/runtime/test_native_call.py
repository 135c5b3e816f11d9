import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_programs import AVAL, Box, int64s, run_python, wrap

from wengert._impl.backends.cpu import native_call
from wengert._impl.backends.cpu.system import blocks


@pytest.fixture(params=["builtin", "ctypes"])
def either_path(request, monkeypatch):
    if request.param == "ctypes":
        monkeypatch.setattr(native_call, "_layouts_are_known", lambda: False)


def succeed(table):
    return 0


def test_this_interpreter_gets_the_builtin():
    assert type(wrap(succeed)) is type(len)


@pytest.mark.parametrize("release_gil", [False, True])
@pytest.mark.parametrize("size", [1, 5, 100_000])
def test_the_table(either_path, release_gil, size):
    def entry(table):
        x, y, constant, total, difference, arena = (int64s(table[i], size) for i in range(6))
        arena[:] = x + constant
        total[:], difference[:] = arena + y, arena - y
        return table[5] % 64

    x, y, constant = np.arange(3 * size).reshape(3, size)
    outputs = [((size,), np.int64), ((1, size), np.int64)]
    call = wrap(entry, 2, outputs, [constant.copy()], 8 * size, release_gil)
    total, difference = call(Box(x), Box(y))
    assert type(total) is Box and total.aval is AVAL and weakref.ref(total)() is total
    np.testing.assert_array_equal(total._value, x + constant + y, strict=True)
    np.testing.assert_array_equal(difference._value, [x + constant - y], strict=True)


@pytest.mark.parametrize(
    "shape, dtype",
    [((), "?"), ((0, 3), "f4"), ((70, 3, 5), "c16"), ((9,), [("float0", "V0")]), ((5000,), "u1")],
)
def test_outputs_are_ordinary_arrays(either_path, shape, dtype):
    value = wrap(succeed, outputs=[(shape, dtype)])()[0]._value
    assert (value.shape, value.dtype, value.base) == (shape, np.dtype(dtype), None)
    assert value.flags.num == np.empty(shape, dtype).flags.num


def test_other_arguments_give_none(either_path, tmp_path):
    class Subclass(Box):
        __slots__ = ()

    call, good = wrap(succeed, 2), Box(np.zeros(1))
    assert call(good, good) == ()
    assert call(good, Box(np.memmap(tmp_path / "file", mode="w+", shape=1))) == ()
    assert call() is call(good) is call(good, good, good) is None
    unset = object.__new__(Box)
    unset.aval = AVAL
    for bad in (1.0, np.zeros(1), Box(None), Box(np.zeros(1), 0), Subclass(np.zeros(1)), unset):
        assert call(good, bad) is call(bad, good) is None


def test_very_many_arguments(either_path):
    count = 20_000

    def entry(table):
        int64s(table[2 * count - 1], 1)[0] = int64s(table[count - 1], 1)[0]
        return 0

    results = wrap(entry, count, [((), np.int64)] * count)(*map(Box, np.arange(count)[:, None]))
    assert len(results) == count and results[-1]._value == count - 1


@pytest.mark.parametrize("status", [1, 2, -7])
def test_a_status_goes_to_on_error(either_path, status):
    with pytest.raises(ArithmeticError, match=f"^{status}$"):
        wrap(lambda table: status, outputs=[((3,), "f4")])()


@pytest.mark.parametrize("size", [1 << 50, 1 << 80])
def test_impossible_allocations(either_path, size):
    outputs = [((3,), "f4"), ((9999,), "f4"), ((size,), "f4")]
    for call in (wrap(succeed, outputs=outputs), wrap(succeed, arena=size)):
        with pytest.raises(MemoryError, match="Unable to allocate"):
            call()
    assert wrap(succeed)() == ()


def test_an_input_outlives_its_deletion_during_the_call(either_path):
    box = Box(np.ones(3))
    value = weakref.ref(box._value)

    def entry(table):
        box._value = None
        return int(value() is None)

    assert wrap(entry, 1)(box) == ()
    assert value() is None


def test_concurrent_and_nested_calls_have_their_own_arenas(either_path):
    barrier, arenas = threading.Barrier(3, timeout=30), []

    def inner(table):
        arenas.append(table[0])
        barrier.wait()
        return 0

    def outer(table):
        arenas.append(table[0])
        return len(wrap(inner, arena=100, release_gil=True)())

    call = wrap(outer, arena=100, release_gil=True)
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(lambda _: call(), range(3))) == [()] * 3
    assert len(set(arenas)) == 6


def test_programs_share_an_arena():
    arenas = set()
    for size in (1 << 20, 100, 1 << 19):
        wrap(lambda table: arenas.add(table[0]) or 0, arena=size)()
    assert len(arenas) == 1


def test_large_outputs_are_aligned_and_recycled_only_once_dead():
    call = wrap(succeed, outputs=[((100_000,), "f4")])
    view = call()[0]._value[:5]
    address = view.ctypes.data
    other = call()
    assert address % 64 == 0 and other[0]._value.ctypes.data != address
    del view
    assert call()[0]._value.ctypes.data == address


def test_numpy_can_resize_and_pickle_a_large_output():
    value = wrap(succeed, outputs=[((1000,), np.int64)])()[0]._value
    value[:] = np.arange(1000)
    value.resize(50_000, refcheck=False)
    assert value[:1001].tolist() == [*range(1000), 0]
    value.resize(3, refcheck=False)
    assert pickle.loads(pickle.dumps(value)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("status", [0, 1])
def test_nothing_leaks(status):
    box, dtype = Box(np.ones(3)), np.dtype([("x", "f4")])
    call = wrap(lambda table: status, 1, [((3,), dtype), ((9999,), dtype)])

    def counts():
        for _ in range(100):
            try:
                call(box)
            except ArithmeticError:
                pass
        gc.collect()
        references = [sys.getrefcount(x) for x in (box, box._value, dtype, AVAL, Box)]
        return references, blocks.STATE[blocks.USED_BYTES]

    counts()  # without a GIL, a class keeps some references until a second collection
    assert counts() == counts()


def test_idle_memory_is_bounded():
    source = """
        from native_programs import wrap
        from wengert._impl.backends.cpu.system import blocks
        from wengert._impl.backends.cpu.native_call import release_idle_memory
        state, most = blocks.STATE, 0
        for megabytes in range(1, 64):
            wrap(lambda table: 0, outputs=[((megabytes << 20,), "u1")])()
            most = max(most, state[blocks.IDLE_BYTES])
        assert most <= 129 << 20, most
        release_idle_memory()
        assert state[blocks.IDLE_BYTES] == state[blocks.USED_BYTES] == 0
        state[blocks.IDLE_LIMIT] = 1 << 20
        wrap(lambda table: 0, outputs=[((300_000,), "u1")] * 9, arena=2 << 20)()
        assert state[blocks.IDLE_BYTES] <= 1 << 20 and state[blocks.USED_BYTES] == 0
        # An output that is alive at exit is freed while Python shuts down.
        kept = wrap(lambda table: 0, outputs=[((300_000,), "u1")])()
        print("done")
    """
    assert run_python(source) == "done"
