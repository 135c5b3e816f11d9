"""The checks that users write, and the primitive that stands for one until `checkify` sees it."""

from __future__ import annotations

from typing import Any

from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree import PyTreeDef, tree_flatten, tree_leaves
from wengert._impl.core.array import as_array, is_array_like
from wengert._impl.core.effects import Effect
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.transforms.batching import batch_size, place_batch
from wengert.experimental.checkify._errors import Error, FailedCheckError, failure, unbatched

CHECK_EFFECT = Effect()


def _evaluate(*leaves: Any, tree: PyTreeDef, debug: bool) -> list[Any]:
    if not debug:
        tree.unflatten(leaves).throw()
    return []


def _lower(*leaves: Any, tree: PyTreeDef, debug: bool) -> list[Any]:
    if not debug:
        raise ValueError(
            "Cannot abstractly evaluate a checkify.check which was not functionalized. Compiled "
            "code can't raise: wrap the function in `checkify.checkify`, and throw its error."
        )
    return []


def _batch(leaves: Any, axes: Any, *, tree: PyTreeDef, debug: bool) -> Any:
    size = batch_size(leaves, axes)
    _bind(tree.unflatten([place_batch(x, axis, size) for x, axis in zip(leaves, axes)]), debug)
    return [], []


check_p: Primitive = builtin(
    "check",
    lambda *avals, tree, debug: [],
    multiple_results=True,
    is_repeatable=True,
    effects_rule=lambda *avals, tree, debug: frozenset([CHECK_EFFECT]),
    eager_rule=_evaluate,
    decomposition=_lower,
    jvp=lambda primals, tangents, **params: (check_p.bind(*primals, **params), []),
    batch=_batch,
)


def _bind(error: Error, debug: bool) -> None:
    leaves, tree = tree_flatten(unbatched(error))
    if leaves:
        check_p.bind(*leaves, tree=tree, debug=debug)


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Fail with `msg`, formatted with the arrays that follow it, unless `pred` is true.

    Outside compiled code it raises at once. Inside, the function must be wrapped in `checkify`.
    """
    if not is_array_like(pred) or (aval := as_array(pred).aval).shape or aval.kind != "b":
        raise TypeError(at_user_line(f"check takes a scalar pred as argument, got {pred}"))
    for leaf in tree_leaves((fmt_args, fmt_kwargs)):
        if not is_array_like(leaf):
            raise TypeError(
                at_user_line(
                    "Formatting arguments to checkify.check need to be PyTrees of arrays, but got "
                    f"{leaf!r} of type {type(leaf)}."
                )
            )
    message = f"{msg} (`check` failed)"
    _bind(failure(~as_array(pred), FailedCheckError, message, *fmt_args, **fmt_kwargs), debug)


def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """A `check` that does nothing unless the function is wrapped in `checkify`."""
    check(pred, msg, *fmt_args, debug=True, **fmt_kwargs)


def check_error(error: Error) -> None:
    """Fail as `check` does if `error` holds a failure."""
    if not isinstance(error, Error):
        raise TypeError(at_user_line(f"check_error takes an Error, got {type(error)}."))
    _bind(error, debug=False)
