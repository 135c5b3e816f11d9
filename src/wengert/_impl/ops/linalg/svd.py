"""The singular value decomposition."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.linalg.eigen import index_range, over_gaps
from wengert._impl.ops.linalg.lapack import (
    INFO,
    INT,
    LARGEST_BLOCK,
    InOut,
    Out,
    Scratch,
    Workspace,
    check_size,
    lapack,
)
from wengert._impl.ops.linalg.matrices import (
    ALL,
    adjoint,
    as_column,
    as_row,
    block,
    cast,
    conj,
    identity,
    inexact_operand,
    inner,
    is_complex,
    matmul,
    matrix_primitive,
    offsets,
    real,
    total,
    transposed,
    where,
    with_batch,
)


class SvdAlgorithm(enum.Enum):
    """Algorithms for `svd`. On the CPU, all but QR are served by divide and conquer."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """Factor `x = u @ diag(s) @ vh`. Returns (u, s, vh), or the descending `s` alone."""
    x = inexact_operand("svd", x)
    count = min(x.shape[-2:])
    chosen = index_range(subset_by_index, count)
    is_partial = chosen != slice(0, count)
    if is_partial and full_matrices and compute_uv:
        raise ValueError("svd can't take both full_matrices and a proper subset_by_index.")
    s, *vectors = svd_p.bind(
        x,
        full_matrices=bool(full_matrices and compute_uv),
        compute_uv=bool(compute_uv),
        by_qr=algorithm is SvdAlgorithm.QR,
    )
    if not compute_uv:
        return block(s, chosen)
    u, vh = vectors
    return (
        (block(u, chosen), block(s, chosen), block(vh, chosen, ALL)) if is_partial else (u, s, vh)
    )


def _results(a: ShapedArray, *, full_matrices: bool, compute_uv: bool, by_qr: bool) -> list[Any]:
    (m, n), k = a.shape, min(a.shape)
    shapes = [(m, m), (n, n)] if full_matrices else [(m, k), (k, n)]
    return [
        ((k,), dtypes.real_dtype(a.dtype)),
        *[(shape, a.dtype) for shape in shapes] * compute_uv,
    ]


def _least_workspace(k: int, long: int, job: str, is_complex: bool, by_qr: bool) -> tuple[int, int]:
    """LWORK and LRWORK as LAPACK documents them, for sides `k` and `long`."""
    if by_qr or job == "N":
        return 2 * k + long if is_complex else 3 * k + max(long, 7 * k), 7 * k
    if not is_complex:
        return 4 * k * k + (7 * k if job == "S" else 6 * k + long), 0
    is_oblong = long >= 2 * k  # it starts with a QR factorisation from a ratio of 17 / 9
    real_work = k * max(5 * k + 7, 0 if is_oblong else 2 * long + 2 * k + 1)
    return k * k + (3 * k if job == "S" else 2 * k + long), real_work


def _decomposition(a: Any, *, full_matrices: bool, compute_uv: bool, by_qr: bool) -> list[Any]:
    *batch, m, n = a.shape
    k, part = min(m, n), dtypes.real_dtype(a.dtype)
    job = "A" if full_matrices else "S" if compute_uv else "N"
    u_shape, vh_shape = {"A": ((m, m), (n, n)), "S": ((k, m), (n, k)), "N": ((1, 1), (1, 1))}[job]
    work, real_work = _least_workspace(k, max(m, n), job, is_complex(a), by_qr)
    if by_qr and compute_uv and a.size:
        # It asks whether two copies of the matrix would fit as well.
        check_size("gesvd", 2 * m * n + work + 2 * LARGEST_BLOCK * k)
    _, s, *vectors = lapack(
        "gesvd" if by_qr else "gesdd",
        batch,
        *(*[job] * (1 + by_qr), m, n, InOut(transposed(a)), m, Out((k,), part)),
        *(Out(u_shape, a.dtype), u_shape[1], Out(vh_shape, a.dtype), vh_shape[1]),
        Workspace(a.dtype, work),
        *[Scratch(part, real_work)] * is_complex(a),
        *[Scratch(INT, 8 * k)] * (not by_qr),
        INFO,
        iterative=True,
    )
    if k == 0:
        vectors = [with_batch(identity(x.shape, a.dtype), batch) for x in vectors]
    return [s, *map(transposed, vectors)] if compute_uv else [s]


def reciprocal_or_zero(x: Any) -> Any:
    return where(x == 0, 0, 1 / where(x == 0, 1, x))


def _jvp(
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    full_matrices: bool,
    compute_uv: bool,
    by_qr: bool,
) -> tuple[Any, Any]:
    (a,), (a_dot,) = primals, tangents
    m, n = a.shape[-2:]
    if full_matrices and m != n:
        raise NotImplementedError(
            "The extra singular vectors of a rectangular matrix are not unique, so they have no "
            "derivative. Pass full_matrices=False."
        )
    s, u, vh = svd_p.bind(a, full_matrices=False, compute_uv=True, by_qr=by_qr)
    v = adjoint(vh)
    moved = matmul(a_dot, v)
    s_dot = real(total(conj(u) * moved, -2))
    if not compute_uv:
        return [s], [s_dot]
    # The Hermitian part of the change turns u and v together, and the skew part turns them apart.
    mixed = inner(u, moved)
    together = over_gaps(mixed + adjoint(mixed), s) * 0.5
    apart = (mixed - adjoint(mixed)) * cast(
        reciprocal_or_zero(as_row(s) + as_column(s)) * 0.5, a.dtype
    )
    u_turn, v_turn = together + apart, together - apart
    if is_complex(a):
        # A pair's common phase is free. Like JAX, we let u take all of the change.
        on_diagonal = offsets(mixed.shape) == 0
        u_turn, v_turn = where(on_diagonal, apart * 2, u_turn), where(on_diagonal, 0, v_turn)
    u_dot, v_dot = matmul(u, u_turn), matmul(v, v_turn)
    scale = as_row(cast(reciprocal_or_zero(s), a.dtype))
    if m > n:
        u_dot = u_dot + (moved - matmul(u, mixed)) * scale
    elif n > m:
        v_dot = v_dot + (inner(a_dot, u) - matmul(v, adjoint(mixed))) * scale
    return [s, u, vh], [s_dot, u_dot, adjoint(v_dot)]


svd_p = matrix_primitive("svd", (2,), _results, _decomposition, multiple_results=True, jvp=_jvp)
