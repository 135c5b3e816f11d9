"""The factorisations and solvers of `numpy.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from wengert._impl.base import dtypes
from wengert._impl.control.custom_jvp import custom_jvp
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.core.trace import compose
from wengert._impl.library.determinant import det_p, slogdet_p
from wengert._impl.numpy.axes import canonical_axes, static_int
from wengert._impl.numpy.promotion import (
    NDArray,
    broadcast_shape,
    check_arraylike,
    ensure_array,
    promote_dtypes_inexact,
    reshaped,
)
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.ops.broadcasting import full
from wengert._impl.ops.elementwise import sign
from wengert._impl.ops.index import take_along
from wengert._impl.ops.linalg import eigen, householder, lu, svd as singular, triangular
from wengert._impl.ops.linalg.lapack import INT
from wengert._impl.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    as_vector,
    cast,
    conj,
    diagonal,
    hermitian_part,
    inner,
    matmul,
    order_of,
    positions,
    real,
    total,
    transposed,
    where,
    with_batch,
)
from wengert._impl.ops.linalg.scaling import normalised, scaled as scale_by
from wengert._impl.ops.sort import sort
from wengert._impl.ops.transcendental import log

_LONGEST_SIDE = 1024  # that counts towards a default tolerance


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def inexact(name: str, *args: Any) -> list[Any]:
    """The arguments of the function `name`, as arrays of one floating or complex dtype."""
    first = args[0].aval if isinstance(args[0], Array) else None
    if first is not None and first.kind in "fc" and not first.weak_type:
        if all(
            isinstance(x, Array) and (x.dtype, x.weak_type) == (first.dtype, False)
            for x in args[1:]
        ):
            return list(args)
    check_arraylike(name, *args)
    return promote_dtypes_inexact(*args)


def matrices(name: str, a: Any) -> Any:
    (a,) = inexact(name, a)
    if a.ndim < 2:
        raise ValueError(f"The input to {name} must have shape [..., m, n], got {a.shape}.")
    return a


def square(name: str, a: Any) -> Any:
    (a,) = inexact(name, a)
    order_of(name, a)
    return a


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> NDArray:
    """The lower, or `upper`, Cholesky factor. It is NaN if `a` is not positive definite."""
    factor = triangular.cholesky(square("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


def _as_call(name: str, function: Any, *args: Any) -> Any:
    """`function(*args)`, shown as a `jit` of this name: interpreters key their rules by it."""
    return compose("call", lambda: function(*args), *args, name=name, function=function)


def det(a: ArrayLike) -> NDArray:
    """The determinant. Its derivatives of every order are right at singular matrices too."""
    return _as_call("det", det_p.bind, square("det", a))


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude, by "lu" or "qr"."""
    a = square("slogdet", a)
    if method in (None, "lu"):
        return SlogdetResult(*_as_call("slogdet", slogdet_p.bind, a))
    if method != "qr":
        raise ValueError(f"Unknown slogdet method '{method}'. Use 'lu' or 'qr'.")
    q, r = householder.qr(a)
    pivots = diagonal(r)
    return SlogdetResult(slogdet_p.bind(q)[0] * sign(pivots).prod(-1), total(log(abs(pivots)), -1))


def inv(a: ArrayLike) -> NDArray:
    """The inverse. That of a singular matrix holds infinities or NaN."""
    return _as_call("inv", lu.inverse, square("inv", a))


def solve_general(a: Any, b: Any, cholesky_triangle: str | None = None) -> Any:
    is_vector = b.ndim == 1
    if b.ndim == 0 or b.shape[0 if is_vector else -2] != order_of("solve", a):
        raise ValueError(
            f"Invalid shapes for solve: {a.shape}, {b.shape}. For a stack of vectors, use "
            "solve(a, b[..., None])[..., 0]."
        )
    if b.ndim > 2:
        broadcast_shape(a.shape[:-2], b.shape[:-2])
    x = lu.solve(a, reshaped(b, (*b.shape, 1)) if is_vector else b, cholesky_triangle)
    return reshaped(x, x.shape[:-1]) if is_vector else x


def solve(a: ArrayLike, b: ArrayLike) -> NDArray:
    """The `x` with `a @ x == b`. If `a` is singular, it holds infinities or NaN."""
    return _as_call("solve", solve_general, *inexact("solve", a, b))


def tensorinv(a: ArrayLike, ind: int = 2) -> NDArray:
    """The inverse of `a` under `tensordot` over `ind` axes."""
    (a,), ind = inexact("tensorinv", a), static_int(ind, "the number of axes")
    size = math.prod(a.shape[:ind])
    if ind <= 0 or size != math.prod(a.shape[ind:]):
        raise ValueError(
            "tensorinv needs a positive `ind` that splits the shape into parts of equal size, "
            f"got shape {a.shape} and ind={ind}."
        )
    return inv(a.reshape(size, size)).reshape(a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> NDArray:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to the end."""
    a, b = inexact("tensorsolve", a, b)
    if axes is not None:
        moved = canonical_axes(axes, a.ndim)
        a = a.transpose([*(i for i in range(a.ndim) if i not in moved), *moved])
    if a.shape[: b.ndim] != b.shape or math.prod(a.shape[b.ndim :]) != b.size:
        raise ValueError(
            "tensorsolve needs the shape of a to be that of b followed by one of the same size, "
            f"got {a.shape} and {b.shape}."
        )
    return solve(a.reshape(b.size, b.size), b.reshape(b.size)).reshape(a.shape[b.ndim :])


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues and right eigenvectors, which are always complex."""
    return EigResult(*eigen.eig(square("eig", a), compute_left_eigenvectors=False))


def eigvals(a: ArrayLike) -> NDArray:
    """The eigenvalues, which are always complex."""
    a = square("eigvals", a)
    return eigen.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def _is_lower(triangle: str | None) -> bool:
    if triangle not in (None, "L", "U"):
        raise ValueError(f"UPLO must be one of None, 'L', or 'U', got {triangle}")
    return triangle != "U"


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues, and the eigenvectors, of a Hermitian matrix.

    Unlike NumPy's, it takes the Hermitian part of `a`, unless `symmetrize_input` is false.
    """
    a = square("eigh", a)
    return EighResult(
        *eigen.eigh(a, lower=_is_lower(UPLO), symmetrize_input=symmetrize_input)[::-1]
    )


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> NDArray:
    """The eigenvalues that `eigh` gives."""
    a = square("eigvalsh", a)
    return eigen.eigvalsh(a, lower=_is_lower(UPLO), symmetrize_input=symmetrize_input)


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """The QR factorisation, in one of NumPy's modes: "reduced", "complete", "r" or "raw"."""
    a = matrices("qr", a)
    if mode == "raw":
        packed, taus = householder.geqrf(a)
        return QRResult(transposed(packed), taus)
    if mode not in ("reduced", "full", "complete", "r"):
        raise ValueError(f"Unsupported QR decomposition mode '{mode}'")
    q, r = householder.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def _hermitian_svd(a: Any, compute_uv: bool, subset_by_index: Any) -> Any:
    chosen = eigen.index_range(subset_by_index, order_of("svd", a))
    if not compute_uv:
        return -sort(-abs(eigen.eigvalsh(a)))[..., chosen]
    vectors, values = eigen.eigh(a)
    places = with_batch(positions(values.shape, -1), values.shape[:-1], 1)
    order = sort((abs(values), places))[1][..., ::-1][..., chosen]
    values = take_along(values, order, a.ndim - 2)
    vectors = take_along(vectors, as_row(order), a.ndim - 1)
    return SVDResult(vectors, abs(values), adjoint(where(as_row(values) < 0, -vectors, vectors)))


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The singular value decomposition (U, S, Vh), or without `compute_uv` only S."""
    a = matrices("svd", a)
    if hermitian:
        return _hermitian_svd(a, compute_uv, subset_by_index)
    result = singular.svd(
        a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
    )
    return SVDResult(*result) if compute_uv else result


def svdvals(x: ArrayLike, /) -> NDArray:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)


def _per_matrix(tolerance: Any, s: Any) -> Any:
    """A tolerance, or one for each matrix, ready to broadcast against the singular values."""
    tolerance = cast(ensure_array("a tolerance", tolerance), s.dtype)
    return tolerance.reshape((1,) * (s.ndim - 1 - tolerance.ndim) + tolerance.shape + (1,))


def rank_tolerance(a: Any) -> float:
    """The relative size below which a singular value may be rounding error.

    NumPy's grows with the longer side, until in float32 it takes in every value of a tall matrix.
    """
    short, long = sorted(a.shape[-2:])
    return float(dtypes.finfo(a.dtype).eps) * max(short, min(long, _LONGEST_SIDE))


def matrix_rank(
    M: ArrayLike,
    tol: ArrayLike | None = None,
    *,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
) -> NDArray:
    """The number of singular values above `tol`, or above `rtol` times the largest."""
    (M,) = inexact("matrix_rank", M)
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes `tol` or `rtol`, not both.")
    if M.ndim < 2:
        return cast((M != 0).any(), INT)
    s = svd(stop_gradient(M), compute_uv=False, hermitian=hermitian)
    if tol is None:
        cutoff = _per_matrix(rank_tolerance(M) if rtol is None else rtol, s) * s[..., :1]
    else:
        cutoff = _per_matrix(tol, s)
    return total(cast(s > cutoff, dtypes.default_int()), -1)


def _scaled_vectors(s: Any, vh: Any, is_dropped: Any) -> Any:
    return adjoint(vh) * as_row(cast(where(is_dropped, 0, 1 / where(is_dropped, 1, s)), vh.dtype))


@custom_jvp
def _apply_pseudoinverse(a: Any, b: Any, u: Any, scaled: Any) -> Any:
    """`pinv(a) @ b`, or `pinv(a)` if `b` is None, given that it is `scaled @ adjoint(u)`."""
    return matmul(scaled, adjoint(u) if b is None else inner(u, b))


@_apply_pseudoinverse.defjvp
def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # Golub and Pereyra (1973), theorem 4.3. It needs a constant rank, but no gaps in the spectrum.
    (a, b, *factors), (a_dot, b_dot, *_) = primals, tangents
    x = _apply_pseudoinverse(*primals)
    p = x if b is None else _apply_pseudoinverse(a, None, *factors)
    if b is None:
        lifted = inner(p, adjoint(a_dot))
        change = lifted - matmul(matmul(lifted, a), p) - matmul(a_dot, p)
    else:
        change = b_dot - matmul(a_dot, x) + inner(p, inner(a_dot, b - matmul(a, x)))
    unit, exponent = normalised(p, (-2, -1))  # the square of `p` may be out of range
    drift = scale_by(inner(a_dot, inner(unit, x)), exponent)
    return x, matmul(p, change - matmul(a, drift)) + drift


def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> NDArray:
    """The pseudoinverse. Singular values up to `rtol` (or `rcond`) times the largest count as 0."""
    a = matrices("pinv", a)
    if rcond is not None and rtol is not None:
        raise ValueError("pinv takes `rtol` or `rcond`, not both.")
    rtol = rcond if rtol is None else rtol
    if hermitian:
        a = hermitian_part(square("pinv", a))
    u, s, vh = svd(stop_gradient(a), full_matrices=False, hermitian=hermitian)
    cutoff = _per_matrix(10 * rank_tolerance(a) if rtol is None else rtol, s) * s[..., :1]
    if a.shape[-2] <= a.shape[-1]:
        return _apply_pseudoinverse(a, None, u, _scaled_vectors(s, vh, s <= cutoff))
    # The derivative forms squares of the number of rows, so a tall matrix is turned over.
    scaled = _scaled_vectors(s, adjoint(u), s <= cutoff)
    return adjoint(_apply_pseudoinverse(adjoint(a), None, adjoint(vh), scaled))


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The least-squares solution, the residuals' sums of squares, the rank and singular values.

    The residuals are always given, unless `numpy_resid` asks for NumPy's rule, which can't be
    traced: they are empty unless `a` is tall and of full rank.
    """
    a, b = inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(
            f"lstsq needs a matrix and a vector or matrix, got {a.shape} and {b.shape}."
        )
    if a.shape[0] != b.shape[0]:
        raise ValueError(
            f"Leading dimensions of input arrays must match, got {a.shape} and {b.shape}."
        )
    (m, n), columns = a.shape, as_column(b) if b.ndim == 1 else b
    u, s, vh = svd(a, full_matrices=False)
    rtol = _per_matrix(rank_tolerance(a) if rcond is None else rcond, s)
    is_dropped = (s == 0) | (s < where(rtol < 0, float(dtypes.finfo(a.dtype).eps), rtol) * s[:1])
    u, scaled = stop_gradient(u), _scaled_vectors(stop_gradient(s), stop_gradient(vh), is_dropped)
    x = _apply_pseudoinverse(a, columns, u, scaled)
    rank = total(cast(~is_dropped, dtypes.default_int()), 0)
    if numpy_resid and (m <= n or rank < n):
        residuals = full((0,), 0, s.dtype)
    else:
        error = columns - matmul(a, x)
        residuals = total(real(error * conj(error)), 0)
    return as_vector(x) if b.ndim == 1 else x, residuals, rank, s
