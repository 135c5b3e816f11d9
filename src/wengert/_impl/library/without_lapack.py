"""A formula for each primitive that is otherwise a call of LAPACK, for targets that have none."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wengert._impl.base import config
from wengert._impl.control.loops import fori_loop
from wengert._impl.library import factorisations
from wengert._impl.library.cholesky import cholesky
from wengert._impl.ops.convert import convert, convert_like
from wengert._impl.ops.dynamic_slice import dynamic_slice_in_dim
from wengert._impl.ops.linalg.banded import dense_tridiagonal
from wengert._impl.ops.linalg.householder import apply_reflectors
from wengert._impl.ops.linalg.matrices import (
    conj,
    identity,
    positions,
    transposed,
    where,
    with_batch,
)
from wengert._impl.ops.linalg.triangular import triangular_solve


def in_32_bits(formula: Callable[..., Any], result: Any, *args: Any, **params: Any) -> Any:
    """Apply `formula` in at least 32 bits, and give what it gives the types of `result`."""
    is_narrow = lambda x: x.aval.kind == "f" and x.dtype.itemsize < 4
    wide = [convert(x, np.dtype(np.float32) if is_narrow(x) else x.dtype) for x in args]
    with config.default_matmul_precision("highest"):  # the user's choice is not about these
        value = formula(*wide, **params)
    if isinstance(value, list):
        return list(map(convert_like, value, result))
    return convert_like(value, result)


def _substitute(
    a: Any,
    b: Any,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Any:
    a, b, n = conj(a) if conjugate_a else a, b if left_side else transposed(b), a.shape[-1]
    if transpose_a == left_side:
        a, lower = transposed(a), not lower

    def step(i: Any, x: Any) -> Any:
        k, rows = i if lower else n - 1 - i, positions(x.shape, -2)
        column = dynamic_slice_in_dim(a, k, 1, a.ndim - 1)
        row = dynamic_slice_in_dim(x, k, 1, x.ndim - 2)
        row = row if unit_diagonal else row / dynamic_slice_in_dim(column, k, 1, a.ndim - 2)
        return where(rows > k if lower else rows < k, x - column * row, where(rows == k, row, x))

    x = fori_loop(np.int32(0), np.int32(n), step, b)
    return x if left_side else transposed(x)


def _identity_like(a: Any) -> Any:
    return with_batch(identity(a.shape, a.dtype), a.shape[:-2])


FORMULAS: dict[str, Callable[..., Any]] = {
    "cholesky": cholesky,
    "triangular_solve": _substitute,
    "lower_inverse": lambda a: triangular_solve(a, _identity_like(a), left_side=True, lower=True),
    "lu": factorisations.lu,
    "lu_pivots_to_permutation": factorisations.permutation,
    "geqrf": factorisations.reflect,
    "geqp3": partial(factorisations.reflect, pivoting=True),
    "hessenberg": partial(factorisations.reflect, below=1),
    "tridiagonal": factorisations.tridiagonal,
    "householder_product": lambda a, taus: apply_reflectors(a, taus, _identity_like(a)),
    "ormqr": apply_reflectors,
    "tridiagonal_solve": factorisations.tridiagonal_solve,
    "eigh": factorisations.eigh,
    "eigh_tridiagonal": lambda d, e, **params: factorisations.eigh(
        dense_tridiagonal(d, e), lower=True, **params
    ),
    "svd": factorisations.svd,
}
