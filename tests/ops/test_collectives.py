import numpy as np
import pytest
from collective_references import check_collectives

import wengert
from wengert import lax


def over_i(f, **options):
    return wengert.vmap(f, axis_name="i", **options)


@pytest.mark.parametrize("n", [1, 2, 4, 8])
def test_values_and_gradients(n):
    check_collectives(over_i, n)


def test_several_names_act_as_one_axis():
    def mapper(f):
        def run(*args):
            split = wengert.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), args)
            results = over_i(wengert.vmap(f, axis_name="j"))(*split)
            return wengert.tree.map(lambda x: x.reshape(8, *x.shape[2:]), results)

        return run

    check_collectives(mapper, 8, name=("i", "j"))


def test_another_vmap_passes_through():
    def mapper(f):
        def run(*args):
            doubled = wengert.tree.map(lambda x: np.stack([0 * x, x], 1), args)
            return wengert.tree.map(lambda x: x[:, 1], over_i(wengert.vmap(f))(*doubled))

        return run

    check_collectives(mapper, 4)


def test_constants_booleans_integers_and_unequal_groups():
    def f(x):
        assert lax.psum(1, "i") == lax.psum(np.int32(1), "i") == lax.axis_size("i") == 3
        groups = [[1], [0, 2]]
        return (
            lax.psum(x > 1, "i"),
            lax.pmean(x, "i"),
            lax.psum(np.ones(1), "i")[0],
            lax.psum(x, "i", axis_index_groups=groups),
            lax.pmean(x, "i", axis_index_groups=groups),
        )

    results = over_i(f)(np.array([1, 2, 6]))
    np.testing.assert_array_equal(results, [[2] * 3, [3] * 3, [3] * 3, [7, 2, 7], [3.5, 2, 3.5]])
    assert [x.dtype for x in results[:2]] == [np.int32, np.float32]


@pytest.mark.parametrize(
    "f, error, message",
    [
        (lambda x: lax.psum(x, "j"), NameError, "unbound axis name: j"),
        (lambda x: lax.axis_index("j"), NameError, "unbound axis name: j"),
        (lambda x: lax.psum(x, "i", axis_index_groups=[[0], [0]]), ValueError, "exactly once"),
        (lambda x: lax.ppermute(x, "i", [(0, 1), (1, 1)]), ValueError, "must be unique"),
        (lambda x: lax.pshuffle(x, "i", [0, 0]), ValueError, "permutation"),
        (lambda x: lax.all_to_all(x, "i", 0, 0), ValueError, "must be equal to"),
        (lambda x: lax.psum_scatter(x, "i", tiled=True), ValueError, "must be divisible by"),
    ],
)
def test_errors(f, error, message):
    with pytest.raises(error, match=message):
        over_i(f)(np.ones((2, 3)))
