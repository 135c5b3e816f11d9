"""Counting values into bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core import hooks
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.axes import is_sequence, static_int, static_size
from wengert._impl.numpy.conversion import asarray
from wengert._impl.numpy.creation import ones, zeros
from wengert._impl.numpy.exact_integers import in_float64, outgrows_float32
from wengert._impl.numpy.grids import linspace
from wengert._impl.numpy.joining import stack
from wengert._impl.numpy.promotion import (
    NDArray,
    convert,
    ensure_array,
    ensure_arrays,
    promote_dtypes_inexact,
    promote_dtypes_numeric,
)
from wengert._impl.numpy.shapes import resized_axis
from wengert._impl.numpy.sorting import searchsorted
from wengert._impl.ops import elementwise as ew
from wengert._impl.ops.index import as_index, put_at, where
from wengert._impl.ops.scalars import scalar_like


def _weights_for(name: str, weights: ArrayLike | None, shape: tuple[int, ...]) -> NDArray:
    if weights is None:
        return ones(shape, dtypes.default_int())
    weights = ensure_array(name, weights)
    if weights.shape != shape:
        raise ValueError(f"The weights of {name} must have shape {shape}, got {weights.shape}.")
    return weights


def _promoted(values: Any, weights: Any, is_weighted: bool) -> tuple[NDArray, NDArray]:
    if not is_weighted:
        return promote_dtypes_inexact(values)[0], weights
    promoted, weights = promote_dtypes_inexact(values, weights)
    return promoted if values.aval.kind == "c" else promoted.real, weights


def _totals(shape: Sequence[int], bins: Sequence[Any], weights: Any) -> NDArray:
    return put_at(zeros(shape, weights.dtype), weights, bins, range(len(shape)), "add")


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> NDArray:
    """How often each integer from zero up occurs. Negative ones count as zero.

    Under `jit`, `length` fixes the number of bins, and larger values are dropped.
    """
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, bincount, x, weights, minlength, length=length)
    x = ensure_array("bincount", x)
    if x.aval.kind not in "iub":
        raise TypeError(f"x argument to bincount must have an integer type; got {x.dtype}")
    if x.ndim != 1:
        raise ValueError(f"bincount needs a vector, got shape {x.shape}.")
    x = as_index(x.astype(np.int32) if x.aval.kind == "b" else x)
    if length is None:
        known = concrete_or_error(
            np.asarray, x, "jnp.bincount needs `length` within transformations."
        )
        length = max(
            static_int(minlength, "`minlength` in jnp.bincount"), int(known.max(initial=-1)) + 1
        )
    length = static_size(length, "`length` in jnp.bincount")
    (weights,) = promote_dtypes_numeric(_weights_for("bincount", weights, x.shape))
    if weights.aval.kind in "iu" and weights.itemsize < 4:  # widened, as for `sum`
        is_signed = weights.aval.kind == "i"
        weights = convert(weights, dtypes.default_int() if is_signed else dtypes.default_uint())
    return _totals((length,), [ew.max(x, scalar_like(x, 0))], weights)


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> NDArray:
    """The edges of a histogram's bins. As in NumPy, they don't depend on `weights`."""
    if isinstance(bins, str):
        raise NotImplementedError(
            "Rules for choosing bins are not supported: give a number or edges."
        )
    a = ensure_array("histogram_bin_edges", a)
    dtype = dtypes.to_inexact(a.dtype)
    if is_sequence(bins):
        edges = asarray(bins, dtype)
        if edges.ndim != 1:
            raise ValueError(
                f"`bins` must be a number or a vector of edges, got shape {edges.shape}."
            )
        return edges
    count = static_int(bins, "the number of bins")
    if count < 1:
        raise ValueError(f"`bins` must be positive, got {count}.")
    if range is None:
        range = (a.min(), a.max()) if a.size else (0, 1)
    limits = asarray(range, dtype)
    if limits.shape != (2,):
        raise ValueError(f"`range` must be None or a pair of scalars, got {range}.")
    low, high = limits
    margin = 0.5 * (low == high).astype(dtype)
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)


def _bin_of(x: Any, edges: Any) -> NDArray:
    """The bin of each value, which is out of range if there is none. The last bin is closed."""
    found = searchsorted(edges, x, "right") - 1
    return where(x == edges[-1], scalar_like(found, edges.size - 2), found)


def _density(counts: Any, edges: Sequence[Any]) -> NDArray:
    counts = counts if counts.aval.kind == "c" else convert(counts, edges[0].dtype)
    result = counts / counts.sum()
    for axis, edge in enumerate(edges):
        result /= (edge[1:] - edge[:-1]).reshape(
            resized_axis((1,) * counts.ndim, axis, edge.size - 1)
        )
    return result


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: Any = None,
) -> tuple[NDArray, NDArray]:
    """The count or the total weight of each bin, as floats, and the bins' edges."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, histogram, a, bins, range, weights, density)
    a = ensure_array("histogram", a)
    given = _weights_for("histogram", weights, a.shape)
    values, promoted = _promoted(a, given, weights is not None)
    if outgrows_float32(a.dtype) and values.dtype == np.float32:
        counts, edges = in_float64(lambda a: histogram(a, bins, range, weights, density), a)
        dtype = values.dtype if weights is None else promoted.dtype
        return convert(counts, dtype), convert(edges, values.dtype)
    a, given = values, promoted
    edges = histogram_bin_edges(a, bins, range)
    counts = convert(
        _totals((edges.size - 1,), [_bin_of(a, edges)], given),
        a.dtype if weights is None else given.dtype,
    )
    return _density(counts, [edges]) if density else counts, edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[NDArray, list[NDArray]]:
    """The histogram of points, one in each row of `sample`, and its edges along each axis."""
    sample = ensure_array("histogramdd", sample)
    if sample.ndim != 2:
        raise ValueError(
            f"histogramdd needs a matrix with a point in each row, got shape {sample.shape}."
        )
    count, rank = sample.shape
    given = _weights_for("histogramdd", weights, (count,))
    values, given = _promoted(sample, given, weights is not None)
    if outgrows_float32(sample.dtype) and values.dtype == np.float32:
        counts, edges = in_float64(lambda x: histogramdd(x, bins, range, weights, density), sample)
        dtype = values.dtype if density and weights is None else given.dtype
        return convert(counts, dtype), [convert(edge, values.dtype) for edge in edges]
    bins = bins if is_sequence(bins) else [bins] * rank
    ranges = [None] * rank if range is None else range
    if len(bins) != rank or len(ranges) != rank:
        raise ValueError(f"`bins` and `range` need an entry for each of {rank} dimensions.")
    columns = list(values.T)
    edges = list(map(histogram_bin_edges, columns, bins, ranges))
    counts = _totals([edge.size - 1 for edge in edges], list(map(_bin_of, columns, edges)), given)
    return _density(counts, edges) if density else counts, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """The histogram of the points (x, y), and its edges along each axis."""
    if is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    counts, edges = histogramdd(
        stack(ensure_arrays("histogram2d", x, y), 1), bins, range, weights, density
    )
    return counts, edges[0], edges[1]
