"""Sorting, partitioning, and searching in sorted arrays."""

from __future__ import annotations

from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy.axes import canonical_axis, static_int
from wengert._impl.numpy.creation import iota, zeros
from wengert._impl.numpy.exact_integers import promotion_wraps
from wengert._impl.numpy.promotion import (
    NDArray,
    convert,
    ensure_array,
    ensure_arrays,
    promote_dtypes,
)
from wengert._impl.numpy.selection import pick
from wengert._impl.numpy.shapes import along_axis, sliced
from wengert._impl.ops import shape as shapes, slicing
from wengert._impl.ops.index import INT32, position_dtype, where
from wengert._impl.ops.search import search_sorted_p
from wengert._impl.ops.sort import extreme_k, sort as sort_together

_SEARCH_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")


def _refuse_numpy_options(name: str, kind: Any, order: Any) -> None:
    if kind is not None:
        raise TypeError(f"'kind' argument to {name} is not supported. Use stable=True instead.")
    if order is not None:
        raise TypeError(f"'order' argument to {name} is not supported: arrays have no fields.")


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> NDArray:
    """A sorted copy, in which NaNs are largest. The sort is stable whatever `stable` says."""
    _refuse_numpy_options("sort", kind, order)
    a, axis = along_axis("sort", a, axis)
    if descending:
        return shapes.rev(sort_together(shapes.rev(a, (axis,)), axis), (axis,))
    return sort_together(a, axis)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> NDArray:
    """The positions that sort an array. Equal elements keep their order whatever `stable` says."""
    _refuse_numpy_options("argsort", kind, order)
    a, axis = along_axis("argsort", a, axis)
    dtype = dtypes.check_user_dtype(dtype, "argsort") or dtypes.default_int()
    if dtypes.kind(dtype) not in "iu" or a.shape[axis] - 1 > dtypes.iinfo(dtype).max:
        raise ValueError(
            f"The dtype {dtype} cannot hold the positions along an axis of size {a.shape[axis]}."
        )
    flipped = (axis,) if descending else ()
    pair = [shapes.rev(x, flipped) for x in (a, iota(a.shape, axis))]
    return convert(shapes.rev(sort_together(pair, axis)[1], flipped), dtype)


def lexsort(keys: Any, axis: int = -1, *, batch_size: int = 16) -> NDArray:
    """The positions that sort by several keys, of which the last counts most.

    `batch_size`, the number of keys to compare in one sort, is a hint that changes no result.
    """
    if static_int(batch_size, "the batch_size of lexsort") < 1:
        raise ValueError(f"The batch_size of lexsort must be positive, got {batch_size}.")
    arrays = ensure_arrays("lexsort", *keys)
    if not arrays:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    shape = arrays[0].shape
    if any(key.shape != shape for key in arrays):
        raise ValueError("all keys need to be the same shape")
    if not shape:
        return zeros((), dtypes.default_int())
    axis = canonical_axis(axis, len(shape))
    order = sort_together([*arrays[::-1], iota(shape, axis)], axis, num_keys=len(arrays))[-1]
    return convert(order, dtypes.default_int())


def sort_complex(a: ArrayLike) -> NDArray:
    """A complex copy, sorted by real and then by imaginary parts."""
    a = ensure_array("sort_complex", a)
    return convert(sort(a), dtypes.to_complex(a.dtype))


def _split_sorted(
    name: str, a: ArrayLike, kth: int, axis: int, positions: bool
) -> tuple[Any, Any, int]:
    a, axis = along_axis(name, a, axis)
    count = canonical_axis(static_int(kth, f"`kth` in jnp.{name}"), a.shape[axis]) + 1
    ordered = (
        argsort(a, axis, dtype=position_dtype(a.shape[axis] - 1)) if positions else sort(a, axis)
    )
    return sliced(ordered, axis, 0, count), sliced(ordered, axis, count, None), axis


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[NDArray, NDArray]:
    """The `k` "largest" or "smallest" elements along an axis, and their positions.

    NaN counts as larger than any number. `sorted=False` is a permission, never used.
    """
    if mode not in ("largest", "smallest"):
        raise ValueError(f"The mode of top_k must be 'largest' or 'smallest', got {mode!r}.")
    (x,) = ensure_arrays("top_k", a)
    if x.aval.kind == "f":
        x = pick(x != x, abs(x), x)  # The order of the bits would put -NaN first.
    values, positions = extreme_k(x, static_int(k, "k of top_k"), axis, mode == "largest")
    return values, positions


def partition(a: ArrayLike, kth: int, axis: int = -1) -> NDArray:
    """A copy whose `kth` element is in its sorted place, with the smaller ones before it."""
    low, high, axis = _split_sorted("partition", a, kth, axis, positions=False)
    return slicing.concatenate([low, shapes.rev(high, (axis,))], axis)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> NDArray:
    """The positions that put the `kth` element in its sorted place, after the smaller ones."""
    low, high, axis = _split_sorted("argpartition", a, kth, axis, positions=True)
    return slicing.concatenate([low, sort(high, axis)], axis)


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> NDArray:
    """Where each of `v` would go in the sorted vector `a`. `method` is only a hint."""
    a, v = ensure_arrays("searchsorted", a, v)
    if promotion_wraps(a, v):
        held = convert(v, a.dtype, a.weak_type)
        found = searchsorted(a, held, side, sorter, method=method)
        return pick(held == v, found, pick(v < 0, 0, convert(a.size, found.dtype)))
    a, v = promote_dtypes(a, v)
    if side not in ("left", "right"):
        raise ValueError(
            f"{side!r} is an invalid value for keyword 'side'. Expected 'left' or 'right'."
        )
    if method not in _SEARCH_METHODS:
        raise ValueError(f"method must be one of {_SEARCH_METHODS}, got {method!r}.")
    if a.ndim != 1:
        raise ValueError(f"a should be 1-dimensional, got shape {a.shape}.")
    if sorter is not None:
        a = a[ensure_array("searchsorted", sorter)]
    return search_sorted_p.bind(a, v, right=side == "right")


def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> NDArray:
    """The bin of each element, given edges that increase or decrease."""
    x, bins = ensure_arrays("digitize", x, bins)
    if bins.ndim != 1:
        raise ValueError(f"digitize: bins must be a 1-dimensional array; got shape {bins.shape}.")
    if not bins.size:
        return zeros(x.shape, INT32)
    rising = bins[-1] >= bins[0]
    side = "left" if right else "right"
    found = searchsorted(where(rising, bins, bins[::-1]), x, side, method=method or "scan")
    return where(rising, found, bins.size - found)
