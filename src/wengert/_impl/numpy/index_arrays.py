"""Functions that return arrays of positions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike, as_array
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.axes import as_shape, static_int, static_size
from wengert._impl.numpy.creation import iota, ones, zeros
from wengert._impl.numpy.joining import stack
from wengert._impl.numpy.promotion import NDArray, common_type, convert, ensure_array, ensure_arrays
from wengert._impl.ops.checks import for_checkify
from wengert._impl.ops.families import check_positions
from wengert._impl.ops.index import (
    as_index,
    axis_iota,
    clamp_index,
    filled,
    put_at,
    where,
)
from wengert._impl.ops.scalars import scalar_like


def result_size(size: Any, name: str) -> int:
    """The `size` argument of a function whose result would otherwise depend on values."""
    size = static_size(size, f"the `size` argument of jnp.{name}")
    if size < 0:
        raise ValueError(f"The size argument of {name} must not be negative, got {size}.")
    return size


def true_positions(mask: Any, size: int | None, name: str) -> NDArray:
    """Where a boolean vector holds. With `size`, the result is cut, or padded with `mask.size`."""
    check_positions(mask.size, dtypes.default_int())
    if size is None:
        context = f"The size argument of jnp.{name} must be given to use it within transformations."
        return as_array(np.flatnonzero(concrete_or_error(np.asarray, mask, context)))
    positions = axis_iota(mask.size, 0, 1, dtypes.default_int())
    slots = mask.cumsum() - 1
    size, end = result_size(size, name), scalar_like(positions, mask.size)
    if for_checkify.value:  # It would report a dropped update, so those go to a spare slot.
        slots = where(mask & (slots < size), slots, scalar_like(slots, size))
        return put_at(filled((size + 1,), end), positions, [slots], [0], "set")[:size]
    slots = where(mask, slots, scalar_like(slots, -1))
    return put_at(filled((size,), end), positions, [slots], [0], "set")


def _unravel(flat: Any, shape: Sequence[Any]) -> list[NDArray]:
    digits = []
    for size in shape[:0:-1]:
        digits.append(flat % size)
        flat = flat // size
    return [flat, *digits[::-1]][: len(shape)]


def nonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: Any = None
) -> tuple[NDArray, ...]:
    """The positions of the nonzero elements, as one array for each axis.

    Under `jit`, `size` says how many; missing ones are `fill_value`, by default zero.
    """
    a = ensure_array("nonzero", a)
    if not a.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use jnp.atleast_1d first.")
    flat = true_positions(a.astype(bool).ravel(), size, "nonzero")
    positions = _unravel(flat, a.shape)
    if size is None:
        return tuple(positions)
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * a.ndim
    if len(fills) != a.ndim or any(map(np.ndim, fills)):
        raise ValueError(
            f"fill_value must be a scalar or a tuple of length {a.ndim}; got {fill_value}"
        )
    found = flat < a.size
    return tuple(
        where(found, p, convert(0 if f is None else f, p.dtype)) for p, f in zip(positions, fills)
    )


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> NDArray:
    """The positions of the nonzero elements of the flattened array. See `nonzero`."""
    return nonzero(ensure_array("flatnonzero", a).ravel(), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> NDArray:
    """The positions of the nonzero elements, one in each row. See `nonzero`."""
    a = ensure_array("argwhere", a)
    return stack(nonzero(a if a.ndim else a.ravel(), size=size, fill_value=fill_value), 1)[
        :, : a.ndim
    ]


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[NDArray, ...]:
    """Flat positions as one array for each axis. Negative ones wrap, and the rest are clamped."""
    indices = ensure_array("unravel_index", indices)
    sizes = list(shape) if np.iterable(shape) else [shape]
    if any(map(np.ndim, sizes)):
        raise ValueError("unravel_index: shape should be a scalar or 1D sequence.")
    if not sizes:
        return ()
    # Going axis by axis never forms the product of the sizes, which may not fit the dtype.
    overflow, *digits = _unravel(as_index(indices), [1, *sizes])
    digits = [
        where(
            overflow > 0,
            convert(n - 1, d.dtype, d.weak_type),
            where(overflow >= -1, d, scalar_like(d, 0)),
        )
        for d, n in zip(digits, sizes)
    ]
    return tuple(convert(digit, indices.dtype, indices.weak_type) for digit in digits)


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: Any = None,
) -> NDArray:
    """Positions along each axis as flat ones. Under `jit`, `mode` can't be "raise"."""
    positions, dims = ensure_arrays("ravel_multi_index", *multi_index), as_shape(dims)
    if len(positions) != len(dims):
        raise ValueError(f"Expected {len(dims)} arrays of positions, got {len(positions)}.")
    if mode not in ("raise", "wrap", "clip", "ignore"):
        raise ValueError(f"invalid mode={mode!r}. Expected 'raise', 'wrap', 'clip' or 'ignore'")
    if order not in ("C", "F"):
        raise ValueError(f"invalid order={order!r}. Expected 'C' or 'F'")
    positions = list(map(as_index, positions))
    dtype = dtypes.check_user_dtype(dtype, "ravel_multi_index")
    if dtype is None:
        fits = positions and math.prod(dims) <= 2**31
        dtype = common_type(positions)[0] if fits else dtypes.default_int()
    if math.prod(dims) - 1 > dtypes.iinfo(dtype).max:
        raise ValueError(f"The flat positions in an array of shape {dims} do not fit {dtype}.")
    flat = zeros((), dtype)
    for index, size in list(zip(positions, dims))[:: 1 if order == "C" else -1]:
        if mode == "raise":
            known = concrete_or_error(np.asarray, index, "Use mode='wrap' or mode='clip'.")
            if ((known < 0) | (known >= size)).any():
                raise ValueError("invalid entry in coordinates array")
        elif mode != "ignore":
            index = index % size if mode == "wrap" else clamp_index(index, size - 1)
        flat = flat * size + convert(index, dtype)
    return flat


def ix_(*args: ArrayLike) -> tuple[NDArray, ...]:
    """Vectors of positions, shaped so that together they index their outer product."""
    grid = []
    for axis, x in enumerate(ensure_arrays("ix_", *args)):
        if x.ndim != 1:
            raise ValueError(f"Arguments to ix_ must be 1-dimensional, got shape {x.shape}")
        if x.aval.kind == "b":
            x = true_positions(x, None, "ix_")
        x = x if x.size else x.astype(dtypes.default_int())
        grid.append(x.reshape([x.size if a == axis else 1 for a in range(len(args))]))
    return tuple(grid)


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Any:
    """The position along each axis of every element of a grid: stacked, or a `sparse` tuple."""
    dtype = dtypes.check_user_dtype(dtype, "indices") or dtypes.default_int()
    shape = tuple(static_size(size, "a dimension in jnp.indices") for size in dimensions)
    if sparse:
        return tuple(axis_iota(size, axis, len(shape), dtype) for axis, size in enumerate(shape))
    return (
        stack([iota(shape, axis, dtype) for axis in range(len(shape))])
        if shape
        else zeros(0, dtype)
    )


def diag_indices(n: int, ndim: int = 2) -> tuple[NDArray, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    n = static_size(n, "`n` in jnp.diag_indices")
    ndim = static_int(ndim, "`ndim` in jnp.diag_indices")
    if n < 0 or ndim < 0:
        raise ValueError(f"The arguments of diag_indices must be nonnegative, got {n} and {ndim}.")
    return (iota((n,), 0, dtypes.default_int()),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[NDArray, ...]:
    """The index of an array's main diagonal."""
    shape = ensure_array("diag_indices_from", arr).shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"Expected at least two axes, all of equal length, got shape {shape}.")
    return diag_indices(shape[0], len(shape))


def _triangle(find: Callable[..., Any], n: int, k: int, m: int | None) -> tuple[NDArray, NDArray]:
    sizes = (
        static_int(x, "an argument of a triangle's indices") for x in (n, k, n if m is None else m)
    )
    rows, columns = find(*sizes)
    return as_array(rows), as_array(columns)


def _matrix_shape(name: str, arr: ArrayLike) -> tuple[int, ...]:
    shape = ensure_array(name, arr).shape
    if len(shape) != 2:
        raise ValueError(f"Only 2-D inputs are accepted by {name}, got shape {shape}.")
    return shape


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[NDArray, NDArray]:
    """The index of the elements on and below the `k`-th diagonal of an `n` by `m` matrix."""
    return _triangle(np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[NDArray, NDArray]:
    """The index of the elements on and above the `k`-th diagonal of an `n` by `m` matrix."""
    return _triangle(np.triu_indices, n, k, m)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[NDArray, NDArray]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[NDArray, NDArray]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def mask_indices(
    n: int, mask_func: Callable[[Any, int], Any], k: int = 0, *, size: int | None = None
) -> tuple[NDArray, ...]:
    """The index of the elements of an `n` by `n` matrix that `mask_func(matrix, k)` keeps."""
    return nonzero(mask_func(ones((n, n)), k), size=size)
