"""Small programs on which passes of the compiler can go wrong."""

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert import lax, random

X = np.random.default_rng(0).random((40, 50, 1), np.float32)


def test_a_running_sum_of_one_element_beside_a_reduction():
    total, running = wengert.jit(lambda x: (x.sum(1), lax.cumsum(x, 2)))(X)
    np.testing.assert_allclose(total, X.sum(1), rtol=1e-5)
    np.testing.assert_array_equal(running, X)


def test_a_contraction_of_one_costly_element_beside_a_reduction():
    def function(x):
        return x.sum(1), lax.dot_general(jnp.sin(jnp.exp(x)), x, (((2,), (2,)), ((0, 1), (0, 1))))

    total, product = wengert.jit(function)(X)
    np.testing.assert_allclose(total, X.sum(1), rtol=1e-5)
    np.testing.assert_allclose(product, (np.sin(np.exp(X)) * X)[..., 0], rtol=1e-5)


@pytest.mark.parametrize("size", [2, 4, 100])
def test_constant_nans_keep_their_signs(size):
    nans, flags = np.array([np.nan, -np.nan] * (size // 2), np.float32), np.arange(size) != 2
    signs = wengert.jit(lambda flags: jnp.signbit(jnp.where(flags, nans, 1.0)))(flags)
    np.testing.assert_array_equal(signs, np.signbit(nans) & flags)


def test_an_index_made_of_shared_sums_compiles_in_reasonable_time():
    def fibonacci(b):
        a = b
        for _ in range(60):
            a, b = b, a + b
        return b

    x = np.arange(100, dtype=np.int32)
    taken = wengert.jit(lambda x: jnp.take(x, fibonacci(x), mode="clip"))(x)
    np.testing.assert_array_equal(taken, np.take(x, fibonacci(x), mode="clip"))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("count", [20, 100])
def test_cached_code_holds_no_constant_keys(impl, count):
    for seed in (0, 1):
        keys = random.split(random.key(seed, impl=impl), count)
        data = wengert.jit(lambda i, keys=keys: random.key_data(keys[i]))(3)
        np.testing.assert_array_equal(data, np.asarray(random.key_data(keys))[3])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
@pytest.mark.parametrize("width", [9, 17, 25, 33, 65])
def test_a_narrowing_store_of_one_last_lane_leaves_its_neighbour(dtype, width):
    def narrow(x, _):
        return (x * 77 + jnp.arange(len(x))[:, None]).astype(dtype), None

    x = np.arange(40 * width).reshape(40, width).astype(dtype)
    with wengert.enable_x64(True):
        actual = wengert.jit(lambda x: lax.scan(lambda x, _: narrow(x.astype(int), _), x, length=2))
        np.testing.assert_array_equal(
            actual(x)[0], narrow(narrow(x.astype(int), 0)[0].astype(int), 0)[0]
        )
