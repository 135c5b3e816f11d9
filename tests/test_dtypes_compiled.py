"""Every dtype goes through compiled code, in registers and in loops, and gives NumPy's values."""

import jax
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import lax, random

USUAL = "bool int8 uint16 int64 float16 bfloat16 complex64".split()
OTHERS = """
    uint8 int16 int32 uint32 uint64 float32 float64 complex128 int4 uint4 float8_e4m3fn float8_e5m2
    float8_e4m3fnuz float8_e5m2fnuz float8_e4m3b11fnuz float8_e3m4 float8_e4m3 float4_e2m1fn
""".split()
SHAPES = [(3, 2), (1031, 67)]


def moved(xp, x, y, mask, order):
    return [
        xp.where(mask, x, y),
        x.T,
        x[::-1, 1:],
        x[order],
        xp.concatenate([x, y], 1),
        xp.pad(x, 1),
    ]


def computed(xp, x, y):
    return [x + y, x * y, x == y, xp.maximum(x, y), x.max(0), x.astype("complex64")]


@pytest.mark.parametrize("shape", SHAPES, ids=["small", "large"])
@pytest.mark.parametrize("name", USUAL + [pytest.param(n, marks=pytest.mark.sweep) for n in OTHERS])
def test_dtype(name, shape):
    dtype, rng = np.dtype(getattr(ml_dtypes, name, name)), np.random.default_rng(0)
    x, y = rng.integers(0, 3, (2, *shape)).astype("f4").astype(dtype)
    mask, order = rng.random(shape) < 0.5, rng.permutation(shape[0])

    def program(x, y, mask, order):
        carried = lax.fori_loop(0, 3, lambda i, pair: pair[::-1], (x, y))[0]
        updated = x.at[order].set(y), x.at[1].set(y[0])
        others = carried, *updated, mask.astype(dtype), jnp.sort(x, 0)
        return [*moved(jnp, x, y, mask, order), *computed(jnp, x, y), *others]

    with wengert.enable_x64(True):
        results = wengert.jit(program)(x, y, mask, order)
        eager = program(*map(jnp.asarray, (x, y, mask, order)))
    a, b = (z if name == "bool" else z.astype("c16").real for z in (x, y))
    expected = [*moved(np, a, b, mask, order), *computed(np, a, b), b, b[np.argsort(order)]]
    expected += [np.concatenate([a[:1], b[:1], a[2:]]), mask, np.sort(a, 0)]
    for i, (got, also, want) in enumerate(zip(results, eager, expected, strict=True)):
        assert got.dtype == also.dtype == {8: np.dtype(bool), 11: np.dtype("c8")}.get(i, dtype)
        for result in (got, also):
            assert_array_equal(np.asarray(result).astype("c16"), want, err_msg=f"result {i}")


@pytest.mark.parametrize("count", [3, 5003])
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_keys(impl, count):
    words = np.asarray(jax.random.key_data(jax.random.key(0, impl=impl))).size
    rng = np.random.default_rng(0)
    data, order = rng.integers(0, 2**32, (count, words), "u4"), rng.permutation(count)

    def program(keys, order):
        carried = lax.scan(lambda last, key: (key, last), keys[-1], keys)[1]
        chosen = jnp.where(order > 1, keys, keys[::-1])
        return keys[order], keys.at[order].set(keys), carried, chosen, jnp.stack([keys, keys], 1)

    results = wengert.jit(program)(random.wrap_key_data(data, impl=impl), order)
    expected = [data[order], data[np.argsort(order)], np.roll(data, 1, 0)]
    expected += [np.where(order[:, None] > 1, data, data[::-1]), np.stack([data, data], 1)]
    for got, want in zip(results, expected, strict=True):
        assert_array_equal(random.key_data(got), want)


@pytest.mark.parametrize("name", ["int4", "uint4", pytest.param("int2", marks=pytest.mark.sweep)])
def test_narrow_integers_wrap(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    limits = ml_dtypes.iinfo(dtype)
    low, count, bits = int(limits.min), 1 << limits.bits, limits.bits
    a, b = np.mgrid[low : low + count, low : low + count].reshape(2, -1)
    floats = np.array([-1e9, -1.5, np.nan, 0.9, 1e9], "f4")

    def program(x, y):
        shifts = lax.shift_left(x, y), lax.shift_right_logical(x, y)
        counts = lax.population_count(x), lax.clz(x)
        totals = lax.reduce_sum(x * y, (0,)), lax.cumsum(x), lax.dot(x[:5], y[:5])
        casts = lax.convert_element_type(floats, dtype), jnp.asarray(a * 3).astype(dtype)
        return x + y, x * y - x, -x, *shifts, *counts, *totals, *casts, x + 1, x.argmax()

    word, steps = a % count, b % count
    expected = [a + b, a * b - a, -a, a << steps, word >> steps, np.bitwise_count(word)]
    expected += [[bits - int(w).bit_length() for w in word], a @ b, a.cumsum(), a[:5] @ b[:5]]
    expected += [[low, max(low, -1), 0, 0, low + count - 1], a * 3, a + 1]
    for function in (program, wengert.jit(program)):
        *results, position = function(jnp.asarray(a.astype(dtype)), jnp.asarray(b.astype(dtype)))
        assert position == a.argmax()
        for i, (got, want) in enumerate(zip(results, expected, strict=True)):
            wrapped = (np.asarray(want, int) - low) % count + low
            assert_array_equal(np.asarray(got).astype(int), wrapped, err_msg=f"result {i}")
