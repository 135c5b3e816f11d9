import ctypes
import gc
import math
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_programs import run_python

import wengert
from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.cpython import call
from wengert._impl.backends.cpu.system import interrupt, pool
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Import, Module, Routine
from wengert._impl.backends.llvm.types import F64
from wengert._impl.base import disk_cache
from wengert._impl.compiler.target import Target

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def plus(callee, addend, name="main", module=None):
    module = module or Module(host_target())
    f = module.function(F64, F64)
    f.return_(f.call_external(callee, F64, f.arguments[0]) + addend)
    module.define(f, name)
    return module


def evaluate(library, x):
    return UNARY(library.address("main"))(x)


def test_symbols_of_the_process_are_found():
    assert engine.available()
    assert evaluate(engine.load(plus("cos", 1)), 2.0) == math.cos(2.0) + 1
    assert "cos" in engine.assembly(plus("cos", 1))


def test_stored_object_code_links():
    module = plus("sin", 3)
    library = engine.link(
        engine.object_code(module), module.exports, module.dependencies, module.target
    )
    assert evaluate(library, 2.0) == math.sin(2.0) + 3


def test_a_long_module_is_compiled_in_parts_that_call_each_other():
    module, name = Module(host_target()), "cos"
    module.declare(name, F64, [F64])
    for i in range(6):
        f = module.function(F64, F64)
        value = f.call(f.address_of(name), F64, *f.arguments)
        for _ in range(200):
            value = value + f.load(F64, f.address_of(module.data(struct.pack("d", i))))
        f.return_(value)
        name = module.define(f, "main" if i == 5 else None)
    assert len(module.parts(1)) == 1 and len(module.parts(3)) == 3
    assert evaluate(engine.load(module), 0.0) == 1 + 200 * 15


def test_a_routine_is_built_once():
    built = []
    routine = Routine("test_once", lambda module: built.append(plus("cos", 1, "test_once", module)))
    assert [evaluate(engine.load(plus(routine, i)), 0.0) for i in range(3)] == [2, 3, 4]
    assert len(built) == 1


def test_an_import_lives_as_long_as_its_user():
    def make():
        callback = UNARY(lambda x: 2 * x)
        symbol = Import("test_double", lambda: ctypes.cast(callback, ctypes.c_void_p).value)
        return engine.load(plus(symbol, 1)), weakref.ref(symbol)

    library, symbol = make()
    gc.collect()
    assert evaluate(library, 4.0) == 9
    del library
    gc.collect()
    assert symbol() is None


def test_invalid_ir_and_missing_symbols_raise():
    module = Module(host_target())
    f = module.function(F64)
    f.return_(f.emit(F64, "fadd double %v1, 1.0"))
    module.define(f, "main")
    with pytest.raises(RuntimeError):
        engine.load(module)
    with pytest.raises(RuntimeError):
        engine.load(plus("test_no_such_symbol", 1))


def test_threads_load_at_once():
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda i: evaluate(engine.load(plus("cos", i)), 0.0), range(16))
    assert list(results) == list(range(1, 17))


@pytest.mark.parametrize(
    "triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin", "x86_64-apple-darwin"]
)
def test_the_runtime_compiles_for_other_platforms(triple):
    target = Target(triple, "generic", "", 16, 32, True)
    for routine in (call.CALL, interrupt.RUN, pool.PARALLEL_FOR):
        module = Module(target)
        routine.build(module)
        assert routine.name.encode() in engine.compile_object(module)


def test_a_warm_start_neither_builds_routines_nor_compiles(tmp_path):
    source = """
        import numpy as np, native_programs
        from wengert._impl.backends.cpu import engine
        from wengert._impl.base import disk_cache
        disk_cache._source_fingerprint = lambda: "%s"
        engine.codegen._MOST_THREADS = 1
        counts = {"_emit_object": 0, "_install_routine": 0}
        def counted(name, function):
            def wrapper(*arguments):
                counts[name] += 1
                return function(*arguments)
            return wrapper
        for home, name in zip((engine.codegen, engine), counts):
            setattr(home, name, counted(name, getattr(home, name)))
        run, tally = native_programs.pool_runner()
        tallies = np.zeros(9, np.int64)
        run(tally, tallies.ctypes.data, 9)
        print(tallies.sum(), *counts.values())
    """
    starts = [
        run_python(source % fingerprint, WENGERT_CACHE_DIR=str(tmp_path))
        for fingerprint in ("old", "old", "new")
    ]
    assert starts == ["9 2 1", "9 0 0", "9 0 1"]


def test_the_fingerprint_follows_the_sources(tmp_path, monkeypatch):
    fingerprint = disk_cache._source_fingerprint.__wrapped__
    monkeypatch.setattr(disk_cache, "PACKAGE_PATH", str(tmp_path))
    (tmp_path / "a.py").write_text("1")
    assert fingerprint() is None
    monkeypatch.setattr(disk_cache, "_SOURCES_SETTLED_BY", math.inf)
    before = fingerprint()
    assert before == fingerprint()
    (tmp_path / "a.py").write_text("12")
    assert (after := fingerprint()) not in (None, before)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "a.py").write_text("12")
    monkeypatch.setattr(disk_cache, "PACKAGE_PATH", str(tmp_path / "elsewhere"))
    assert fingerprint() == after


def test_dropped_libraries_are_unloaded_and_others_stay():
    module = plus("cos", 1)
    object_code, kept = engine.object_code(module), engine.load(module)
    gc.collect()
    before = len(engine._handles)
    for _ in range(300):
        assert evaluate(engine.link(object_code, module.exports, {}, module.target), 0.0) == 2
    assert len(engine._handles) <= before + 1
    assert evaluate(kept, 0.0) == 2


def test_an_edit_compiles_only_the_parts_that_it_changed(tmp_path, monkeypatch):
    def layers(x, edited):
        for i in range(80):
            x = wengert.numpy.tanh(wengert.numpy.resize(x, 100 + i) * (edited if i == 30 else 1.5))
            x = x - x.mean()
        return x

    compiled, emit = [], engine.codegen._emit_object
    monkeypatch.setenv("WENGERT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(engine.codegen, "_emit_object", lambda *x: compiled.append(1) or emit(*x))
    counts, x = [], np.linspace(-1, 1, 90, dtype=np.float32)
    for edited in (2.0, 3.0):
        result = wengert.jit(layers, static_argnums=1)(x, edited)
        np.testing.assert_allclose(result, layers(x, edited), atol=1e-3)
        counts.append(len(compiled) - sum(counts))
    assert counts[0] >= 10 and counts[1] <= counts[0] // 2
