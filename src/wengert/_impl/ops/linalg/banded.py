"""Tridiagonal matrices: linear systems and eigenvalues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.linalg.eigen import eigh_p
from wengert._impl.ops.linalg.lapack import INFO, INT, In, InOut, Out, Workspace, lapack
from wengert._impl.ops.linalg.matrices import (
    ALL,
    as_column,
    as_row,
    batch_as_more_vectors,
    batch_in_front,
    block,
    cast,
    differentiate_as,
    join,
    matrix_primitive,
    offsets,
    padded,
    real,
    total,
    transposed,
    where,
)
from wengert._impl.ops.reduce import reduce_max
from wengert._impl.transforms.tangents import Zero, add_tangents

_BUT_FIRST, _BUT_LAST = slice(1, None), slice(-1)


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve `a @ x = b`, where row `i` of `a` holds `dl[i]`, `d[i]` and `du[i]`.

    A singular matrix gives NaN, unless `perturb_singular` lifts its tiny pivots to rounding level.
    """
    return tridiagonal_solve_p.bind(dl, d, du, b, perturb_singular=bool(perturb_singular))


def _result(*avals: ShapedArray, perturb_singular: bool) -> Any:
    if len({aval.shape[0] for aval in avals}) > 1:
        raise TypeError(
            "tridiagonal_solve requires three diagonals of length m and a matrix with m rows, "
            f"got shapes {[aval.shape for aval in avals]}."
        )
    return avals[3].shape, avals[3].dtype


def _decomposition(dl: Any, d: Any, du: Any, b: Any, *, perturb_singular: bool) -> Any:
    *batch, m, n = b.shape
    if b.size == 0:
        return b
    # Each band keeps all m places, so that none is empty.
    bands = InOut(padded(block(dl, _BUT_FIRST), (0, 1))), InOut(d), InOut(du)
    if not perturb_singular:
        return transposed(lapack("gtsv", batch, m, n, *bands, InOut(transposed(b)), m, INFO)[3])
    outputs = Out((m,), d.dtype), Out((m,), INT)
    dl, d, du, du2, pivots = lapack("gttrf", batch, m, *bands, *outputs, INFO, fails=False)
    upper = join([d, block(du, _BUT_LAST), block(du2, slice(-2))], -1)
    scale = as_column(reduce_max(abs(upper), (len(batch),)))
    least = where(scale == 0, 1, scale) * float(dtypes.finfo(d.dtype).eps)
    d = where(abs(d) < least, cast(where(real(d) < 0, -least, least), d.dtype), d)
    factors = map(In, (dl, d, du, du2, pivots))
    return transposed(lapack("gttrs", batch, "N", m, n, *factors, InOut(transposed(b)), m, INFO)[0])


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: bool) -> tuple[Any, Any]:
    x, change = tridiagonal_solve_p.bind(*primals, **params), tangents[3]
    if x.size == 0:
        return x, Zero(x.aval)
    # For each band: the rows that it has, the rows of x that it multiplies, and the padding.
    layouts = (_BUT_FIRST, _BUT_LAST, (1, 0)), (ALL, ALL, (0, 0)), (_BUT_LAST, _BUT_FIRST, (0, 1))
    for band_dot, (rows, neighbours, padding) in zip(tangents, layouts):
        if type(band_dot) is not Zero:
            product = as_column(block(band_dot, rows)) * -block(x, neighbours, ALL)
            change = add_tangents(change, padded(product, padding, (0, 0)))
    return x, tridiagonal_solve_p.bind(*primals[:3], change, **params)


def _transpose(cotangent: Any, dl: Any, d: Any, du: Any, b: Any, **params: bool) -> Any:
    if cotangent.size:
        dl, du = padded(block(du, _BUT_LAST), (1, 0)), padded(block(dl, _BUT_FIRST), (0, 1))
    return None, None, None, tridiagonal_solve_p.bind(dl, d, du, cotangent, **params)


def _batch(operands: Sequence[Any], axes: Sequence[Any], **params: bool) -> tuple[Any, int]:
    if any(axis is not None for axis in axes[:3]):
        return batch_in_front(tridiagonal_solve_p, operands, axes, params)
    solve = lambda b: tridiagonal_solve_p.bind(*operands[:3], b, **params)
    return batch_as_more_vectors(solve, operands[3], axes[3])


tridiagonal_solve_p = matrix_primitive(
    "tridiagonal_solve",
    (1, 1, 1, 2),
    _result,
    _decomposition,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
)


def _eigh_decomposition(d: Any, e: Any, *, compute_vectors: bool) -> list[Any]:
    *batch, n = d.shape
    values, _, vectors = lapack(
        "stevd",
        batch,
        *("V" if compute_vectors else "N", n, InOut(d), InOut(padded(e, (0, 1)))),
        *(
            Out((n, n) if compute_vectors else (1,), d.dtype),
            n,
            Workspace(d.dtype, 1 + 4 * n + n * n if compute_vectors else 1),
            Workspace(INT, 3 + 5 * n if compute_vectors else 1),
            INFO,
        ),
        iterative=True,
    )
    return [values, transposed(vectors)] if compute_vectors else [values]


def dense_tridiagonal(d: Any, e: Any) -> Any:
    """The symmetric matrix with this diagonal and off-diagonal."""
    offset, above = offsets((*d.shape, d.shape[-1])), as_column(padded(e, (0, 1)))
    beside = where(offset == 1, above, where(offset == -1, transposed(above), 0))
    return where(offset == 0, as_row(d), beside)


def _dense_eigh(d: Any, e: Any, *, compute_vectors: bool) -> list[Any]:
    dense = dense_tridiagonal(d, e)
    values, *vectors = eigh_p.bind(dense, lower=True, compute_vectors=compute_vectors)
    if not compute_vectors:
        return [values]
    _, own = eigh_tridiagonal_p.bind(stop_gradient(d), stop_gradient(e), compute_vectors=True)
    is_opposite = as_row(total(own * vectors[0], -2)) < 0
    return [values, where(is_opposite, -vectors[0], vectors[0])]


# The operands are the diagonal and the off-diagonal of a real symmetric matrix.
eigh_tridiagonal_p = matrix_primitive(
    "eigh_tridiagonal",
    (1, 1),
    lambda d, e, compute_vectors: [(d.shape, d.dtype), *[(d.shape * 2, d.dtype)] * compute_vectors],
    _eigh_decomposition,
    multiple_results=True,
)
differentiate_as(eigh_tridiagonal_p, _dense_eigh)
