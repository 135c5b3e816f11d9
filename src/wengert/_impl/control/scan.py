"""The scan primitive. Its body maps (constants, carry, slices of xs) to (carry, slices of ys)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.control.bodies import (
    carrying,
    compile_or,
    fixed_point,
    higher_order,
    stage_body,
    store_carried,
    transposed_body,
)
from wengert._impl.control.spmd.fitting import deferring_sums
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import ShapedArray, unmapped_aval
from wengert._impl.core.jaxpr import Equation, Jaxpr
from wengert._impl.core.primitive import Control
from wengert._impl.core.typecheck import check_same_types
from wengert._impl.transforms.batching import (
    BatchAxis,
    batch_jaxpr,
    leading_axes,
    move_axis,
    place_batch,
)
from wengert._impl.transforms.dce import keep_inputs, prune
from wengert._impl.transforms.jvp import jvp_jaxpr, nonzero_flags, pad_with_zeros
from wengert._impl.transforms.partial_eval import HoistingTrace, PartialEvalTrace, split_jaxpr
from wengert._impl.transforms.tangents import (
    Zero,
    add_tangents,
    instantiate_zeros,
    is_undefined_primal,
)


def _groups(items: Sequence[Any], params: dict[str, Any]) -> list[list[Any]]:
    """Something for each operand, split into constants, carry and xs."""
    return split_list(items, [params["num_consts"], params["num_carry"]])


def _with(params: dict[str, Any], jaxpr: Jaxpr, num_consts: int, num_carry: int) -> dict[str, Any]:
    return params | {"jaxpr": jaxpr, "num_consts": num_consts, "num_carry": num_carry}


def _result_types(
    *avals: Any, jaxpr: Jaxpr, length: int, reverse: bool, num_consts: int, num_carry: int
) -> list[ShapedArray]:
    stacked = [unmapped_aval(length, 0, aval) for aval in jaxpr.out_avals[num_carry:]]
    return jaxpr.in_avals[num_consts : num_consts + num_carry] + stacked


def _check_operands(*avals: ShapedArray, **params: Any) -> None:
    jaxpr = params["jaxpr"]
    consts, carry, slices = _groups(jaxpr.in_avals, params)
    stacked = [unmapped_aval(params["length"], 0, aval) for aval in slices]
    check_same_types("The operands", avals, consts + carry + stacked)
    check_same_types("The body's carry outputs", jaxpr.out_avals[: len(carry)], carry)


def _interpret(*args: Any, **params: Any) -> list[Any]:
    consts, carry, xs = _groups(args, params)
    avals, steps = _result_types(**params), range(params["length"])
    ys = [np.empty(aval.shape, dtypes.storage_dtype(aval.dtype)) for aval in avals[len(carry) :]]
    slice_avals = _groups(params["jaxpr"].in_avals, params)[2]
    for step in reversed(steps) if params["reverse"] else steps:
        slices = [ConcreteArray(aval, x.storage[step, ...]) for aval, x in zip(slice_avals, xs)]
        carry, outputs = split_list(params["jaxpr"](*consts, *carry, *slices), [len(carry)])
        for stack, y in zip(ys, outputs):
            stack[step] = y.storage
    return list(map(ConcreteArray, avals, [x.storage for x in carry] + ys))


def _interleave(first: Sequence[list[Any]], second: Sequence[list[Any]]) -> list[Any]:
    return [x for pair in zip(first, second) for group in pair for x in group]


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    jaxpr, num_carry = params["jaxpr"], params["num_carry"]
    const_nonzero, initial, xs_nonzero = _groups(nonzero_flags(tangents), params)
    carry_nonzero = fixed_point(
        initial, lambda flags: jvp_jaxpr(jaxpr, const_nonzero + flags + xs_nonzero)[1]
    )
    nonzero, num_ys = const_nonzero + carry_nonzero + xs_nonzero, len(jaxpr.outvars) - num_carry
    body, nonzero_out = jvp_jaxpr(jaxpr, nonzero, carry_nonzero + [False] * num_ys)
    sizes = [sum(const_nonzero), sum(carry_nonzero)]

    def regroup(items: Sequence[Any]) -> list[Any]:
        return _interleave(
            _groups(items[: len(primals)], params), split_list(items[len(primals) :], sizes)
        )

    carry_out, ys, carry_tangents, y_tangents = split_list(
        body.outvars, [num_carry, num_ys, sizes[1]]
    )
    body = body.replace(
        invars=regroup(body.invars), outvars=carry_out + carry_tangents + ys + y_tangents
    )
    outputs = scan_p.bind(
        *regroup([*primals, *map(instantiate_zeros, where(tangents, nonzero))]),
        **_with(params, body, params["num_consts"] + sizes[0], num_carry + sizes[1]),
    )
    carry_out, carry_tangents, ys, y_tangents = split_list(outputs, [num_carry, sizes[1], num_ys])
    results = carry_out + ys
    return results, pad_with_zeros(results, nonzero_out, carry_tangents + y_tangents)


def _run_known(
    trace: PartialEvalTrace,
    body: Jaxpr,
    groups: Sequence[list[Any]],
    num_results: int,
    params: dict[str, Any],
) -> tuple[list[Any], list[bool]]:
    """Scan `body`, whose outputs after the first `num_results` are residuals.

    Returns its results and which residuals vary. Those that don't are computed once, unstacked.
    """
    consts, carry, xs = groups
    varies = [False] * len(consts) + [True] * (len(carry) + len(xs))
    forced = [i < num_results for i in range(len(body.outvars))]
    hoisted = split_jaxpr(body, varies, forced, interpreter=HoistingTrace)
    invariant, operands = hoisted.gather(trace, consts, hoisted.known(*consts))
    stacked = scan_p.bind(
        *operands, *carry, *xs, **_with(params, hoisted.unknown, len(operands), len(carry))
    )
    return merge(hoisted.unknown_out, stacked, invariant), hoisted.unknown_out[num_results:]


def _partial_eval(trace: PartialEvalTrace, args: Any, **params: Any) -> Any:
    jaxpr, policy = params["jaxpr"], trace.policy
    const_unknown, initial, xs_unknown = _groups(list(map(trace.is_unknown, args)), params)
    carry_unknown = fixed_point(
        initial,
        lambda flags: (
            split_jaxpr(jaxpr, const_unknown + flags + xs_unknown, None, policy).unknown_out
        ),
    )
    flags = [const_unknown, carry_unknown, xs_unknown]
    forced = carry_unknown + [False] * (len(jaxpr.outvars) - len(carry_unknown))
    split = split_jaxpr(jaxpr, const_unknown + carry_unknown + xs_unknown, forced, policy)
    known_groups = list(map(where_not, _groups(args, params), flags))
    known_args = [x for group in known_groups for x in group]

    # A residual that is a constant or a slice of xs is there already. The carry has to be stacked.
    first_carry, first_x = len(known_groups[0]), len(known_groups[0]) + len(known_groups[1])
    count = split.unknown_out.count(False)
    computed = iter(split.known.outvars[count:])
    is_output = [i is None or first_carry <= i < first_x for i in split.forwarded]
    residual_atoms = [
        next(computed) if i is None else split.known.invars[i]
        for i in where(split.forwarded, is_output)
    ]
    body = split.known.replace(outvars=split.known.outvars[:count] + residual_atoms)
    outputs, varies = _run_known(trace, body, known_groups, count, params)
    passed: list[Any] = where_not(split.forwarded, is_output)
    residuals = merge(is_output, outputs[count:], [known_args[i] for i in passed])
    residuals = [trace.save(x) if keep else x for x, keep in zip(residuals, split.saved)]
    stacked = merge(is_output, varies, [i >= first_x for i in passed])

    def regroup(kept: Sequence[Any], unknown: Sequence[Any]) -> list[Any]:
        return [*where_not(kept, stacked), *unknown, *where(kept, stacked)]

    later_body = split.unknown.replace(
        invars=regroup(*split_list(split.unknown.invars, [len(residuals)]))
    )
    later = trace.stage(
        scan_p,
        regroup(residuals, where(args, const_unknown + carry_unknown + xs_unknown)),
        _with(params, later_body, stacked.count(False) + sum(const_unknown), sum(carry_unknown)),
    )
    return merge(split.unknown_out, later, outputs[:count])


def _transpose(cotangents: Any, *operands: Any, **params: Any) -> Any:
    """Scan backwards, with the carry's cotangent and the sums for the linear constants as carry."""
    args, params = deferring_sums(operands, params)
    consts, carry, xs = _groups(args, params)
    const_linear, _, xs_linear = _groups(list(map(is_undefined_primal, args)), params)
    carry_cotangents, y_cotangents = split_list(cotangents, [len(carry)])
    y_nonzero = nonzero_flags(y_cotangents)
    body, nonzero_in = transposed_body(
        params["jaxpr"],
        const_linear + [True] * len(carry) + xs_linear,
        [True] * len(carry) + y_nonzero,
    )
    fixed, fixed_xs = where_not(consts, const_linear), where_not(xs, xs_linear)
    sum_avals = [x.aval for x in where(consts, const_linear)]
    fixed_avals, x_avals, carry_avals, y_avals = split_list(
        body.argument_types(), [len(fixed), len(fixed_xs), len(carry)]
    )
    xs_nonzero = nonzero_in[len(sum_avals) + len(carry) :]

    def step(*operands: Any) -> list[Any]:
        sizes = [len(fixed), len(sum_avals), len(carry), len(fixed_xs)]
        residuals, sums, incoming, slices, from_ys = split_list(operands, sizes)
        zeros = [Zero(aval) for aval in sum_avals + carry_avals] + [None] * len(xs_nonzero)
        computed = body.apply(body.jaxpr, [*residuals, *slices, *incoming, *from_ys])
        pulled = merge(nonzero_in, computed, where_not(zeros, nonzero_in))
        terms, outgoing, to_xs = split_list(pulled, [len(sums), len(carry)])
        return [
            *map(add_tangents, sums, terms),
            *map(instantiate_zeros, outgoing),
            *where(to_xs, xs_nonzero),
        ]

    staged = stage_body(step, fixed_avals + sum_avals + carry_avals + x_avals + y_avals)
    backward, read, refs = carrying(staged, len(fixed))
    initial = list(map(instantiate_zeros, [*map(Zero, sum_avals), *carry_cotangents]))
    outputs = scan_p.bind(
        *read,
        *fixed,
        *(ref.load() for ref in refs),
        *initial,
        *fixed_xs,
        *where(y_cotangents, y_nonzero),
        **_with(params, backward, len(read) + len(fixed), len(refs) + len(initial))
        | {"reverse": not params["reverse"]},
    )
    sums, to_carry, to_xs = split_list(store_carried(refs, outputs), [len(sum_avals), len(carry)])
    nothing = [None] * len(args)
    return (
        merge(const_linear, sums, nothing)
        + to_carry
        + merge(xs_linear, merge(xs_nonzero, to_xs, nothing), nothing)
    )


def _batch(axis: BatchAxis, args: Any, axes: Any, **params: Any) -> Any:
    jaxpr, num_carry = params["jaxpr"], params["num_carry"]
    if all(position is None for position in axes) and not axis.is_used_by(jaxpr):
        return scan_p.bind(*args, **params), [None] * len(jaxpr.outvars)
    (consts, carry, xs) = _groups(args, params)
    (const_axes, carry_axes, xs_axes) = _groups(axes, params)
    slice_axes = leading_axes([position is not None for position in xs_axes])
    batched = fixed_point(
        [position is not None for position in carry_axes],
        lambda flags: batch_jaxpr(jaxpr, axis, const_axes + leading_axes(flags) + slice_axes)[1],
    )
    forced = batched + [False] * (len(jaxpr.outvars) - num_carry)
    body, out = batch_jaxpr(jaxpr, axis, const_axes + leading_axes(batched) + slice_axes, forced)
    carry = [
        place_batch(x, p, axis.size) if flag else x
        for x, p, flag in zip(carry, carry_axes, batched)
    ]
    xs = [x if position is None else move_axis(x, position, 1) for x, position in zip(xs, xs_axes)]
    results = scan_p.bind(*consts, *carry, *xs, **params | {"jaxpr": body})
    return results, leading_axes(batched) + [1 if flag else None for flag in out[num_carry:]]


def _prune(eqn: Equation, used: Sequence[bool]) -> Equation:
    jaxpr, params = eqn.params["jaxpr"], eqn.params
    initial, ys_used = split_list(used, [params["num_carry"]])
    live = fixed_point(initial, lambda flags: _groups(prune(jaxpr, flags + ys_used)[1], params)[1])
    body, read = prune(jaxpr, live + ys_used)
    consts_read, _, xs_read = _groups(read, params)
    kept = consts_read + live + xs_read
    return eqn.replace(
        invars=where(eqn.invars, kept),
        outvars=where(eqn.outvars, live + ys_used),
        params=_with(params, keep_inputs(body, kept), sum(consts_read), sum(live)),
    )


scan_p = higher_order(
    "scan",
    _result_types,
    check_operands=_check_operands,
    jvp=_jvp,
    partial_eval=_partial_eval,
    transpose=_transpose,
    axis_batch=_batch,
    prune=_prune,
    control=Control.COUNTED_LOOP,
)
scan_p.eager_rule = compile_or(scan_p, "jaxpr", _interpret)
