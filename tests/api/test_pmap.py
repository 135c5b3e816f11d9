import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
from collective_references import check_collectives
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import lax, pmap
from wengert._impl.base import config

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 4


@pytest.fixture(autouse=True)
def eight_devices():
    with config.num_cpu_devices(8):
        yield


@pytest.mark.parametrize("n", [1, 2, 4, 8])
def test_collectives_and_their_gradients(n):
    check_collectives(lambda f: pmap(f, "i"), n)


def test_soft_pmap_collectives_span_the_whole_axis():
    with config.num_cpu_devices(2):
        check_collectives(lambda f: wengert.soft_pmap(f, "i"), 4)
        with pytest.raises(ValueError, match="multiple of the number of local devices"):
            wengert.soft_pmap(jnp.sin)(np.ones(3))


def test_axes_static_arguments_and_keywords():
    def f(power, x, shared, *, offset):
        return {"own": x**power + offset, "all": lax.psum(x, "i") * shared}

    mapped = pmap(
        f,
        "i",
        in_axes=(None, 1, None),
        out_axes={"own": -1, "all": None},
        static_broadcasted_argnums=0,
        axis_size=3,
        backend="cpu",
        global_arg_shapes=(None, (4,), None),
    )
    for power in (2, 2, 2, 3):
        result = mapped(power, X, 2.0, offset=X[0])
        assert_allclose(result["own"], X**power + X[0])
        assert_allclose(result["all"], 2 * X.sum(1))
        assert result["own"].sharding.spec == wengert.P(None, "i")


def test_devices_donation_and_lowering():
    devices, x = wengert.devices()[4:], jnp.array(X)
    mapped = pmap(jnp.negative, devices=devices, donate_argnums=0)
    result = mapped.lower(x).compile()(x)
    assert x.is_deleted() and isinstance(result, wengert.pxla.ShardedDeviceArray)
    assert [shard.device for shard in result.addressable_shards] == devices
    assert_array_equal(result, -X)


def test_nested():
    def f(x):
        count = lax.fori_loop(0, lax.axis_index("j"), lambda _, n: n + 1, 0)
        return lax.psum(x, "i"), lax.pmax(x, "j"), lax.psum(x, ("i", "j")) + count

    x = X.reshape(2, 2, 3)
    results = pmap(pmap(f, "j"), "i")(x)
    expected = x.sum(0), x.max(1, keepdims=True), x.sum((0, 1)) + np.arange(2)[:, None]
    for result, value in zip(results, expected):
        assert_allclose(result, np.broadcast_to(value, x.shape))


def recurrence(w, x):
    @wengert.checkpoint
    def step(carry, _):
        return jnp.tanh(lax.pmean(carry * w, "i") + x), carry.sum()

    carry, sums = lax.scan(step, x, length=3)
    return lax.cond(x[0] > 1, jnp.sin, jnp.cos, carry) * sums.sum()


def recurrence_on_numpy(w, x):
    carry, total = x, 0
    for _ in range(3):
        carry, total = np.tanh((carry * w).mean(0) + x), total + carry.sum(1, keepdims=True)
    return np.where(x[:, :1] > 1, np.sin(carry), np.cos(carry)) * total


@pytest.mark.parametrize("wrap", [lambda f: f, wengert.jit, wengert.checkpoint])
def test_gradient_through_pmap_of_loops_and_branches(wrap):
    mapped = wrap(pmap(recurrence, "i", in_axes=(None, 0)))
    value, (dw, dx) = wengert.value_and_grad(lambda *a: mapped(*a).sum(), (0, 1))(0.5, X)
    total = lambda w, shift: recurrence_on_numpy(w, X.astype(float) + shift * X[::-1]).sum()
    assert_allclose(value, total(0.5, 0), 1e-5)
    assert_allclose(dw, (total(0.5 + 1e-6, 0) - total(0.5 - 1e-6, 0)) / 2e-6, 1e-4)
    assert_allclose((dx * X[::-1]).sum(), (total(0.5, 1e-6) - total(0.5, -1e-6)) / 2e-6, 1e-4)


def test_vmap_on_both_sides_and_without_the_compiler():
    inner = wengert.vmap(lambda x: lax.psum(x, ("outer", "i", "inner")) + x, axis_name="inner")
    f, x = wengert.vmap(pmap(inner, "i"), 1, 1, "outer"), X.reshape(2, 2, 3)
    assert_allclose(f(x), x.sum() + x)
    with wengert.disable_jit():
        assert_allclose(f(x), x.sum() + x)


def test_loop_that_ends_by_a_collective():
    f = lambda x: lax.while_loop(lambda x: lax.psum(x, "i") < 100, lambda x: 2 * x, x)
    assert_array_equal(pmap(f, "i")(np.arange(4.0)), 32 * np.arange(4))


def test_keys_and_complex_numbers():
    def f(key, z):
        return wengert.random.key_data(lax.pshuffle(key, "i", [1, 0])), lax.psum(z, "i")

    keys = wengert.random.split(wengert.random.key(0))
    data, total = pmap(f, "i")(keys, np.array([1j, 2]))
    assert_array_equal(data, wengert.random.key_data(keys)[::-1])
    assert_array_equal(total, [2 + 1j] * 2)


@pytest.fixture
def two_threads():
    previous = config.num_threads.get_global()
    config.num_threads.set_global(2)
    yield
    config.num_threads.set_global(previous)


def test_devices_run_at_the_same_time_even_in_a_loop_with_collectives(two_threads):
    barrier = threading.Barrier(2, timeout=10)

    def wait(x):
        barrier.wait()
        return x

    step = lambda _, x: lax.psum(wengert.pure_callback(wait, x, x), "i") + lax.axis_index("i")
    assert_array_equal(pmap(lambda x: lax.fori_loop(0, 2, step, x), "i")(np.ones(2)), [5, 6])


def test_effects_happen_once_per_device_and_only_on_the_path_taken():
    seen = []
    note = lambda x: wengert.debug.callback(lambda v: seen.append(int(v)), x)

    def f(step):
        lax.cond(lax.axis_index("i") == 1, lambda: note(10 + lax.axis_index("i")), lambda: None)
        lax.cond(step == 1, lambda: note(lax.psum(step, "i")), lambda: None)

    mapped = pmap(f, "i")
    mapped(np.array([0, 0]))
    mapped(np.array([1, 1]))
    assert sorted(seen) == [2, 2, 11, 11]
    with pytest.raises(RuntimeError, match="took different paths"):
        mapped(np.array([0, 1]))


def test_exception_on_one_device_reaches_the_caller():
    def check(x):
        if x < 0:
            raise ValueError("a negative reading")
        return x

    mapped = pmap(lambda x: lax.psum(wengert.pure_callback(check, x, x), "i"), "i")
    with pytest.raises(Exception, match="a negative reading"):
        mapped(np.array([1.0, 1, -1, 1]))
    assert_array_equal(mapped(np.ones(4)), [4] * 4)


def test_one_trace_serves_every_pmap_of_a_function():
    traces = []
    f = lambda x: traces.append(x) or x + 1
    for _ in range(3):
        assert_array_equal(pmap(f)(X), X + 1)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: pmap(jnp.sin)(np.ones(9)), ValueError, "requires 9 logical devices, but only 8"),
        (lambda: pmap(pmap(jnp.sin))(X), ValueError, "requires 12 logical devices"),
        (lambda: pmap(lambda x: lax.psum(x, "j"), "i")(X), NameError, "unbound axis name: j"),
        (lambda: pmap(jnp.add)(X, X.T), ValueError, "inconsistent sizes"),
        (lambda: pmap(jnp.sin)(1.0), ValueError, "rank should be at least 1"),
        (lambda: pmap(jnp.sin, axis_size=2)(X), ValueError, "axis_size=2"),
        (lambda: pmap(jnp.sin, out_axes=2)(X), ValueError, "out of bounds"),
        (lambda: pmap(jnp.sin, devices=wengert.devices())(X), ValueError, "must equal the number"),
        (lambda: pmap(jnp.sin, backend="tpu"), RuntimeError, "Unknown backend"),
        (lambda: pmap(jnp.sin, global_arg_shapes=((6,),))(X), ValueError, "global_arg_shapes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_data_parallel_training_matches_one_device():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "data_parallel.py"))
    expected = example["train_on_one_device"](30)
    for train in ("train_with_pmap", "train_with_shard_map"):
        for name, value in example[train](30).items():
            assert_allclose(value, expected[name], atol=1e-5)
