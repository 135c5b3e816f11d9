"""The compressed formats BCSR, CSR and CSC, and the plain COO."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

import wengert.numpy as jnp
from wengert._impl.base.source import at_user_line
from wengert.experimental.sparse._base import JAXSparse
from wengert.experimental.sparse._bcoo import BCOO, bcoo_fromdense, over_batches
from wengert.experimental.sparse._structure import bcoo_transpose
from wengert.tree_util import register_pytree_node_class


class _Format(JAXSparse):
    """A tree of three buffers."""

    _buffers: ClassVar[tuple[str, ...]] = ("data", "indices", "indptr")

    def __init__(self, args: Sequence[Any], *, shape: Sequence[int]) -> None:
        vars(self).update(zip(self._buffers, map(jnp.asarray, args), strict=True))
        self.shape = tuple(map(int, shape))
        if not self._is_consistent():
            buffers = ", ".join(f"{name} is {getattr(self, name).aval}" for name in self._buffers)
            name = type(self).__name__
            raise ValueError(at_user_line(f"Invalid {name} of shape {self.shape}: {buffers}."))

    def _is_consistent(self) -> bool:
        raise NotImplementedError

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        rest = sorted(item for item in vars(self).items() if item[0] not in self._buffers)
        return tuple(getattr(self, name) for name in self._buffers), tuple(rest)

    @classmethod
    def tree_unflatten(cls, aux_data: tuple[Any, ...], children: Sequence[Any]) -> Any:
        self = object.__new__(cls)
        vars(self).update([*aux_data, *zip(cls._buffers, children)])
        return self

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> Any:
        raise NotImplementedError

    @classmethod
    def fromdense(cls, mat: Any, *, nse: int | None = None, index_dtype: Any = np.int32) -> Any:
        """The nonzero entries of a matrix. Under `jit`, their number `nse` must be given."""
        return cls.from_bcoo(bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype))


def _need_matrices(arr: BCOO, name: str) -> None:
    if arr.n_sparse != 2 or name != "BCSR" and arr.ndim != 2:
        raise ValueError(at_user_line(f"{name} needs exactly two sparse axes, and {arr} is given."))


def _compressed(arr: BCOO) -> tuple[Any, Any, Any]:
    """Data, column indices and row pointers. Padding comes after the last row."""
    height, width = arr.shape[arr.n_batch : arr.n_batch + 2]

    def compress(data: Any, indices: Any) -> tuple[Any, Any, Any]:
        rows, columns = indices[:, 0].astype(int), indices[:, 1]
        rows = jnp.where(columns < width, jnp.minimum(rows, height), height)
        order = jnp.lexsort((columns, rows))
        counts = jnp.zeros(height + 1, pointer_dtype).at[rows + 1].add(1, mode="drop")
        return data[order], columns[order], jnp.cumsum(counts, dtype=pointer_dtype)

    fits = arr.nse <= jnp.iinfo(arr.indices.dtype).max
    pointer_dtype = arr.indices.dtype if fits else np.int32
    return over_batches(compress, arr.shape[: arr.n_batch], arr.data, arr.indices)


def expanded(indices: Any, indptr: Any) -> Any:
    """The BCOO indices of compressed rows."""
    if indptr.ndim > 1:
        batch = jnp.broadcast_shapes(indices.shape[:-1], indptr.shape[:-1])
        return over_batches(expanded, batch, indices, indptr)
    dtype = jnp.promote_types(indices.dtype, np.int32)
    starts = jnp.zeros(len(indices), dtype).at[indptr[1:]].add(1, mode="drop")
    return jnp.stack([jnp.cumsum(starts, dtype=dtype), indices], -1)


def _zeroed(kept: Any, *buffers: Any) -> list[Any]:
    """The older formats pad with zeros at index 0."""
    return [jnp.where(kept, x, jnp.zeros((), x.dtype)) for x in buffers]


def _is_swap(mat: JAXSparse, axes: Sequence[int] | None) -> bool:
    if axes is not None and tuple(axes) not in [(0, 1), (1, 0)]:
        raise ValueError(at_user_line(f"{axes} is not a permutation of the axes of {mat}."))
    return axes is None or axes[0] == 1


@register_pytree_node_class
class BCSR(_Format):
    """Compressed sparse rows, with batch axes before the two sparse ones and dense axes after."""

    indices: Any
    indptr: Any

    def __init__(
        self,
        args: Sequence[Any],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices

    nse = property(lambda self: self.indices.shape[-1])
    n_batch = property(lambda self: self.indices.ndim - 1)
    n_sparse = 2
    n_dense = property(lambda self: self.ndim - self.n_batch - 2)

    def _is_consistent(self) -> bool:
        start = self.n_batch
        return (
            0 <= start <= self.ndim - 2
            and self.indptr.shape[start:] == (self.shape[start] + 1,)
            and self.data.shape[start:] == (self.nse, *self.shape[start + 2 :])
        )

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> BCSR:
        """The same array as one in the BCOO format."""
        _need_matrices(arr, "BCSR")
        return cls(_compressed(arr), shape=arr.shape)

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> BCSR:
        """The nonzero entries of an array. Under `jit`, their number `nse` must be given."""
        layout = {"n_batch": n_batch, "n_dense": n_dense}
        return cls.from_bcoo(bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype, **layout))

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCSR:
        """The entries of a SciPy sparse matrix."""
        layout = {"n_batch": n_batch, "n_dense": n_dense}
        return cls.from_bcoo(BCOO.from_scipy_sparse(mat, index_dtype=index_dtype, **layout))

    def to_bcoo(self) -> BCOO:
        """The same array in the BCOO format."""
        return BCOO((self.data, expanded(self.indices, self.indptr)), shape=self.shape)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCSR:
        """The same array with unique indices. Under `jit`, `nse` must be given."""
        return self.from_bcoo(self.to_bcoo().sum_duplicates(nse, remove_zeros))


@register_pytree_node_class
class CSR(_Format):
    """A matrix of compressed sparse rows: `(data, indices, indptr)`, as in SciPy."""

    indices: Any
    indptr: Any
    nse = property(lambda self: self.data.size)
    _major = 0

    def _is_consistent(self) -> bool:
        is_matrix = self.ndim == 2 and self.data.shape == self.indices.shape == (self.nse,)
        return is_matrix and self.indptr.shape == (self.shape[self._major] + 1,)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> CSR:
        """The same matrix as one in the BCOO format."""
        _need_matrices(arr, cls.__name__)
        *entries, indptr = _compressed(
            bcoo_transpose(arr, permutation=(cls._major, 1 - cls._major))
        )
        return cls((*_zeroed(jnp.arange(arr.nse) < indptr[-1], *entries), indptr), shape=arr.shape)

    def to_bcoo(self) -> BCOO:
        """The same matrix in the BCOO format."""
        indices = expanded(self.indices, self.indptr)
        return BCOO((self.data, indices[:, ::-1] if self._major else indices), shape=self.shape)

    def transpose(self, axes: Sequence[int] | None = None) -> CSR:
        """The same buffers, in the other compressed format."""
        buffers, other = (self.data, self.indices, self.indptr), (CSC, CSR)[self._major]
        return other(buffers, shape=self.shape[::-1]) if _is_swap(self, axes) else self


@register_pytree_node_class
class CSC(CSR):
    """A matrix of compressed sparse columns: `(data, indices, indptr)`, as in SciPy."""

    _major = 1


@register_pytree_node_class
class COO(_Format):
    """A matrix of `(data, row, col)`. `rows_sorted` and `cols_sorted` are hints."""

    _buffers = ("data", "row", "col")
    row: Any
    col: Any
    nse = property(lambda self: self.data.size)

    def __init__(
        self,
        args: Sequence[Any],
        *,
        shape: Sequence[int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)

    def _is_consistent(self) -> bool:
        return self.ndim == 2 and self.data.shape == self.row.shape == self.col.shape == (self.nse,)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> COO:
        """The same matrix as one in the BCOO format."""
        _need_matrices(arr, "COO")
        return cls(_zeroed(arr._entries().valid, arr.data, *arr.indices.T), shape=arr.shape)

    def to_bcoo(self) -> BCOO:
        """The same matrix in the BCOO format."""
        return BCOO((self.data, jnp.stack([self.row, self.col], -1)), shape=self.shape)

    def transpose(self, axes: Sequence[int] | None = None) -> COO:
        """The matrix with rows and columns swapped."""
        buffers = self.data, self.col, self.row
        return COO(buffers, shape=self.shape[::-1]) if _is_swap(self, axes) else self
