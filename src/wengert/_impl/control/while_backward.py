"""The backward pass of a while loop: run it, keeping each carry on a tape, then go back over them.

The tape never leaves the primitive, so no value has a size that is known only at run time. The
condition and the body take (constants, carry). The backward step takes (constants, carry, state),
and the primitive returns its last state.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.control.bodies import compile_or, fixed_point, higher_order, without
from wengert._impl.control.per_element import defer
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.effects import has_side_effect
from wengert._impl.core.jaxpr import Jaxpr, Var
from wengert._impl.core.primitive import Control
from wengert._impl.core.staging import stage_closed
from wengert._impl.transforms.batching import BatchAxis, batch_jaxpr, leading_axes, place_batch
from wengert._impl.transforms.jvp import jvp_jaxpr, nonzero_flags, pad_with_zeros
from wengert._impl.transforms.partial_eval import PartialEvalTrace, split_jaxpr
from wengert._impl.transforms.tangents import (
    UndefinedPrimal,
    Zero,
    add_tangents,
    instantiate_zeros,
    is_undefined_primal,
)
from wengert._impl.transforms.transpose import backward_pass

_SNAPSHOTS = 8


def repeatable(jaxpr: Jaxpr, why: str) -> Jaxpr:
    """A loop's jaxpr without the prints and checks that the forward pass has done."""
    for primitive in jaxpr.primitives:
        if primitive.is_repeatable:
            jaxpr = without(jaxpr, primitive)
    if has_side_effect(jaxpr.effects):
        raise ValueError(why)
    return jaxpr


EFFECTS_IN_WHILE = (
    "Reverse-mode differentiation does not work for a lax.while_loop that has effects "
    "beyond debugging, because it runs the loop again. Use lax.scan, or remove them."
)


def transpose_while(
    cotangents: Any, *args: Any, cond_jaxpr: Jaxpr, body_jaxpr: Jaxpr, num_consts: int
) -> list[Any]:
    """Each backward step computes its residuals again, from the carry on the tape."""
    cond_jaxpr, body_jaxpr = (repeatable(x, EFFECTS_IN_WHILE) for x in (cond_jaxpr, body_jaxpr))
    const_linear, initial = split_list(list(map(is_undefined_primal, args)), [num_consts])
    carry_linear = fixed_point(
        initial, lambda flags: split_jaxpr(body_jaxpr, const_linear + flags).unknown_out
    )
    linear = const_linear + carry_linear
    test, split = split_jaxpr(cond_jaxpr, linear), split_jaxpr(body_jaxpr, linear, carry_linear)
    if test.unknown_out[0]:
        raise ValueError("A while loop whose condition depends on its linear inputs is not linear.")
    known, kept = where_not(args, linear), carry_linear.count(False)
    linear_avals = where(body_jaxpr.in_avals, linear)
    num_sums = sum(const_linear)

    def step(*operands: Any) -> list[Any]:
        fixed, sums, incoming = split_list(operands, [len(known), num_sums])
        computed = iter(split.known(*fixed)[kept:])
        residuals = [next(computed) if i is None else fixed[i] for i in split.forwarded]
        undefined = map(UndefinedPrimal, linear_avals)
        pulled = backward_pass(split.unknown, [*residuals, *undefined], incoming)
        return [*map(add_tangents, sums, pulled), *map(instantiate_zeros, pulled[num_sums:])]

    state = [*map(Zero, linear_avals[:num_sums]), *where(cotangents, carry_linear)]
    pulled = while_backward_p.bind(
        *known,
        *map(instantiate_zeros, state),
        cond_jaxpr=test.known.replace(outvars=test.known.outvars[:1]),
        body_jaxpr=split.known.replace(outvars=split.known.outvars[:kept]),
        backward_jaxpr=stage_closed(step, split.known.in_avals + linear_avals),
        num_consts=const_linear.count(False),
    )
    return merge(linear, pulled, [None] * len(args))


def groups(items: Sequence[Any], params: dict[str, Any]) -> list[list[Any]]:
    """Something for each operand, split into constants, carry and state."""
    return split_list(items, [params["num_consts"], len(params["body_jaxpr"].outvars)])


def _result_types(*avals: Any, **params: Any) -> list[Any]:
    return groups(params["backward_jaxpr"].in_avals, params)[2]


def _interpret(*args: Any, **params: Any) -> list[Any]:
    (consts, carry, state), tape = groups(args, params), []
    while params["cond_jaxpr"](*consts, *carry)[0]:
        tape.append(carry)
        carry = params["body_jaxpr"](*consts, *carry)
    while tape:
        state = params["backward_jaxpr"](*consts, *tape.pop(), *state)
    return [ConcreteArray(aval, x.storage) for aval, x in zip(_result_types(**params), state)]


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    cond, body, backward = (params[f"{name}_jaxpr"] for name in ("cond", "body", "backward"))
    consts, carry, state = groups(nonzero_flags(tangents), params)
    carry = fixed_point(carry, lambda flags: jvp_jaxpr(body, consts + flags)[1])
    state = fixed_point(state, lambda flags: jvp_jaxpr(backward, consts + carry + flags)[1])

    def regroup(values: Sequence[Any], derivatives: Sequence[Any]) -> list[Any]:
        pairs = zip(groups(values, params), split_list(derivatives, [sum(consts), sum(carry)]))
        return [x for pair in pairs for group in pair for x in group]

    def reordered(derived: Jaxpr, original: Jaxpr) -> Jaxpr:
        return derived.replace(invars=regroup(*split_list(derived.invars, [len(original.invars)])))

    unread = [Var(aval) for aval in where(cond.in_avals, consts + carry)]
    outputs = while_backward_p.bind(
        *regroup(primals, list(map(instantiate_zeros, where(tangents, consts + carry + state)))),
        cond_jaxpr=cond.replace(invars=regroup(cond.invars, unread)),
        body_jaxpr=reordered(jvp_jaxpr(body, consts + carry, carry)[0], body),
        backward_jaxpr=reordered(jvp_jaxpr(backward, consts + carry + state, state)[0], backward),
        num_consts=len(consts) + sum(consts),
    )
    results, tangents_out = split_list(outputs, [len(state)])
    return results, pad_with_zeros(results, state, tangents_out)


def _partial_eval(trace: PartialEvalTrace, args: Any, **params: Any) -> list[Any]:
    """The tape can't be differentiated, but plain loops can. Each of their steps is taped, with all
    its snapshots, so those are few.
    """
    return hooks.while_backward_by_snapshots(args, params, _SNAPSHOTS)


def _batch(axis: BatchAxis, args: Any, axes: Any, **params: Any) -> Any:
    cond, body, backward = (params[f"{name}_jaxpr"] for name in ("cond", "body", "backward"))
    carry, state = groups([position is not None for position in axes], params)[1:]
    if all(position is None for position in axes) and not axis.is_used_by(cond, body, backward):
        return while_backward_p.bind(*args, **params), leading_axes(state)
    consts = list(axes[: params["num_consts"]])
    carry = fixed_point(
        carry, lambda flags: batch_jaxpr(body, axis, consts + leading_axes(flags))[1]
    )
    forward = consts + leading_axes(carry)
    batched_cond, (diverges,) = batch_jaxpr(cond, axis, forward)
    if diverges and axis.is_used_by(cond, body, backward):
        raise NotImplementedError(
            "Reverse mode is not supported for a while loop that has a collective over "
            f"{axis.name} and a condition that varies along it. Use lax.scan."
        )
    if diverges:  # each element needs a tape of its own
        return defer(while_backward_p, axis, args, axes, **params)
    state = fixed_point(
        state, lambda flags: batch_jaxpr(backward, axis, forward + leading_axes(flags))[1]
    )
    varying = zip(args[len(consts) :], axes[len(consts) :], carry + state)
    results = while_backward_p.bind(
        *args[: len(consts)],
        *(place_batch(x, position, axis.size) if flag else x for x, position, flag in varying),
        cond_jaxpr=batched_cond,
        body_jaxpr=batch_jaxpr(body, axis, forward, carry)[0],
        backward_jaxpr=batch_jaxpr(backward, axis, forward + leading_axes(state), state)[0],
        num_consts=len(consts),
    )
    return results, leading_axes(state)


while_backward_p = higher_order(
    "while_backward",
    _result_types,
    jvp=_jvp,
    partial_eval=_partial_eval,
    axis_batch=_batch,
    control=Control.OPEN_LOOP,
)
while_backward_p.eager_rule = compile_or(while_backward_p, "backward_jaxpr", _interpret)
