"""The factorisations and solvers of `scipy.linalg`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import wengert.numpy as jnp
from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy import factorisations as numpy_linalg
from wengert._impl.numpy.factorisations import inexact, matrices, square
from wengert._impl.numpy.promotion import NDArray, broadcast_shape, ensure_array
from wengert._impl.ops.linalg import (
    banded,
    eigen,
    householder,
    lu as elimination,
    svd as singular,
    triangular,
)
from wengert._impl.ops.linalg.lapack import INT
from wengert._impl.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    as_vector,
    cast,
    conj,
    hermitian_part,
    identity,
    inner,
    is_complex,
    matmul,
    order_of,
    padded,
    positions,
    real,
    tril,
    triu,
    where,
    with_batch,
)
from wengert.lax._polar import qdwh, unitary_factor


def _solve_stacked(name: str, solver: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply a solver for matrices with equal batch axes. `b` may be a stack of vectors."""
    a, b = inexact(name, a, b)
    n = order_of(name, a)
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1] == n)
    columns = as_column(b) if is_vector else b
    if columns.ndim < 2 or columns.shape[-2] != n:
        raise ValueError(f"Incompatible shapes for arguments to {name}: {a.shape} and {b.shape}.")
    batch = broadcast_shape(a.shape[:-2], columns.shape[:-2])
    if a.ndim == 2 and batch:
        side_by_side = jnp.moveaxis(columns, -2, 0)
        x = solver(a, side_by_side.reshape(n, columns.size // max(n, 1)))
        return jnp.moveaxis(x.reshape(side_by_side.shape), 0, -2)
    x = solver(with_batch(a, batch), with_batch(columns, batch))
    return as_vector(x) if is_vector else x


def _operation(trans: int | str) -> tuple[bool, bool]:
    """Whether `trans` asks for transposition, and whether for conjugation."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"Invalid 'trans' value {trans}: use 0, 1, 2, 'N', 'T' or 'C'.")
    return trans not in (0, "N"), trans in (2, "C")


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> NDArray:
    """The upper, or `lower`, Cholesky factor, from the same triangle of `a`."""
    a = square("cholesky", a)
    factor = triangular.cholesky(a if lower else adjoint(a), symmetrize_input=False)
    return factor if lower else adjoint(factor)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[NDArray, bool]:
    """The Cholesky factor and `lower`, for `cho_solve`."""
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> NDArray:
    """Solve `a @ x = b`, given `cho_factor(a)`."""
    factor, lower = c_and_lower
    return _solve_stacked(
        "cho_solve", lambda c, b: triangular.cholesky_solve(c, b, lower), factor, b
    )


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> NDArray:
    """Solve `a @ x = b`, reading one triangle of `a`, which `trans` may transpose or conjugate."""
    transpose, conjugate = _operation(trans)

    def solver(a: Any, b: Any) -> Any:
        return triangular.triangular_solve(
            a,
            b,
            left_side=True,
            lower=lower,
            transpose_a=transpose,
            conjugate_a=conjugate,
            unit_diagonal=unit_diagonal,
        )

    return _solve_stacked("solve_triangular", solver, a, b)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
    *,
    sym_pos: bool = False,
) -> NDArray:
    """Solve `a @ x = b`. If `a` is "pos", its upper or `lower` triangle is factored by Cholesky."""
    if assume_a not in ("gen", "sym", "her", "pos"):
        raise ValueError(f"Expected assume_a to be 'gen', 'sym', 'her' or 'pos'; got {assume_a!r}")
    a, b = inexact("solve", a, b)
    triangle = ("L" if lower else "U") if sym_pos or assume_a == "pos" else None
    if triangle and b.ndim == a.ndim - 1 > 1 and b.shape[-1] == a.shape[-1]:
        return as_vector(numpy_linalg.solve_general(a, as_column(b), triangle))
    return numpy_linalg.solve_general(a, b, triangle)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> NDArray:
    """The determinant."""
    return numpy_linalg.det(a)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> NDArray:
    """The inverse."""
    return numpy_linalg.inv(a)


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[NDArray, NDArray]:
    """Both LU factors in one matrix, and the pivots, for `lu_solve`."""
    return elimination.lu(matrices("lu_factor", a))[:2]


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> NDArray:
    """Solve `a @ x = b`, given `lu_factor(a)`. `trans` 1 transposes `a`, and 2 conjugates too."""
    factors, pivots = lu_and_piv
    transpose, conjugate = _operation(trans)

    def solver(factors: Any, b: Any) -> Any:
        swaps = cast(ensure_array("lu_solve", pivots), INT)
        permutation = elimination.lu_pivots_to_permutation(swaps, factors.shape[-1])
        permutation = with_batch(permutation, factors.shape[:-2], 1)
        return elimination.lu_solve(
            conj(factors) if conjugate else factors, permutation, b, transpose
        )

    return _solve_stacked("lu_solve", solver, factors, b)


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[NDArray, ...]:
    """Factor `a = p @ l @ u`. Returns (p, l, u), or with `permute_l` (p @ l, u)."""
    factors, _, permutation = elimination.lu(matrices("lu", a))
    k = min(factors.shape[-2:])
    lower, upper = tril(factors[..., :k], -1), triu(factors[..., :k, :])
    lower = lower + identity(lower.shape, lower.dtype)
    if permute_l:
        return elimination.permute_rows(lower, permutation, inverse=True), upper
    matrix = cast(positions(factors.shape, -2) == as_row(permutation), lower.dtype)
    return real(matrix), lower, upper


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[NDArray, ...]:
    """The QR factors, "full", "economic" or only "r", then with `pivoting` the column order."""
    if mode not in ("full", "economic", "r"):
        raise ValueError(f"Unsupported QR decomposition mode '{mode}'")
    factors = householder.qr(matrices("qr", a), pivoting=pivoting, full_matrices=mode != "economic")
    return factors[1:] if mode == "r" else factors


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[NDArray, ...]:
    """`c @ q`, or in mode "left" `q @ c`, and then the rest of the economic QR factorisation."""
    if mode not in ("left", "right"):
        raise ValueError(f"mode must be 'left' or 'right', got {mode!r}")
    a, c = inexact("qr_multiply", a, c)
    q, *rest = qr(a, mode="economic", pivoting=pivoting)
    q = conj(q) if conjugate else q
    left, right = (q, c) if mode == "left" else (c, q)
    if c.ndim == 0 or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(
            f"Array shapes {a.shape} and {c.shape} are not compatible in mode {mode!r}."
        )
    return left @ right, *rest


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """The singular value decomposition (u, s, vh), or without `compute_uv` only s."""
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"lapack_driver must be 'gesdd' or 'gesvd', got {lapack_driver!r}")
    algorithm = singular.SvdAlgorithm.QR if lapack_driver == "gesvd" else None
    return singular.svd(
        matrices("svd", a), full_matrices=full_matrices, compute_uv=compute_uv, algorithm=algorithm
    )


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The eigenvalues and eigenvectors of the Hermitian part of `a`.

    With a positive definite `b`, they solve `a v = w b v`, or for `type` 2 and 3 `a b v = w v` and
    `b a v = w v`. `eigvals` gives the first and the last index that is wanted.
    """
    if type not in (1, 2, 3):
        raise ValueError(f"type must be 1, 2 or 3, got {type}.")
    a = square("eigh", a)
    chosen = eigen.index_range(
        None if eigvals is None else (eigvals[0], eigvals[1] + 1), a.shape[-1]
    )
    if b is not None:
        a, b = jnp.broadcast_arrays(*inexact("eigh", a, square("eigh", b)))
        factor = triangular.cholesky(b)
        whiten = lambda x: solve_triangular(factor, x, lower=True)
        a = whiten(adjoint(whiten(a))) if type == 1 else inner(factor, matmul(a, factor))
    if eigvals_only:
        return eigen.eigvalsh(a, lower=lower)[..., chosen]
    vectors, values = (x[..., chosen] for x in eigen.eigh(a, lower=lower))
    if b is not None:
        vectors = (
            matmul(factor, vectors) if type == 3 else solve_triangular(factor, vectors, "C", True)
        )
    return values, vectors


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Sequence[int] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """The eigenvalues and eigenvectors of the Hermitian matrix with diagonal `d` and `e` above it.

    With `select="i"`, `select_range` gives the first and the last index that is wanted. `tol` and
    `key` are hints: the results always have full accuracy, and need no random numbers.
    """
    d, e = inexact("eigh_tridiagonal", jnp.asarray(d), jnp.asarray(e))
    if d.ndim == 0 or e.shape != (*d.shape[:-1], d.shape[-1] - 1):
        raise ValueError(
            f"d must have one more element than e, got shapes {d.shape} and {e.shape}."
        )
    if select == "v":
        raise NotImplementedError("select='v' is not supported: the result's shape would vary.")
    if select not in ("a", "i") or (select == "i" and select_range is None):
        raise ValueError(f"select must be 'a', or 'i' with a select_range; got {select!r}.")
    subset = (
        (select_range[0], select_range[1] + 1)
        if select == "i" and select_range is not None
        else None
    )
    chosen = eigen.index_range(subset, d.shape[-1])
    sizes = abs(e) if is_complex(e) else e
    values, *vectors = banded.eigh_tridiagonal_p.bind(
        real(d), sizes, compute_vectors=not eigvals_only
    )
    if eigvals_only:
        return values[..., chosen]
    if is_complex(e):
        phases = jnp.cumprod(where(e == 0, 1, jnp.sign(conj(e))), -1)
        phases = where(positions(d.shape, -1) == 0, 1, padded(phases, (1, 0)))
        vectors = [as_column(phases) * cast(vectors[0], e.dtype)]
    return values[..., chosen], vectors[0][..., chosen]


def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The Hessenberg form `h`, and with `calc_q` the `q` with `a = q @ h @ q.conj().T`."""
    packed, taus = householder.hessenberg(square("hessenberg", a))
    if not calc_q:
        return triu(packed, -1)
    if packed.size == 0:
        return packed, packed
    q = padded(householder.householder_product(packed[..., 1:, :-1], taus), (1, 0), (1, 0))
    return triu(packed, -1), where(positions(q.shape, -1) + positions(q.shape, -2) == 0, 1, q)


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[NDArray, NDArray]:
    """The unitary `u` and the semidefinite `p` with `a = u @ p`, or on the left side `p @ u`.

    The "qdwh" iteration runs only if `eps` or `max_iterations` may cut it short. Its limit is what
    the SVD gives.
    """
    a = matrices("polar", jnp.asarray(a))
    if side not in ("left", "right"):
        raise ValueError(f"The argument `side` must be either 'right' or 'left', got {side!r}.")
    if method not in ("qdwh", "svd"):
        raise ValueError(f"Unknown polar decomposition method {method}.")
    is_wide = a.shape[-2] < a.shape[-1]
    tall = adjoint(a) if is_wide else a
    if method == "svd" or (eps is None and max_iterations is None):
        u = unitary_factor(tall)
    else:
        iterate = lambda x: qdwh(x, eps=eps, max_iterations=max_iterations)[0]
        u = jnp.vectorize(iterate, signature="(m,n)->(m,n)")(tall)
    u = adjoint(u) if is_wide else u
    return u, hermitian_part(inner(u, a) if side == "right" else matmul(a, adjoint(u)))
