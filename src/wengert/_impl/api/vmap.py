"""`vmap`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any, ParamSpec, TypeVar

from wengert._impl.api.arguments import check_callable
from wengert._impl.api.mapped_shardings import put_on_mapped_axis, take_off_mapped_axis
from wengert._impl.api.vmappable import (
    element_count,
    from_elt,
    is_axis_spec,
    is_vmappable,
    make_iota,
    to_elt,
    vmappables,
)
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import api_boundary, at_user_line, function_name, wraps
from wengert._impl.base.tree import PyTreeDef, broadcast_prefix, skeleton, tree_leaves
from wengert._impl.control.bodies import argument_names, leaf_paths
from wengert._impl.control.held_references import references_in
from wengert._impl.core import hooks
from wengert._impl.core.array import aval_of, is_array_like
from wengert._impl.core.hitypes import flatten_lowered
from wengert._impl.core.leaks import check_no_leaks
from wengert._impl.core.references import Loan, Ref, operand_type
from wengert._impl.core.trace import named_axis
from wengert._impl.transforms.batching import BatchAxis, BatchTrace, place_batch
from wengert._impl.transforms.mapped_references import MappedRef

_P = ParamSpec("_P")
_R = TypeVar("_R")


def axes_by_leaf(name: str, tree: PyTreeDef, axes: Any) -> list[Any]:
    """One entry of the prefix tree `axes` for each leaf of `tree`."""
    if axes is None or type(axes) is int:
        return [axes] * tree.num_leaves
    try:
        return broadcast_prefix(axes, skeleton(tree), lambda x: x is None)
    except ValueError as error:
        raise ValueError(
            at_user_line(
                f"{name} specification must be a tree prefix of the corresponding value, got "
                f"specification {axes} for value tree {tree}. {error}"
            )
        ) from None


def mapped_size(
    name: str,
    names: Callable[[], list[str]],
    leaves: Sequence[Any],
    axes: Sequence[Any],
    given: int | None,
) -> int:
    """The size that the mapped axes share, or an error that says which of them differ."""
    sizes = {}
    for i, (x, axis) in enumerate(zip(leaves, axes)):
        if axis is None or (is_vmappable(x) and not (type(axis) is int and hasattr(x, "shape"))):
            continue
        shape = x.shape if is_vmappable(x) or isinstance(x, Ref) else aval_of(x).shape
        if not -len(shape) <= axis < len(shape):
            raise ValueError(
                at_user_line(
                    f"{name} was requested to map its argument {names()[i]} along axis {axis}, "
                    f"which implies that its rank should be at least {max(axis + 1, -axis)}, but "
                    f"is only {len(shape)} (its shape is {shape}). Use None in in_axes for it."
                )
            )
        sizes[i] = shape[axis]
    distinct = Counter([*sizes.values(), *([] if given is None else [given])])
    if not distinct:
        raise ValueError(
            at_user_line(
                f"{name} must have at least one non-None value in in_axes, or an axis_size."
            )
        )
    if len(distinct) > 1:
        listed = [f"  * axis_size is {given}"] if given is not None else []
        listed += [
            f"  * axis {axes[i]} of argument {names()[i]}, of type "
            f"{operand_type(leaves[i]).str_short()}, has size {size}"
            for i, size in sizes.items()
        ]
        raise ValueError(
            at_user_line(
                f"{name} got inconsistent sizes for array axes to be mapped:\n"
                + "\n".join(listed)
                + "\nMake them equal, or use None in in_axes for an argument that is not mapped."
            )
        )
    return next(iter(distinct))


@for_user
def vmap(
    fun: Callable[_P, _R],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: Any = None,
    sum_match: bool = False,
) -> Callable[_P, _R]:
    """A function that maps `fun` over an axis of its arguments, with no Python loop.

    Args:
        fun: A function of one example.
        in_axes: The axis to map in each positional argument: an int, None for what is not mapped,
            or a prefix of the arguments' tree with those as leaves. Keyword arguments are mapped
            over axis 0.
        out_axes: Likewise, where the mapped axis goes in the results.
        axis_name: The name by which collectives, such as `lax.psum`, refer to the axis.
        axis_size: The axis's size, which is needed only if no argument is mapped.
        spmd_axis_name: The axis or axes of a mesh over which the mapped axis is sharded.
        sum_match: Whether a mapped result whose `out_axes` entry is None is summed over the axis.

    Returns:
        A function of a batch of examples.

    Examples:
        >>> rows, vector = jnp.arange(6.0).reshape(3, 2), jnp.ones(2)
        >>> jax.vmap(jnp.dot, in_axes=(0, None))(rows, vector)
        Array([1., 5., 9.], dtype=float32)
    """
    check_callable(fun)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    if not (is_axis_spec(in_axes) or type(in_axes) is tuple):
        raise TypeError(
            at_user_line(
                "vmap in_axes must be an int, None, or a tuple of entries corresponding to the "
                f"positional arguments passed to the function, but got {in_axes}."
            )
        )
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(map(is_axis_spec, tree_leaves(axes))):
            raise TypeError(
                at_user_line(
                    f"vmap {option} must be an int, None, or (nested) container with those "
                    f"types as leaves, but got {axes}."
                )
            )
    if spmd_axis_name is not None and type(spmd_axis_name) is not tuple:
        spmd_axis_name = (spmd_axis_name,)

    @wraps(fun)
    @api_boundary
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if type(in_axes) is tuple and len(in_axes) != len(args):
            raise ValueError(
                at_user_line(
                    "vmap in_axes must be an int, None, or a tuple of entries corresponding to the "
                    f"positional arguments passed to the function, but got "
                    f"len(in_axes)={len(in_axes)}, len(args)={len(args)}."
                )
            )
        is_leaf = is_vmappable if vmappables else None
        leaves, tree = flatten_lowered((args, kwargs), is_leaf)
        axes = axes_by_leaf("vmap in_axes", tree, 0 if in_axes == 0 else (in_axes, 0))
        given = None if axis_size is None else element_count(axis_size)
        size = mapped_size("vmap", lambda: argument_names(fun, tree), leaves, axes, given)
        loan = None
        if hooks.has_references:
            chosen = [None if axis is None else x for x, axis in zip(leaves, axes)]
            if references_in(chosen):
                description = f"the function {function_name(fun)} for vmap"
                loan = Loan(chosen, description, lambda: argument_names(fun, tree))
                leaves = [loan.values[i] if i in loan.refs else x for i, x in enumerate(leaves)]
        declared = size if axis_size is None else axis_size
        split_by = None
        if hooks.has_partitions:
            leaves, split_by = take_off_mapped_axis(leaves, axes)
        trace = BatchTrace(BatchAxis(axis_name, size, spmd_axis_name))
        get_index = lambda: trace.join(make_iota(declared), 0)
        with (
            named_axis(axis_name, size),
            trace,
        ):
            elements = [to_elt(trace, get_index, x, axis) for x, axis in zip(leaves, axes)]
            lend = lambda i, ref, x: MappedRef(ref, x, trace.axis_data, axes[i] % ref.ndim)
            with loan.borrowed(elements, lend) if loan else nullcontext(elements) as elements:
                args, kwargs = tree.unflatten(elements)
                results, out_tree = flatten_lowered(fun(*args, **kwargs), is_leaf)
            results = list(map(loan.lender_of, results)) if loan else results
            made = _take_new_references(trace, results) if hooks.has_references else {}
            pairs = list(map(trace.split, results))
        del elements, args, kwargs, results
        if loan is not None:
            written = {i: trace.split(x) for i, x in loan.take_written().items()}
            loan.repay({i: place_batch(*pair, size, axes[i]) for i, pair in written.items()})
        check_no_leaks(trace, pairs)
        wanted = axes_by_leaf("vmap out_axes", out_tree, out_axes)
        stacked = [
            from_elt(trace, declared, x, wanted[i])
            if is_vmappable(x)
            else hooks.reduce_sum(x, (axis,))
            if sum_match and axis is not None and wanted[i] is None
            else _stack(fun, out_tree, i, x, axis, size, wanted[i])
            for i, (x, axis) in enumerate(pairs)
        ]
        if split_by is not None:
            stacked = [put_on_mapped_axis(x, i, split_by) for x, i in zip(stacked, wanted)]
        for i, aval in made.items():
            stacked[i] = Ref(aval.update(inner_aval=stacked[i].aval), stacked[i])
        return out_tree.unflatten(stacked)

    return mapped


def _take_new_references(trace: BatchTrace, results: list[Any]) -> dict[int, Any]:
    """Put its value in the place of each reference that the function made, and give their types."""
    made = {i: x for i, x in enumerate(results) if type(x) is Ref and x.was_made_under(trace)}
    for i, ref in made.items():
        results[i] = ref.load()
    return {i: ref.aval for i, ref in made.items()}


def _stack(
    fun: Any, tree: PyTreeDef, leaf: int, x: Any, axis: int | None, size: int, wanted: int | None
) -> Any:
    if (wanted is None and axis is None) or isinstance(x, Ref):
        return x
    error: type[Exception] = ValueError
    if not is_array_like(x):
        error, problem = TypeError, f"has type {type(x)}, which is not a valid JAX type"
    elif wanted is None:
        raise ValueError(
            at_user_line(
                f"at vmap out_axes{leaf_paths(tree)[leaf]}, got axis spec None but output was "
                f"batched on axis {axis}. Give that output of {function_name(fun)} an axis."
            )
        )
    elif not -(rank := aval_of(x).ndim + (axis is None)) <= wanted < rank:
        problem = f"has rank {rank} once mapped, so out_axes {wanted} is out of bounds"
    else:
        return place_batch(x, axis, size, wanted)
    raise error(
        at_user_line(
            f"Under vmap, output{leaf_paths(tree)[leaf]} of {function_name(fun)} {problem}."
        )
    )
