"""Keys and bit streams, against JAX and the published test vectors."""

import pickle

import jax
import numpy as np
import pytest

import wengert
import wengert.extend.random as extend
import wengert.numpy as jnp
from wengert import lax, random
from wengert._impl.ops import philox


def assert_same_keys(ours, theirs):
    assert (ours.shape, str(ours.dtype)) == (theirs.shape, str(theirs.dtype))
    np.testing.assert_array_equal(random.key_data(ours), jax.random.key_data(theirs))


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("transform", [lambda f: f, wengert.jit])
@pytest.mark.parametrize(
    "words, expected",  # from the known answers of Random123
    [
        ((0, 0, 0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 4, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(words, expected, transform, copies):
    key, count = np.array(words, np.uint32).reshape(2, 2)
    result = transform(extend.threefry_2x32)(key, np.repeat(count, copies))
    np.testing.assert_array_equal(result, np.repeat(expected, copies))


def derived(r, key):
    keys = [key, r.split(key), r.split(key, (3, 5)), r.split(key, 0), r.fold_in(key, 2**31 + 5)]
    return keys, [r.bits(key, (3, 3), dtype) for dtype in ("uint8", "uint16", "uint32", None)]


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    "impl, maker, partitionable, x64",
    [
        ("threefry2x32", "key", True, False),
        ("threefry2x32", "PRNGKey", True, True),
        ("threefry2x32", "key", False, True),
        ("rbg", "key", True, True),
        ("unsafe_rbg", "PRNGKey", True, False),
        sweep("threefry2x32", "PRNGKey", False, False),
        sweep("rbg", "PRNGKey", False, False),
        sweep("unsafe_rbg", "key", True, True),
    ],
)
def test_streams_are_those_of_jax(impl, maker, partitionable, x64):
    def run(library, transform):
        with library.default_prng_impl(impl), library.threefry_partitionable(partitionable):
            with library.enable_x64(x64):
                key = getattr(library.random, maker)(-(2**40) - 3)
                keys, bits = transform(lambda key: derived(library.random, key))(key)
                data = [np.asarray(x) for x in (*map(library.random.key_data, keys), *bits)]
                return [str(k.dtype) for k in keys], data

    names, expected = run(jax, jax.jit)
    for transform in (lambda f: f, wengert.jit):
        our_names, actual = run(wengert, transform)
        assert our_names == names
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("seed", [0, -1, 2**32 + 5, np.int8(-3), np.uint32(2**32 - 1)])
def test_seeds(seed):
    assert_same_keys(random.key(seed), jax.random.key(seed))
    assert_same_keys(random.PRNGKey(seed), jax.random.PRNGKey(seed))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_batched_keys_draw_what_each_does_alone(impl):
    def draw(seed):
        key = random.fold_in(random.split(random.key(seed, impl=impl), 3)[1], seed)
        return key, random.bits(key, (2, 3))

    keys, bits = wengert.jit(wengert.vmap(draw))(jnp.arange(11))
    for seed in range(11):
        assert keys[seed] == draw(seed)[0]
        np.testing.assert_array_equal(bits[seed], draw(seed)[1])


def test_key_arrays_are_arrays():
    keys = random.split(random.key(0), (2, 3))
    data = np.asarray(random.key_data(keys))
    assert wengert.dtypes.issubdtype(keys.dtype, wengert.dtypes.prng_key)
    assert keys.dtype == random.key_dtype() and random.key_impl(keys) == "threefry2x32"
    np.testing.assert_array_equal(random.key_data(keys.T[1:]), data.transpose(1, 0, 2)[1:])
    np.testing.assert_array_equal(random.key_data(jnp.stack(list(keys))), data)
    assert (wengert.jit(random.wrap_key_data)(data) == keys).all()
    assert (pickle.loads(pickle.dumps(keys)) == random.clone(keys)).all()
    by_column = wengert.vmap(random.wrap_key_data, 1)(data)
    np.testing.assert_array_equal(wengert.vmap(random.key_data, 1)(by_column), data)


def test_keys_pass_through_loops_and_gradients():
    def total(scale, key):
        def step(key, _):
            key, subkey = random.split(key)
            return key, scale * random.normal(subkey)

        return lax.scan(step, key, length=5)[1].sum()

    value, slope = wengert.jit(wengert.value_and_grad(total))(2.0, random.key(1))
    np.testing.assert_allclose(value, 2 * slope, rtol=1e-5)
    np.testing.assert_allclose(value, total(2.0, random.PRNGKey(1)), rtol=1e-5)


def test_wide_keys_compile_in_control_flow():
    table = random.split(random.key(0, impl="rbg"), 40)

    def shuffled(key, i):
        def step(key, other):
            key = lax.cond(key == other, lambda: table[i], lambda: random.fold_in(key, i))
            return key, jnp.where(i > 1, key, other)

        keys = lax.scan(step, key, table[:3].at[0].set(key))[1]
        return keys[::-1], random.gamma(keys[1], 2.0)

    keys, draws = wengert.jit(wengert.vmap(shuffled))(table[:4], jnp.arange(4))
    with wengert.disable_jit():
        for i in range(4):
            assert (keys[i] == shuffled(table[i], i)[0]).all()
            np.testing.assert_allclose(draws[i], shuffled(table[i], i)[1], rtol=1e-5)


def test_enable_custom_prng_makes_typed_keys():
    with wengert.enable_custom_prng(True):
        assert random.PRNGKey(3) == random.key(3)
    assert random.PRNGKey(3).dtype == np.uint32


@pytest.mark.parametrize("key_shape", [(1,), (2,), (3,), (2, 2)])
def test_custom_generator(key_shape):
    def counting(shape, dtype="uint32"):
        return jnp.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)

    impl = extend.define_prng_impl(
        key_shape=key_shape,
        seed=lambda seed: jnp.full(key_shape, seed, "uint32"),
        split=lambda key, shape: key + counting(shape + key_shape),
        random_bits=lambda key, width, shape: key.sum() + counting(shape, f"uint{width}"),
        fold_in=lambda key, data: key * data,
        tag="count",
    )

    def draw(key):
        return random.bits(random.fold_in(random.split(key)[1], 2), (2,))

    key, size = random.key(7, impl=impl), np.prod(key_shape)
    assert str(key.dtype) == "key<count>" and random.key_impl(key) is impl
    first = 2 * (7 + np.arange(size, 2 * size)).sum()
    for transform in (lambda f: f, wengert.jit):
        np.testing.assert_array_equal(transform(draw)(key), [first, first + 1])
    assert extend.random_seed(jnp.arange(6, 8), impl)[1] == key


def test_rng_bit_generator():
    state = np.array([1, 2, 2**32 - 1, 2**32 - 1], np.uint32)  # the counter carries
    for ours, theirs in zip(*(m.rng_bit_generator(state, (2, 7)) for m in (philox, jax.lax))):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "error, call",
    [
        (TypeError, lambda r: r.key(1.5)),
        (TypeError, lambda r: r.key(np.arange(2))),
        (OverflowError, lambda r: r.key(2**64)),
        (ValueError, lambda r: r.key(0, impl="mersenne")),
        (TypeError, lambda r: r.split(0)),
        (TypeError, lambda r: r.split(np.zeros(2, np.int32))),
        (TypeError, lambda r: r.wrap_key_data(np.zeros(3, np.uint32))),
        (ValueError, lambda r: r.split(r.split(r.key(0)))),
        (ValueError, lambda r: r.normal(r.split(r.PRNGKey(0)))),
        (TypeError, lambda r: r.fold_in(r.key(0), np.arange(2))),
        (OverflowError, lambda r: r.fold_in(r.key(0), -1)),
        (TypeError, lambda r: r.key(0) + 1),
        (TypeError, lambda r: np.asarray(r.key(0))),
    ],
)
def test_errors_are_those_of_jax(error, call):
    for module in (random, jax.random):
        with pytest.raises(error):
            call(module)
