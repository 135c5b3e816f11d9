"""Compiled hostile programs agree with the NumPy evaluator."""

import faulthandler
import multiprocessing
import os
import signal

import numpy as np
import pytest
from guarded_memory import guarded
from hostile_programs import hostile_program, shrink
from random_programs import guilty_rewrites, seeds

import wengert
from wengert._impl.backends.cpu.emit import kernel
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.base import config
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import expressions
from wengert._impl.compiler.loop_ir.verifying import InvalidProgram
from wengert._impl.compiler.lowering import copies
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.primitives import is_native
from wengert._impl.compiler.schedule import grouping, memory
from wengert._impl.compiler.simplify.trace import simplify
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.staging import stage_closed
from wengert._impl.core.trace import use_trace

pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers")


def fenced(x, at_end):
    """`x` as an Array beside unreadable pages, so that reading past one end is a crash."""
    x = as_array(x)
    data = guarded(x.size, x.dtype, at_end).reshape(x.shape)
    data[...] = x
    return ConcreteArray(x.aval, data)


def lower_thresholds(monkeypatch):
    """Make small programs take the paths of large ones: tiles, threads, blocks and outlining."""
    for name, value in [
        ("THREADED_WORK", 64),
        ("TASK_WORK", 32),
        ("TILE_BYTES", 2048),
        ("LONGEST_FUNCTION", 3),
        ("ROW_BLOCK", 64),
        ("COLUMN_BLOCK", 32),
        ("THREADED_REDUCTION", 256),
        ("TRANSPOSED_SIZE", 128),
        ("HOT_WORK", 0),
        ("TABLE_ELEMENTS", 128),
        ("TABLE_RATIO", 2),
        ("TABLE_BLOCK_BYTES", 256),
        ("FEWEST_BLOCKED_STEPS", 2),
        ("BLOCK_ELEMENTS", 32),
        ("THREADED_SEQUENCE", 64),
        ("SEQUENCE_BLOCK", 8),
        ("PREPARED_WORK", 1),
    ]:
        monkeypatch.setattr(tuning, name, value)


def agree(x, y):
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return False
    if x.dtype.kind not in "fc":
        return np.array_equal(x, y)
    return np.allclose(x, y, rtol=3e-4, atol=3e-5 * np.abs(y).max(initial=1))


def is_right(seed, large, omitted=()):
    """Odd seeds are verified. Even ones run twice, the second time on code from the cache."""
    for data_seed in range(2 - seed % 2):
        with wengert.enable_x64(seed % 5 == 0), wengert.enable_checks(seed % 2 == 1):
            program, arguments = hostile_program(seed, large, omitted, data_seed)
            with use_trace(REFERENCE):
                expected = program(*arguments)
            arrays = {
                id(x): fenced(x, seed % 3 > 0) if seed % 7 else as_array(x) for x in arguments
            }
            compiled = wengert.jit(program, donate_argnums=range(seed % 4))
            with config.check_bounds(seed % 4 == 1):
                actual = compiled(*(arrays[id(x)] for x in arguments))
        if not all(
            agree(np.asarray(x), np.asarray(y)) for x, y in zip(actual, expected, strict=True)
        ):
            return False
        for x in arguments:
            assert arrays[id(x)].is_deleted() or np.array_equal(arrays[id(x)], x)
    return True


def check(seed, large):
    if not is_right(seed, large):
        omitted = shrink(lambda omitted: not is_right(seed, large, omitted))
        with wengert.enable_x64(seed % 5 == 0):
            program, arguments = hostile_program(seed, large, omitted)
            guilty = guilty_rewrites(lambda: is_right(seed, large, omitted))
            text = wengert.make_jaxpr(program)(*arguments)
            pytest.fail(f"Wrong without steps {omitted}, unless one of {guilty} is off:\n{text}")


@pytest.mark.parametrize("seed", seeds(40, 1500))
def test_small_programs(seed):
    check(seed, large=False)


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_programs_that_are_tiled_and_threaded(seed):
    check(seed, large=True)


@pytest.mark.parametrize("seed", seeds(30, 1200))
def test_small_programs_compiled_as_large_ones(seed, monkeypatch):
    lower_thresholds(monkeypatch)
    check(2 * seed + 101, large=False)  # odd seeds keep this code out of the cache


@pytest.mark.sweep
def test_every_primitive_that_is_compiled_occurs():
    names = set()
    for seed in range(1500):
        program, arguments = hostile_program(seed)
        simplified = simplify(
            stage_closed(program, [as_array(x).aval for x in arguments]), Options(host_target())
        )
        names.update(primitive.name for primitive in simplified.primitives)
    native = {primitive.name for primitive in Primitive.instances if is_native(primitive)}
    # These have tests of their own: sizes, large constants and fused products.
    assert native - names <= {"size", "hidden_constant", "multiply_add", "fma"}


def _mistaken(module, name, change):
    return lambda monkeypatch: monkeypatch.setattr(module, name, change(getattr(module, name)))


FAULTS = {
    "a clamp that is one too wide": _mistaken(
        expressions, "clamp", lambda f: lambda index, low, high: f(index, low, high + 1)
    ),
    "a load without its guard": _mistaken(
        expressions, "load", lambda f: lambda buffer, index, guard: f(buffer, index, None)
    ),
    "a kernel that overwrites what it has yet to read": _mistaken(
        copies, "_may_overwrite", lambda f: lambda step, new, old: True
    ),
    "temporaries that overlap": _mistaken(memory, "_aligned", lambda f: lambda size: f(size) // 2),
    "a wrong start for a maximum": _mistaken(kernel, "identity_element", lambda f: lambda *_: 0),
    "steps that pass what they depend on": _mistaken(
        grouping, "conflicts_of", lambda f: lambda earlier, later: []
    ),
}


@pytest.mark.fork
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    def is_caught(seed):
        try:
            return not is_right(seed, large=False)
        except (RuntimeError, InvalidProgram):
            return True

    def search():
        faulthandler.disable()
        wengert.config.update("wengert_num_threads", 1)  # qemu can't start threads after a fork
        os._exit(77 * any(map(is_caught, range(1, 2000, 4))))  # these seeds check bounds

    lower_thresholds(monkeypatch)
    FAULTS[fault](monkeypatch)
    monkeypatch.setenv("WENGERT_CACHE_DIR", "")
    (child := multiprocessing.get_context("fork").Process(target=search)).start()
    child.join()
    assert child.exitcode in (77, -signal.SIGSEGV, -signal.SIGABRT)


def test_a_program_on_which_llvm_aborted():
    def keys(x):
        return wengert.random.key_data(wengert.vmap(wengert.random.key)(x.sum(1)))

    x = np.arange(120, dtype=np.uint32).reshape(3, 40)
    assert wengert.jit(keys)(x).tolist() == [[0, total] for total in x.sum(1)]


def test_shrinking_keeps_only_the_steps_that_matter():
    assert shrink(lambda omitted: not omitted & {1, 4}) == {0, 2, 3, 5, 6}
