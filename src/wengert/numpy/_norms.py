"""Norms and condition numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wengert._impl.core.array import ArrayLike, ConcreteArray
from wengert._impl.core.avals import shaped
from wengert._impl.core.eager import fused_when_large, is_plainly_eager, silently
from wengert._impl.ops.elementwise import mul
from wengert._impl.ops.linalg.matrices import cast, conj, real, total, where
from wengert._impl.ops.transcendental import sqrt
from wengert.numpy._axes import canonical_axes
from wengert.numpy._factorisations import inexact, inv, matrices, square, svdvals
from wengert.numpy._promotion import NDArray, convert

Order = int | float | str | None
_FUSED_SIZE = 1 << 16


def _length(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.add.reduce(x * x, None)))


@fused_when_large(_FUSED_SIZE)
def _euclidean(x: Any, axes: tuple[int, ...]) -> Any:
    if x.dtype.itemsize < 4:
        return cast(_euclidean(x.astype("float32"), axes), x.dtype)
    squares = total(real(mul(x, conj(x))), *axes)
    return sqrt(convert(squares, squares.dtype))


def _of_vectors(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        cure = " Use `jnp.inf` or `-jnp.inf`." if order.lstrip("-") == "inf" else ""
        raise ValueError(f"Invalid order '{order}' for vector norm.{cure}")
    if order is None or order == 2:
        return _euclidean(x, axes)
    sizes = abs(x)
    if order == math.inf:
        return sizes.max(axes, initial=0)
    if order == -math.inf:
        return sizes.min(axes)
    if order == 0:
        return cast(x != 0, sizes.dtype).sum(axes)
    if order == 1:
        return sizes.sum(axes)
    return (sizes ** float(order)).sum(axes) ** (1 / float(order))


def _of_matrices(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "f", "fro"):
        return _euclidean(x, (rows, columns))
    x = x.transpose([*(i for i in range(x.ndim) if i not in (rows, columns)), rows, columns])
    if order == "nuc":
        return svdvals(x).sum(-1)
    if order not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"Invalid order '{order}' for matrix norm.")
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1, initial=0) if order > 0 else sizes.min(-1)


def _with_axes(result: Any, x: Any, axes: tuple[int, ...]) -> Any:
    return result.reshape([1 if i in axes else size for i, size in enumerate(x.shape)])


def norm(x: ArrayLike, ord: Order = None, axis: Any = None, keepdims: bool = False) -> NDArray:
    """The norm of vectors along one axis, or of matrices along two."""
    (x,) = inexact("norm", x)
    if ord is None and axis is None and not keepdims and is_plainly_eager(x):
        if x.aval.dtype.char in "fd" and x.aval.size < _FUSED_SIZE:
            return ConcreteArray(shaped((), x.aval.dtype), silently(_length, x.storage))
    axes = canonical_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _of_vectors(x, ord, axes)
    elif len(axes) == 2:
        result = _of_matrices(x, ord, *axes)
    else:
        raise ValueError(f"Improper number of axes for norm: axis={axes}. Pass one or two.")
    return _with_axes(result, x, axes) if keepdims else result


def vector_norm(
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Order = 2
) -> NDArray:
    """The norm of the elements along any axes, taken as one vector."""
    (x,) = inexact("vector_norm", x)
    axes = canonical_axes(axis, x.ndim)
    result = _of_vectors(x, ord, axes)
    return _with_axes(result, x, axes) if keepdims else result


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> NDArray:
    """The norm of each matrix of a stack."""
    return norm(matrices("matrix_norm", x), ord, (-2, -1), keepdims)


def cond(x: ArrayLike, p: Order = None) -> NDArray:
    """The condition number in the norm `p`, by default the spectral one."""
    x = matrices("cond", x)
    if 0 in x.shape[-2:]:
        raise ValueError(f"cond is not defined on empty matrices, got shape {x.shape}.")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(square("cond", x)), ord=p)
    return where((ratio != ratio) & (x == x).all((-2, -1)), math.inf, ratio)
