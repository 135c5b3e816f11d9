"""The BCOO array, and the ways to make one and to put its entries in order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.api.inspection import ShapeDtypeStruct
from wengert._impl.api.vmap import vmap
from wengert._impl.api.vmappable import register_vmappable
from wengert._impl.base.source import at_user_line
from wengert._impl.core.trace import concrete_or_error
from wengert.experimental.sparse._base import JAXSparse
from wengert.experimental.sparse._entries import Entries, Shape, entries_of
from wengert.tree_util import register_pytree_node_class


@register_pytree_node_class
class BCOO(JAXSparse):
    """A sparse array whose axes are, in order, batch axes, sparse axes and dense axes.

    `data` has the shape `(*batch, nse, *dense)`, and `indices` `(*batch, nse, n_sparse)`. Entries
    with equal indices add up, and those whose indices are out of bounds are padding.
    """

    def __init__(
        self,
        args: tuple[Any, Any],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        self.data, self.indices = map(jnp.asarray, args)
        self.shape: Shape = tuple(map(int, shape))
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        batch = self.shape[: self.n_batch]
        if not (
            self.indices.ndim >= 2
            and self.indices.aval.kind in "iu"
            and self.n_dense >= 0
            and self.data.shape[len(batch) :] == (self.nse, *self.shape[self.ndim - self.n_dense :])
            and all(m in (1, n) for x in args for m, n in zip(jnp.shape(x), batch))
        ):
            raise ValueError(
                at_user_line(
                    f"Invalid BCOO representation for shape {self.shape}: data is {self.data.aval} "
                    f"and indices is {self.indices.aval}. Expected data of shape (*batch, nse, "
                    "*dense) and integer indices of shape (*batch, nse, n_sparse)."
                )
            )

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        return (self.data, self.indices), (self.shape, self.indices_sorted, self.unique_indices)

    @classmethod
    def tree_unflatten(cls, aux_data: tuple[Any, ...], children: Sequence[Any]) -> BCOO:
        self = object.__new__(cls)
        self.data, self.indices = children
        self.shape, self.indices_sorted, self.unique_indices = aux_data
        return self

    nse = property(lambda self: self.indices.shape[-2], doc="The entries stored in each batch.")
    n_batch = property(lambda self: self.indices.ndim - 2)
    n_sparse = property(lambda self: self.indices.shape[-1])
    n_dense = property(lambda self: self.ndim - self.n_batch - self.n_sparse)

    def _entries(self) -> Entries:
        return entries_of(self.data, self.indices, self.shape)

    def to_bcoo(self) -> BCOO:
        """The array itself."""
        return self

    def _with_data(self, data: Any) -> BCOO:
        return self.tree_unflatten(self.tree_flatten()[1], (data, self.indices))

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> BCOO:
        """The nonzero entries of an array. Under `jit`, their number `nse` must be given."""
        return bcoo_fromdense(
            mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype
        )

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCOO:
        """The entries of a SciPy sparse array."""
        mat = mat.tocoo()
        check_index_dtype(index_dtype or np.int32, mat.shape)
        indices = np.stack(mat.coords, -1).astype(index_dtype or np.int32)
        flat: Any = cls((mat.data, indices), shape=mat.shape)
        return flat.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)

    def to_scipy(self) -> Any:
        """The same matrix or vector as a `scipy.sparse.coo_array`, with `tocsr` and the like."""
        from scipy import sparse

        if self.ndim not in (1, 2):
            raise ValueError(
                at_user_line(
                    f"to_scipy needs 1 or 2 axes, but the shape is {self.shape}: reshape it."
                )
            )
        flat: Any = self
        if self.n_batch or self.n_dense:
            flat = flat.update_layout(n_batch=0, n_dense=0, on_inefficient=None)
        data, indices = np.asarray(flat.data), np.asarray(flat.indices)
        inside = (indices < self.shape).all(-1)
        return sparse.coo_array((data[inside], tuple(indices[inside].T)), shape=self.shape)

    def todense(self) -> Any:
        """The dense array."""
        return self._entries().todense()

    def astype(self, *args: Any, **kwargs: Any) -> BCOO:
        """The array in another dtype. Duplicates are summed first."""
        mat = self if self.unique_indices else self.sum_duplicates(self.nse, remove_zeros=False)
        return mat._with_data(mat.data.astype(*args, **kwargs))

    def sort_indices(self) -> BCOO:
        """The same array, with its entries in row-major order."""
        return bcoo_sort_indices(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCOO:
        """The same array with sorted, unique indices. Under `jit`, `nse` must be given."""
        return _deduplicated(self, nse, remove_zeros)


def type_of(x: Any, dtype: Any = None) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(x.shape, dtype or x.dtype)


def from_entries(entries: Entries) -> BCOO:
    values = jnp.where(entries.valid, entries.values, jnp.zeros((), entries.values.dtype))
    return BCOO((values, entries.indices()), shape=entries.shape)


def check_same_shape(action: str, left: Any, right: Any) -> None:
    if left.shape != right.shape:
        raise TypeError(
            at_user_line(f"{action} needs equal shapes, got {left.shape} and {right.shape}.")
        )


def check_index_dtype(dtype: Any, sizes: Shape) -> None:
    if max(sizes, default=0) > np.iinfo(dtype).max:
        raise ValueError(at_user_line(f"{np.dtype(dtype)} can't index axes of sizes {sizes}."))


def over_batches(function: Callable[..., Any], batch: Shape, *args: Any) -> Any:
    """An axis that all of `args` share between the batches stays shared."""
    batch = jnp.broadcast_shapes(*(x.shape[: len(batch)] for x in args))
    for _ in batch:
        function = vmap(function)
    return function(*(jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in args))


def _count(nse: int | None, kept: Any) -> int:
    """`nse`, or else the most entries that the last axis of `kept` selects."""
    most = kept.sum(-1).max(initial=0) if nse is None else nse
    return concrete_or_error(int, most, "The number of stored entries must be known: give `nse`.")


def _compacted(data: Any, indices: Any, kept: Any, sizes: Shape, nse: int) -> tuple[Any, Any]:
    """The first `nse` of the kept entries of one batch, and then padding."""
    slots = jnp.where(kept, jnp.cumsum(kept) - 1, nse)
    padding = jnp.tile(jnp.array([sizes], indices.dtype), (nse, 1))
    zeros = jnp.zeros((nse, *data.shape[1:]), data.dtype)
    if not nse:
        return zeros, padding
    return zeros.at[slots].set(data, mode="drop"), padding.at[slots].set(indices, mode="drop")


def bcoo_fromdense(
    mat: Any,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: Any = np.int32,
) -> BCOO:
    """The first `nse` nonzero entries of each batch of an array, by default all."""
    mat = jnp.asarray(mat)
    end = mat.ndim - n_dense
    if not 0 <= n_batch <= end <= mat.ndim:
        raise ValueError(at_user_line(f"{n_batch=} and {n_dense=} don't fit shape {mat.shape}."))
    batch, sizes = mat.shape[:n_batch], mat.shape[n_batch:end]
    check_index_dtype(index_dtype, sizes)
    blocks = mat.reshape(*batch, math.prod(sizes), *mat.shape[end:])
    kept = (blocks != 0).any(tuple(range(n_batch + 1, blocks.ndim)))
    count, places = _count(nse, kept), jnp.arange(math.prod(sizes))[:, None]
    compact = lambda x, flags: _compacted(x, places, flags, (len(places),), count)
    data, flat = over_batches(compact, batch, blocks, kept)
    columns = jnp.concatenate([flat[..., :0], *jnp.unravel_index(flat, sizes)], -1)
    indices = jnp.where(flat < len(places), columns, jnp.array(sizes, int, ndmin=flat.ndim))
    return BCOO(
        (data, indices.astype(index_dtype)),
        shape=mat.shape,
        indices_sorted=True,
        unique_indices=True,
    )


def bcoo_todense(mat: BCOO) -> Any:
    """The dense form of a sparse array."""
    return mat.todense()


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same array, with the entries of each batch in row-major order."""

    def sort(data: Any, indices: Any) -> tuple[Any, Any]:
        order = jnp.lexsort(indices.T[::-1]) if indices.size else jnp.arange(len(data))
        return data[order], indices[order]

    buffers = over_batches(sort, mat.shape[: mat.n_batch], mat.data, mat.indices)
    return BCOO(buffers, shape=mat.shape, indices_sorted=True, unique_indices=mat.unique_indices)


def _deduplicated(mat: BCOO, nse: int | None, remove_zeros: bool) -> BCOO:
    batch, sizes = mat.shape[: mat.n_batch], mat.shape[mat.n_batch : mat.ndim - mat.n_dense]

    def total(data: Any, indices: Any) -> tuple[Any, Any]:
        """Gather each run of equal indices in its first entry."""
        positions = jnp.arange(len(data))
        first = (indices != jnp.roll(indices, 1, 0)).any(1) | (positions == 0)
        runs = jnp.cumsum(first) - 1
        sums = jnp.zeros_like(data).at[runs].add(data)[runs]
        kept = first & (indices < jnp.array([sizes], int)).all(1)
        return sums, kept & (sums != 0).any(tuple(range(1, data.ndim))) if remove_zeros else kept

    mat = bcoo_sort_indices(mat)
    sums, kept = over_batches(total, batch, mat.data, mat.indices)
    compact = functools.partial(_compacted, sizes=sizes, nse=_count(nse, kept))
    buffers = over_batches(compact, batch, sums, mat.indices, kept)
    return BCOO(buffers, shape=mat.shape, indices_sorted=True, unique_indices=True)


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """The same array with sorted, unique indices. Explicit zeros stay."""
    return _deduplicated(mat, nse, remove_zeros=False)


def _to_element(convert: Any, _: Any, mat: BCOO, axis: int | None) -> BCOO:
    if axis is None:
        return mat
    if not 0 <= axis < mat.n_batch:
        raise ValueError(at_user_line(f"vmap can only map a batch axis of {mat}, not axis {axis}."))
    batch = mat.shape[: mat.n_batch]
    buffers = (jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in (mat.data, mat.indices))
    data, indices = (convert(x, axis) for x in buffers)
    return BCOO((data, indices), shape=mat.shape[:axis] + mat.shape[axis + 1 :])


def _from_element(convert: Any, size: int, mat: BCOO, axis: int | None) -> BCOO:
    if axis is None:
        return mat._with_data(convert(size, mat.data, None))
    if not 0 <= axis <= mat.n_batch:
        raise ValueError(at_user_line(f"vmap can only add a batch axis to {mat}, not axis {axis}."))
    data, indices = (convert(size, x, axis) for x in (mat.data, mat.indices))
    return BCOO((data, indices), shape=(*mat.shape[:axis], size, *mat.shape[axis:]))


register_vmappable(BCOO, int, int, _to_element, _from_element, None)
