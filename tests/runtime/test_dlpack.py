import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wengert
import wengert.numpy as jnp

increment = wengert.jit(lambda x: x + 1, donate_argnums=0)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Unversioned(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


def aligned(size, offset=0):
    room = np.zeros(size + 32, np.float32)
    return room[-room.ctypes.data % 64 // 4 + offset :][:size]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "bool"])
def test_dtypes_go_to_jax_and_back(dtype):
    jax = pytest.importorskip("jax")
    wanted = np.array([[0, 1], [2, 0.5]]).astype(jnp.dtype(dtype))
    assert wengert.dlpack.is_supported_dtype(wanted.dtype)
    ours = jnp.asarray(wanted)
    for x in (
        jax.numpy.from_dlpack(Foreign(ours)),
        jnp.from_dlpack(jax.numpy.asarray(wanted)),
        jnp.from_dlpack(Foreign(ours)),
        jnp.from_dlpack(Unversioned(ours)),
    ):
        assert_array_equal(np.asarray(x), wanted, strict=True)


@pytest.mark.parametrize(
    "size, offset, copy, is_shared",
    [(1 << 14, 0, None, True), (1 << 14, 0, True, False), (1 << 14, 1, None, False)]
    + [(8, 0, None, False), (8, 1, False, True)],
)
def test_what_is_shared_is_never_written(size, offset, copy, is_shared):
    source = aligned(size, offset)
    x = jnp.from_dlpack(source, copy=copy)
    assert (x.unsafe_buffer_pointer() == source.ctypes.data) == is_shared
    assert increment(x).sum() == size and not source.any()


def test_shared_memory_lives_as_long_as_the_array():
    source = np.arange(4, dtype=np.float32)
    alive, x = weakref.ref(source), jnp.from_dlpack(source, copy=False)
    del source
    gc.collect()
    assert alive() is not None and x.tolist() == [0, 1, 2, 3]
    del x
    assert alive() is None


@pytest.mark.parametrize("source", [aligned(8)[::2], np.zeros(4, np.float64)])
def test_what_cannot_be_shared_is_refused(source):
    with pytest.raises(ValueError, match="copy=False"):
        jnp.from_dlpack(source, copy=False)
    assert jnp.from_dlpack(source).shape == (4,)


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.needs("numpy", "2.1")  # for DLPack 1
def test_an_old_consumer_gets_a_copy_unless_it_refuses_one(copy):
    x = jnp.arange(4.0)
    carrier = Foreign(x)
    carrier.__dlpack__ = lambda **_: x.__dlpack__(copy=copy)
    assert (np.from_dlpack(carrier).ctypes.data == x.unsafe_buffer_pointer()) == (copy is False)
