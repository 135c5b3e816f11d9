import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optable import floats, ints, row, table

import wengert.numpy as jnp


def method(name, *args, **kwargs):
    function, attribute = name.split(".")
    return row(name, getattr(getattr(np, function), attribute), *args, **kwargs)


MASK = np.array([True, False, True, True])
ROWS = [
    method("subtract.reduce", floats(3, 4), axis=1),
    method("subtract.reduce", floats(3, 4), axis=1, initial=1.0, where=MASK),
    method("logaddexp.reduce", floats(3, 4), axis=1, keepdims=True),
    method("bitwise_and.reduce", ints(3, 4), axis=1, where=MASK),
    method("logaddexp2.accumulate", floats(3, 4), axis=1),
    method("maximum.accumulate", floats(3, 4), axis=1),
    method("add.reduceat", floats(2, 6), np.array([0, 3, 2, 5]), axis=1).without("weak"),
    method("multiply.outer", floats(2, 3), floats(4)),
    row("frompyfunc", np.frompyfunc, ints(3, 4))
    .via(lambda f, x: f(lambda a, b: 2 * a - b, 2, 1).reduce(x, 1).astype("int32"))
    .without("edges"),
]
test_rows, test_sweep = table(jnp, ROWS)

BINARY = """add subtract multiply maximum minimum logaddexp logaddexp2 bitwise_and bitwise_or
    bitwise_xor logical_and logical_or logical_xor""".split()


@pytest.mark.parametrize("name", BINARY)
def test_reduce_and_identity(name):
    ours, theirs = getattr(jnp, name), getattr(np, name)
    x = np.random.default_rng(0).integers(-3, 4, (3, 4)).astype("f" if "exp" in name else "i")
    assert ours.identity == theirs.identity
    assert_allclose(ours.reduce(x), theirs.reduce(x), rtol=1e-6, atol=1e-6)
    assert pickle.loads(pickle.dumps(ours)) is ours


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "minimum", "bitwise_xor", "negative"]
)
def test_at_applies_once_for_each_occurrence(name):
    x, where = np.arange(6, dtype="i").reshape(2, 3), (np.array([0, 1, 0]), np.array([2, 1, 2]))
    values = [] if name == "negative" else [np.int32([3, -5, 1])]
    got = getattr(jnp, name).at(x, where, *values, inplace=False)
    getattr(np, name).at(x, where, *values)
    assert_array_equal(got, x)


def test_what_would_mutate_is_refused():
    x = jnp.ones(2)
    with pytest.raises(NotImplementedError, match="inplace=False"):
        jnp.add.at(x, 0, 1)
    with pytest.raises(NotImplementedError, match="out"):
        jnp.add(x, x, out=x)


@pytest.mark.parametrize("name", ["add", "bitwise_xor", "negative"])
def test_at_drops_positions_out_of_bounds(name):
    x, values = np.int32([[1, 2, 3], [4, 5, 6]]), [] if name == "negative" else [8]
    where = np.array([0, 1, 2, 0]), np.array([3, -2, 0, -9])
    got = getattr(jnp, name).at(x, where, *values, inplace=False)
    getattr(np, name).at(x, (1, -2), *values)
    assert_array_equal(got, x)
