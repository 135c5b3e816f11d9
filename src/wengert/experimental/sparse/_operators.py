"""The operators of sparse arrays, and functions that are a dense one sparsified."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import wengert.numpy as jnp
from wengert import lax
from wengert.experimental.sparse._base import JAXSparse
from wengert.experimental.sparse._bcoo import BCOO
from wengert.experimental.sparse._formats import BCSR, COO, CSR, expanded
from wengert.experimental.sparse._products import bcoo_dot_general, bcoo_extract
from wengert.experimental.sparse._sparsify import is_sparse, sparsify
from wengert.experimental.sparse._structure import bcoo_transpose, bcoo_update_layout


def bcoo_reshape(
    mat: BCOO,
    *,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    sharding: Any = None,
) -> BCOO:
    """`lax.reshape` of a sparse array."""
    return sparsify(lax.reshape)(mat, new_sizes, dimensions, out_sharding=sharding)


def bcoo_broadcast_in_dim(
    mat: BCOO, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCOO:
    """`lax.broadcast_in_dim` of a sparse array."""
    return sparsify(lax.broadcast_in_dim)(mat, shape, broadcast_dimensions, out_sharding=sharding)


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """`lax.squeeze` of a sparse array."""
    return sparsify(lax.squeeze)(arr, dimensions)


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """`lax.concatenate` of sparse arrays."""
    return sparsify(lax.concatenate)(operands, dimension)


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """`lax.rev` of a sparse array."""
    return sparsify(lax.rev)(operand, dimensions)


def bcoo_slice(
    mat: BCOO,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> BCOO:
    """`lax.slice` of a sparse array."""
    return sparsify(lax.slice)(mat, start_indices, limit_indices, strides)


def bcoo_dynamic_slice(mat: BCOO, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> BCOO:
    """`lax.dynamic_slice` of a sparse array."""
    return sparsify(lax.dynamic_slice)(mat, start_indices, slice_sizes)


def bcsr_broadcast_in_dim(mat: BCSR, **options: Any) -> BCSR:
    """`bcoo_broadcast_in_dim` in the BCSR format."""
    return BCSR.from_bcoo(bcoo_broadcast_in_dim(mat.to_bcoo(), **options))


def bcsr_concatenate(operands: Sequence[BCSR], *, dimension: int) -> BCSR:
    """`lax.concatenate` in the BCSR format."""
    return BCSR.from_bcoo(sparsify(lax.concatenate)(operands, dimension))


def bcsr_dot_general(lhs: Any, rhs: Any, **options: Any) -> Any:
    """`bcoo_dot_general` with operands in the BCSR format."""
    return bcoo_dot_general(*(x.to_bcoo() if is_sparse(x) else x for x in (lhs, rhs)), **options)


def bcsr_extract(indices: Any, indptr: Any, mat: Any) -> Any:
    """The `data` that a dense array has at the entries of a BCSR one."""
    mat, places = jnp.asarray(mat), expanded(jnp.asarray(indices), jnp.asarray(indptr))
    zeros = jnp.zeros(places.shape[:-1] + mat.shape[places.ndim :], mat.dtype)
    return bcoo_extract(BCOO((zeros, places), shape=mat.shape), mat, assume_unique=True).data


def bcsr_sum_duplicates(mat: BCSR, nse: int | None = None) -> BCSR:
    """The same array with unique indices. Explicit zeros stay."""
    return mat.sum_duplicates(nse, remove_zeros=False)


def matvec(mat: CSR | COO, v: Any, transpose: bool = False) -> Any:
    """The product of a sparse matrix, or of its transpose, and a vector."""
    return sparsify(jnp.matmul)(mat.T if transpose else mat, v)


def matmat(mat: CSR | COO, B: Any, *, transpose: bool = False) -> Any:
    """The product of a sparse matrix, or of its transpose, and a dense one."""
    return matvec(mat, B, transpose)


def _transpose(self: BCOO, axes: Sequence[int] | None = None) -> BCOO:
    """The array with its axes permuted, by default reversed."""
    return bcoo_transpose(self, permutation=range(self.ndim)[::-1] if axes is None else axes)


def _binary(operation: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def apply(self: JAXSparse, other: Any) -> Any:
        other = jnp.asarray(other) if isinstance(other, list | tuple) else other
        return sparsify(operation)(*(self, other)[:: -1 if is_reflected else 1])

    return apply


_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(operator, name) for name in ("neg", "pos", "abs", "getitem")},
    "sum": jnp.sum,
    "reshape": lambda x, *args, **kwargs: x.reshape(*args, **kwargs),
}
for _name, _method in _METHODS.items():
    setattr(JAXSparse, _name, sparsify(_method))
for _name in ("add", "sub", "mul", "truediv", "matmul", "pow"):
    setattr(JAXSparse, f"__{_name}__", _binary(getattr(operator, _name), False))
    setattr(JAXSparse, f"__r{_name}__", _binary(getattr(operator, _name), True))
JAXSparse.__iter__ = lambda self: (self[i] for i in range(len(self)))  # type: ignore[attr-defined]
BCOO.transpose, BCOO.update_layout = _transpose, bcoo_update_layout  # type: ignore[attr-defined]
BCSR.transpose = lambda self, axes=None: BCSR.from_bcoo(_transpose(self.to_bcoo(), axes))
