import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from optable import assert_complete, complexes, custom, floats, ints, row, table
from structured_matrices import adjoint, definite, dominant, general, hermitian_part

import wengert
import wengert.numpy as jnp
from wengert.scipy import linalg


def same(name, *args, **kwargs):
    return row(name, getattr(scipy.linalg, name), *args, **kwargs)


def of_hermitian(f, a, *rest, **options):
    return f(hermitian_part(a), *rest, **options)


def eigen_terms(f, *args, **options):
    values, vectors = f(*(hermitian_part(x) if x.ndim == 2 else x for x in args), **options)
    return values, (vectors * values**2) @ adjoint(vectors)


def recomposed(f, *args, **options):
    t, z = f(*args, **options)
    return z @ t @ adjoint(z), t[1:, 0]


PIVOTS = np.int32([2, 1, 2])
SCHUR_FORM = custom(
    lambda rng: scipy.linalg.schur(np.eye(5, k=1) - np.eye(5, k=-1) + rng.random((5, 5)) / 3)[0]
)
ROWS = [
    same("block_diag", floats(2, 3), floats(2), floats(1, 1)).without("empty"),
    same("cho_factor", definite(3, 3), lower=True).via(
        lambda f, a, lower: f(hermitian_part(a), lower)[0][2]
    ),
    same("cho_solve", (dominant(3, 3, complex=True), False), complexes(3)),
    same("cho_solve", (dominant(3, 3), True), floats(2, 3, 4, low=-1)),
    same("cholesky", definite(3, 3, complex=True)).via(of_hermitian),
    same("circulant", floats(2, 4)).without("scalar"),
    same("companion", floats(4, low=1)),
    *(
        same("convolution_matrix", floats(m), n, mode)
        for m, n, mode in ((3, 4, "full"), (4, 6, "same"), (5, 2, "same"), (2, 4, "valid"))
    ),
    same("det", general(3, 3)),
    same("dft", 5, "sqrtn"),
    same("eigh", definite(3, 3)).via(eigen_terms),
    *(
        same("eigh", definite(3, 3, complex=True), definite(3, 3), type=k)
        .via(eigen_terms)
        .within(1e-4)
        .without("dtypes")
        for k in (1, 3)
    ),
    same("eigh_tridiagonal", floats(5, low=-1), floats(4, low=1)).via(eigen_terms).without("edges"),
    same(
        "eigh_tridiagonal",
        floats(5, low=-1),
        floats(4, low=1),
        eigvals_only=True,
        select="i",
        select_range=(1, 2),
    ).without("edges"),
    same("expm", floats(2, 3, 3, low=-3, high=3)).within(1e-4).without("edges"),
    same("expm", general(3, 3, complex=True)),
    same("expm_frechet", general(3, 3), general(3, 3)).without("second"),
    same("fiedler", ints(4)).without("edges"),
    *(same("fiedler_companion", floats(n, low=1)).without("edges") for n in (2, 3, 6, 7)),
    same("funm", dominant(4, 4), lambda x: 1 / x).without("grad"),
    same("hadamard", 8),
    same("hankel", floats(3), floats(4)).without("edges"),
    same("hankel", floats(3)).without("edges"),
    same("helmert", 4),
    same("helmert", 3, full=True),
    same("hessenberg", general(4, 4, complex=True), calc_q=True),
    same("hilbert", 4),
    same("inv", general(3, 3)),
    same("invhilbert", 5),
    *(
        same(name, 5, kind).without("dtypes")
        for name in ("pascal", "invpascal")
        for kind in ("symmetric", "upper")
    ),
    same("leslie", floats(4), floats(3)),
    same("lu", general(4, 3)),
    same("lu", general(5, 6), permute_l=True),
    same("lu_factor", general(3, 3)),
    *(
        same("lu_solve", (dominant(3, 3, complex=True), PIVOTS), complexes(3, 2), trans)
        for trans in (0, 1, 2)
    ),
    same("polar", general(4, 3, complex=True)),
    same("polar", general(2, 3), "left"),
    same("qr", general(4, 3), mode="r", pivoting=True),
    same("qr", general(4, 3), mode="economic"),
    same("qr_multiply", general(4, 3), floats(3, low=-1), "left"),
    same("qr_multiply", general(4, 3, complex=True), complexes(2, 4), conjugate=True),
    same("rsf2csf", SCHUR_FORM, general(5, 5)).without("grad"),
    same("schur", general(3, 3), "complex").via(recomposed).without("grad"),
    same("solve", general(3, 3), floats(3, low=-1)),
    same("solve", definite(3, 3, complex=True), complexes(3, 2), assume_a="pos").via(of_hermitian),
    same("solve_sylvester", dominant(3, 3), dominant(2, 2), floats(3, 2, low=-1)),
    row(
        "solve_sylvester",
        lambda *args, method: scipy.linalg.solve_sylvester(*args),
        dominant(2, 2, complex=True),
        dominant(3, 3, complex=True),
        complexes(2, 3),
        method="eigen",
    ),
    same("solve_triangular", dominant(3, 3, complex=True), complexes(3), "C", True),
    same("sqrtm", dominant(4, 4)),
    same("svd", general(3, 4, complex=True), compute_uv=False, lapack_driver="gesvd"),
    same("toeplitz", floats(3), floats(4)).without("edges"),
    same("toeplitz", complexes(2, 3)).without("edges"),
]
# JAX's results for weakly typed, integer or half-precision arguments follow no rule in these.
IRREGULAR = """block_diag convolution_matrix eigh_tridiagonal fiedler_companion hankel polar
    qr_multiply rsf2csf solve_sylvester toeplitz""".split()
ROWS = [r.without("other_dtypes") if r.name in IRREGULAR else r for r in ROWS]
test_rows, test_sweep = table(linalg, ROWS)


def test_every_function_has_a_row():
    assert_complete(linalg, ROWS, exempt="logm")


def test_derivatives_at_the_identity():
    change = np.float32([[1, 2], [5, 3]])
    derivative = lambda f: wengert.jvp(f, (jnp.eye(2),), (jnp.asarray(change),))[1]
    assert_allclose(derivative(linalg.sqrtm), change / 2, atol=1e-6)
    assert_allclose(derivative(linalg.polar)[0], (change - change.T) / 2, atol=1e-6)
    assert_allclose(derivative(lambda a: linalg.expm(a - jnp.eye(2))), change, atol=1e-6)


def test_functions_of_singular_and_defective_matrices():
    assert_allclose(linalg.sqrtm(np.diag(np.float32([0, 0, 4]))), np.diag([0, 0, 2]))
    assert_allclose(linalg.sqrtm(np.float32([[4, 1], [0, 4]])), [[2, 0.25], [0, 2]])
    assert np.isnan(linalg.sqrtm(jnp.eye(2, k=1))).any()
    assert np.isnan(linalg.funm(jnp.eye(2, k=1), jnp.exp)).any()
    assert_allclose(linalg.funm(jnp.eye(2), jnp.exp), np.e * np.eye(2), rtol=1e-6)
    assert np.isnan(linalg.solve_sylvester(jnp.eye(2), -jnp.eye(2), jnp.eye(2))).all()


def test_expm_is_nan_beyond_its_squarings():
    assert np.isnan(linalg.expm(-100 * jnp.eye(2), max_squarings=2)).all()
    assert_allclose(linalg.expm(-20 * jnp.eye(2), max_squarings=2), np.exp(-20) * np.eye(2), 1e-4)


def test_complex_tridiagonal_eigenvectors():
    d, e = np.float32([1, 2, 3]), np.complex64([1j, 2 - 1j])
    values, vectors = linalg.eigh_tridiagonal(d, e)
    dense = np.diag(d) + np.diag(e, 1) + np.diag(e.conj(), -1)
    assert_allclose((vectors * values) @ adjoint(vectors), dense, atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.solve_triangular(a, jnp.ones(3)),
        lambda a: linalg.solve_triangular(a, a, trans=3),
        lambda a: linalg.solve(a, a, assume_a="banded"),
        lambda a: linalg.expm(a[:1]),
        lambda a: linalg.hadamard(3),
        lambda a: linalg.solve_sylvester(a, a, a[:1]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call(jnp.eye(2))
