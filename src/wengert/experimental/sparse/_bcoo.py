"""The BCOO array and its operations, composed of gathers and scatters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import wengert.numpy as jnp
from wengert._impl.api.inspection import ShapeDtypeStruct, eval_shape
from wengert._impl.api.unsupported import refuse
from wengert._impl.api.vmap import vmap
from wengert._impl.api.vmappable import register_vmappable
from wengert._impl.base.source import at_user_line
from wengert._impl.core.trace import concrete_or_error
from wengert.experimental.sparse._entries import Entries, Shape, entries_of, pairs
from wengert.lax import dot_general
from wengert.tree_util import register_pytree_node_class


class JAXSparse:
    """What sparse arrays of every format are instances of."""


@register_pytree_node_class
class BCOO(JAXSparse):
    """A sparse array whose axes are, in order, batch axes, sparse axes and dense axes.

    `data` has the shape `(*batch, nse, *dense)`, and `indices` `(*batch, nse, n_sparse)`. Entries
    with equal indices add up, and those whose indices are out of bounds are padding.
    """

    __array_ufunc__ = None  # so that NumPy's operators defer to ours
    __hash__ = None  # type: ignore[assignment]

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

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nse = property(lambda self: self.indices.shape[-2], doc="The entries stored in each batch.")
    n_batch = property(lambda self: self.indices.ndim - 2)
    n_sparse = property(lambda self: self.indices.shape[-1])
    n_dense = property(lambda self: self.ndim - self.n_batch - self.n_sparse)
    T = property(lambda self: self.transpose())

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        if not (hasattr(self.data, "dtype") and hasattr(self.indices, "shape")):
            return "BCOO(<invalid>)"
        layout = {"n_batch": self.n_batch, "n_dense": self.n_dense}
        extras = "".join(f", {name}={count}" for name, count in layout.items() if count)
        return f"BCOO({self.dtype}{list(self.shape)}, nse={self.nse}{extras})"

    def _entries(self) -> Entries:
        return entries_of(self.data, self.indices, self.shape)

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
        if n_dense or n_batch:
            refuse("batch or dense axes in from_scipy_sparse", "Use `BCOO.fromdense`.")
        mat = mat.tocoo()
        _check_index_dtype(index_dtype or np.int32, mat.shape)
        indices = np.stack(mat.coords, -1).astype(index_dtype or np.int32)
        return cls((mat.data, indices), shape=mat.shape)

    def todense(self) -> Any:
        """The dense array."""
        return self._entries().todense()

    def astype(self, *args: Any, **kwargs: Any) -> BCOO:
        """The array in another dtype. Duplicates are summed first."""
        mat = self if self.unique_indices else self.sum_duplicates(self.nse, remove_zeros=False)
        return mat._with_data(mat.data.astype(*args, **kwargs))

    def block_until_ready(self) -> BCOO:
        return self

    def transpose(self, axes: Sequence[int] | None = None) -> BCOO:
        """The array with its axes permuted, by default reversed."""
        return bcoo_transpose(self, permutation=range(self.ndim)[::-1] if axes is None else axes)

    def reshape(self, *shape: Any) -> BCOO:
        """The array in another shape, all of whose axes are sparse."""
        return _from_entries(
            self._entries().reshape(eval_shape(lambda x: x.reshape(*shape), _like(self)).shape)
        )

    def sum(self, axis: Any = None, keepdims: bool = False) -> Any:
        """The sum over `axis`, which is sparse unless no axis is left."""
        result = eval_shape(lambda x: x.sum(axis, keepdims=keepdims), _like(self))
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis) % self.ndim
        mat = self if self.dtype == result.dtype else self.astype(result.dtype)
        total = bcoo_reduce_sum(mat, axes=list(axes))
        if not result.shape:
            return total.todense()
        return total.reshape(result.shape) if keepdims else total

    def sort_indices(self) -> BCOO:
        """The same array, with its entries in row-major order."""
        return bcoo_sort_indices(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCOO:
        """The same array with sorted, unique indices. Under `jit`, `nse` must be given."""
        return _deduplicated(self, nse, remove_zeros)

    def __neg__(self) -> BCOO:
        return self._with_data(-self.data)

    def __pos__(self) -> BCOO:
        return self

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, BCOO):
            return self.todense() + other
        _check_same_shape("Adding", self, other)
        left, right = self._entries(), other._entries()
        data = jnp.concatenate([left.values, right.values])
        return BCOO((data, jnp.concatenate([left.indices(), right.indices()])), shape=self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, BCOO):
            return self.todense() - other
        dtype = jnp.result_type(self.data, other.data)  # negating a narrower one could wrap around
        return self + -(other if other.dtype == dtype else other.astype(dtype))

    def __rsub__(self, other: Any) -> Any:
        return other - self.todense()

    def __mul__(self, other: Any) -> BCOO:
        if isinstance(other, BCOO):
            return bcoo_multiply_sparse(self, other)
        return self._with_data(bcoo_multiply_dense(self, other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> BCOO:
        other = jnp.asarray(other)
        divisor = other if other.ndim == 0 else _picked(self, other, padding=1)
        return self._with_data(self.data / divisor)

    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other if isinstance(other, BCOO) else jnp.asarray(other))

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(jnp.asarray(other), self)

    def __getitem__(self, index: Any) -> NoReturn:
        refuse("indexing a BCOO array", "Index its `todense()`, or multiply it by a selection.")


def _like(x: Any, dtype: Any = None) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(x.shape, dtype or x.dtype)


def _from_entries(entries: Entries) -> BCOO:
    values = jnp.where(entries.valid, entries.values, jnp.zeros((), entries.values.dtype))
    return BCOO((values, entries.indices()), shape=entries.shape)


def _check_same_shape(action: str, left: Any, right: Any) -> None:
    if left.shape != right.shape:
        raise TypeError(
            at_user_line(f"{action} needs equal shapes, got {left.shape} and {right.shape}.")
        )


def _check_index_dtype(dtype: Any, sizes: Shape) -> None:
    if max(sizes, default=0) > np.iinfo(dtype).max:
        raise ValueError(at_user_line(f"{np.dtype(dtype)} can't index axes of sizes {sizes}."))


def _over_batches(function: Callable[..., Any], batch: Shape, *args: Any) -> Any:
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
    _check_index_dtype(index_dtype, sizes)
    blocks = mat.reshape(*batch, math.prod(sizes), *mat.shape[end:])
    kept = (blocks != 0).any(tuple(range(n_batch + 1, blocks.ndim)))
    count, places = _count(nse, kept), jnp.arange(math.prod(sizes))[:, None]
    compact = lambda x, flags: _compacted(x, places, flags, (len(places),), count)
    data, flat = _over_batches(compact, batch, blocks, kept)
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


def todense(arr: Any) -> Any:
    """The dense form of a sparse or dense array."""
    return arr.todense() if isinstance(arr, BCOO) else jnp.asarray(arr)


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same array, with the entries of each batch in row-major order."""

    def sort(data: Any, indices: Any) -> tuple[Any, Any]:
        order = jnp.lexsort(indices.T[::-1]) if indices.size else jnp.arange(len(data))
        return data[order], indices[order]

    buffers = _over_batches(sort, mat.shape[: mat.n_batch], mat.data, mat.indices)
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
    sums, kept = _over_batches(total, batch, mat.data, mat.indices)
    compact = functools.partial(_compacted, sizes=sizes, nse=_count(nse, kept))
    buffers = _over_batches(compact, batch, sums, mat.indices, kept)
    return BCOO(buffers, shape=mat.shape, indices_sorted=True, unique_indices=True)


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """The same array with sorted, unique indices. Explicit zeros stay."""
    return _deduplicated(mat, nse, remove_zeros=False)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """The array with its axes permuted. If axes change their kind, all become sparse."""
    shape = eval_shape(lambda x: x.transpose(tuple(permutation)), _like(mat)).shape
    order = [axis % mat.ndim for axis in permutation]
    start, end = mat.n_batch, mat.ndim - mat.n_dense
    if sorted(order[:start]) + sorted(order[start:end]) != list(range(end)):
        return _from_entries(mat._entries().along(order))
    data = mat.data.transpose(*order[:start], start, *(i - end + start + 1 for i in order[end:]))
    indices = mat.indices.transpose(*order[:start], start, start + 1)
    indices = indices[..., np.array(order[start:end], int) - start]
    return BCOO((data, indices), shape=shape, unique_indices=mat.unique_indices)


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over `axes`, with all other axes sparse."""
    if not set(axes) <= set(range(mat.ndim)):
        raise ValueError(at_user_line(f"The axes {axes} are not axes of shape {mat.shape}."))
    return _from_entries(mat._entries().along(_others(mat, axes)))


def _picked(mat: BCOO, dense: Any, padding: int = 0) -> Any:
    """Data for the indices of `mat`, from an array that broadcasts to its shape."""
    start, end = mat.n_batch, mat.ndim - mat.n_dense
    picked = mat._entries().read(jnp.broadcast_to(dense, mat.shape), padding)
    return picked.reshape(*mat.shape[:start], mat.nse, *mat.shape[end:])


def bcoo_extract(sparr: BCOO, arr: Any, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of the dense `arr` at the indices of `sparr`."""
    arr = jnp.asarray(arr)
    _check_same_shape("Extracting", sparr, arr)
    if not (sparr.unique_indices if assume_unique is None else assume_unique):
        sparr = bcoo_sum_duplicates(sparr, sparr.nse)
    return sparr._with_data(_picked(sparr, arr))


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Any:
    """The `data` of the elementwise product of a sparse and a dense array."""
    return sp_mat.data * (v if jnp.ndim(v) == 0 else _picked(sp_mat, jnp.asarray(v)))


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product of two sparse arrays. It has an entry for each pair of theirs."""
    _check_same_shape("Multiplying sparse arrays", lhs, rhs)
    axes = range(lhs.ndim)
    return _from_entries(pairs(lhs._entries(), rhs._entries(), zip(axes, axes)).along(axes))


def _others(x: Any, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def _sparse_times_dense(mat: BCOO, dense: Any, contracted: Any, batched: Any) -> Any:
    shared, dense_shared = ([*batched[i], *contracted[i]] for i in (0, 1))
    entries = mat._entries()
    rows = entries.along(shared).read(dense.transpose(dense_shared + _others(dense, dense_shared)))
    products = rows * entries.values.reshape(entries.values.shape + (1,) * (rows.ndim - 1))
    return entries.along([*batched[0], *_others(mat, shared)])._replace(values=products).todense()


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Any:
    """`lax.dot_general` with one or two sparse operands. Only two give a sparse result.

    That has an entry for each pair of theirs. `precision` is a hint: products are never rounded
    to less than the result's dtype.
    """
    lhs, rhs = (x if isinstance(x, BCOO) else jnp.asarray(x) for x in (lhs, rhs))
    dtype = preferred_element_type or jnp.result_type(*(getattr(x, "data", x) for x in (lhs, rhs)))
    product = functools.partial(dot_general, dimension_numbers=dimension_numbers)
    eval_shape(product, _like(lhs, dtype), _like(rhs, dtype))  # checks the shapes
    lhs, rhs = (
        x._with_data(x.data.astype(dtype)) if isinstance(x, BCOO) else x.astype(dtype)
        for x in (lhs, rhs)
    )
    contracted, batched = dimension_numbers
    left, right = ([*batched[i], *contracted[i]] for i in (0, 1))
    if isinstance(lhs, BCOO) and isinstance(rhs, BCOO):
        kept = [*batched[0], *_others(lhs, left), *(lhs.ndim + i for i in _others(rhs, right))]
        return _from_entries(pairs(lhs._entries(), rhs._entries(), zip(left, right)).along(kept))
    if isinstance(lhs, BCOO):
        return _sparse_times_dense(lhs, rhs, contracted, batched)
    if not isinstance(rhs, BCOO):
        return product(lhs, rhs)
    swapped = _sparse_times_dense(rhs, lhs, contracted[::-1], batched[::-1])
    start, end = len(batched[0]), len(batched[0]) + rhs.ndim - len(right)
    return swapped.transpose(*range(start), *range(end, swapped.ndim), *range(start, end))


def _matmul(lhs: Any, rhs: Any) -> Any:
    eval_shape(jnp.matmul, _like(lhs), _like(rhs))  # checks the shapes
    contracted = (lhs.ndim - 1,), (max(rhs.ndim - 2, 0),)
    if min(lhs.ndim, rhs.ndim) <= 2:
        result = bcoo_dot_general(lhs, rhs, dimension_numbers=(contracted, ((), ())))
        if lhs.ndim == 2 < rhs.ndim:  # the rows come first, but belong after the batch
            return result.transpose((*range(1, rhs.ndim - 1), 0, rhs.ndim - 1))
        return result
    stack = jnp.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    if any(isinstance(x, BCOO) and x.shape[:-2] != stack for x in (lhs, rhs)):
        refuse("broadcasting a stack of sparse matrices", "Use `vmap` over the dense operand.")
    lhs, rhs = (
        x if isinstance(x, BCOO) else jnp.broadcast_to(x, stack + x.shape[-2:]) for x in (lhs, rhs)
    )
    batch = tuple(range(len(stack)))
    numbers = ((len(stack) + 1,), (len(stack),)), (batch, batch)
    return bcoo_dot_general(lhs, rhs, dimension_numbers=numbers)


def empty(shape: Sequence[int], dtype: Any = None, index_dtype: Any = "int32") -> BCOO:
    """A sparse array of zeros."""
    return BCOO((jnp.zeros(0, dtype), jnp.zeros((0, len(shape)), index_dtype)), shape=shape)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = None, index_dtype: Any = "int32"
) -> BCOO:
    """A sparse matrix with ones on its `k`th diagonal."""
    shape = N, N if M is None else M
    _check_index_dtype(index_dtype, shape)
    rows = np.arange(max(0, -k), min(N, shape[1] - k))
    buffers = jnp.ones(len(rows), dtype), np.stack([rows, rows + k], -1).astype(index_dtype)
    return BCOO(buffers, shape=shape, indices_sorted=True, unique_indices=True)


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., NoReturn]:
    """Not supported: calling the result is an error. Keras makes some as it is imported."""
    cure = "Use the operators of BCOO and the `bcoo_` functions."
    return lambda *args, **kwargs: refuse("sparse.sparsify", cure)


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
