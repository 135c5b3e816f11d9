import itertools
import operator

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert.flatten_util import ravel_pytree

OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_in_both_orders(name):
    apply, x = getattr(operator, name), np.int32([1, 2, 4])
    for other in (2, np.int32(2), x[::-1], x[:, None]):
        for left, right in ((jnp.asarray(x), other), (other, jnp.asarray(x))):
            got = apply(left, right)
            assert isinstance(got, wengert.Array)
            assert_array_equal(got, apply(np.asarray(left), np.asarray(right)))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_short_path_promotes_as_jax_does():
    makers = [lambda xp, v=v: v for v in (True, 2, 2.5, 1j, 10**6, np.float16(2))]
    makers += [lambda xp, v=v: xp.asarray(v) for v in (2, 2.5)]
    makers += [
        lambda xp, t=t: xp.ones(2, t) for t in ("bool", "uint8", "int32", "float16", "complex64")
    ]
    pairs = list(itertools.product(makers, repeat=2))

    def types(library):
        xp = library.numpy
        results = library.eval_shape(lambda: [xp.multiply(a(xp), b(xp)) for a, b in pairs])
        return [(x.dtype, x.weak_type and x.dtype != bool) for x in results]

    assert types(wengert) == types(jax)


def test_python_floats_are_rounded_once():
    with wengert.enable_x64(True):
        assert (jnp.ones(1) * 0.1).item() == 0.1
    assert jnp.ones((), jnp.float16) * 1e6 == np.inf


def test_containers_are_not_operands():
    x = jnp.ones(2)
    for attempt in (lambda: x + [1, 2], lambda: (1, 2) * x, lambda: x == [1], lambda: jnp.sin([1])):
        with pytest.raises(TypeError, match="jnp.array"):
            attempt()
    assert operator.eq(x, None) is False


def test_other_types_get_their_turn():
    class Wrapper:
        def __jax_array__(self):
            return jnp.ones(2)

    class Reflecting:
        def __rmul__(self, other):
            return "reflected"

    assert_array_equal(jnp.ones(2) + Wrapper(), [2, 2])
    assert jnp.sum(Wrapper()) == 2
    assert jnp.ones(2) * Reflecting() == "reflected"


def test_rank_promotion_flag():
    matrix, vector = jnp.ones((2, 3)), jnp.ones(3)
    with wengert.numpy_rank_promotion("raise"):
        assert (matrix + 1 + vector[None]).shape == (2, 3)
        with pytest.raises(ValueError, match="rank_promotion"):
            matrix + vector
    with wengert.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="rank promotion"):
        matrix * vector


def test_keys_compare_but_have_no_arithmetic():
    keys = wengert.random.split(wengert.random.key(0))
    assert_array_equal(keys == keys[0], [True, False])
    assert jnp.array_equal(jnp.array([keys[0], keys[1]]), jnp.stack(list(keys)))
    for attempt in (lambda: keys + 1, lambda: keys * keys, lambda: -keys, lambda: jnp.sin(keys)):
        with pytest.raises(TypeError):
            attempt()


def test_arrays_are_immutable():
    x = y = jnp.zeros(2)
    with pytest.raises(TypeError, match=r"\.at\["):
        x[0] = 1
    y += 1
    assert_array_equal(x, [0, 0])


def test_python_protocols():
    x = jnp.arange(3)
    assert [int(i) for i in reversed(x)] == [2, 1, 0]
    assert 2 in x and 3 not in x
    assert round(jnp.float32(2.5)).dtype == jnp.int32
    assert wengert.jit(lambda x: sum(x))(x) == 3
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0])
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.T.reshape(2, -1).transpose(1, 0).flatten(),
        lambda x: x.mT.swapaxes(0, 1).repeat(2, 0).cumsum(1).clip(1, 7),
        lambda x: x.take(np.array([2, 0]), 1).dot(x).diagonal().argsort(),
        lambda x: x.compress(np.array([False, True]), 0).squeeze().nonzero()[0],
        lambda x: x.byteswap(),
        lambda x: x.view("uint8"),
        lambda x: x.astype("int16").T.copy().view("float32"),
        lambda x: x.astype("float32").ravel().view("complex64").view("int32"),
        lambda x: (x > 2).view("int8"),
    ],
)
def test_methods(call):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_array_equal(call(jnp.asarray(x)), call(x))


def test_discarding_imaginary_parts_warns():
    with pytest.warns(jnp.ComplexWarning):
        assert jnp.array(1 + 2j).astype(float) == 1
    assert jnp.array(2j).astype(bool)


def test_array_api_namespace():
    assert jnp.ones(1).__array_namespace__() is jnp
    info = jnp.__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == jnp.float32
    assert set(info.dtypes(kind="signed integer")) == {"int8", "int16", "int32"}


def test_ravel_pytree_restores_shapes_and_dtypes():
    tree = {"b": jnp.ones((2, 1), jnp.int8), "a": (0.5, jnp.zeros(0))}
    flat, unravel = ravel_pytree(tree)
    assert_array_equal(flat, np.float32([0.5, 1, 1]), strict=True)
    assert_array_equal(unravel(flat * 2)["b"], np.int8([[2], [2]]), strict=True)
    assert unravel == ravel_pytree(tree)[1]
    with pytest.raises(TypeError, match="dtype"):
        unravel(jnp.ones(3, int))
    with pytest.raises(ValueError, match="3 elements"):
        unravel(jnp.ones(4))


def test_superseded_names():
    x = jnp.array([[2.5, -1.5], [1.0, 4.0]])
    assert jnp.product(jnp.reshape(x, newshape=4)) == -15
    assert_array_equal(jnp.fix(jnp.msort(x)), [[1, -1], [2, 4]])
    assert_array_equal(jnp.in1d(x, jnp.array([1.0])), [False, False, True, False])
    assert "product" not in dir(jnp)
