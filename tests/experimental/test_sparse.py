import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import wengert
from wengert.experimental import sparse
from wengert.experimental.sparse import BCOO


def matrix(*shape):
    rng = np.random.default_rng(shape)
    return (rng.integers(1, 5, shape) * (rng.random(shape) < 0.4)).astype(np.float32)


A = matrix(2, 3, 4)
OPERATIONS = [
    lambda a: a @ matrix(4),
    lambda a: a @ matrix(4, 5),
    lambda a: a @ matrix(2, 4, 5),
    lambda a: matrix(5, 3) @ a,
    lambda a: matrix(3) @ a,
    lambda a: a @ a.transpose((0, 2, 1)),
    lambda a: a.T,
    lambda a: a.reshape(-1, 6),
    lambda a: a.sum(),
    lambda a: a.sum((0, -1), keepdims=True),
    lambda a: a * a - 2 * a,
    lambda a: a * matrix(1, 3, 4) / 2,
    lambda a: A - a,
    lambda a: (a / 2 + a / 2).astype(np.int32),
]


@pytest.mark.parametrize("n_batch, n_dense", [(0, 0), (1, 0), (1, 1), (2, 1)])
def test_operations_match_numpy(n_batch, n_dense):
    mat = BCOO.fromdense(A, n_batch=n_batch, n_dense=n_dense)
    padded = BCOO.fromdense(A, n_batch=n_batch, n_dense=n_dense, nse=mat.nse + 2)
    assert_array_equal(mat.todense(), A)
    for operation in OPERATIONS:
        assert_allclose(sparse.todense(operation(padded)), operation(A))


def test_duplicates_and_padding():
    mat = BCOO(([1.0, 2, np.nan, 3, 0], [[1, 2], [0, 1], [2, 3], [1, 2], [0, 0]]), shape=(2, 3))
    assert_array_equal(mat.todense(), [[0, 2, 0], [0, 0, 4]])
    assert_array_equal(mat @ np.ones(3), [2, 4])
    merged = mat.sum_duplicates()
    assert (merged.data.tolist(), merged.indices.tolist()) == ([2, 4], [[0, 1], [1, 2]])
    assert BCOO.fromdense(np.eye(2), nse=3).indices.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert_array_equal(sparse.eye(3, 4, -1).todense(), np.eye(3, 4, -1))
    assert_array_equal(sparse.empty((2, 3)) @ np.ones(3), [0, 0])


def test_transformations():
    mat, x = BCOO.from_scipy_sparse(scipy.sparse.csr_array(A[0])), np.arange(4.0)
    gradient = wengert.jit(wengert.grad(lambda x, m: (m @ x).sum()))(x, mat)
    assert_allclose(gradient, A[0].sum(0))
    of_data = wengert.grad(lambda d: (BCOO((d, mat.indices), shape=mat.shape) @ x).sum())
    assert_allclose(of_data(mat.data), x[A[0].nonzero()[1]])
    stack = wengert.vmap(lambda a: BCOO.fromdense(a, nse=12))(A)
    assert (stack.shape, stack.n_batch) == (A.shape, 1)
    assert_allclose(wengert.vmap(lambda m: m @ x)(stack), A @ x)


def test_bad_input():
    with pytest.raises(ValueError, match="Invalid BCOO"):
        BCOO((np.ones(2), np.zeros((3, 2), int)), shape=(2, 2))
    with pytest.raises(wengert.errors.ConcretizationTypeError, match="give `nse`"):
        wengert.jit(BCOO.fromdense)(A)
    with pytest.raises((TypeError, ValueError), match="contracting"):
        BCOO.fromdense(A) @ np.ones(3)


@pytest.mark.parametrize("shape, layout", [((200, 2), {"n_batch": 1}), ((2, 200), {"n_dense": 1})])
def test_narrow_indices_do_not_limit_the_other_axes(shape, layout):
    dense = matrix(*shape)
    mat = BCOO.fromdense(dense, index_dtype=np.int8, **layout)
    assert_array_equal(mat.todense(), dense)
    assert_array_equal(mat.T.todense(), dense.T)


@pytest.mark.parametrize(
    "operation",
    [
        lambda new: new(np.int8([100, 0, 100])).sum(),
        lambda new: np.float32([5, 5]) - new(np.uint8([1, 2])),
        lambda new: new(np.float32([5, 5])) - np.uint8([1, 2]),
        lambda new: new(np.float32([5, 0])) - new(np.uint8([1, 2])),
        lambda new: new(np.float16([1e-3, 0])) / np.float16(1e-5),
        lambda new: new(np.float16([1e-3, 0])) / np.float16([1e-5, 2]),
    ],
)
def test_narrow_values_overflow_no_sooner_than_dense_ones(operation):
    got = operation(lambda x: BCOO.fromdense(x, nse=3))
    assert_allclose(sparse.todense(got), operation(np.asarray), rtol=1e-3)
