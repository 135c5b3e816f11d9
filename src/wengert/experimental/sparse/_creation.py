"""Sparse arrays of zeros, ones and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert import random
from wengert._impl.api.vmap import vmap
from wengert._impl.base.source import at_user_line
from wengert.experimental.sparse._bcoo import BCOO, check_index_dtype
from wengert.experimental.sparse._formats import BCSR, COO, CSC, CSR
from wengert.experimental.sparse._structure import bcoo_update_layout

_FORMATS: dict[str, Any] = {"bcsr": BCSR, "coo": COO, "csr": CSR, "csc": CSC}


def _in_format(mat: BCOO, name: str) -> Any:
    if name != "bcoo" and name not in _FORMATS:
        raise ValueError(at_user_line(f"sparse_format={name!r} is none of {['bcoo', *_FORMATS]}."))
    return mat if name == "bcoo" else _FORMATS[name].from_bcoo(mat)


def _layout(shape: Sequence[int], n_batch: int, n_dense: int) -> list[tuple[int, ...]]:
    shape, end = tuple(shape), len(shape) - n_dense
    if not 0 <= n_batch <= end <= len(shape):
        raise ValueError(at_user_line(f"{n_batch=} and {n_dense=} don't fit shape {shape}."))
    return [shape[:n_batch], shape[n_batch:end], shape[end:]]


def empty(
    shape: Sequence[int],
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    *,
    nse: int = 0,
    n_batch: int = 0,
    n_dense: int = 0,
) -> Any:
    """A sparse array of zeros, with room for `nse` entries."""
    batch, sizes, dense = _layout(shape, n_batch, n_dense)
    check_index_dtype(index_dtype, sizes)
    indices = jnp.broadcast_to(jnp.array(sizes, index_dtype), (*batch, nse, len(sizes)))
    mat = BCOO((jnp.zeros((*batch, nse, *dense), dtype), indices), shape=shape)
    return _in_format(mat, sparse_format)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    *,
    n_batch: int = 0,
    n_dense: int = 0,
) -> Any:
    """A sparse matrix with ones on its `k`th diagonal."""
    shape = N, N if M is None else M
    check_index_dtype(index_dtype, shape)
    if (n_batch, n_dense) == (1, 0):
        columns = np.arange(k, N + k)[:, None]
        inside = (columns >= 0) & (columns < shape[1])
        indices = np.where(inside, columns, shape[1])[..., None].astype(index_dtype)
        mat = BCOO((inside * jnp.ones((), dtype), indices), shape=shape, unique_indices=True)
    else:
        rows = np.arange(max(0, -k), min(N, shape[1] - k))
        buffers = jnp.ones(len(rows), dtype), np.stack([rows, rows + k], -1).astype(index_dtype)
        mat = BCOO(buffers, shape=shape, indices_sorted=True, unique_indices=True)
        mat = bcoo_update_layout(mat, n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
    return _in_format(mat, sparse_format)


def random_bcoo(
    key: Any,
    shape: Sequence[int],
    *,
    dtype: Any = float,
    indices_dtype: Any = None,
    nse: float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Any] = random.uniform,
    **kwds: Any,
) -> BCOO:
    """An array with `nse` entries at random places, or that fraction of them if it is below 1.

    Their values are drawn by `generator`, which also gets `kwds`.
    """
    batch, sizes, dense = _layout(shape, n_batch, n_dense)
    places, indices_dtype = math.prod(sizes), indices_dtype or jnp.result_type(int)
    count = math.ceil(nse * places) if 0 < nse < 1 else int(nse)
    if not 0 <= count <= places:
        raise ValueError(at_user_line(f"{nse=} doesn't fit sparse axes of sizes {sizes}."))
    check_index_dtype(indices_dtype, sizes)
    check_index_dtype(jnp.result_type(int), (places,))
    keys = random.split(key, 1 + math.prod(batch))
    data = generator(keys[0], shape=(*batch, count, *dense), dtype=dtype, **kwds)
    choose = lambda key: random.choice(key, places, (count,), replace=not unique_indices)
    flat = vmap(choose)(keys[1:]).reshape(*batch, count, 1)
    indices = jnp.concatenate([flat[..., :0], *jnp.unravel_index(flat, sizes)], -1)
    mat = BCOO((data, indices.astype(indices_dtype)), shape=shape)
    return mat.sort_indices() if sorted_indices else mat
