import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import lax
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


def drawn_operation(rng, shape):
    """A function that keeps zeros, for arrays of this shape."""
    rank, pick = len(shape), lambda items: items[rng.integers(len(items))]
    axis, order = rng.integers(rank), rng.permutation(rank)
    bound = lambda: pick([None, *range(-3, 4)])
    index = tuple(slice(bound(), bound(), pick([1, 1, 2, -1, -2])) for _ in shape)
    places = rng.integers(-shape[axis], shape[axis], pick([(), (3,), (2, 2)]))
    factors = rng.integers(1, 4, [pick([1, n]) for n in shape]).astype(np.float32)
    merged = (*shape[:axis], -1, *shape[axis + 2 :])
    grown = (2, *(3 if n == 1 else n for n in shape))
    return pick(
        [
            lambda x: x[index],
            lambda x: x[(slice(None),) * axis + (jnp.asarray(places),)],
            lambda x: jnp.expand_dims(x, axis + 1),
            lambda x: jnp.expand_dims(x, axis),
            lambda x: jnp.squeeze(x),
            lambda x: x.reshape(merged),
            lambda x: x.reshape(shape[::-1]),
            lambda x: x.transpose(order),
            lambda x: x.sum(order[: axis + 1]),
            lambda x: x.mean(axis, keepdims=True) * x,
            lambda x: jnp.broadcast_to(x, grown),
            lambda x: jnp.concatenate([x, -jnp.flip(x, axis)], axis),
            lambda x: jnp.tanh(x + x) - abs(x) ** 2,
            lambda x: x * factors + x / factors,
            lambda x: jnp.tensordot(x, np.ones((shape[axis], 2), np.float32), ([axis], [0])),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_operations_match_dense_ones_in_every_layout(seed):
    rng = np.random.default_rng(seed)
    dense = matrix(*rng.integers(1, 5, rng.integers(1, 5)))
    start, end = sorted(rng.integers(0, dense.ndim + 1, 2))
    mat = BCOO.fromdense(dense, n_batch=start, n_dense=dense.ndim - end, nse=dense.size + 1)
    while isinstance(mat, BCOO) and mat.ndim and 0 < mat.data.size < 2000 and mat.size:
        operation = drawn_operation(rng, mat.shape)
        mat, dense = sparse.sparsify(operation)(mat), operation(jnp.asarray(dense))
        assert_allclose(sparse.todense(mat), dense, rtol=1e-4, atol=1e-4)
        if rng.random() < 0.3:
            break


LAYOUTS = [(n_batch, n_dense) for n_batch in range(4) for n_dense in range(4 - n_batch)]


@pytest.mark.parametrize("n_batch, n_dense", LAYOUTS)
def test_layouts_are_changed_and_kept(n_batch, n_dense):
    mat = BCOO.fromdense(A, n_batch=n_batch, n_dense=n_dense)
    for wanted in LAYOUTS:
        new = mat.update_layout(n_batch=wanted[0], n_dense=wanted[1], on_inefficient=None)
        assert (new.n_batch, new.n_dense) == wanted
        assert_array_equal(new.todense(), A)
    for new in [
        mat + mat,
        mat * mat,
        mat[:, ::-1],
        sparse.bcoo_concatenate([mat] * 2, dimension=1),
    ]:
        assert (new.n_batch, new.n_dense) == (n_batch, n_dense)


def test_a_wasteful_layout_and_filled_zeros_are_refused():
    mat = BCOO.fromdense(A)
    with pytest.raises(sparse.SparseEfficiencyError, match="mostly zeros"):
        mat.update_layout(n_batch=1)
    for function in [jnp.cos, lambda x: 1 / x, lambda x: x**0, lambda x: 2**x, lambda x: x**-1.0]:
        with pytest.raises(NotImplementedError, match="todense"):
            sparse.sparsify(function)(mat)
    assert_allclose(sparse.sparsify(lambda x: jnp.cos(sparse.todense(x)))(mat), np.cos(A), 1e-6)


def test_sparsify_goes_through_control_flow():
    def function(m, v):
        m, sums = lax.scan(lambda m, s: (m * s, (m @ v).sum()), m, jnp.arange(1.0, 4))
        m = lax.while_loop(lambda m: m.sum() > 10, lambda m: m / 2, m)
        return lax.cond(v[0] > 0, wengert.jit(jnp.sin), jnp.negative, m) @ v + sums.sum()

    v = np.arange(1, 5, dtype=np.float32)
    got = wengert.jit(sparse.sparsify(function))(BCOO.fromdense(A[0]), v)
    assert_allclose(got, function(A[0], v), 1e-5)


@pytest.mark.parametrize("kind", [sparse.CSR, sparse.CSC, sparse.COO, sparse.BCSR])
def test_other_formats(kind):
    dense = A[0] * [[1], [0], [1]]
    mat, exact = kind.fromdense(dense, nse=11), kind.fromdense(dense)
    theirs = getattr(scipy.sparse, kind.__name__[-3:].lower() + "_array")(dense)
    for name in vars(exact).keys() & {"data", "indices", "indptr", "row", "col"}:
        assert_array_equal(getattr(exact, name), getattr(theirs, name))
    assert_array_equal(mat.T.todense(), dense.T)
    assert_allclose(wengert.jit(lambda m: m @ A[1].T)(mat), dense @ A[1].T)
    assert_allclose(sparse.csr_matvec(mat, np.ones(3), transpose=True), dense.sum(0))
    identity = sparse.eye(3, 4, 1, sparse_format=kind.__name__.lower())
    assert type(identity) is kind and (identity.todense() == np.eye(3, 4, 1)).all()
    with pytest.raises(ValueError, match="Invalid"):
        kind(wengert.tree.leaves(mat), shape=(2, 2, 2, 2))


def test_batches_of_compressed_rows():
    mat = sparse.BCSR.fromdense(A, n_batch=1)
    assert_allclose(mat @ np.ones(4), A.sum(2))
    assert_array_equal(sparse.bcsr_extract(mat.indices, mat.indptr, A), mat.data)
    assert_array_equal(
        sparse.bcsr_concatenate([mat, mat], dimension=2).todense(), np.dstack([A, A])
    )


def test_sampled_product():
    left, right, places = matrix(2, 3, 5), matrix(5, 2, 4), BCOO.fromdense(A, n_batch=1)
    numbers = ((2,), (0,)), ((0,), (1,))
    data = sparse.bcoo_dot_general_sampled(left, right, places.indices, dimension_numbers=numbers)
    wanted = np.einsum("bik,kbj->bij", left, right) * (A != 0)
    assert_allclose(BCOO((data, places.indices), shape=A.shape).todense(), wanted)


def test_derivatives_have_the_entries_of_their_argument():
    mat, v, stored = BCOO.fromdense(A[0]), np.arange(4.0), A[0] != 0
    function = lambda v, m: (((m @ v) ** 2).sum(), "note")
    (_, note), (of_v, of_m) = sparse.value_and_grad(function, (0, 1), True)(v, mat)
    assert note == "note" and of_v.shape == v.shape
    assert_allclose(of_m.todense(), 2 * np.outer(A[0] @ v, v) * stored)
    for jacobian in [sparse.jacfwd, sparse.jacrev]:
        got = jacobian(lambda m: m @ v)(mat).todense()
        assert_allclose(got, np.eye(3)[:, :, None] * v * stored)


def test_random_arrays_are_those_of_jax():
    mat = sparse.random_bcoo(wengert.random.key(0), (2, 4, 5), nse=0.21, n_batch=1)
    assert mat.indices[:, :3].tolist() == [[[0, 0], [0, 3], [1, 4]], [[3, 1], [1, 2], [0, 4]]]
    assert_allclose(mat.data[0, :2], [0.8423141, 0.18237865])


def test_direct_solver_and_its_derivatives():
    dense, b = matrix(6, 6) + 9 * np.eye(6, dtype=np.float32), np.arange(6, dtype=np.float32)
    mat = sparse.CSR.fromdense(dense)
    ours = lambda data, b: (sparse.linalg.spsolve(data, mat.indices, mat.indptr, b) ** 2).sum()
    value, (of_data, of_b) = wengert.jit(wengert.value_and_grad(ours, (0, 1)))(mat.data, b)
    x = np.linalg.solve(dense, b)
    adjoint = np.linalg.solve(dense.T, 2 * x)
    assert_allclose(value, x @ x, 1e-5)
    assert_allclose(of_b, adjoint, 1e-4)
    assert_allclose(of_data, -np.outer(adjoint, x)[dense != 0], 1e-4)


def test_largest_eigenvalues():
    half, guess = matrix(60, 60), np.random.default_rng(0).normal(size=(60, 3))
    dense = half @ half.T
    values, vectors, steps = sparse.linalg.lobpcg_standard(BCOO.fromdense(dense), guess)
    assert_allclose(values, np.linalg.eigvalsh(dense)[:-4:-1], 1e-4)
    assert 0 < steps < 100 and np.abs(dense @ vectors / values - vectors).max() < 1e-3


def test_an_array_of_zeros_has_no_entries():
    mat = BCOO.fromdense(np.zeros((2, 3)))
    assert mat.nse == mat.sum_duplicates().nse == 0
    assert_array_equal(abs(mat[1:] * mat[:1]) @ np.ones(3), [0])


def test_buffers_that_batches_share_stay_shared():
    mat = BCOO(([[1.0, 2.0]], [[[2], [2]]]), shape=(2, 3)).sum_duplicates()
    assert mat.data.shape == (1, 1)
    assert_array_equal((mat * mat).todense(), [[0, 0, 9]] * 2)


def test_products_with_masks_stay_sparse():
    dense, mask = np.array([[0, 2], [3, 4]], np.float32), np.array([[True, False], [False, True]])
    of = sparse.BCOO.fromdense
    for product in of(dense) * mask, of(mask) * dense, of(mask) * of(dense):
        np.testing.assert_array_equal(product.todense(), dense * mask)
    np.testing.assert_array_equal((of(mask) * 2.0).todense(), 2.0 * mask)


def test_masks_remove_entries_that_are_not_finite():
    dense = np.array([[np.inf, 2], [np.nan, 4]], np.float32)
    mask, of = np.array([[False, True], [False, False]]), sparse.BCOO.fromdense
    stored = sparse.BCOO((jnp.array([False, True]), jnp.array([[0, 0], [0, 1]])), shape=(2, 2))
    chosen = sparse.sparsify(lambda x: jnp.where(mask, x, 0))(of(dense))
    padded = of(mask, nse=6) * of(dense)
    for product in of(dense) * mask, stored * dense, stored * of(dense), padded, chosen:
        assert product.dtype == np.float32
        np.testing.assert_array_equal(product.todense(), [[0, 2], [0, 0]])
