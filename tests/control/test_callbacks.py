import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert as jax
import wengert.numpy as jnp
from wengert import lax
from wengert.errors import JaxRuntimeError
from wengert.experimental import io_callback

SCALAR = jax.ShapeDtypeStruct((), np.float32)
XS = np.float32([1, 2, 3])
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@both_ways
def test_pure_callback_takes_and_gives_pytrees(wrap):
    def host(pair, *, scale, label):
        assert isinstance(scale, jax.Array) and label == "text"
        return {"sum": np.sum(pair[0]) * scale, "sine": np.sin(np.float64(pair[1]))}

    types = {"sum": SCALAR, "sine": SCALAR}
    got = wrap(lambda x: jax.pure_callback(host, types, (x, x[0]), scale=2.0, label="text"))(XS)
    assert_allclose([got["sum"], got["sine"]], [12, np.sin(1)], rtol=1e-6)


@both_ways
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        ("sequential", [((2,), ())] * 3),
        ("sequential_unrolled", [((2,), ())] * 3),
        ("expand_dims", [((3, 2), (1,))]),
        ("broadcast_all", [((3, 2), (3,))]),
        ("legacy_vectorized", [((3, 2), ())]),
    ],
)
def test_vmap_methods(wrap, method, shapes):
    seen, columns = [], np.float32([[1, 2, 3], [4, 5, 6]])

    def host(x, y):
        seen.append((x.shape, y.shape))
        return np.asarray(x).sum(-1) + y

    f = lambda x: jax.pure_callback(host, SCALAR, x, 10.0, vmap_method=method)
    assert_array_equal(wrap(jax.vmap(f, 1))(columns), [15, 17, 19])
    assert seen == shapes


def test_nested_and_empty_batches():
    f = lambda x: jax.pure_callback(np.square, SCALAR, x, vmap_method="sequential")
    assert_array_equal(jax.vmap(jax.vmap(f), 1)(np.float32([[1, 2], [3, 4]])), [[1, 9], [4, 16]])
    assert jax.vmap(f)(jnp.zeros(0)).shape == (0,)


@both_ways
def test_a_custom_rule_differentiates_a_callback(wrap):
    host = lambda f, x: jax.pure_callback(f, SCALAR, x, vmap_method="expand_dims")
    sine = jax.custom_jvp(lambda x: host(np.sin, x))
    sine.defjvps(lambda t, _, x: t * host(np.cos, x))
    assert_allclose(wrap(jax.vmap(jax.grad(jax.checkpoint(sine))))(XS), np.cos(XS), rtol=1e-6)


def test_only_an_unused_pure_callback_is_dropped():
    calls = []

    def host(name):
        return lambda x: calls.append(name) or x

    def f(x):
        jax.pure_callback(host("pure"), SCALAR, x)
        io_callback(host("io"), SCALAR, x)
        return x

    jax.jit(f)(1.0)
    jax.effects_barrier()
    assert calls == ["io"]


@both_ways
def test_effects_run_in_program_order(wrap):
    log = []
    note = lambda x: io_callback(lambda v: log.append(int(v)), None, x, ordered=True)

    def f(n):
        note(-1)
        lax.fori_loop(0, n, lambda i, _: lax.cond(i != 1, note, lambda _: None, i), None)
        lax.map(note, jnp.arange(7, 9))

    wrap(f)(3)
    assert log == [-1, 0, 2, 7, 8]


@both_ways
def test_an_exception_reaches_the_caller_only_from_the_branch_that_runs(wrap):
    def fail(x):
        raise KeyError(f"bad {float(x)}")

    f = wrap(lambda x: lax.cond(x < 0, lambda: jax.pure_callback(fail, SCALAR, x), lambda: x))
    with pytest.raises(JaxRuntimeError, match="KeyError: 'bad -1.0'") as caught:
        f(jnp.float32(-1))
    assert isinstance(caught.value.__cause__, KeyError)
    assert f(jnp.float32(2)) == 2


def test_a_callback_may_call_compiled_code_and_take_keys():
    host = lambda key, x: jax.jit(jnp.sum)(x) + jax.random.key_data(key)[1]
    f = jax.jit(lambda key, x: jax.pure_callback(host, SCALAR, key, x))
    assert f(jax.random.key(4), XS) == 10


@both_ways
@pytest.mark.parametrize(
    ("host", "message"),
    [
        (lambda x: 1, "Incorrect output dtype"),
        (lambda x: np.ones(2, np.float32), "Incorrect output shape"),
        (lambda x: (x, x), "Mismatched number of outputs"),
    ],
)
def test_wrong_results_are_refused(wrap, host, message):
    with pytest.raises(JaxRuntimeError, match=message):
        wrap(lambda x: jax.pure_callback(host, SCALAR, x))(1.0)


def test_misuse_is_explained():
    pure = lambda x, **options: jax.pure_callback(np.sin, SCALAR, x, **options)
    with pytest.raises(NotImplementedError, match="vmap_method"):
        jax.vmap(pure)(XS)
    with pytest.raises(ValueError, match="vmap_method"):
        pure(1.0, vmap_method="parallel")
    with pytest.raises(ValueError, match="do not support JVP"):
        jax.grad(pure)(1.0)
    with pytest.raises(ValueError, match="ordered"):
        jax.vmap(lambda x: io_callback(np.sin, SCALAR, x, ordered=True))(XS)
    with pytest.raises(ValueError, match="64-bit"):
        jax.pure_callback(np.sin, np.float64(0), 1.0)
    with pytest.raises(TypeError, match="shape and a dtype"):
        jax.pure_callback(np.sin, 1.0, 1.0)
