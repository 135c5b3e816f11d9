"""Sends batches of small real matrices to the routines that put one in each lane of a vector.

A rule gives None to leave its primitive to the decomposition: LAPACK, or for the smallest orders
ordinary primitives, which fuse with their neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.compiler import tuning
from wengert._impl.compiler.primitives import LuCall, MatrixCall
from wengert._impl.core.avals import shaped
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.sizes import is_static
from wengert._impl.ops.foreign import foreign_call
from wengert._impl.ops.linalg import eigen, householder, lu, svd, triangular
from wengert._impl.ops.linalg.lapack import INT
from wengert._impl.ops.linalg.matrices import cast

_Shapes = Sequence[tuple[int, ...]]
_FLOAT32 = np.dtype(np.float32)


def _call(name: str, operands: Sequence[Any], results: _Shapes, *options: Any) -> list[Any]:
    batch, dtype = operands[0].shape[:-2], operands[0].dtype
    shapes = tuple(x.shape[len(batch) :] for x in operands)
    call = MatrixCall(name, math.prod(batch), dtype, shapes, tuple(results), options)
    return foreign_call(call, operands, [shaped((*batch, *shape), dtype) for shape in results])


def _lu(results: _Shapes, a: Any) -> list[Any] | None:
    if not lu.UNROLLED_ORDER < max(results[0]) <= 2 * tuning.BATCHED_ORDER:
        return None
    factors, *indices = _call("lu", [a], results)
    return [factors, *(cast(x, INT) for x in indices)]


def _cholesky(results: _Shapes, a: Any) -> list[Any] | None:
    return _call("cholesky", [a], results) if a.shape[-1] > triangular.UNROLLED_ORDER else None


def _triangular_solve(
    results: _Shapes,
    a: Any,
    b: Any,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Any] | None:
    if a.shape[-1] <= triangular.UNROLLED_ORDER:
        return None
    only_pass = transpose_a == left_side, lower, unit_diagonal
    return _call("substitute", [a, b], results, left_side, only_pass)


def _solve(results: _Shapes, a: Any, b: Any, *factors: Any, transpose: bool) -> list[Any] | None:
    """Both triangles, with one copy of the factors."""
    if a.shape[-1] <= (lu if len(factors) == 2 else triangular).UNROLLED_ORDER:
        return None
    both = lambda b, *passes: _call("substitute", [factors[0], b], results, True, *passes)[0]
    if len(factors) == 1:
        return [both(b, (False, True, False), (True, True, False))]
    if not transpose:
        return [both(lu.permute_rows(b, factors[1]), (False, True, True), (False, False, False))]
    x = both(b, (True, False, False), (True, True, True))
    return [lu.permute_rows(x, factors[1], inverse=True)]


def _qr(results: _Shapes, a: Any, *, pivoting: bool, full_matrices: bool) -> list[Any] | None:
    return None if pivoting else _call("qr", [a], results[::-1])[::-1]


def _svd(results: _Shapes, a: Any, *, by_qr: bool, **shapes: bool) -> list[Any] | None:
    return None if by_qr else _call("svd", [a], results)


RULES: dict[Primitive, Callable[..., list[Any] | None]] = {
    lu.lu_p: _lu,
    lu.solve_p: _solve,
    triangular.cholesky_p: _cholesky,
    triangular.triangular_solve_p: _triangular_solve,
    householder.qr_p: _qr,
    householder.geqrf_p: lambda results, a: _call("geqrf", [a], results),
    householder.householder_product_p: lambda results, *operands: _call(
        "householder_product", operands, results
    ),
    eigen.eigh_p: lambda results, a, *, lower, compute_vectors: _call("eigh", [a], results, lower),
    svd.svd_p: _svd,
}


def across_the_batch(primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
    """The result of a primitive on matrices, or None if the routines don't suit it."""
    a = args[0]
    if primitive not in RULES or a.aval.kind != "f" or not is_static(*(x.size for x in args)):
        return None
    if math.prod(a.shape[:-2]) < tuning.FEWEST_BATCHED or min(a.shape[-2:]) > tuning.BATCHED_ORDER:
        return None
    avals, _ = primitive.abstract_eval(*(x.aval for x in args), **params)
    avals = avals if primitive.multiple_results else [avals]
    shapes = [x.shape[a.ndim - 2 :] for x in (*avals, *args)]
    if not all(0 < math.prod(x) <= tuning.BATCHED_ELEMENTS for x in shapes):
        return None
    if max(a.shape[-2:]) > tuning.BATCHED_ROWS:
        return None
    if a.dtype.itemsize < 4:
        args = [cast(x, _FLOAT32) if x.dtype == a.dtype else x for x in args]
    results = RULES[primitive](shapes[: len(avals)], *args, **params)
    if results is None:
        return None
    results = [cast(x, aval.dtype) for x, aval in zip(results, avals)]
    return results if primitive.multiple_results else results[0]


def one_at_a_time(primitive: Primitive, args: Sequence[Any]) -> Any:
    """The same, for a matrix that fits the cache and that a routine of ours is faster at."""
    a = args[0]
    if primitive is not lu.lu_p or a.dtype not in (np.float32, np.float64) or not is_static(a.size):
        return None
    *batch, m, n = a.shape
    if not a.size or m != n or not lu.UNROLLED_ORDER < n <= tuning.OWN_LU_ORDER:
        return None
    return foreign_call(LuCall(math.prod(batch), n, a.dtype), args, primitive.shape_rule(a.aval))  # type: ignore[misc]
