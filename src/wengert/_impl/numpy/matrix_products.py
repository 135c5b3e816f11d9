"""The products of `numpy.linalg`, most of them stricter forms of NumPy's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy import matrices as _matrices, products as _products
from wengert._impl.numpy.axes import static_int
from wengert._impl.numpy.factorisations import inv
from wengert._impl.numpy.promotion import NDArray, ensure_array, ensure_arrays
from wengert._impl.ops.linalg.matrices import identity, transposed, with_batch


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> NDArray:
    """The cross product of three-dimensional vectors."""
    x1, x2 = ensure_arrays("cross", x1, x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(
            "Both input arrays must be (arrays of) 3-dimensional vectors, but they have "
            f"{x1.shape[axis]} and {x2.shape[axis]} elements along axis {axis}."
        )
    return _products.cross(x1, x2, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """The outer product of two vectors."""
    x1, x2 = ensure_arrays("outer", x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, got {x1.shape} and {x2.shape}.")
    return _products.outer(x1, x2)


def matmul(
    x1: ArrayLike, x2: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None
) -> NDArray:
    """The matrix product."""
    return _products.matmul(
        x1, x2, precision=precision, preferred_element_type=preferred_element_type
    )


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: Any = 2,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> NDArray:
    """The sum of products over the given axes."""
    return _products.tensordot(
        x1,
        x2,
        axes,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> NDArray:
    """A diagonal of each matrix of a stack."""
    return _matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> NDArray:
    """The sum of a diagonal of each matrix of a stack."""
    return _matrices.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: ArrayLike, /) -> NDArray:
    """`x` with its last two axes swapped."""
    x = ensure_array("matrix_transpose", x)
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, got shape {x.shape}.")
    return transposed(x)


def matrix_power(a: ArrayLike, n: int) -> NDArray:
    """A square matrix to an integer power, by repeated squaring."""
    a = ensure_array("matrix_power", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"matrix_power needs an array of shape [..., n, n], got {a.shape}.")
    n = static_int(n, "the exponent of matrix_power")
    if n == 0:
        return with_batch(identity(a.shape, a.dtype), a.shape[:-2])
    result = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ a
    return result


def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> NDArray:
    """The product of matrices in the cheapest order. The first and the last may be vectors."""
    factors = ensure_arrays("multi_dot", *arrays)
    count = len(factors)
    if count < 2:
        raise ValueError(f"multi_dot requires at least two arrays; got {count}.")
    shapes = [x.shape for x in factors]
    if any(
        len(shape) not in ((1, 2) if i in (0, count - 1) else (2,))
        for i, shape in enumerate(shapes)
    ):
        raise ValueError(f"multi_dot needs matrices, or vectors at the ends, got shapes {shapes}.")
    if any(left[-1] != right[0] for left, right in zip(shapes, shapes[1:])):
        raise ValueError(f"multi_dot: neighbouring dimensions must match, got shapes {shapes}.")
    sizes = [(1, *shapes[0])[-2], *(shape[0] for shape in shapes[1:]), (*shapes[-1], 1)[1]]
    # For factors[i:j]: the least number of multiplications, and where the last one splits them.
    best = {(i, i + 1): (0, i) for i in range(count)}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Any:
        k = best[i, j][1]
        return (
            factors[i] if j == i + 1 else matmul(product(i, k), product(k, j), precision=precision)
        )

    return product(0, count)
