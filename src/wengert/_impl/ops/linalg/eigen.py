"""Eigenvalues and eigenvectors, and the Schur form."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.elementwise import complex_p, imag
from wengert._impl.ops.linalg.lapack import INFO, INT, InOut, Out, Scratch, Workspace, lapack
from wengert._impl.ops.linalg.lu import solve
from wengert._impl.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    as_vector,
    block,
    cast,
    conj,
    diagonal,
    hermitian_part,
    inner,
    is_complex,
    matmul,
    matrix_primitive,
    offsets,
    order_of,
    padded,
    positions,
    real,
    total,
    transposed,
    where,
)
from wengert._impl.ops.linalg.scaling import excess_exponent, scaled
from wengert._impl.ops.markers import OVER_GAPS, name_p
from wengert._impl.ops.reduce import argmax


class EighImplementation(enum.Enum):
    """Algorithms for `eigh`. On the CPU all are served by LAPACK's divide and conquer."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class EigImplementation(enum.Enum):
    """Libraries for `eig`. On the CPU all are served by LAPACK."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


def index_range(subset_by_index: Sequence[int] | None, count: int) -> slice:
    """The checked range of eigenvalues or singular values that is asked for."""
    if subset_by_index is None:
        return slice(0, count)
    if len(subset_by_index) != 2 or not 0 <= subset_by_index[0] < subset_by_index[1] <= count:
        raise ValueError(
            f"subset_by_index must have 0 <= start < end <= {count}, got {subset_by_index}."
        )
    return slice(*map(int, subset_by_index))


def over_gaps(change: Any, values: Any) -> Any:
    """`change / (values[j] - values[i])` at [i, j], and 0 on the diagonal."""
    gaps = as_row(values) - as_column(values)
    on_diagonal = offsets(gaps.shape) == 0
    inverses = where(on_diagonal, 0, 1 / where(on_diagonal, 1, gaps))
    return name_p.bind(cast(inverses, change.dtype) * change, name=OVER_GAPS)


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Any, Any]:
    """The eigenvectors and the ascending eigenvalues of a Hermitian matrix, in that order.

    `sort_eigenvalues` and `implementation` are hints.
    """
    x = as_array(x)
    chosen = index_range(subset_by_index, order_of("eigh", x))
    x = hermitian_part(x) if symmetrize_input else x
    values, vectors = eigh_p.bind(x, lower=bool(lower), compute_vectors=True)
    return block(vectors, chosen), block(values, chosen)


def eigvalsh(x: Any, *, lower: bool = True, symmetrize_input: bool = True) -> Any:
    order_of("eigvalsh", x)
    x = hermitian_part(x) if symmetrize_input else x
    return eigh_p.bind(x, lower=bool(lower), compute_vectors=False)[0]


def _eigh_results(a: ShapedArray, *, lower: bool, compute_vectors: bool) -> list[Any]:
    values = (order_of("eigh", a),), dtypes.real_dtype(a.dtype)
    return [values, *[(a.shape, a.dtype)] * compute_vectors]


def _eigh_decomposition(a: Any, *, lower: bool, compute_vectors: bool) -> list[Any]:
    n, part = a.shape[-1], dtypes.real_dtype(a.dtype)
    # What the other triangle holds must not trip the test for NaN.
    a = where(offsets(a.shape) <= 0 if lower else offsets(a.shape) >= 0, a, 0)
    if is_complex(a):
        least = (2 * n + n * n, 1 + 5 * n + 2 * n * n) if compute_vectors else (n + 1, n)
        work = [Workspace(a.dtype, least[0]), Workspace(part, least[1])]
    else:
        work = [Workspace(a.dtype, 1 + 6 * n + 2 * n * n if compute_vectors else 2 * n + 1)]
    vectors, values = lapack(
        "heevd" if is_complex(a) else "syevd",
        a.shape[:-2],
        *("V" if compute_vectors else "N", "L" if lower else "U", n, InOut(transposed(a)), n),
        *(Out((n,), part), *work, Workspace(INT, 3 + 5 * n if compute_vectors else 1), INFO),
        iterative=True,
    )
    return [values, transposed(vectors)] if compute_vectors else [values]


def _eigh_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, lower: bool, compute_vectors: bool
) -> tuple[Any, Any]:
    values, vectors = eigh_p.bind(*primals, lower=lower, compute_vectors=True)
    moved = matmul(tangents[0], vectors)
    values_dot = real(total(conj(vectors) * moved, -2))
    if not compute_vectors:
        return [values], [values_dot]
    turn = over_gaps(inner(vectors, moved), values)
    return [values, vectors], [values_dot, matmul(vectors, turn)]


eigh_p = matrix_primitive(
    "eigh", (2,), _eigh_results, _eigh_decomposition, multiple_results=True, jvp=_eigh_jvp
)


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Any]:
    """The complex eigenvalues of a matrix, then its left and right eigenvectors if asked for.

    The vectors have derivatives only if the eigenvalues are distinct, which `enable_eigvec_derivs`
    promises. `implementation` and `use_magma` are hints for GPUs.
    """
    return eig_p.bind(
        x,
        left=bool(compute_left_eigenvectors),
        right=bool(compute_right_eigenvectors),
        has_vector_derivatives=bool(enable_eigvec_derivs),
    )


def _eig_results(a: ShapedArray, *, left: bool, right: bool, **params: bool) -> list[Any]:
    dtype = dtypes.to_complex(a.dtype)
    return [((order_of("eig", a),), dtype), *[(a.shape, dtype)] * (left + right)]


def _unpack_pairs(vectors: Any, imaginary_parts: Any) -> Any:
    """Complex eigenvectors, from columns that hold each conjugate pair's two parts."""
    if vectors.size == 0:
        return complex_p.bind(vectors, vectors)
    is_first, is_second = as_row(imaginary_parts) > 0, as_row(imaginary_parts) < 0
    after = padded(block(vectors, slice(1, None)), (0, 1))
    before = padded(block(vectors, slice(-1)), (1, 0))
    return complex_p.bind(
        where(is_second, before, vectors), where(is_first, after, where(is_second, -vectors, 0))
    )


def _eig_decomposition(a: Any, *, left: bool, right: bool, **params: bool) -> list[Any]:
    n, dtype = a.shape[-1], a.dtype
    # geev scales a matrix beyond sqrt(tiny) / eps or its reciprocal, and some builds (that of
    # SciPy 1.17) then fail to scale the eigenvalues back. So it is never shown one.
    exponent = excess_exponent(a, (-2, -1), int(dtypes.finfo(dtype).maxexp) * 9 // 32)
    a = scaled(a, -exponent)
    _, *values, left_vectors, right_vectors = lapack(
        "geev",
        a.shape[:-2],
        *("V" if left else "N", "V" if right else "N", n, InOut(transposed(a)), n),
        *[Out((n,), dtype)] * (1 if is_complex(a) else 2),
        *(Out((n, n) if left else (1,), dtype), n, Out((n, n) if right else (1,), dtype), n),
        Workspace(dtype, (2 if is_complex(a) else 4) * n),
        *(*[Scratch(dtypes.real_dtype(dtype), 2 * n)] * is_complex(a), INFO),
        iterative=True,
    )
    vectors = [transposed(x) for x in [left_vectors] * left + [right_vectors] * right]
    if not is_complex(a):
        values, vectors = [complex_p.bind(*values)], [_unpack_pairs(x, values[1]) for x in vectors]
    return [scaled(values[0], as_vector(exponent)), *vectors]


def _eigenvector_tangent(values: Any, vectors: Any, a_dot: Any) -> Any:
    """The change that keeps each vector's norm at 1 and its largest component real."""
    change = matmul(vectors, over_gaps(solve(vectors, matmul(a_dot, vectors)), values))
    growth = real(total(conj(vectors) * change, -2))
    largest = as_row(argmax(abs(vectors), vectors.ndim - 2, INT))
    is_largest = positions(vectors.shape, -2) == largest
    phase = imag(total(where(is_largest, change, 0), -2) / total(where(is_largest, vectors, 0), -2))
    return change - vectors * as_row(complex_p.bind(growth, phase))


def _eig_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, left: bool, right: bool, **params: bool
) -> tuple[Any, Any]:
    if (left or right) and not params["has_vector_derivatives"]:
        raise NotImplementedError(
            "The derivatives of non-symmetric eigenvectors exist only for distinct eigenvalues. "
            "Use `eigvals`, or promise that with `lax.linalg.eig(..., enable_eigvec_derivs=True)`."
        )
    values, *vectors = eig_p.bind(*primals, left=left, right=True, has_vector_derivatives=True)
    a_dot = cast(tangents[0], values.dtype)
    derivatives = [diagonal(solve(vectors[-1], matmul(a_dot, vectors[-1])))]
    if left:
        derivatives.append(_eigenvector_tangent(conj(values), vectors[0], adjoint(a_dot)))
    if right:
        derivatives.append(_eigenvector_tangent(values, vectors[-1], a_dot))
    return [values, *vectors][: len(derivatives)], derivatives


eig_p = matrix_primitive(
    "eig", (2,), _eig_results, _eig_decomposition, multiple_results=True, jvp=_eig_jvp
)


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Callable[..., Any] | None = None,
) -> list[Any]:
    """Factor `x = q @ t @ q.conj().T`. Returns [t, q], or [t] alone.

    `t` is upper triangular, but for a block of order 2 for each complex pair of a real `x`.
    """
    if sort_eig_vals or select_callable is not None:
        raise NotImplementedError("Sorting the eigenvalues of a Schur form is not supported.")
    return schur_p.bind(x, compute_vectors=bool(compute_schur_vectors))


def _schur_decomposition(a: Any, *, compute_vectors: bool) -> list[Any]:
    n, dtype = a.shape[-1], a.dtype
    # The zero stands for the function that selects eigenvalues, which is not called.
    form, vectors = lapack(
        "gees",
        a.shape[:-2],
        *("V" if compute_vectors else "N", "N", 0, n, InOut(transposed(a)), n, Scratch(INT, 1)),
        *[Scratch(dtype, n)] * (1 if is_complex(a) else 2),
        *(Out((n, n) if compute_vectors else (1, 1), dtype), n),
        Workspace(dtype, (2 if is_complex(a) else 3) * n),
        *(*[Scratch(dtypes.real_dtype(dtype), n)] * is_complex(a), Scratch(INT, n), INFO),
        iterative=True,
    )
    return [transposed(x) for x in (form, vectors)[: 1 + compute_vectors]]


def _schur_jvp(*args: Any, **params: bool) -> Any:
    raise NotImplementedError(
        "The Schur form is not unique, so it has no derivative. `eig`, `sqrtm` and "
        "`solve_sylvester` have theirs."
    )


schur_p = matrix_primitive(
    "schur",
    (2,),
    lambda a, compute_vectors: [((order_of("schur", a),) * 2, a.dtype)] * (1 + compute_vectors),
    _schur_decomposition,
    multiple_results=True,
    jvp=_schur_jvp,
)
