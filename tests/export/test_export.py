import collections
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import exported_programs as programs
import numpy as np
import pytest
from exported_programs import X
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert import export, lax
from wengert.experimental.serialize_executable import deserialize_and_load, serialize
from wengert.export import _container, _operations

TESTS = Path(__file__).parent.parent
STORED = [(TESTS / "stored" / f"{name}-1.export").read_bytes() for name in ("every", "batched")]
spec = lambda text, **options: wengert.ShapeDtypeStruct(export.symbolic_shape(text, **options), "f")


def reloaded(function, *args, vjp_order=0):
    return export.deserialize(export.export(wengert.jit(function))(*args).serialize(vjp_order))


def assert_trees_close(actual, expected):
    for x, y in zip(*map(wengert.tree.leaves, (actual, expected)), strict=True):
        assert_allclose(x, y, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_file_has_numpys_results(is_stored):
    blob = STORED[0] if is_stored else programs.export_everything().serialize()
    results = export.deserialize(blob).call(X, wengert.random.key(0))
    assert_trees_close(results, programs.expected_of_everything())


@pytest.mark.parametrize("is_stored", [True, False])
def test_symbolic_sizes_and_derivatives(is_stored):
    blob = STORED[1] if is_stored else programs.export_batched_model().serialize(vjp_order=2)
    call = export.deserialize(blob).call
    slope = lambda f: wengert.grad(lambda p, x: (f(p, x) ** 2).sum(), (0, 1))
    second = lambda f: wengert.grad(lambda p, x: slope(f)(p, x)[1].sum())
    for rows, transform in [(5, lambda f: f), (9, slope), (7, second), (5, wengert.jacrev)]:
        args = {"w": X}, np.resize(X, (rows, 6))
        assert_trees_close(
            wengert.jit(transform(call))(*args), transform(programs.batched_model)(*args)
        )
    for shape, message in [
        ((6, 6), "should be 5"),
        ((3, 6), "constraints"),
        ((5,), "Rank mismatch"),
    ]:
        with pytest.raises(ValueError, match=message):
            call({"w": X}, np.ones(shape, np.float32))
    with pytest.raises(ValueError, match="No VJP"):
        wengert.grad(lambda p, x: second(call)(p, x)["w"].sum())({"w": X}, X[:5])


def test_an_export_may_call_another():
    inner = reloaded(lambda x: jnp.cumsum(x)[::-1] * x.shape[0], spec("n"))
    outer = reloaded(lambda y: inner.call(y.ravel()), spec("k, 2"))
    assert_allclose(outer.call(X[:3, :2]), np.cumsum(X[:3, :2])[::-1] * 6, rtol=1e-6)


def test_custom_rules_integers_and_maps():
    clipped = wengert.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
    f = reloaded(lambda x, n: (clipped(x) * n, n + 1), 2.0, 3, vjp_order=1).call
    assert wengert.grad(lambda x: f(x, 5)[0])(2.0) == 1
    assert wengert.vmap(f)(jnp.ones(2), jnp.arange(2))[1].tolist() == [1, 2]
    doubled = lambda x: lax.while_loop(lambda y: y < 9, lambda y: y * 2, x)
    assert reloaded(wengert.grad(doubled), 1.0).call(1.0) == 16


def test_containers_need_registering():
    Pair = collections.namedtuple("Pair", "first second")
    swap = lambda pair: collections.OrderedDict(z=Pair(*pair[::-1]), a=None)
    with pytest.raises(ValueError, match="register_namedtuple_serialization"):
        reloaded(swap, Pair(1, 2))
    export.register_namedtuple_serialization(Pair, serialized_name="test.Pair")
    assert list(reloaded(swap, Pair(1, 2)).call(Pair(3, 4)).items()) == [("z", (4, 3)), ("a", None)]


def test_what_cannot_be_exported_is_named():
    with pytest.raises(NotImplementedError, match="debug_callback"):
        reloaded(lambda x: wengert.debug.print("{}", x), 1.0)
    with pytest.raises(ValueError, match="Cannot solve"):
        reloaded(jnp.sin, spec("a*b"))
    with pytest.raises(ValueError, match="result of `jit`"):
        export.export(jnp.sin)
    with pytest.raises(ValueError, match="exported for platforms"):
        export.export(wengert.jit(jnp.sin), platforms=["tpu"])(1.0).call(1.0)


def test_bad_files_are_refused_by_their_cause(monkeypatch):
    document, data = programs.members(STORED[1])
    for blob, cause in [
        (b"", "no ZIP"),
        (b"<\0\0\0 ML\xefR\rStableHLO", "exported by JAX"),
        (STORED[1][:-30], "damaged"),
        (STORED[1].replace(b"tanh", b"sinh"), "CRC"),
        (programs.packed(document | {"version": 2}, data), "Upgrade Wengert"),
        (programs.packed(document, data, zipfile.ZIP_DEFLATED), "compressed"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export.deserialize(blob)
    monkeypatch.setattr(_container, "LARGEST_DOCUMENT", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        export.deserialize(STORED[1])


def test_the_manual_lists_the_operations_and_each_exists():
    words = set(re.findall(r"\w+", (TESTS.parent / "docs" / "export_format.md").read_text()))
    assert {x for pair in _operations.ATTRIBUTES.items() for x in " ".join(pair).split()} <= words
    assert _operations.primitives().keys() == _operations.ATTRIBUTES.keys()


FUZZ = """
import faulthandler, resource, sys, pathlib, exported_programs
blobs = [pathlib.Path("stored", f"{x}-1.export").read_bytes() for x in ("every", "batched")]
exported_programs.fuzz(blobs, range(20))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
refused, (first, last) = 0, map(int, sys.argv[1:])
for start in range(first, last, 100):
    faulthandler.dump_traceback_later(20, exit=True)
    refused += exported_programs.fuzz(blobs, range(start, start + 100))
assert refused > 0.7 * (last - first), refused
"""
SWEEP = [pytest.param(i, i + 5000, marks=pytest.mark.sweep) for i in range(1000, 101_000, 5000)]


@pytest.mark.skipif(os.name == "nt", reason="the cap on memory is a POSIX limit")
@pytest.mark.parametrize(("first", "last"), [(0, 1000), *SWEEP])
def test_no_damaged_file_crashes_or_hangs(first, last):
    command, few = [sys.executable, "-c", FUZZ, str(first), str(last)], {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, env=os.environ | few)
    assert done.returncode == 0, done.stderr


LOAD = """
import pickle, sys, numpy as np
from wengert.experimental.serialize_executable import deserialize_and_load
from wengert._impl.backends.llvm import codegen
codegen._emit_object = None
saved, x = pickle.load(sys.stdin.buffer)
pickle.dump(np.asarray(deserialize_and_load(*saved)(x, scale=2.0)["y"]), sys.stdout.buffer)
assert "wengert._impl.compiler.pipeline" not in sys.modules
"""


def test_a_saved_executable_runs_in_a_new_process_without_compiling():
    import pickle

    w, x = np.resize(X, (300, 300)) + 9 * np.eye(300, dtype="f"), np.resize(X, (300, 300))
    f = lambda np_: (
        lambda x, scale: {"y": np_.sort(np_.linalg.solve(w, x @ np_.exp(w / 9))) * scale}
    )
    saved = serialize(wengert.jit(f(jnp)).lower(x, scale=1.0).compile())
    command, uncached = [sys.executable, "-c", LOAD], os.environ | {"WENGERT_CACHE_DIR": "off"}
    done = subprocess.run(
        command, input=pickle.dumps((saved, x)), capture_output=True, env=uncached
    )
    assert done.returncode == 0, done.stderr.decode()
    assert_allclose(pickle.loads(done.stdout), f(np)(x, 2.0)["y"], rtol=0.01, atol=0.01)


def test_a_saved_executable_is_checked(monkeypatch):
    blob, *trees = serialize(wengert.jit(jnp.sin).lower(1.0).compile())
    with pytest.raises(ValueError, match="damaged"):
        deserialize_and_load(blob[:-1], *trees)
    with pytest.raises(TypeError, match="must be data of type"):
        deserialize_and_load(blob, *trees)(X)
    monkeypatch.setattr("wengert._impl.compiler.target.Target.can_run", lambda *_: False)
    with pytest.raises(ValueError, match="this processor"):
        deserialize_and_load(blob, *trees)
    monkeypatch.setattr(wengert, "__version__", "9")
    with pytest.raises(ValueError, match="another build"):
        deserialize_and_load(blob, *trees)
