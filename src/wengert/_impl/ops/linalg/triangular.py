"""Triangular solves, and the Cholesky factorisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base.config import trace_context
from wengert._impl.core.array import Array, ArrayLike, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.linalg.lapack import INFO, In, InOut, lapack
from wengert._impl.ops.linalg.matrices import (
    ALL,
    adjoint,
    as_column,
    as_row,
    as_vector,
    batch_as_more_vectors,
    batch_in_front,
    block,
    cast,
    conj,
    for_each_matrix,
    hermitian_part,
    inexact_operand,
    is_complex,
    join,
    matmul,
    matrix_primitive,
    offsets,
    order_of,
    padded,
    real,
    scipy_routine,
    transposed,
    tril,
    triu,
    where,
)
from wengert._impl.ops.transcendental import sqrt
from wengert._impl.transforms.tangents import Zero, add_tangents

# Up to this order the work is done by ordinary primitives, which fuse and vectorise.
UNROLLED_ORDER = 8
_TANGENT_BLOCK = 128


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve `op(a) @ x = b` if `left_side`, or else `x @ op(a) = b`, for a triangular `a`.

    Only the chosen triangle of `a` is read. `b` may be a stack of vectors.
    """
    a, b = as_array(a), as_array(b)
    is_vector = b.ndim == a.ndim - 1 and b.ndim > 0
    if is_vector:
        b = as_column(b) if left_side else as_row(b)
    x = triangular_solve_p.bind(
        a,
        b,
        left_side=bool(left_side),
        lower=bool(lower),
        transpose_a=bool(transpose_a),
        conjugate_a=bool(conjugate_a) and is_complex(a),
        unit_diagonal=bool(unit_diagonal),
    )
    return as_vector(x) if is_vector else x


def _solve_result(a: ShapedArray, b: ShapedArray, *, left_side: bool, **params: bool) -> Any:
    if a.shape[0] != a.shape[1]:
        raise TypeError(f"triangular_solve requires a square matrix, got shape {a.shape}.")
    if a.shape[0] != b.shape[0 if left_side else 1]:
        raise TypeError(
            f"Incompatible shapes for arguments to triangular_solve: {a.shape} and {b.shape}."
        )
    return b.shape, b.dtype


def _substitute(a: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    """Solve `a @ x = b` a row at a time. `b` shrinks to the rows that are left."""
    n, rows = a.shape[-1], []
    for step in range(n):
        k, left = step if lower else n - 1 - step, n - 1 - step
        row = block(b, 0 if lower else left, ALL)
        rows.append(row if unit_diagonal else row / block(a, k, k))
        if left:
            column = block(a, slice(k + 1, n) if lower else slice(k), k)
            b = block(b, slice(1, None) if lower else slice(left), ALL) - column * rows[-1]
    return join(rows if lower else rows[::-1], -2)


def _solve_decomposition(
    a: Any,
    b: Any,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Any:
    if b.size == 0:
        return b
    if conjugate_a:
        a = conj(a)
    order, (m, n), batch = a.shape[-1], b.shape[-2:], b.shape[:-2]
    flipped = transpose_a == left_side  # whether the equivalent solve from the left transposes `a`
    if order <= UNROLLED_ORDER:
        if flipped:
            a, lower = transposed(a), not lower
        if left_side:
            return _substitute(a, b, lower, unit_diagonal)
        return transposed(_substitute(a, transposed(b), lower, unit_diagonal))
    # Fortran sees the transposed equation, so the side and the triangle change.
    triangle, unit = "U" if lower else "L", "U" if unit_diagonal else "N"
    if m * n == order:
        operation = "N" if flipped else "T"
        return lapack("trsv", batch, triangle, operation, unit, order, In(a), order, InOut(b), 1)[0]
    options = "R" if left_side else "L", triangle, "T" if transpose_a else "N", unit
    return lapack("trsm", batch, *options, n, m, a.dtype.type(1), In(a), order, InOut(b), n)[0]


def _solve_numpy(
    a: np.ndarray,
    b: np.ndarray,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> np.ndarray:
    trsm = scipy_routine("trsm", a)
    options = left_side, not lower, transpose_a, unit_diagonal
    return for_each_matrix(
        lambda a, b: trsm(1, a.T, b.T, *options).T, a.conj() if conjugate_a else a, b
    )


def _solve_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: bool) -> tuple[Any, Any]:
    (a, b), (a_dot, change) = primals, tangents
    x = triangular_solve_p.bind(a, b, **params)
    if type(a_dot) is not Zero:
        skipped = int(params["unit_diagonal"])
        a_dot = tril(a_dot, -skipped) if params["lower"] else triu(a_dot, skipped)
        if params["conjugate_a"]:
            a_dot = conj(a_dot)
        if params["left_side"]:
            product = matmul(a_dot, -x, transpose_x=params["transpose_a"])
        else:
            product = matmul(-x, a_dot, transpose_y=params["transpose_a"])
        change = add_tangents(change, product)
    return x, triangular_solve_p.bind(a, change, **params)


def _solve_transpose(cotangent: Any, a: Any, b: Any, *, transpose_a: bool, **params: bool) -> Any:
    return None, triangular_solve_p.bind(a, cotangent, transpose_a=not transpose_a, **params)


def _solve_batch(operands: Sequence[Any], axes: Sequence[Any], **params: bool) -> tuple[Any, int]:
    if axes[0] is not None:
        return batch_in_front(triangular_solve_p, operands, axes, params)
    a, b = operands
    solve = lambda b: triangular_solve_p.bind(a, b, **params)
    return batch_as_more_vectors(solve, b, axes[1], params["left_side"])


triangular_solve_p = matrix_primitive(
    "triangular_solve",
    (2, 2),
    _solve_result,
    _solve_decomposition,
    numpy_rule=_solve_numpy,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
    batch=_solve_batch,
)


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular `l` with `l @ l.conj().T == x`: NaN unless `x` is positive definite.

    Without `symmetrize_input`, only the lower triangle of `x` is read.
    """
    x = as_array(x)
    order_of("cholesky", x)
    return cholesky_p.bind(hermitian_part(x) if symmetrize_input else x)


def _cholesky_decomposition(a: Any) -> Any:
    n = a.shape[-1]
    if not 0 < n <= UNROLLED_ORDER:
        return tril(lapack("potrf", a.shape[:-2], "U", n, InOut(a), n, INFO)[0])
    columns, rest = [], slice(1, None)
    for k in range(n):
        pivot = real(block(a, 0, 0))
        root = cast(sqrt(pivot), a.dtype)
        below = block(a, rest, 0) / root
        columns.append(padded(join([root, below], -2), (k, 0), (0, 0)))
        if k < n - 1:
            a = block(a, rest, rest) - below * adjoint(below)
    # After a pivot that is not positive, each later one is NaN or minus infinity.
    factor = join(columns, -1)
    is_valid = (pivot > 0) | (offsets(factor.shape) > 0)
    return where(is_valid, factor, complex(math.nan, math.nan) if is_complex(a) else math.nan)


def _cholesky_numpy(a: np.ndarray) -> np.ndarray:
    potrf = scipy_routine("potrf", a)

    def factor(matrix: np.ndarray) -> np.ndarray:
        upper, info = potrf(matrix.T)
        return np.tril(upper * np.nan) if info else upper.T

    return for_each_matrix(factor, a)


def _inverse_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    inverse = _lower_inverse_p.bind(*primals)
    return inverse, matmul(-inverse, matmul(tril(tangents[0]), inverse))


# The operand's upper triangle must hold zeros.
_lower_inverse_p = matrix_primitive(
    "lower_inverse",
    (2,),
    lambda a: (a.shape, a.dtype),
    lambda a: lapack("trtri", a.shape[:-2], "U", "N", a.shape[-1], InOut(a), a.shape[-1], INFO)[0],
    jvp=_inverse_jvp,
)


def _from_whitened(factor: Any, whitened: Any) -> Any:
    """The change of `factor`, given that of its product between two inverses of `factor`."""
    offset = offsets(factor.shape)
    return matmul(factor, where(offset < 0, whitened, where(offset == 0, whitened * 0.5, 0)))


def _blocked_tangent(factor: Any, a_dot: Any) -> Any:
    """A few columns at a time: a fifth of the arithmetic, and all of it in matrix products."""
    n = factor.shape[-1]
    width, columns = -(-n // min(n // _TANGENT_BLOCK, 4)), []
    first, rest = slice(width), slice(width, None)
    for start in range(0, n, width):
        own, later = slice(start, start + width), slice(start + width, n)
        top, below = block(factor, own, own), block(factor, later, own)
        inverse = _lower_inverse_p.bind(top)
        whiten = lambda x, inverse=inverse: matmul(x, conj(inverse), transpose_y=True)
        parts = [_from_whitened(top, matmul(inverse, whiten(block(a_dot, first, first))))]
        if below.shape[-2]:
            moved = matmul(below, conj(parts[0]), transpose_y=True)
            parts.append(whiten(block(a_dot, rest, first) - moved))
            update = matmul(parts[1], conj(below), transpose_y=True)
            a_dot = block(a_dot, rest, rest) - update - adjoint(update)
        columns.append(padded(join(parts, -2), (start, 0), (0, 0)))
    return join(columns, -1)


def _cholesky_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    # Murray, "Differentiation of the Cholesky decomposition" (2016). The change must be Hermitian.
    factor = cholesky_p.bind(*primals)
    # On an accelerator, launching the blocks' kernels would cost more than their arithmetic saves.
    if factor.shape[-1] >= 2 * _TANGENT_BLOCK and trace_context().is_on_host:
        return factor, _blocked_tangent(factor, *tangents)
    half_way = triangular_solve(factor, tangents[0], lower=True, transpose_a=True, conjugate_a=True)
    whitened = triangular_solve(factor, half_way, left_side=True, lower=True)
    return factor, _from_whitened(factor, whitened)


cholesky_p = matrix_primitive(
    "cholesky",
    (2,),
    lambda a: ((order_of("cholesky", a),) * 2, a.dtype),
    _cholesky_decomposition,
    numpy_rule=_cholesky_numpy,
    jvp=_cholesky_jvp,
)


def cholesky_solve(factor: Any, b: Any, lower: bool = True) -> Any:
    """Solve `a @ x = b`, given the Cholesky factor of `a`."""
    for is_adjoint in (not lower, lower):
        b = triangular_solve(
            factor, b, left_side=True, lower=lower, transpose_a=is_adjoint, conjugate_a=is_adjoint
        )
    return b


def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * a @ a.T + beta * c`. `symmetrize_output` mirrors the lower triangle."""
    a, c = (inexact_operand("symmetric_product", x) for x in (a_matrix, c_matrix))
    if c.shape != (*a.shape[:-1], a.shape[-2]):
        raise ValueError(
            "symmetric_product expects shapes [..., m, n] and [..., m, m], "
            f"got {a.shape} and {c.shape}."
        )
    result = alpha * matmul(a, a, transpose_y=True) + beta * c
    if symmetrize_output:
        return where(offsets(c.shape) <= 0, result, transposed(result))
    return result
