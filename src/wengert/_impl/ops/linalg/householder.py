"""Factorisations by Householder reflectors: QR, and the Hessenberg and tridiagonal forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.broadcasting import full
from wengert._impl.ops.compare import is_finite
from wengert._impl.ops.linalg.lapack import (
    INFO,
    INT,
    LARGEST_BLOCK,
    In,
    InOut,
    Out,
    Scratch,
    Workspace,
    check_size,
    lapack,
)
from wengert._impl.ops.linalg.lu import permute_rows, solve
from wengert._impl.ops.linalg.matrices import (
    ALL,
    adjoint,
    as_column,
    as_matrix,
    as_row,
    as_vector,
    block,
    cast,
    conj,
    diagonal,
    differentiate_as,
    hermitian_from_lower,
    identity,
    inexact_operand,
    inner,
    is_complex,
    join,
    matmul,
    matrix_primitive,
    offsets,
    order_of,
    padded,
    positions,
    real,
    total,
    transposed,
    tril,
    triu,
    where,
    with_batch,
)
from wengert._impl.ops.linalg.scaling import normalised
from wengert._impl.ops.linalg.triangular import triangular_solve
from wengert._impl.ops.shape import rev
from wengert._impl.ops.transcendental import sqrt
from wengert._impl.transforms.tangents import zero_tangent


def _workspace(routine: str, a: Any, least: int, columns: int, reflectors: int) -> Workspace:
    """Workspace for applying `reflectors` to `columns` vectors.

    A routine that has enough reflectors for a block compares the length with what blocks need.
    Were that number to wrap around, it would write past the end.
    """
    if reflectors > LARGEST_BLOCK // 2 and a.size:
        check_size(routine, (columns + LARGEST_BLOCK + 1) * (LARGEST_BLOCK + 2))
    return Workspace(a.dtype, least)


def _named(routine: str, a: Any) -> str:
    """The complex counterpart of an orthogonal or symmetric routine, if `a` needs it."""
    return {"or": "un", "sy": "he"}[routine[:2]] + routine[2:] if is_complex(a) else routine


def _reflect(a: Any, column: int, row: int, both_sides: bool) -> tuple[Any, Any, Any]:
    """Clear a column of `a` below `row` as LAPACK does. Returns the new `a`, the vector and tau."""
    x, place = block(a, ALL, column), positions(a.shape, -2)
    x, _ = normalised(where(place >= row, x, 0), (-2,))  # which changes no reflector
    head, tail = block(x, row, 0), where(place > row, x, 0)
    tail_square = real(inner(tail, tail))
    is_clear = (tail_square == 0) & (head == conj(head))
    norm = sqrt(where(is_clear, 1, tail_square + real(head * conj(head))))
    beta = cast(where(real(head) < 0, norm, -norm), a.dtype)
    tau = where(is_clear, 0, (beta - head) / beta)
    vector = where(place == row, 1, tail / (head - beta))
    a = a - conj(tau) * vector * inner(vector, a)
    return a - tau * matmul(a, vector) * adjoint(vector) if both_sides else a, vector, tau


def _reduce(a: Any, below: int) -> list[Any]:
    """`geqrf` or, with `below` 1, `gehrd` in ordinary primitives, for their derivatives."""
    count = min(a.shape[-2] - below, a.shape[-1])
    vectors, taus = [block(a, ALL, slice(0))], [block(a, slice(1), slice(0))]
    for k in range(count):
        a, vector, tau = _reflect(a, k, k + below, bool(below))
        vectors.append(vector)
        taus.append(tau)
    packed = padded(join(vectors, -1), (0, a.shape[-1] - max(count, 0)))
    return [where(offsets(a.shape) < -below, packed, a), as_vector(join(taus, -1))]


def geqrf(a: ArrayLike) -> tuple[Any, Any]:
    """The triangle `r` of a QR factorisation with the reflectors below it, and their scales."""
    packed, taus = geqrf_p.bind(a)
    return packed, taus


def _geqrf_decomposition(a: Any) -> list[Any]:
    *batch, m, n = a.shape
    work = _workspace("geqrf", a, n, n, min(m, n))
    arguments = m, n, InOut(transposed(a)), m, Out((min(m, n),), a.dtype), work, INFO
    packed, taus = lapack("geqrf", batch, *arguments)
    return [transposed(packed), taus]


geqrf_p = matrix_primitive(
    "geqrf",
    (2,),
    lambda a: [(a.shape, a.dtype), ((min(a.shape),), a.dtype)],
    _geqrf_decomposition,
    multiple_results=True,
)
differentiate_as(geqrf_p, lambda a: _reduce(a, 0))


def geqp3(a: Any) -> list[Any]:
    """`geqrf` with column pivoting, and the order of the columns."""
    return geqp3_p.bind(a)


def _geqp3_decomposition(a: Any) -> list[Any]:
    *batch, m, n = a.shape
    if a.size == 0:
        return [*_geqrf_decomposition(a), with_batch(positions((*batch, n), -1), batch, 1)]
    packed, order, taus = lapack(
        "geqp3",
        batch,
        *(m, n, InOut(transposed(a)), m, InOut(full((*batch, n), 0, INT))),
        Out((min(m, n),), a.dtype),
        _workspace("geqp3", a, n + 1 if is_complex(a) else 3 * n + 1, n, min(m, n)),
        *[Scratch(dtypes.real_dtype(a.dtype), 2 * n)] * is_complex(a),
        INFO,
    )
    return [transposed(packed), taus, order - 1]


def _permute_columns(a: Any, order: Any) -> Any:
    return transposed(permute_rows(transposed(a), order))


def _geqp3_formula(a: Any) -> list[Any]:
    order = geqp3(stop_gradient(a))[2]
    return [*_reduce(_permute_columns(a, order), 0), order]


geqp3_p = matrix_primitive(
    "geqp3",
    (2,),
    lambda a: [(a.shape, a.dtype), ((min(a.shape),), a.dtype), (a.shape[1:], INT)],
    _geqp3_decomposition,
    multiple_results=True,
)
differentiate_as(geqp3_p, _geqp3_formula)


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The leading columns of the product of the reflectors that lie below the diagonal of `a`."""
    return householder_product_p.bind(a, taus)


def _product_result(a: ShapedArray, taus: ShapedArray) -> Any:
    if not a.shape[0] >= a.shape[1] >= taus.shape[0]:
        raise ValueError(
            "householder_product needs at least as many rows as columns, and as many columns as "
            f"reflectors, got shapes {a.shape} and {taus.shape}."
        )
    return a.shape, a.dtype


def _product_decomposition(a: Any, taus: Any) -> Any:
    *batch, m, n = a.shape
    work = _workspace("orgqr", a, n, n, taus.shape[-1])
    arguments = m, n, taus.shape[-1], InOut(transposed(a)), m, In(taus), work, INFO
    return transposed(lapack(_named("orgqr", a), batch, *arguments)[0])


def apply_reflectors(
    a: Any, taus: Any, c: Any, *, left: bool = True, transpose: bool = False
) -> Any:
    # Q = I - V T V^H, where T = (I + diag(taus) triu(V^H V, 1))^-1 diag(taus).
    if not left:
        return adjoint(apply_reflectors(a, taus, adjoint(c), transpose=not transpose))
    vectors, taus = block(a, slice(taus.shape[-1])), as_column(taus)
    vectors = tril(vectors, -1) + identity(vectors.shape, a.dtype)
    coupling, weights = taus * inner(vectors, vectors), inner(vectors, c)
    options = {"left_side": True, "unit_diagonal": True, "transpose_a": transpose}
    if transpose:
        weights = conj(taus) * triangular_solve(coupling, weights, conjugate_a=True, **options)
    else:
        weights = triangular_solve(coupling, taus * weights, **options)
    return c - matmul(vectors, weights)


householder_product_p = matrix_primitive(
    "householder_product", (2, 1), _product_result, _product_decomposition
)
differentiate_as(
    householder_product_p, lambda a, taus: apply_reflectors(a, taus, identity(a.shape, a.dtype))
)


def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """Multiply `c` by the product of reflectors, or by its adjoint, without forming that."""
    return ormqr_p.bind(a, taus, c, left=bool(left), transpose=bool(transpose))


def _ormqr_result(a: Any, taus: Any, c: Any, *, left: bool, transpose: bool) -> Any:
    if a.shape[0] != c.shape[0 if left else 1] or taus.shape[0] > min(a.shape):
        raise ValueError(
            f"ormqr with left={left} can't apply {taus.shape[0]} reflectors from a matrix of shape "
            f"{a.shape} to one of shape {c.shape}."
        )
    return c.shape, c.dtype


def _ormqr_decomposition(a: Any, taus: Any, c: Any, *, left: bool, transpose: bool) -> Any:
    *batch, m, n = c.shape
    if c.size == 0 or taus.size == 0:
        return c
    operation = "N" if not transpose else "C" if is_complex(a) else "T"
    vectors = n if left else m
    # The routine writes to the reflectors while it works, so it needs its own.
    _, product = lapack(
        _named("ormqr", a),
        batch,
        *("L" if left else "R", operation, m, n, taus.shape[-1]),
        *(InOut(transposed(a)), a.shape[-2], In(taus), InOut(transposed(c)), m),
        *(_workspace("ormqr", a, vectors, vectors, taus.shape[-1]), INFO),
    )
    return transposed(product)


def _ormqr_transpose(
    cotangent: Any, a: Any, taus: Any, c: Any, *, left: bool, transpose: bool
) -> Any:
    return None, None, conj(ormqr(a, taus, conj(cotangent), left=left, transpose=not transpose))


ormqr_p = matrix_primitive(
    "ormqr", (2, 1, 2), _ormqr_result, _ormqr_decomposition, transpose=_ormqr_transpose
)
differentiate_as(ormqr_p, apply_reflectors)


def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Any, ...]:
    """Factor `x = q @ r`, or with `pivoting` `x[:, p] = q @ r`. Returns (q, r) or (q, r, p).

    `use_magma` is a hint for GPUs.
    """
    return tuple(qr_p.bind(x, pivoting=bool(pivoting), full_matrices=bool(full_matrices)))


def _qr_results(a: ShapedArray, *, pivoting: bool, full_matrices: bool) -> list[Any]:
    m, n = a.shape
    k = m if full_matrices else min(m, n)
    return [((m, k), a.dtype), ((k, n), a.dtype), *[((n,), INT)] * pivoting]


def _qr_decomposition(a: Any, *, pivoting: bool, full_matrices: bool) -> list[Any]:
    m, n = a.shape[-2:]
    k = m if full_matrices else min(m, n)
    packed, taus, *order = geqp3(a) if pivoting else geqrf(a)
    q = householder_product(padded(block(packed, slice(k)), (0, max(k - n, 0))), taus)
    return [q, triu(block(packed, slice(k), ALL)), *order]


def _complement_tangent(q: Any, q_dot: Any, complement: Any) -> Any:
    """How the other columns of a full Q follow its first ones."""
    # The reflectors make the complement E2 + (E1 - Q) Z, where [E1 E2] is the identity.
    n = q.shape[-1]
    top, bottom = slice(n), slice(n, None)
    gap = identity(q.shape[:-2] + (n, n), q.dtype) - block(q, top, ALL)
    right = block(complement, top, ALL)
    # Where a reflector is the identity they jump, and the complement is taken not to turn.
    is_smooth = as_matrix(
        is_finite(total(abs(solve(stop_gradient(gap), stop_gradient(right))), -1, -2))
    )
    z = solve(where(is_smooth, gap, identity(gap.shape, q.dtype)), where(is_smooth, right, 0))
    overlap = inner(complement, q_dot)
    lifted = inner(block(q_dot, top, ALL), z) + adjoint(block(q_dot, bottom, ALL))
    turn = inner(z, lifted) - matmul(overlap, z)
    return matmul(complement, turn) - matmul(q, adjoint(overlap))


def _qr_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: bool) -> tuple[Any, Any]:
    full_q, full_r, *order = results = qr_p.bind(*primals, **params)
    a_dot = _permute_columns(tangents[0], *order) if order else tangents[0]
    k = min(a_dot.shape[-2:])
    q, r = block(full_q, slice(k)), block(full_r, slice(k), ALL)
    # Walter and Lehmann, "Algorithmic differentiation of linear algebra functions" (2010).
    scaled = triangular_solve(block(r, slice(k)), block(a_dot, slice(k)))
    mixed = inner(q, scaled)
    below = tril(mixed, -1)
    turn = below - adjoint(below)
    if is_complex(q):
        turn = where(offsets(turn.shape) == 0, (mixed - conj(mixed)) * 0.5, turn)
    q_dot = matmul(q, turn) if q.shape[-2] == k else matmul(q, turn - mixed) + scaled
    r_dot = triu(inner(q, a_dot) - matmul(turn, r))
    if full_q.shape[-1] > k:
        q_dot = join([q_dot, _complement_tangent(q, q_dot, block(full_q, slice(k, None)))], -1)
        r_dot = padded(r_dot, (0, full_q.shape[-1] - k), (0, 0))
    return results, [q_dot, r_dot, *map(zero_tangent, order)]


qr_p = matrix_primitive(
    "qr", (2,), _qr_results, _qr_decomposition, multiple_results=True, jvp=_qr_jvp
)


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`."""
    r = inexact_operand("cholesky_update", r_matrix)
    w = inexact_operand("cholesky_update", w_vector, 1)
    order_of("cholesky_update", r)
    if w.shape != r.shape[:-1]:
        raise ValueError(
            f"cholesky_update needs shapes [..., n, n] and [..., n], got {r.shape} and {w.shape}."
        )
    updated = qr(join([triu(r), as_row(conj(w))], -2), full_matrices=False)[1]
    return triu(where(as_column(real(diagonal(updated))) < 0, -updated, updated))


def hessenberg(a: ArrayLike) -> tuple[Any, Any]:
    """The Hessenberg form of `a` with the reflectors below it, and their scales."""
    packed, taus = hessenberg_p.bind(a)
    return packed, taus


def _hessenberg_decomposition(a: Any) -> list[Any]:
    n = a.shape[-1]
    taus = Out((max(n - 1, 0),), a.dtype)
    arguments = n, 1, n, InOut(transposed(a)), n, taus, Workspace(a.dtype, n), INFO
    packed, scales = lapack("gehrd", a.shape[:-2], *arguments)
    return [transposed(packed), scales]


hessenberg_p = matrix_primitive(
    "hessenberg",
    (2,),
    lambda a: [(a.shape, a.dtype), ((max(order_of("hessenberg", a) - 1, 0),), a.dtype)],
    _hessenberg_decomposition,
    multiple_results=True,
)
differentiate_as(hessenberg_p, lambda a: _reduce(a, 1))


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Any, ...]:
    """Reduce a Hermitian matrix, given by one triangle, to tridiagonal form.

    Returns that triangle with the reflectors in it, the diagonal, the off-diagonal, and the
    reflectors' scales.
    """
    return tuple(tridiagonal_p.bind(a, lower=bool(lower)))


def _tridiagonal_results(a: Any, *, lower: bool) -> list[Any]:
    n, part = order_of("tridiagonal", a), dtypes.real_dtype(a.dtype)
    if n == 0:
        raise ValueError("The input to tridiagonal must not be an empty matrix.")
    return [((n, n), a.dtype), ((n,), part), ((n - 1,), part), ((n - 1,), a.dtype)]


def _tridiagonal_decomposition(a: Any, *, lower: bool) -> list[Any]:
    n = a.shape[-1]
    outputs = [Out(*result) for result in _tridiagonal_results(a, lower=lower)[1:]]
    arguments = (
        "L" if lower else "U",
        n,
        InOut(transposed(a)),
        n,
        *outputs,
        Workspace(a.dtype, 1),
        INFO,
    )
    packed, *vectors = lapack(_named("sytrd", a), a.shape[:-2], *arguments)
    return [transposed(packed), *vectors]


def _tridiagonal_formula(a: Any, *, lower: bool) -> list[Any]:
    if not lower:
        mirror = lambda x: rev(x, tuple(range(a.ndim - 2, x.ndim)))
        return list(map(mirror, _tridiagonal_formula(mirror(a), lower=True)))
    packed, taus = _reduce(hermitian_from_lower(a), 1)
    bands = diagonal(packed), diagonal(block(packed, slice(1, None), ALL))
    return [where(offsets(a.shape) <= 0, packed, a), *map(real, bands), taus]


tridiagonal_p = matrix_primitive(
    "tridiagonal", (2,), _tridiagonal_results, _tridiagonal_decomposition, multiple_results=True
)
differentiate_as(tridiagonal_p, _tridiagonal_formula)
