"""Products of sparse arrays, composed of gathers and scatters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import wengert.numpy as jnp
from wengert._impl.api.inspection import eval_shape
from wengert.experimental.sparse._bcoo import (
    BCOO,
    bcoo_sum_duplicates,
    check_same_shape,
    from_entries,
    over_batches,
    type_of,
)
from wengert.experimental.sparse._entries import pairs
from wengert.experimental.sparse._structure import alike, broadcast
from wengert.lax import dot_general


def _picked(mat: BCOO, dense: Any, padding: int = 0) -> Any:
    """Data for the indices of `mat`, from an array that broadcasts to its shape."""
    start, end = mat.n_batch, mat.ndim - mat.n_dense
    picked = mat._entries().read(jnp.broadcast_to(dense, mat.shape), padding)
    return picked.reshape(*mat.shape[:start], mat.nse, *mat.shape[end:])


def bcoo_extract(sparr: BCOO, arr: Any, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of the dense `arr` at the indices of `sparr`."""
    arr = jnp.asarray(arr)
    check_same_shape("Extracting", sparr, arr)
    if not (sparr.unique_indices if assume_unique is None else assume_unique):
        sparr = bcoo_sum_duplicates(sparr, sparr.nse)
    return sparr._with_data(_picked(sparr, arr))


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Any:
    """The `data` of the elementwise product of a sparse and a dense array."""
    return sp_mat.data * (v if jnp.ndim(v) == 0 else _picked(sp_mat, jnp.asarray(v)))


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product of two sparse arrays. It has the entries of the one with fewer."""
    shape = jnp.broadcast_shapes(lhs.shape, rhs.shape)
    lhs, rhs = sorted(alike([broadcast(x, shape) for x in (lhs, rhs)]), key=lambda x: x.nse)

    def matching(wanted: Any, indices: Any, data: Any) -> Any:
        """The sum of the data at each wanted index. Sorting puts equal ones in one run."""
        both = jnp.concatenate([wanted, indices])
        order = jnp.lexsort(both.T[::-1]) if both.size else jnp.arange(len(both))
        starts = (both[order] != jnp.roll(both[order], 1, 0)).any(1)
        runs = jnp.zeros_like(order).at[order].set(jnp.cumsum(starts))
        sums = jnp.zeros((len(both) + 1, *data.shape[1:]), data.dtype)
        return sums.at[runs[len(wanted) :]].add(data)[runs[: len(wanted)]]

    factors = over_batches(matching, shape[: lhs.n_batch], lhs.indices, rhs.indices, rhs.data)
    return lhs._with_data(lhs.data * factors)


def divide(mat: BCOO, dense: Any) -> BCOO:
    dense = jnp.asarray(dense)
    return mat._with_data(mat.data / (dense if dense.ndim == 0 else _picked(mat, dense, padding=1)))


def others(x: Any, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def _sparse_times_dense(mat: BCOO, dense: Any, contracted: Any, batched: Any) -> Any:
    shared, dense_shared = ([*batched[i], *contracted[i]] for i in (0, 1))
    entries = mat._entries()
    rows = entries.along(shared).read(dense.transpose(dense_shared + others(dense, dense_shared)))
    products = rows * entries.values.reshape(entries.values.shape + (1,) * (rows.ndim - 1))
    return entries.along([*batched[0], *others(mat, shared)])._replace(values=products).todense()


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Any:
    """`lax.dot_general` with one or two sparse operands. Only two give a sparse result.

    That has an entry for each pair of theirs. `precision` is a hint: products are never rounded
    to less than the result's dtype.
    """
    lhs, rhs = (x if isinstance(x, BCOO) else jnp.asarray(x) for x in (lhs, rhs))
    dtype = preferred_element_type or jnp.result_type(*(getattr(x, "data", x) for x in (lhs, rhs)))
    product = functools.partial(
        dot_general, dimension_numbers=dimension_numbers, out_sharding=out_sharding
    )
    eval_shape(product, type_of(lhs, dtype), type_of(rhs, dtype))  # checks the shapes
    lhs, rhs = (
        x._with_data(x.data.astype(dtype)) if isinstance(x, BCOO) else x.astype(dtype)
        for x in (lhs, rhs)
    )
    contracted, batched = dimension_numbers
    left, right = ([*batched[i], *contracted[i]] for i in (0, 1))
    if isinstance(lhs, BCOO) and isinstance(rhs, BCOO):
        kept = [*batched[0], *others(lhs, left), *(lhs.ndim + i for i in others(rhs, right))]
        return from_entries(pairs(lhs._entries(), rhs._entries(), zip(left, right)).along(kept))
    if isinstance(lhs, BCOO):
        return _sparse_times_dense(lhs, rhs, contracted, batched)
    if not isinstance(rhs, BCOO):
        return product(lhs, rhs)
    swapped = _sparse_times_dense(rhs, lhs, contracted[::-1], batched[::-1])
    start, end = len(batched[0]), len(batched[0]) + rhs.ndim - len(right)
    return swapped.transpose(*range(start), *range(end, swapped.ndim), *range(start, end))


def bcoo_dot_general_sampled(A: Any, B: Any, indices: Any, *, dimension_numbers: Any) -> Any:
    """The `data` that the product of two dense arrays has at BCOO `indices`."""
    A, B, indices = map(jnp.asarray, (A, B, indices))
    shape = eval_shape(lambda a, b: dot_general(a, b, dimension_numbers), A, B).shape
    batch, end = indices.ndim - 2, indices.ndim - 2 + indices.shape[-1]
    data = jnp.zeros((*shape[:batch], indices.shape[-2], *shape[end:]), A.dtype)
    entries = BCOO((data, indices), shape=shape)._entries()
    rows, start = [], len(dimension_numbers[1][0])
    for x, summed, shared in zip((A, B), *dimension_numbers):
        free = others(x, [*summed, *shared])
        kept = entries.along([*range(len(shared)), *range(start, start := start + len(free))])
        rows.append(kept.read(x.transpose(*shared, *free, *summed)))
    products = rows[0] * rows[1]
    return products.sum(tuple(range(1, products.ndim)), products.dtype).reshape(data.shape)
