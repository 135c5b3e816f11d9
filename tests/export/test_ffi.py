import ctypes
import importlib.util
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import export, ffi, lax
from wengert.errors import JaxRuntimeError
from wengert.experimental.serialize_executable import deserialize_and_load, serialize

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ATTRIBUTES = {"why": "it is negative", "shifts": np.int32([1, 2, 3]), "nested": {"extra": 0.5}}
RUNNERS = [wengert.jit, lambda f: f]


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    if not (shutil.which("c++") and (jaxlib := importlib.util.find_spec("jaxlib"))):
        pytest.skip("needs a C++ compiler, and the headers in jaxlib")
    path, headers = (
        tmp_path_factory.mktemp("ffi") / "handlers.so",
        Path(jaxlib.origin).with_name("include"),
    )
    source = Path(__file__).with_name("handlers.cc")
    options = ["-std=c++17", "-w", "-shared", "-fPIC", "-I", headers]
    subprocess.run(["c++", *options, source, "-o", path], check=True)
    library = ctypes.CDLL(path)
    for name in ("affine", "number_later"):
        ffi.register_ffi_target(name, ffi.pycapsule(getattr(library, name)))
    library.counter_type.restype = ctypes.c_void_p
    parts = (ffi.pycapsule(ctypes.c_void_p(library.counter_type(i))) for i in (0, 1))
    ffi.register_ffi_type("counter", dict(zip(["type_id", "type_info"], parts)))
    ffi.register_ffi_target("count", {"instantiate": library.start, "execute": library.count})


def affine(x, scale=np.float32(2), **options):  # noqa: B008
    return ffi.ffi_call("affine", x, **options)(x, scale=scale, **ATTRIBUTES)


@pytest.mark.parametrize("run", RUNNERS)
def test_attributes_and_errors(handlers, run):
    assert_array_equal(run(affine)(X), 2 * X + [1.5, 2.5, 3.5])
    with pytest.raises(JaxRuntimeError, match="INVALID_ARGUMENT: it is negative"):
        run(lambda x: lax.fori_loop(0, 3, lambda _, y: -affine(y), x))(X)
    with pytest.raises(JaxRuntimeError, match="[Ww]rong|[Ff]ailed to decode"):
        run(lambda x: affine(x, 2.0))(X)
    with pytest.raises(JaxRuntimeError, match="No FFI handler registered for absent"):
        run(ffi.ffi_call("absent", X))(X)
    with pytest.raises(ValueError, match="cannot be differentiated"):
        wengert.grad(lambda x: run(affine)(x).sum())(X)


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
def test_vmap(handlers, method):
    mapped = wengert.vmap(lambda x: affine(x, vmap_method=method), 1)
    assert_array_equal(wengert.jit(mapped)(X.T), 2 * X + [1.5, 2.5, 3.5])


@pytest.mark.parametrize("run", RUNNERS)
def test_layouts_aliases_and_futures(handlers, run):
    options = {"input_layouts": [(1, 0)], "output_layouts": (1, 0), "input_output_aliases": {0: 0}}
    x = jnp.asarray(X)
    assert_array_equal(
        run(ffi.ffi_call("number_later", x, **options))(x), X + [[0, 2, 4], [1, 3, 5]]
    )
    assert_array_equal(x, X)
    with pytest.raises(JaxRuntimeError, match="not aliased"):
        run(ffi.ffi_call("number_later", x))(x)


def test_a_state_and_a_side_effect(handlers):
    count = ffi.ffi_call("count", X[0, 0], has_side_effect=True)
    assert wengert.jit(lambda: (count(), count(), count())[2])() == 13


def test_a_call_can_be_saved(handlers):
    with pytest.raises(ValueError, match="custom_call"):
        export.export(wengert.jit(affine))(X)
    checks = [export.DisabledSafetyCheck.custom_call("affine")]
    blob = export.export(wengert.jit(affine), disabled_checks=checks)(X).serialize()
    saved = serialize(wengert.jit(affine).lower(X).compile())
    for call in (export.deserialize(blob).call, deserialize_and_load(*saved)):
        assert_array_equal(call(X), 2 * X + [1.5, 2.5, 3.5])


@pytest.mark.parametrize("run", RUNNERS)
def test_a_plain_c_function(run):
    arrays = ctypes.POINTER(ctypes.POINTER(ctypes.c_float))

    @ctypes.CFUNCTYPE(None, arrays, arrays)
    def sum_and_product(out, inputs):
        x, y = inputs[0][0], inputs[1][0]
        out[0][0], out[1][0] = x + y, x * y

    ffi.register_ffi_target(name := f"both {run}", sum_and_product, api_version=0)
    assert list(run(ffi.ffi_call(name, [X[0, 0]] * 2))(3.0, 4.0)) == [7, 12]
    with pytest.raises(ValueError, match="already registered"):
        ffi.register_ffi_target(name, type(sum_and_product)(print), api_version=0)


def test_layouts_are_counted_and_a_handler_must_execute():
    x = jnp.ones((2, 2))
    with pytest.raises(ValueError, match="2 layouts for 1 arrays"):
        wengert.ffi.ffi_call("any", x, input_layouts=[(0, 1), (1, 0)])(x)
    with pytest.raises(ValueError, match="needs 'execute'"):
        wengert.ffi.register_ffi_target("nothing", {"execute": None})
