import array
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optable import floats, ints, row, table

import wengert
import wengert.numpy as jnp


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


ROWS = [
    *rows("zeros ones", (2, 3)),
    row("empty", np.zeros, 3, int),
    *rows("zeros_like ones_like copy asarray", floats(2, 3)),
    row("empty_like", np.zeros_like, floats(2, 3), shape=4),
    *rows("full", (2, 3), floats(3)),
    *rows("full_like", ints(2, 3), floats(low=0)),
    *rows("array", [[floats(), 1], (ints(), 2.5)], ndmin=3),
    *rows("astype", floats(9, low=-9, high=9), np.int8),
    *rows("eye tri", 3, 4, -1),
    *rows("identity arange bartlett blackman hamming hanning", 6),
    *rows("arange", 9, -3, -4),
    *rows("arange", 0.5, 2, 0.25),
    *rows("kaiser", 6, floats(low=1)),
    *rows("linspace", floats(2, low=0), floats(3, 1, low=0), 5, False, True, axis=-1),
    *rows("linspace", -7, 30, 12, dtype=int),
    *rows("logspace", floats(2, low=0), 1, 4, base=2.0),
    *rows("geomspace", floats(2, high=-1), -30, 4, axis=1),
    row("meshgrid", np.meshgrid, floats(2), ints(3), floats(4)).without("scalar"),
    row("meshgrid", np.meshgrid, floats(2), floats(3), sparse=True, indexing="ij").without(
        "scalar"
    ),
    *rows("fromfunction", lambda i, j: i * 10 + j, (2, 3), dtype=int),
    *rows("frombuffer", b"\x01\x02\x03", np.uint8, offset=1),
    *rows("fromstring", "1 2.5", sep=" "),
]
test_rows, test_sweep = table(jnp, ROWS)


@pytest.mark.parametrize(
    ("data", "dtype", "weak"),
    [
        (1.0, "float32", True),
        (True, "bool", False),
        ([1, 2.0], "float32", False),
        ([], "float32", False),
        ([[True], [2]], "int32", False),
        ([np.float16(1), 2.0], "float16", False),
        ([jnp.ones(2, jnp.uint8), np.ones(2, np.int8)], "int16", False),
        (np.arange(3.0).astype(">f8"), "float32", False),
        (range(3), "int32", False),
        (array.array("h", [1, 2]), "int16", False),
    ],
)
def test_array_infers_types(data, dtype, weak):
    x = jnp.array(data)
    assert (x.dtype, x.weak_type) == (dtype, weak)
    assert_array_equal(x, np.array(data))


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("one", TypeError),
        ([1, None], ValueError),
        ([[1], [1, 2]], ValueError),
        ([2**40], OverflowError),
        ({1: 2}, TypeError),
    ],
)
def test_array_refuses(data, error):
    with pytest.raises(error):
        jnp.array(data)


def test_arrays_do_not_share_mutable_data():
    source = np.zeros(3, np.float32)
    made = [jnp.asarray(source), jnp.from_dlpack(source), jnp.frombuffer(source, np.float32)]
    source[:] = 1
    assert_array_equal(made, 0)
    copy = made[0].copy()
    made[0].delete()
    assert_array_equal(copy, 0)


def test_64_bit_requests_warn_while_they_are_off():
    with pytest.warns(UserWarning, match="float64"):
        assert jnp.zeros(1, jnp.float64).dtype == jnp.float32


def test_scalar_types():
    assert isinstance(jnp.float32(1), wengert.Array)
    assert jnp.bfloat16(1.5).dtype == jnp.bfloat16 == jnp.dtype("bfloat16")
    assert jnp.float32 == np.float32 and np.dtype(jnp.int8) == np.int8
    assert {np.float32: 1}[jnp.float32] == 1
    assert pickle.loads(pickle.dumps(jnp.bfloat16)) is jnp.bfloat16
    assert jnp.issubdtype(jnp.bfloat16, jnp.floating)
    assert jnp.isdtype(jnp.uint8, ("bool", "integral")) and not jnp.isdtype(jnp.bool, "numeric")
    assert jnp.result_type(1.0, jnp.int8) == jnp.float32 == jnp.promote_types("i4", "f4")
    assert jnp.finfo(jnp.bfloat16).eps == 2**-7 and jnp.iinfo(jnp.int8).max == 127
    assert jnp.isscalar(jnp.float32(1)) and not jnp.isscalar([1])
    assert jnp.iscomplexobj(1j) and jnp.isrealobj(jnp.ones(2))


@pytest.mark.parametrize(
    "build",
    [
        lambda xp: xp.mgrid[:3, 1:2:3j],
        lambda xp: xp.mgrid[1:7:2],
        lambda xp: xp.ogrid[:3, 1:2:0.5][1],
        lambda xp: xp.r_[1, 0:3, xp.ones(2), -1:1:3j],
        lambda xp: xp.r_["0,2,0", 0:2, 3:6],
        lambda xp: xp.r_["c", 1, 2],
        lambda xp: xp.c_[xp.ones((2, 2)), 0:2],
    ],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_arrays_from_slices(build):
    assert_allclose(build(jnp), np.asarray(build(np), np.float32), strict=False)
    assert build(jnp).shape == build(np).shape


@pytest.mark.parametrize("dtype", ["int8", "float32", "bfloat16"])
def test_save_and_load(dtype):
    file, x = io.BytesIO(), jnp.arange(4, dtype=dtype)
    jnp.save(file, x)
    file.seek(0)
    loaded = jnp.load(file)
    assert isinstance(loaded, wengert.Array) and loaded.dtype == dtype and (loaded == x).all()


def test_printing_options():
    with jnp.printoptions(precision=2):
        assert repr(jnp.array([1 / 3])) == "Array([0.33], dtype=float32)"


def test_functions_with_side_effects_are_refused():
    for function in (jnp.fromfile, jnp.fromiter):
        with pytest.raises(NotImplementedError, match="side effect"):
            function("source", float)
