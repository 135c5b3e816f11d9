"""Derivatives with respect to the stored entries of sparse arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import wengert
import wengert.numpy as jnp
from wengert._impl.base.source import wraps
from wengert.experimental.sparse._bcoo import BCOO
from wengert.experimental.sparse._sparsify import is_sparse
from wengert.tree_util import tree_flatten, tree_map

Function = Callable[..., Any]


class _Data(NamedTuple):
    """Marks the places in a result where a derivative stands."""

    arguments: Any


def _with_data(like: Any, data: Any) -> Any:
    """`like` with other data. Leading axes that they have besides become batch axes."""
    if not is_sparse(like):
        return data
    if extra := data.shape[: data.ndim - like.data.ndim]:
        indices = like.to_bcoo().indices
        return BCOO((data, jnp.expand_dims(indices, range(len(extra)))), shape=extra + like.shape)
    buffers, tree = tree_flatten(like)
    return tree.unflatten([data, *buffers[1:]])


def _sparse_aware(transform: Function) -> Function:
    def transformed(
        fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
    ) -> Function:
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)

        @wraps(fun)
        def derivative(*args: Any, **kwargs: Any) -> Any:
            chosen = tuple(args[i] for i in numbers)
            filled = lambda data: tree_map(_with_data, chosen, data.arguments, is_leaf=is_sparse)

            def of_data(data: Any) -> Any:
                replaced = list(args)
                for i, x in zip(numbers, filled(data)):
                    replaced[i] = x
                return fun(*replaced, **kwargs)

            data = _Data(
                tree_map(lambda x: x.data if is_sparse(x) else x, chosen, is_leaf=is_sparse)
            )
            result = transform(of_data, has_aux=has_aux, **options)(data)
            select = (lambda xs: xs[0]) if isinstance(argnums, int) else tuple
            is_data = lambda x: type(x) is _Data
            return tree_map(
                lambda x: select(filled(x)) if is_data(x) else x, result, is_leaf=is_data
            )

        return derivative

    transformed.__name__ = transformed.__qualname__ = transform.__name__
    transformed.__doc__ = f"`{transform.__name__}`, with a sparse result for a sparse argument."
    return transformed


grad = _sparse_aware(wengert.grad)
value_and_grad = _sparse_aware(wengert.value_and_grad)
jacfwd = _sparse_aware(wengert.jacfwd)
jacobian = jacrev = _sparse_aware(wengert.jacrev)
