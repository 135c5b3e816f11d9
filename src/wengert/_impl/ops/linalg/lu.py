"""The LU factorisation, and general solves that reuse one factorisation for every derivative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.core.array import Array, ArrayLike, ConcreteArray
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.broadcasting import broadcast_shapes, full, zeros_like_aval
from wengert._impl.ops.compare import select_n_p
from wengert._impl.ops.elementwise import clamp, imag
from wengert._impl.ops.index import put_at, take_at
from wengert._impl.ops.linalg.lapack import INFO, INT, In, InOut, Out, lapack
from wengert._impl.ops.linalg.matrices import (
    ALL,
    EAGER_COMPILE_SIZE,
    adjoint,
    as_column,
    as_matrix,
    as_vector,
    batch_as_more_vectors,
    batch_in_front,
    block,
    conj,
    diagonal,
    identity,
    is_complex,
    is_small_and_eager,
    join,
    matmul,
    matrix_primitive,
    positions,
    real,
    scipy_routine,
    transposed,
    tril,
    triu,
    where,
    with_batch,
)
from wengert._impl.ops.linalg.triangular import (
    cholesky_p,
    cholesky_solve,
    triangular_solve,
)
from wengert._impl.ops.reduce import reduce_min
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.transforms.tangents import Zero, add_tangents, zero_tangent

UNROLLED_ORDER = 4


def lu(x: ArrayLike) -> tuple[Any, Any, Any]:
    """Factor `x[permutation] = l @ u` with partial pivoting. Returns (lu, pivots, permutation).

    `lu` holds both factors, but for the unit diagonal of `l`. Step `i` swapped rows `i` and
    `pivots[i]`.
    """
    factors, pivots, permutation = lu_p.bind(x)
    return factors, pivots, permutation


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The permutation of `permutation_size` rows that the swaps in `pivots` make."""
    return lu_pivots_to_permutation_p.bind(pivots, permutation_size=int(permutation_size))


def _permutation_shape(pivots: ShapedArray, *, permutation_size: int) -> ShapedArray:
    if pivots.ndim < 1 or pivots.dtype != INT:
        raise ValueError(f"Pivots must be an int32 array of rank at least 1, got {pivots}.")
    if permutation_size < pivots.shape[-1]:
        raise ValueError(
            f"The permutation's size, {permutation_size}, is less than the number of pivots, "
            f"{pivots.shape[-1]}."
        )
    return shaped((*pivots.shape[:-1], permutation_size), INT, pivots.weak_type)


def _permutation_decomposition(pivots: Any, *, permutation_size: int) -> Any:
    *batch, count = pivots.shape
    shape = (*batch, permutation_size)
    permutation = with_batch(positions(shape, -1), batch, 1)
    if pivots.size == 0:
        return permutation
    pivots = clamp(scalar_like(pivots, 0), pivots, scalar_like(pivots, permutation_size - 1))
    if count <= UNROLLED_ORDER:
        # Follow each position back through the swaps, to the row that it started as.
        for k in reversed(range(count)):
            pivot = block(pivots, k)
            permutation = where(
                permutation == k, pivot, where(permutation == pivot, k, permutation)
            )
        return permutation
    # The routine only moves elements, so the one for float32 serves for int32.
    arguments = 1, InOut(permutation), permutation_size, 1, count, In(pivots + 1), 1
    return lapack("laswp", batch, *arguments)[0]


def _permutation_numpy(pivots: np.ndarray, *, permutation_size: int) -> np.ndarray:
    permutations = np.empty((*pivots.shape[:-1], permutation_size), INT)
    for index in np.ndindex(pivots.shape[:-1]):
        rows = list(range(permutation_size))
        for i, pivot in enumerate(pivots[index].tolist()):
            j = min(max(pivot, 0), permutation_size - 1)
            rows[i], rows[j] = rows[j], rows[i]
        permutations[index] = rows
    return permutations


lu_pivots_to_permutation_p: Primitive = builtin(
    "lu_pivots_to_permutation",
    _permutation_shape,
    decomposition=_permutation_decomposition,
    numpy_rule=_permutation_numpy,
    batch=lambda operands, axes, **params: batch_in_front(
        lu_pivots_to_permutation_p, operands, axes, params
    ),
    eager_compile_size=EAGER_COMPILE_SIZE,
)


def _eliminate(a: Any) -> tuple[Any, Any]:
    """Gaussian elimination, pivoting as LAPACK does. `a` shrinks to the rows that are left."""
    *batch, m, n = a.shape
    finished, pivots = [], []
    for k in range(min(m - 1, n)):
        column = block(a, ALL, k)
        sizes = abs(real(column)) + abs(imag(column)) if is_complex(a) else abs(column)
        largest, choice = block(sizes, 0, 0), full((), 0, INT)
        for i in range(1, m - k):
            size = block(sizes, i, 0)
            is_larger = size > largest
            choice = where(is_larger, i, choice)
            if i < m - k - 1:
                largest = where(is_larger, size, largest)
        rows = [block(a, i, ALL) for i in range(m - k)]
        if len(rows) == 2:
            top, rest = where(is_larger, rows[1], rows[0]), where(is_larger, rows[0], rows[1])
        else:
            top, rest = select_n_p.bind(choice, *rows), block(a, slice(1, None), ALL)
            rest = where(positions(rest.shape, -2) + 1 == choice, rows[0], rest)
        pivot, right = block(top, 0, k), slice(k + 1, n)
        multipliers = block(rest, ALL, k) / where(pivot == 0, 1, pivot)
        updated = block(rest, ALL, right) - multipliers * block(top, 0, right)
        a = join(
            [block(rest, ALL, slice(k)), multipliers, updated] if k else [multipliers, updated], -1
        )
        finished.append(top)
        pivots.append(choice + k if k else choice)
    if m <= n:
        pivots.append(full((*batch, 1, 1), m - 1, INT))
    return join([*finished, a], -2), as_vector(join(pivots, -1))


def _past_nan_pivots(factors: Any) -> Any:
    """OpenBLAS doesn't divide by a pivot that is NaN, and so goes on with wrong finite numbers."""
    if not factors.size:
        return factors
    pivots = diagonal(factors)
    steps = where(pivots != pivots, positions(pivots.shape, -1), factors.shape[-2])
    first = as_matrix(reduce_min(steps, (pivots.ndim - 1,)))
    is_past = (positions(factors.shape, -2) > first) & (positions(factors.shape, -1) >= first)
    return where(is_past, math.nan, factors)


def _getrf(routine: Any, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factors and pivots of one matrix, with what `_past_nan_pivots` does."""
    factors, pivots, _ = routine(a)
    for k, pivot in enumerate(factors.diagonal().tolist()):
        if pivot != pivot:
            factors[k + 1 :, k:] = math.nan
            break
    return factors, pivots


def _lu_decomposition(a: Any) -> list[Any]:
    *batch, m, n = a.shape
    if a.size and max(m, n) <= UNROLLED_ORDER:
        factors, pivots = _eliminate(a)
    else:
        arguments = m, n, InOut(transposed(a)), m, Out((min(m, n),), INT), INFO
        factors, pivots = lapack("getrf", batch, *arguments, fails=False)
        factors, pivots = _past_nan_pivots(transposed(factors)), pivots - 1
    return [factors, pivots, lu_pivots_to_permutation(pivots, m)]


def _lu_numpy(a: np.ndarray) -> list[np.ndarray]:
    *batch, m, n = a.shape
    getrf = scipy_routine("getrf", a)
    factors, pivots = np.empty_like(a), np.empty((*batch, min(m, n)), INT)
    for index in np.ndindex(*batch) if a.size else ():
        factors[index], pivots[index] = _getrf(getrf, a[index])
    return [factors, pivots, _permutation_numpy(pivots, permutation_size=m)]


def _lu_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    factors, pivots, permutation = results = lu_p.bind(*primals)
    m, n = factors.shape[-2:]
    k = min(m, n)
    first, rest = slice(k), slice(k, None)
    square, a_dot = block(factors, first, first), permute_rows(tangents[0], permutation)
    # The leading square comes first. Its last pivot is 0 if it is singular, but divides only what
    # is multiplied by that pivot again, so any other number serves.
    last = (positions(square.shape, -1) == k - 1) & (positions(square.shape, -2) == k - 1)
    lower = tril(square, -1) + identity(square.shape, square.dtype)
    upper = triu(where(last, 1, square))
    forward = lambda b: triangular_solve(lower, b, left_side=True, lower=True, unit_diagonal=True)
    mixed = triangular_solve(upper, forward(block(a_dot, first, first)))
    lower_dot, upper_dot = matmul(lower, tril(mixed, -1)), matmul(triu(mixed), upper)
    tangent = lower_dot + upper_dot
    if m > k:
        change = block(a_dot, rest, ALL) - matmul(block(factors, rest, ALL), upper_dot)
        tangent = join([tangent, triangular_solve(square, change)], -2)
    elif n > k:
        change = block(a_dot, ALL, rest) - matmul(lower_dot, block(factors, ALL, rest))
        tangent = join([tangent, forward(change)], -1)
    return results, [tangent, zero_tangent(pivots), zero_tangent(permutation)]


lu_p = matrix_primitive(
    "lu",
    (2,),
    lambda a: [(a.shape, a.dtype), ((min(a.shape),), INT), (a.shape[:1], INT)],
    _lu_decomposition,
    multiple_results=True,
    numpy_rule=_lu_numpy,
    jvp=_lu_jvp,
)


def permute_rows(x: Any, permutation: Any, inverse: bool = False) -> Any:
    """Row `i` of the result is row `permutation[i]` of `x`, or with `inverse` the reverse."""
    n = x.shape[-2]
    if n <= 1 or x.size == 0:
        return x
    if n > UNROLLED_ORDER:
        indices = [*(positions(permutation.shape, i) for i in range(x.ndim - 2)), permutation]
        axes = tuple(range(x.ndim - 1))
        if inverse:
            return put_at(zeros_like_aval(x.aval), x, indices, axes, "add")
        return take_at(x, indices, axes)
    rows, permutation = [block(x, i, ALL) for i in range(n)], as_column(permutation)
    if not inverse:
        return select_n_p.bind(permutation, *rows)
    result, places = rows[0], positions(x.shape, -2)
    for i in range(1, n):
        result = where(block(permutation, i, 0) == places, rows[i], result)
    return result


def lu_solve(factors: Any, permutation: Any, b: Any, transpose: bool = False) -> Any:
    """Solve `a @ x = b` or `a.T @ x = b`, given what `lu(a)` returns."""
    if not transpose:
        b = permute_rows(b, permutation)
    for lower in (not transpose, transpose):
        b = triangular_solve(
            factors, b, left_side=True, lower=lower, transpose_a=transpose, unit_diagonal=lower
        )
    return permute_rows(b, permutation, inverse=True) if transpose else b


def solve(a: Any, b: Any, cholesky_triangle: str | None = None) -> Any:
    """Solve `a @ x = b` for stacks of matrices, whose batch axes broadcast.

    If `a` is positive definite, `cholesky_triangle` may name the triangle to read: "L" or "U".
    """
    if cholesky_triangle is None and is_small_and_eager(a) and is_small_and_eager(b):
        if a.aval.dtype is b.aval.dtype and a.shape == (len(b), len(b)):
            return _solve_now(a, b.storage, b.aval.weak_type)
    fixed = stop_gradient(a)
    if cholesky_triangle is None:
        factors = lu_p.bind(fixed)[::2]
    else:
        factors = [cholesky_p.bind(fixed if cholesky_triangle == "L" else adjoint(fixed))]
    if a.shape[:-2] != b.shape[:-2]:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = with_batch(a, batch), with_batch(b, batch)
        factors = [with_batch(x, batch, rank) for x, rank in zip(factors, (2, 1))]
    return solve_p.bind(a, b, *factors, transpose=False)


def _solve_now(a: Any, b: np.ndarray, weak_type: bool) -> ConcreteArray:
    factors, pivots = _getrf(scipy_routine("getrf", b), a.storage)
    x = np.ascontiguousarray(scipy_routine("getrs", b)(factors, pivots, b)[0])
    return ConcreteArray(shaped(x.shape, a.aval.dtype, a.aval.weak_type and weak_type), x)


def inverse(a: Any) -> Any:
    if is_small_and_eager(a):
        return _solve_now(a, np.eye(len(a), dtype=a.dtype), False)
    return solve(a, identity(a.shape, a.dtype))


def _solve_decomposition(a: Any, b: Any, *factors: Any, transpose: bool) -> Any:
    if len(factors) == 2:
        return lu_solve(factors[0], factors[1], b, transpose)
    return cholesky_solve(conj(factors[0]) if transpose else factors[0], b)


def _solve_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, transpose: bool) -> Any:
    (a, _, *factors), (a_dot, change, *_) = primals, tangents
    x = solve_p.bind(*primals, transpose=transpose)
    if type(a_dot) is not Zero:
        change = add_tangents(change, matmul(a_dot, -x, transpose_x=transpose))
    if type(change) is Zero:
        return x, change
    return x, solve_p.bind(a, change, *factors, transpose=transpose)


def _solve_transpose(cotangent: Any, a: Any, b: Any, *factors: Any, transpose: bool) -> Any:
    pulled = solve_p.bind(a, cotangent, *factors, transpose=not transpose)
    return [None, pulled, *[None] * len(factors)]


def _solve_batch(operands: Sequence[Any], axes: Sequence[Any], **params: bool) -> tuple[Any, int]:
    a, b, *factors = operands
    if axes[1] is None or axes.count(None) < len(axes) - 1:
        return batch_in_front(solve_p, operands, axes, params)
    return batch_as_more_vectors(lambda b: solve_p.bind(a, b, *factors, **params), b, axes[1])


# The operands are a, b and the factors of a. The factors give the value, and a the derivative.
solve_p = matrix_primitive(
    "solve",
    (2, 2, 2, 1),
    lambda a, b, *factors, transpose: (b.shape, b.dtype),
    _solve_decomposition,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
    batch=_solve_batch,
    eager_compile_size=EAGER_COMPILE_SIZE,
)
