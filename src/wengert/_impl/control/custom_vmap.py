"""Functions with a custom batching rule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base.lists import either, merge, split_list, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import PyTreeDef, tree_flatten, tree_leaves, tree_map
from wengert._impl.control.bodies import Body, flatten_results, higher_order, trace_body
from wengert._impl.control.custom_call import Closure, Decorator
from wengert._impl.control.loops import map_
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import unmapped_aval
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.ops.broadcasting import iota
from wengert._impl.ops.dynamic_slice import dynamic_index_in_dim
from wengert._impl.transforms.batching import (
    BatchAxis,
    batch_flat,
    leading_axes,
    move_axis,
    place_batch,
)
from wengert._impl.transforms.jvp import jvp_flat, jvp_jaxpr, nonzero_flags, pad_with_zeros
from wengert._impl.transforms.tangents import instantiate_zeros

Batched = tuple[list[Any], list[bool]]


class BatchingRule(NamedTuple):
    """`apply(size, batched, operands)` gives flat results and which are batched, all on axis 0."""

    name: str
    apply: Callable[[int, Sequence[bool], Sequence[Any]], Batched]

    def __repr__(self) -> str:
        return self.name


# Names a batch that a rule is already being mapped over, so that a rule may call its function.
_RULED_AXIS = object()


def _batch(axis: BatchAxis, args: Any, axes: Any, *, call_jaxpr: Jaxpr, rule: BatchingRule) -> Any:
    batched = [position is not None for position in axes]
    if axis.name is _RULED_AXIS or (not any(batched) and axis.is_used_by(call_jaxpr)):
        return batch_flat(call_jaxpr, axis, args, axes)
    if not any(batched):
        results = custom_vmap_p.bind(*args, call_jaxpr=call_jaxpr, rule=rule)
        return results, [None] * len(results)
    operands = [x if p is None else move_axis(x, p, 0) for x, p in zip(args, axes)]
    results, batched_out = rule.apply(axis.size, batched, operands)
    return results, leading_axes(batched_out)


def _differentiated(
    rule: BatchingRule, nonzero: list[bool], nonzero_out: list[bool]
) -> BatchingRule:
    """The batching rule of a function's JVP: the JVP of its batching rule."""

    def jvp_of_rule(size: int, batched: Sequence[bool], operands: Sequence[Any]) -> Batched:
        primals, tangents = split_list(operands, [len(nonzero)])
        flags: list[bool] = []

        def apply(*values: Any) -> list[Any]:
            results, flags[:] = rule.apply(size, batched, values)
            return results

        results, derivatives = jvp_flat(apply, primals, pad_with_zeros(primals, nonzero, tangents))
        results += map(instantiate_zeros, where(derivatives, nonzero_out))
        return results, flags + where(flags, nonzero_out)

    def apply(size: int, batched: Sequence[bool], operands: Sequence[Any]) -> Batched:
        of_primals, given = split_list(batched, [len(nonzero)])
        of_tangents = merge(nonzero, given, where_not(of_primals, nonzero))
        if any(primal and tangent for primal, tangent in zip(of_primals, of_tangents)):
            joint = either(of_primals, of_tangents)
            aligned = [
                place_batch(x, None, size) if wanted and not has else x
                for x, has, wanted in zip(operands, batched, joint + where(joint, nonzero))
            ]
            return jvp_of_rule(size, joint, aligned)

        # No argument is batched along with its tangent, as in `jacfwd`: the rule sees no batch.
        def element(index: Any, *values: Any) -> list[Any]:
            results, flags = jvp_of_rule(size, [False] * len(nonzero), values)
            return [
                dynamic_index_in_dim(x, index, keepdims=False) if flag else x
                for x, flag in zip(results, flags)
            ]

        indexed = [iota(np.int32, size), *operands]
        results, axes = batch_flat(
            element, BatchAxis(_RULED_AXIS, size), indexed, [0, *leading_axes(batched)]
        )
        results = [x if axis is None else move_axis(x, axis, 0) for x, axis in zip(results, axes)]
        return results, [axis is not None for axis in axes]

    return BatchingRule(f"jvp({rule.name})", apply)


def _jvp(primals: Any, tangents: Any, *, call_jaxpr: Jaxpr, rule: BatchingRule) -> Any:
    nonzero = nonzero_flags(tangents)
    derived, nonzero_out = jvp_jaxpr(call_jaxpr, nonzero)
    outputs = custom_vmap_p.bind(
        *primals,
        *where(tangents, nonzero),
        call_jaxpr=derived,
        rule=_differentiated(rule, nonzero, nonzero_out),
    )
    results, tangents_out = split_list(outputs, [len(nonzero_out)])
    return results, pad_with_zeros(results, nonzero_out, tangents_out)


def _inline(*args: Any, call_jaxpr: Jaxpr, rule: BatchingRule) -> list[Any]:
    return call_jaxpr(*args)


custom_vmap_p = higher_order(
    "custom_vmap_call",
    lambda *avals, call_jaxpr, rule: call_jaxpr.out_avals,
    eager_rule=_inline,
    decomposition=_inline,
    axis_batch=_batch,
    jvp=_jvp,
    partial_eval=lambda trace, args, **params: _inline(*args, **params),
    is_builtin=False,  # the rule sees the whole batch
)


def _flat_rule(rule: Callable[..., Any], in_tree: PyTreeDef, body: Body) -> BatchingRule:
    name, count = function_name(rule), len(body.consts)
    producer = f"custom vmap rule ({name})"

    def checked(pair: Any, size: int) -> Batched:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(at_user_line(f"The {producer} must return (outputs, out_batched)."))
        (results, tree) = flatten_results(pair[0], producer)
        (flags, flag_tree) = tree_flatten(pair[1])
        if tree != flag_tree:
            raise ValueError(
                at_user_line(
                    "structure of output value and output batching specification returned by "
                    f"{producer} do not match: {tree} and {flag_tree}."
                )
            )
        if tree != body.out_tree:
            raise ValueError(
                at_user_line(
                    f"structure of output returned by {producer} does not match that of original "
                    f"custom-vmapped function: {tree} in place of {body.out_tree}."
                )
            )
        for x, aval, flag in zip(results, body.jaxpr.out_avals, flags):
            if flag and x.shape[:1] != (size,):
                raise ValueError(
                    at_user_line(
                        f"The {producer} marks an output of type {x.aval.str_short()} as batched, "
                        f"which should be {unmapped_aval(size, 0, aval).str_short()}."
                    )
                )
        return results, list(map(bool, flags))

    def apply(size: int, batched: Sequence[bool], operands: Sequence[Any]) -> Batched:
        if any(batched[:count]):
            raise ValueError(
                at_user_line(
                    f"A function with the {producer} closes over a value that vmap maps. Pass "
                    "that value as an argument."
                )
            )
        flags: list[bool] = []

        def flat(*leaves: Any) -> list[Any]:
            in_batched = list(in_tree.unflatten(batched[count:]))
            results, flags[:] = checked(rule(size, in_batched, *in_tree.unflatten(leaves)), size)
            return results

        return list(Closure(body.consts, operands[:count]).call(flat, *operands[count:])), flags

    return BatchingRule(name, apply)


class custom_vmap(Decorator):
    """Wrap a function so that `def_vmap` can replace what `vmap` does with it."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fun)
        self.fun = fun
        self.vmap_rule: Callable[..., Any] | None = None

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `vmap_rule(axis_size, in_batched, *args) -> (outputs, out_batched)`.

        The flags mirror the arguments and outputs. What is batched has the batch on axis 0.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.vmap_rule is None:
            raise AttributeError(
                f"No batching rule defined for custom_vmap function {function_name(self.fun)} "
                "using def_vmap."
            )
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if unresolved := [name for name in bound.kwargs if name in kwargs]:
                raise TypeError(
                    f"The keyword arguments {unresolved} of {function_name(self.fun)}, which has a "
                    "custom batching rule, could not be resolved to positions."
                )
            args = bound.args
        leaves, tree = tree_flatten(args)
        leaves = list(map(as_array, leaves))
        # A new owner each time, since what the function closes over may have changed.
        body = trace_body(
            functools.partial(self.fun), tree, [x.aval for x in leaves], "custom_vmap"
        )
        rule = _flat_rule(self.vmap_rule, tree, body)
        results = custom_vmap_p.bind(*body.consts, *leaves, call_jaxpr=body.jaxpr, rule=rule)
        return body.out_tree.unflatten(results)


def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """Make `vmap` run `f` on one element after another, in a loop."""
    wrapped = custom_vmap(f)

    @wrapped.def_vmap
    def in_turn(axis_size: int, in_batched: Any, *args: Any) -> tuple[Any, Any]:
        (leaves, tree), flags = tree_flatten(args), tree_leaves(in_batched)

        def one(elements: Sequence[Any]) -> Any:
            return wrapped(*tree.unflatten(merge(flags, elements, where_not(leaves, flags))))

        results = map_(one, where(leaves, flags)) if any(flags) else one(())
        return results, tree_map(lambda _: any(flags), results)

    return wrapped
