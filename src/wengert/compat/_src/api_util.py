"""Flattening the arguments of wrapped functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wengert._impl.api.arguments import (
    StaticSplit,
    as_indices,
    completed_selection as infer_argnums_and_argnames,
)
from wengert._impl.api.vmap import axes_by_leaf
from wengert._impl.base.source import function_name
from wengert._impl.base.tree import PyTreeDef, tree_flatten
from wengert._impl.core.array import abstractify as shaped_abstractify
from wengert.compat._src.linear_util import (
    Store,
    WrappedFun,
    transformation2,
    transformation_with_aux2,
)

__all__ = [
    "argnums_partial",
    "debug_info",
    "flatten_axes",
    "flatten_fun",
    "flatten_fun_nokwargs",
    "infer_argnums_and_argnames",
    "shaped_abstractify",
]


class DebugInfo(NamedTuple):
    """Why a function is traced, and its name."""

    traced_for: str
    func_name: str


def debug_info(traced_for: str, fun: Any, args: Any, kwargs: Any, **details: Any) -> DebugInfo:
    """A label for `wrap_init`. The example arguments and the details change no result."""
    return DebugInfo(traced_for, function_name(fun))


def _flat(results: Any, store: Store) -> list[Any]:
    leaves, tree = tree_flatten(results)
    store.store(tree)
    return leaves


@transformation_with_aux2
def flatten_fun(f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """Take the leaves of (args, kwargs) and return leaves. The side output is their tree."""
    args, kwargs = in_tree.unflatten(leaves)
    return _flat(f(*args, **kwargs), store)


@transformation_with_aux2
def flatten_fun_nokwargs(
    f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any
) -> Any:
    """Take the leaves of args and return leaves. The side output is their tree."""
    return _flat(f(*in_tree.unflatten(leaves)), store)


def flatten_axes(
    name: str, treedef: PyTreeDef, axis_tree: Any, *, kws: bool = False, tupled_args: bool = False
) -> list[Any]:
    """An entry of the prefix `axis_tree` for each leaf. `kws` and `tupled_args` are hints."""
    return axes_by_leaf(name, treedef, axis_tree)


@transformation2
def _with_fixed(f: Any, positions: Any, fixed: Any, *args: Any, **kwargs: Any) -> Any:
    merged = dict(zip(positions, args)) | {place: value for place, _, value in fixed}
    return f(*(merged[i] for i in range(len(merged))), **kwargs)


def argnums_partial(
    f: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[Any],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`f` as a function of the arguments `dyn_argnums` alone, and their values."""
    positions = tuple(range(len(args))[i] for i in as_indices(dyn_argnums))
    others = [i for i in range(len(args)) if i not in positions]
    if require_static_args_hashable:
        StaticSplit(f.f, others, (), args, {}).check_hashable()
    fixed = tuple((i, type(args[i]), args[i]) for i in others)
    return _with_fixed(f, positions, fixed), tuple(args[i] for i in positions)
