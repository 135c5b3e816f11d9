"""Functions of matrices, and the Schur forms and Sylvester equations that they rest on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.api.differentiation import jvp
from wengert._impl.api.jit import jit
from wengert._impl.base import dtypes
from wengert._impl.control.branches import cond
from wengert._impl.control.custom_jvp import custom_jvp
from wengert._impl.control.linear_solve import custom_linear_solve
from wengert._impl.control.loops import fori_loop, while_loop
from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy.factorisations import inexact, square
from wengert._impl.numpy.promotion import NDArray, broadcast_shape
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.linalg import eigen, lu
from wengert._impl.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_matrix,
    as_row,
    cast,
    conj,
    diagonal,
    identity,
    inner,
    is_complex,
    matmul,
    offsets,
    order_of,
    padded,
    positions,
    real,
    transposed,
    triu,
    where,
    with_batch,
)
from wengert._impl.ops.linalg.scaling import normalised
from wengert._impl.ops.linalg.triangular import triangular_solve

# The degree of the Padé approximant and the norm up to which it is exact to rounding, from
# Higham, "The scaling and squaring method for the matrix exponential revisited" (2005).
_PADE_SINGLE, _PADE_DOUBLE = (7, 3.925724783138660), (13, 5.371920351148152)
_PROBE = 0.7  # a factor that changes how a number is rounded
_SPOILT = 0.01  # a relative error past which a result is NaN


def _complex(a: Any) -> Any:
    return cast(a, dtypes.to_complex(a.dtype))


def _pade(a: Any, degree: int, upper_triangular: bool, has_one: Any) -> Any:
    """The approximant, less 1 on the diagonal in the columns that `has_one` marks."""
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity(a.shape, a.dtype), matmul(a, a)]
    powers.append(matmul(powers[1], powers[1]))
    powers.append(matmul(powers[2], powers[1]))

    def polynomial(coefficients: list[float]) -> Any:
        low = sum(c * power for c, power in zip(coefficients, powers))
        if len(coefficients) <= len(powers):
            return low
        return low + matmul(
            powers[3], sum(c * power for c, power in zip(coefficients[4:], powers[1:]))
        )

    even, odd = polynomial(terms[::2]), matmul(a, polynomial(terms[1::2]))
    numerator = odd + where(as_row(has_one), odd, even)
    if upper_triangular:
        return triangular_solve(even - odd, numerator, left_side=True)
    return lu.solve(even - odd, numerator)


def _with_ones(x: Any, marks: Any) -> Any:
    return where((offsets(x.shape) == 0) & as_row(marks), x + 1, x)


def _squared(x: Any, has_one: Any) -> tuple[Any, Any]:
    """The square of `_with_ones(x, has_one)`, in the same form.

    With the ones apart, slow modes keep their digits however far the fast ones had to be scaled.
    """
    has_decayed = has_one & (real(diagonal(x)) < -0.5)
    x, has_one = _with_ones(x, has_decayed), has_one & ~has_decayed
    ones = cast(has_one, x.dtype)
    return matmul(x, x) + (as_column(ones) + as_row(ones)) * x, has_one


@jit(static_argnums=(1, 2))
def _expm(a: Any, upper_triangular: bool, max_squarings: int) -> Any:
    degree, reach = _PADE_DOUBLE if dtypes.real_dtype(a.dtype).itemsize == 8 else _PADE_SINGLE
    norm = as_matrix(abs(stop_gradient(a)).sum(-2).max(-1, initial=0))
    halvings = jnp.maximum(jnp.ceil(jnp.log2(norm / reach)), 0)
    scale = jnp.ldexp(jnp.ones_like(norm), -halvings.astype("int32"))

    def square_again(step: Any, state: tuple[Any, Any]) -> Any:
        is_needed = cast(step, halvings.dtype) < halvings

        def square_some() -> tuple[Any, Any]:
            x, has_one = _squared(*state)
            return where(is_needed, x, state[0]), where(is_needed[..., 0], has_one, state[1])

        return cond(is_needed.any(), square_some, lambda: state)

    a = a * cast(scale, a.dtype)
    has_one = real(diagonal(a)) > -0.5
    start = _pade(a, degree, upper_triangular, has_one), has_one
    # One more than the limit, so that every norm which JAX accepts is accepted.
    result = _with_ones(*fori_loop(0, max_squarings + 1, square_again, start))
    return where(halvings <= max_squarings + 1, result, math.nan)


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> NDArray:
    """The matrix exponential. It is NaN if the norm of `A` needs more than `max_squarings`."""
    return _expm(square("expm", A), bool(upper_triangular), int(max_squarings))


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)`, if `compute_expm`, and its derivative along `E`. `method` is a hint."""
    A, E = inexact("expm_frechet", A, E)
    if order_of("expm_frechet", A) != order_of("expm_frechet", E):
        raise ValueError(f"Expected A and E to be the same shape, got {A.shape} and {E.shape}.")
    A, E = jnp.broadcast_arrays(A, E)
    result = jvp(expm, (A,), (E,))
    return result if compute_expm else result[1]


def schur(a: ArrayLike, output: str = "real") -> tuple[NDArray, NDArray]:
    """The "real" or "complex" Schur form `t`, and the `z` with `a = z @ t @ z.conj().T`."""
    if output not in ("real", "complex"):
        raise ValueError(f"Expected 'output' to be either 'real' or 'complex', got {output=}.")
    a = square("schur", a)
    form, vectors = eigen.schur(_complex(a) if output == "complex" else a)
    return form, vectors


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[NDArray, NDArray]:
    """The complex Schur form and vectors, from the real ones."""
    T, Z = inexact("rsf2csf", T, Z)
    if order_of("rsf2csf", T) != order_of("rsf2csf", Z):
        raise ValueError(f"Input array shapes must match: Z: {Z.shape} vs. T: {T.shape}")
    batch = broadcast_shape(T.shape[:-2], Z.shape[:-2])
    if T.shape[-1] <= 1:
        return with_batch(_complex(T), batch), with_batch(_complex(Z), batch)
    # The blocks of order 2 don't overlap, so one matrix holds the rotations of them all.
    first, second = diagonal(T)[..., :-1], diagonal(T)[..., 1:]
    above, below = diagonal(T[..., 1:]), diagonal(T[..., 1:, :])
    is_block = abs(below) > float(dtypes.finfo(T.dtype).eps) * (abs(first) + abs(second))
    # A rotation doesn't depend on the scale of its block, whose squares must stay in range.
    (half, above, below), _ = normalised(jnp.stack([first / 2 - second / 2, above, below]), [0])
    shift = _complex(half) + jnp.sqrt(_complex(where(is_block, half * half + above * below, 1)))
    length = _complex(jnp.hypot(abs(shift), abs(below)))
    cosine = where(is_block, shift / length - 1, 0)
    sine = where(is_block, _complex(below) / length, 0)
    middle = 1 + padded(conj(cosine), (0, 1)) + padded(cosine, (1, 0))
    sine, offset = as_column(padded(sine, (0, 1))), offsets(T.shape)
    beside = where(offset == 1, conj(sine), where(offset == -1, -transposed(sine), 0))
    turn = adjoint(where(offset == 0, as_row(middle), beside))
    form = triu(inner(turn, matmul(_complex(T), turn)))
    return with_batch(form, batch), matmul(_complex(Z), turn)


def _triangular_schur(a: Any) -> tuple[Any, Any]:
    """The complex Schur form and vectors. Real eigenvalues of a real matrix stay exactly real.

    Rounding would otherwise choose the side of a branch cut that they fall on.
    """
    if is_complex(a):
        return schur(a)
    form, vectors = rsf2csf(*schur(a))
    return where(jnp.imag(form) == 0, _complex(real(form)), form), vectors


def _largest(x: Any) -> Any:
    return as_matrix(abs(stop_gradient(x)).max((-2, -1), initial=0))


def _column(x: Any, j: Any) -> Any:
    return x[..., j, None]


def _solve_above(matrix: Any, shift: Any, right: Any, j: Any) -> tuple[Any, Any]:
    """Solve `(matrix + shift) @ x = right` in the rows before `j`, for an upper triangle.

    Also returns which pivots were 0. They are taken as 1.
    """
    is_above, pivots = positions(matrix.shape, -2) < j, as_column(diagonal(matrix)) + shift
    is_zero = is_above & (pivots == 0)
    system = where(offsets(matrix.shape) == 0, where(is_above & ~is_zero, pivots, 1), matrix)
    return triangular_solve(system, where(is_above, right, 0), left_side=True), is_zero


@custom_jvp
@jit
def _sqrtm(a: Any) -> Any:
    form, vectors = _triangular_schur(a)

    def add_column(j: Any, root: Any) -> Any:
        shift = as_matrix(root[..., j, j])
        x, is_zero = _solve_above(root, shift, _column(form, j), j)
        x = where(is_zero & (x != 0), math.nan, x)
        return root.at[..., j].add(x[..., 0])

    start = where(offsets(a.shape) == 0, as_row(jnp.sqrt(diagonal(form))), 0)
    root = fori_loop(1, a.shape[-1], add_column, start) if a.size else start
    return matmul(matmul(vectors, root), adjoint(vectors))


@_sqrtm.defjvp
def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
    root = _sqrtm(*primals)
    return root, solve_sylvester(root, root, tangents[0], tol=0)


def sqrtm(A: ArrayLike, blocksize: int = 1) -> NDArray:
    """The principal square root, which is always complex. `blocksize` is a hint."""
    return _sqrtm(square("sqrtm", A))


_MOST_ROOTS = 128


@jit
def _logm(a: Any) -> Any:
    """Take roots until the matrix is near the identity, where a Pade approximant is exact."""
    identity = jnp.eye(len(a), dtype=jnp.result_type(a, 1j))
    is_far = lambda x: jnp.abs(x - identity).sum(0).max(initial=0) > 0.25
    root, count = while_loop(
        lambda carry: is_far(carry[0]) & (carry[1] < _MOST_ROOTS),
        lambda carry: (_sqrtm(carry[0]), carry[1] + 1),
        (a.astype(identity.dtype), 0),
    )
    step = root - identity
    rule = np.polynomial.legendre.leggauss(8)
    nodes, weights = ((0.5 * x).astype(step.dtype)[:, None, None] for x in rule)
    terms = jnp.linalg.solve(identity[None] + (nodes + 0.5) * step[None], weights * step[None])
    return terms.sum(0) * jnp.where(is_far(root), np.nan, 2.0**count).astype(step.dtype)


def logm(A: ArrayLike) -> NDArray:
    """The principal logarithm, which is always complex. That of a singular matrix is NaN."""
    return _logm(square("logm", A))


def funm(A: ArrayLike, func: Callable[[Any], Any], disp: bool = True) -> Any:
    """The function of a matrix that `func` is of its eigenvalues, by Parlett's recurrence.

    The result is complex, and NaN for a matrix so nearly defective that rounding spoils it. Unless
    `disp`, an estimate of its error follows it.
    """
    form, vectors = _triangular_schur(square("funm", A))
    values, eps = diagonal(form), float(dtypes.finfo(form.dtype).eps)
    images = cast(jnp.asarray(func(values)), form.dtype)

    # A second run on multiples of the images rounds otherwise, which shows what rounding does.
    images, forms = jnp.stack([images, images * _PROBE]), jnp.stack([form, form])

    def add_column(j: Any, result: Any) -> Any:
        column = where(positions(forms.shape, -2) < j, _column(forms, j), 0)
        right = matmul(result, column) - column * as_matrix(images[..., j])
        x, is_zero = _solve_above(forms, -as_matrix(forms[..., j, j]), right, j)
        is_coupled = abs(column) > math.sqrt(eps) * abs(as_column(diagonal(forms)))
        x = where(is_zero & is_coupled, math.nan, x)
        return result.at[..., j].add(x[..., 0])

    start = where(offsets(forms.shape) == 0, as_row(images), 0)
    result, other = fori_loop(1, form.shape[-1], add_column, start) if form.size else start
    result = where(_largest(other / _PROBE - result) > _SPOILT * _largest(result), math.nan, result)
    result = matmul(matmul(vectors, result), adjoint(vectors))
    if disp:
        return result
    gaps = where(offsets(form.shape) > 0, abs(as_row(values) - as_column(values)), math.inf)
    least = jnp.minimum(gaps.min((-2, -1)), abs(values[..., 0]))
    error = eps / where(least == 0, eps, least) * abs(triu(form, 1)).sum(-2).max(-1)
    return result, where(jnp.isfinite(result).all((-2, -1)), jnp.clip(error, eps, 1), math.inf)


def _sylvester_by_schur(a_parts: Any, b_parts: Any, c: Any) -> Any:
    (s, u), (t, v) = a_parts, b_parts
    right = inner(u, matmul(c, v))

    def add_column(j: Any, y: Any) -> Any:
        system = s + identity(s.shape, s.dtype) * as_matrix(t[..., j, j])
        column = triangular_solve(
            system, _column(right, j) - matmul(y, _column(t, j)), left_side=True
        )
        return y.at[..., j].set(column[..., 0])

    return matmul(matmul(u, fori_loop(0, c.shape[-1], add_column, jnp.zeros_like(c))), adjoint(v))


def _sylvester_by_eig(a_parts: Any, b_parts: Any, c: Any) -> Any:
    (s, u), (t, v) = a_parts, b_parts
    y = lu.solve(u, matmul(c, v)) / (as_column(s) + as_row(t))
    return transposed(lu.solve(transposed(v), transposed(matmul(u, y))))


@jit(static_argnums=3)
def _solve_sylvester(a: Any, b: Any, c: Any, method: str, tol: Any) -> Any:
    by_schur = method == "schur"
    factor = eigen.schur if by_schur else lambda x: eigen.eig(x, compute_left_eigenvectors=False)
    parts = [factor(_complex(stop_gradient(x))) for x in (a, b)]
    a_values, b_values = (diagonal(x) if by_schur else x for x, _ in parts)
    is_singular = as_matrix((abs(as_column(a_values) + as_row(b_values)) < tol).any((-2, -1)))

    def solver(operator: Any, first: Any, second: Any, c: Any) -> Any:
        x = (_sylvester_by_schur if by_schur else _sylvester_by_eig)(first, second, _complex(c))
        x = where(is_singular, math.nan, x if is_complex(c) else cast(real(x), c.dtype))
        if by_schur:
            return x
        # The eigenvectors of a nearly defective matrix are no basis.
        return where(_largest(operator(x) - c) > _SPOILT * _largest(c), math.nan, x)

    return custom_linear_solve(
        lambda x: matmul(a, x) + matmul(x, b),
        c,
        lambda operator, c: solver(operator, parts[0], parts[1], c),
        lambda operator, c: transposed(
            solver(lambda x: transposed(operator(transposed(x))), parts[1], parts[0], transposed(c))
        ),
    )


def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> NDArray:
    """Solve `A @ X + X @ B = C` by "schur" or "eigen".

    The result is NaN if an eigenvalue of `A` is within `tol` of minus one of `B`, and by "eigen"
    also if either is nearly defective.
    """
    A, B, C = inexact("solve_sylvester", A, B, C)
    if C.shape[-2:] != (order_of("solve_sylvester", A), order_of("solve_sylvester", B)):
        raise ValueError(
            f"Incompatible shapes for solve_sylvester: {A.shape}, {B.shape}, {C.shape}."
        )
    if method not in ("schur", "eigen"):
        raise ValueError(f"Unrecognized method {method}. Use 'schur' or 'eigen'.")
    batch = broadcast_shape(A.shape[:-2], B.shape[:-2], C.shape[:-2])
    A, B, C = (with_batch(x, batch) for x in (A, B, C))
    return _solve_sylvester(A, B, C, method, tol) if C.size else C
