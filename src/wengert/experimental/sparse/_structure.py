"""Operations that move the entries of a BCOO array, and keep its layout where they can.

Along a batch or dense axis each is the dense operation on the buffers. Along a sparse axis it is
arithmetic on coordinates, and an entry that falls outside becomes padding.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import wengert.numpy as jnp
from wengert import lax
from wengert._impl.api.inspection import eval_shape
from wengert._impl.api.vmap import vmap
from wengert._impl.base.source import at_user_line
from wengert.experimental.sparse._base import SparseEfficiencyError, SparseEfficiencyWarning
from wengert.experimental.sparse._bcoo import BCOO, from_entries, type_of
from wengert.experimental.sparse._entries import Shape


class _Blocks(NamedTuple):
    """`valid`, and the coordinates along each sparse axis, have the shape `(*batch, nse)`."""

    data: Any
    valid: Any
    coordinates: list[Any]
    sizes: Shape

    @classmethod
    def of(cls, mat: BCOO) -> _Blocks:
        grid = (*mat.shape[: mat.n_batch], mat.nse)
        sizes = mat.shape[mat.n_batch : mat.ndim - mat.n_dense]
        coordinates = [jnp.broadcast_to(mat.indices[..., i], grid) for i in range(len(sizes))]
        valid = jnp.ones(grid, bool)
        for coordinate, size in zip(coordinates, sizes):
            valid &= coordinate < size
        wide = jnp.promote_types(mat.indices.dtype, np.int32)  # so that offsets can't wrap around
        data = jnp.broadcast_to(mat.data, grid + mat.data.shape[len(grid) :])
        return cls(data, valid, [x.astype(wide) for x in coordinates], sizes)

    def each(self, function: Callable[[Any], Any]) -> _Blocks:
        coordinates = list(map(function, self.coordinates))
        return _Blocks(function(self.data), function(self.valid), coordinates, self.sizes)

    def merged(self, count: int) -> _Blocks:
        """With the last `count` batch axes among the entries."""
        start, end = self.valid.ndim - 1 - count, self.valid.ndim
        nse = math.prod(self.valid.shape[start:])
        return self.each(lambda x: x.reshape(*x.shape[:start], nse, *x.shape[end:]))

    def array(self, index_dtype: Any, unique_indices: bool = False) -> BCOO:
        valid, rank = self.valid, self.valid.ndim
        if max(self.sizes, default=0) > jnp.iinfo(index_dtype).max:
            index_dtype = jnp.result_type(int)
        columns = [jnp.where(valid, x, n)[..., None] for x, n in zip(self.coordinates, self.sizes)]
        indices = jnp.concatenate([jnp.zeros((*valid.shape, 0), index_dtype), *columns], -1)
        mask = valid.reshape(valid.shape + (1,) * (self.data.ndim - rank))
        data = jnp.where(mask, self.data, jnp.zeros((), self.data.dtype))
        shape = (*valid.shape[:-1], *self.sizes, *data.shape[rank:])
        return BCOO((data, indices.astype(index_dtype)), shape=shape, unique_indices=unique_indices)


def bcoo_update_layout(
    mat: BCOO,
    *,
    n_batch: int | None = None,
    n_dense: int | None = None,
    on_inefficient: str | None = "error",
) -> BCOO:
    """The same array with other numbers of batch and dense axes.

    Each axis that stops being sparse multiplies the storage by its size. `on_inefficient` says
    whether that is an "error", or to "warn" of it, or None.
    """
    n_batch = mat.n_batch if n_batch is None else n_batch
    n_dense = mat.n_dense if n_dense is None else n_dense
    if on_inefficient not in ("error", "warn", None):
        raise ValueError(at_user_line(f"{on_inefficient=} must be 'error', 'warn' or None."))
    if not 0 <= n_batch <= mat.ndim - n_dense <= mat.ndim:
        raise ValueError(at_user_line(f"{n_batch=} and {n_dense=} don't fit shape {mat.shape}."))
    if (n_batch, n_dense) == (mat.n_batch, mat.n_dense):
        return mat
    filled = mat.shape[mat.n_batch : n_batch] + mat.shape[::-1][mat.n_dense : n_dense]
    if math.prod(filled) > 1 and on_inefficient:
        message = f"With {n_batch=} and {n_dense=}, {mat} would store mostly zeros."
        if on_inefficient == "error":
            raise SparseEfficiencyError(at_user_line(f"{message} `on_inefficient=None` allows it."))
        warnings.warn(message, SparseEfficiencyWarning, stacklevel=2)
    blocks = _Blocks.of(mat)
    for _ in range(n_dense, mat.n_dense):
        size, axis = blocks.data.shape[blocks.valid.ndim], blocks.valid.ndim
        grid = (*blocks.valid.shape, size)
        spread = [jnp.broadcast_to(x[..., None], grid) for x in (blocks.valid, *blocks.coordinates)]
        coordinates = [*spread[1:], lax.broadcasted_iota(np.int32, grid, axis)]
        blocks = _Blocks(blocks.data, spread[0], coordinates, (*blocks.sizes, size)).merged(1)
    if n_batch < mat.n_batch:
        grid = blocks.valid.shape
        places = [lax.broadcasted_iota(np.int32, grid, i) for i in range(n_batch, mat.n_batch)]
        blocks = blocks._replace(
            coordinates=places + blocks.coordinates, sizes=grid[n_batch:-1] + blocks.sizes
        ).merged(len(places))
    for axis in range(mat.n_batch, n_batch):
        size = blocks.sizes[0]
        blocks = blocks.each(lambda x: jnp.repeat(jnp.expand_dims(x, axis), size, axis))  # noqa: B023
        valid = blocks.valid & (blocks.coordinates[0] == jnp.arange(size)[:, None])
        blocks = _Blocks(blocks.data, valid, blocks.coordinates[1:], blocks.sizes[1:])
    for _ in range(mat.n_dense, n_dense):
        data = jnp.expand_dims(blocks.data, n_batch + 1)
        is_here = blocks.coordinates[-1][..., None] == jnp.arange(blocks.sizes[-1])
        is_here = is_here.reshape(is_here.shape + (1,) * (data.ndim - is_here.ndim))
        data = jnp.where(is_here, data, jnp.zeros((), data.dtype))
        blocks = _Blocks(data, blocks.valid, blocks.coordinates[:-1], blocks.sizes[:-1])
    return blocks.array(mat.indices.dtype, mat.unique_indices and n_dense <= mat.n_dense)


def alike(mats: Sequence[BCOO]) -> list[BCOO]:
    """Arrays of one rank, in the one layout that they all reach without storing more."""
    n_batch, n_dense = min(x.n_batch for x in mats), min(x.n_dense for x in mats)
    return [bcoo_update_layout(x, n_batch=n_batch, n_dense=n_dense) for x in mats]


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """The array with its axes permuted. If axes change their kind, all become sparse."""
    shape = eval_shape(lambda x: x.transpose(tuple(permutation)), type_of(mat)).shape
    order = [axis % mat.ndim for axis in permutation]
    start, end = mat.n_batch, mat.ndim - mat.n_dense
    if sorted(order[:start]) + sorted(order[start:end]) != list(range(end)):
        return from_entries(mat._entries().along(order))
    data = mat.data.transpose(*order[:start], start, *(i - end + start + 1 for i in order[end:]))
    indices = mat.indices.transpose(*order[:start], start, start + 1)
    indices = indices[..., np.array(order[start:end], int) - start]
    return BCOO((data, indices), shape=shape, unique_indices=mat.unique_indices)


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over `axes`."""
    if not set(axes) <= set(range(mat.ndim)):
        raise ValueError(at_user_line(f"The axes {axes} are not axes of shape {mat.shape}."))
    blocks, start, end = _Blocks.of(mat), mat.n_batch, mat.ndim - mat.n_dense
    data = blocks.data.sum([i - end + start + 1 for i in axes if i >= end], mat.dtype)
    kept = [i - start for i in range(start, end) if i not in axes]
    coordinates, sizes = [blocks.coordinates[i] for i in kept], [blocks.sizes[i] for i in kept]
    summed = [i for i in range(start) if i in axes]
    last = lambda x: jnp.moveaxis(x, summed, range(start - len(summed), start))
    blocks = _Blocks(data, blocks.valid, coordinates, tuple(sizes)).each(last)
    return blocks.merged(len(summed)).array(mat.indices.dtype)


def reshape(mat: BCOO, shape: Shape) -> BCOO:
    """Leading axes of size 1 become batch axes. If axes of two kinds mix, all become sparse."""
    batch, dense = math.prod(mat.shape[: mat.n_batch]), math.prod(mat.shape[::-1][: mat.n_dense])
    cuts = range(len(shape), -1, -1)
    start = next((i for i in cuts if math.prod(shape[:i]) == batch), None)
    end = next((i for i in cuts if math.prod(shape[i:]) == dense), None)
    if start is None or end is None or not mat.size:
        return from_entries(mat._entries().reshape(shape))
    end -= end == len(shape) and mat.n_dense > 0 and mat.shape[-1:] == shape[-1:]
    start = min(start, end - (mat.n_sparse > 0 and end > 0 and shape[end - 1] == 1))
    blocks, grid, sizes = _Blocks.of(mat), (*shape[:start], mat.nse), shape[start:end]
    if [n for n in sizes if n != 1] == [n for n in blocks.sizes if n != 1]:
        old = (x for x, n in zip(blocks.coordinates, blocks.sizes) if n != 1)
        coordinates = [jnp.zeros(grid, np.int32) if n == 1 else next(old) for n in sizes]
    else:
        flat = mat._entries()._replace(coordinates=[x.ravel() for x in blocks.coordinates])
        flat = flat._replace(values=blocks.valid.ravel(), shape=blocks.sizes)
        coordinates = list(flat.reshape(sizes).coordinates)
    valid, *coordinates = (x.reshape(grid) for x in (blocks.valid, *coordinates))
    blocks = _Blocks(blocks.data.reshape(grid + shape[end:]), valid, coordinates, sizes)
    return blocks.array(mat.indices.dtype, mat.unique_indices)


def _along(
    mat: BCOO, axis: int, size: int, dense: Callable[..., Any], moved: Callable[[Any], Any]
) -> BCOO:
    """Apply `dense(buffer, axis)`, or else `moved(coordinates)`, to give `axis` this size."""
    blocks, place = _Blocks.of(mat), axis - mat.n_batch
    if place < 0:
        blocks = blocks.each(lambda x: dense(x, axis))
    elif place >= mat.n_sparse:
        blocks = blocks._replace(data=dense(blocks.data, axis - mat.n_sparse + 1))
    else:
        blocks.coordinates[place] = new = moved(blocks.coordinates[place].astype(int))
        sizes = (*blocks.sizes[:place], size, *blocks.sizes[place + 1 :])
        blocks = blocks._replace(valid=blocks.valid & (new >= 0) & (new < size), sizes=sizes)
    return blocks.array(mat.indices.dtype, mat.unique_indices)


def strided(mat: BCOO, axis: int, start: Any, size: int, stride: int = 1) -> BCOO:
    """`size` elements along an axis, which must all be in bounds. `start` may be traced."""
    if size == mat.shape[axis]:
        return mat

    def dense(x: Any, axis: int) -> Any:
        span = lax.dynamic_slice_in_dim(x, start, max((size - 1) * stride + 1, 0), axis)
        return lax.slice_in_dim(span, 0, None, stride, axis)

    moved = lambda i: jnp.where((i - start) % stride == 0, (i - start) // stride, -1)
    return _along(mat, axis, size, dense, moved)


def flipped(mat: BCOO, axis: int) -> BCOO:
    return _along(mat, axis, mat.shape[axis], jnp.flip, lambda i: mat.shape[axis] - 1 - i)


def _padded(mat: BCOO, axis: int, before: int, size: int) -> BCOO:
    def dense(x: Any, axis: int) -> Any:
        widths = [(0, 0)] * x.ndim
        widths[axis] = before, size - before - x.shape[axis]
        return jnp.pad(x, widths)

    return _along(mat, axis, size, dense, lambda i: i + before)


def _joined(parts: Sequence[_Blocks], axis: int) -> _Blocks:
    buffers = zip(*((x.data, x.valid, *x.coordinates) for x in parts))
    data, valid, *coordinates = (jnp.concatenate(xs, axis) for xs in buffers)
    return _Blocks(data, valid, coordinates, parts[0].sizes)


def total(mats: Sequence[BCOO]) -> BCOO:
    """The sum of arrays of one shape, which has the entries of all."""
    mats = alike(mats)
    return _joined(list(map(_Blocks.of, mats)), mats[0].n_batch).array(mats[0].indices.dtype)


def concatenate(mats: Sequence[BCOO], axis: int) -> BCOO:
    mats, ends = alike(mats), np.cumsum([x.shape[axis] for x in mats]).tolist()
    start, nse = mats[0].n_batch, max(x.nse for x in mats)
    if axis >= start:
        return total([_padded(x, axis, n - x.shape[axis], ends[-1]) for x, n in zip(mats, ends)])
    widths = lambda x: [(0, (nse - x.shape[i]) * (i == start)) for i in range(x.ndim)]
    parts = [_Blocks.of(mat).each(lambda x: jnp.pad(x, widths(x))) for mat in mats]
    return _joined(parts, axis).array(mats[0].indices.dtype)


def broadcast(mat: BCOO, shape: Shape) -> BCOO:
    """As in NumPy. Along a sparse axis, the entries are repeated."""
    if mat.ndim < len(shape):
        mat = reshape(mat, (1,) * (len(shape) - mat.ndim) + mat.shape)
    for axis, size in enumerate(shape):
        if size == mat.shape[axis]:
            continue
        if not 0 <= (place := axis - mat.n_batch) < mat.n_sparse:
            mat = _along(mat, axis, size, lambda x, i: jnp.repeat(x, size, i), jnp.asarray)  # noqa: B023
            continue
        blocks = _Blocks.of(mat).each(lambda x: jnp.repeat(x, size, mat.n_batch))  # noqa: B023
        blocks.coordinates[place] += jnp.tile(jnp.arange(size), mat.nse)
        sizes = (*blocks.sizes[:place], size, *blocks.sizes[place + 1 :])
        mat = blocks._replace(sizes=sizes).array(mat.indices.dtype, mat.unique_indices)
    return mat


def gather(mat: BCOO, indices: Sequence[Any], axes: Shape) -> BCOO:
    """A slice for each clamped index, along new batch axes. Each slice has room for every entry."""

    def pick(*places: Any) -> BCOO:
        picked = mat
        for axis, place in zip(axes, places):
            picked = strided(picked, axis, jnp.clip(place, 0, mat.shape[axis] - 1), 1)
        return bcoo_reduce_sum(picked, axes=axes)

    indices = jnp.broadcast_arrays(*(x.astype(int) for x in indices))
    for _ in indices[0].shape:
        pick = vmap(pick)
    return pick(*indices)
