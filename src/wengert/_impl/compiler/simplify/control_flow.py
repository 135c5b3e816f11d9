"""Simplification of the primitives that hold jaxprs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.compiler.primitives import parallel_map_p, register_limit
from wengert._impl.compiler.simplify.hoisting import hoist
from wengert._impl.control.cond import cond_p
from wengert._impl.control.each import can_mask, has_loop, run_in_turn, run_masked
from wengert._impl.control.failure import lower_check
from wengert._impl.control.retrace import retrace_p
from wengert._impl.control.scan import scan_p
from wengert._impl.control.spmd.tasks import is_light
from wengert._impl.control.while_loop import while_p
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import ShapedArray, shaped, unmapped_aval
from wengert._impl.core.effects import has_side_effect
from wengert._impl.core.jaxpr import Jaxpr, Var
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.sizes import assume_positive, is_static, typical
from wengert._impl.ops import shape
from wengert._impl.ops.index import axis_iota, take_at

_HEAVY_ELEMENT = 4096  # elements in one value, from which a loop is worth running on its own


def _part_avals(avals: Sequence[ShapedArray]) -> list[ShapedArray]:
    return [
        part
        for x in avals
        for part in ([shaped(x.shape, dtypes.real_dtype(x.dtype))] * 2 if x.kind == "c" else [x])
    ]


def _simplify_body(
    outer: Any,
    function: Callable[..., Sequence[Any]],
    consts: Sequence[Any],
    avals: Sequence[ShapedArray],
) -> tuple[Jaxpr, list[Any]]:
    """Simplify `function(*consts, *arguments)`. Also gives the constants that remain operands."""
    known = [type(x) is ConcreteArray for x in consts]
    traced = where_not(consts, known)
    all_avals = [*(x.aval for x in traced), *avals]

    def run(trace: Any, *parts: Any) -> list[Any]:
        given, arguments = split_list(trace.join_all(parts, all_avals), [len(traced)])
        return trace.split_all(function(*merge(known, where(consts, known), given), *arguments))

    return outer.simplified(run, _part_avals(all_avals)), outer.split_all(traced)


def _loop_body(
    outer: Any,
    function: Callable[..., Sequence[Any]],
    consts: Sequence[Any],
    avals: Sequence[ShapedArray],
) -> tuple[Jaxpr, list[Any]]:
    body, operands = _simplify_body(outer, function, consts, avals)
    hoisted = hoist(body, len(operands))
    return hoisted.body, hoisted.before(*operands)


def _scan(trace: Any, args: Sequence[Any], **params: Any) -> list[Any]:
    jaxpr, length = params["jaxpr"], params["length"]
    consts, carry, xs = split_list(args, [params["num_consts"], params["num_carry"]])
    avals = scan_p.abstract_eval(**params)[0]
    assume_positive(length)
    if length == 0:
        empty = [
            ConcreteArray(x, np.zeros(x.shape, dtypes.storage_dtype(x.dtype)))
            for x in avals[len(carry) :]
        ]
        return carry + empty
    if length == 1:
        results = jaxpr(*consts, *carry, *(shape.reshape(x, x.shape[1:]) for x in xs))
        return [shape.reshape(x, aval.shape) for x, aval in zip(results, avals)]
    # Differentiation stacks one value under several names. Each is read and written only once.
    rows = {id(x): (x, aval) for x, aval in zip(xs, jaxpr.in_avals[len(consts) + len(carry) :])}
    fixed = len(consts) + len(carry)

    def step(*operands: Any) -> list[Any]:
        slices = dict(zip(rows, operands[fixed:]))
        return jaxpr(*operands[:fixed], *(slices[id(x)] for x in xs))

    varying = jaxpr.in_avals[len(consts) : fixed] + [aval for _, aval in rows.values()]
    body, consts = _loop_body(trace, step, consts, varying)
    carry = trace.split_all(carry)
    carry_out, ys = split_list(body.outvars, [len(carry)])
    distinct = list(dict.fromkeys(ys))
    params |= {
        "jaxpr": body.replace(outvars=carry_out + distinct),
        "num_consts": len(consts),
        "num_carry": len(carry),
    }
    operands = [*consts, *carry, *trace.split_all([x for x, _ in rows.values()])]
    final, stacks = split_list(trace.stage(scan_p, operands, **params), [len(carry)])
    stacked = dict(zip(distinct, stacks))
    return trace.join_all(final + [stacked[y] for y in ys], avals)


def _loop_bodies(
    trace: Any, jaxprs: Sequence[Jaxpr], consts: Sequence[Any]
) -> tuple[list[Jaxpr], list[Any]]:
    """Simplify the parts of one loop, and make all take the same constants."""
    parts = [_loop_body(trace, x, consts, x.in_avals[len(consts) :]) for x in jaxprs]
    shared, bodies, start = [x for _, own in parts for x in own], [], 0
    for body, own in parts:
        leading = [Var(x.aval) for x in shared]
        leading[start : start + len(own)] = body.invars[: len(own)]
        bodies.append(body.replace(invars=leading + body.invars[len(own) :]))
        start += len(own)
    return bodies, shared


def _loop(primitive: Primitive) -> Callable[..., list[Any]]:
    """The rule for `while` or `retrace`: `num_consts`, and jaxprs that begin with those."""

    def rule(trace: Any, args: Sequence[Any], *, num_consts: int, **jaxprs: Jaxpr) -> list[Any]:
        avals, _ = primitive.abstract_eval(num_consts=num_consts, **jaxprs)
        bodies, consts = _loop_bodies(trace, list(jaxprs.values()), args[:num_consts])
        operands = [*consts, *trace.split_all(args[num_consts:])]
        results = trace.stage(
            primitive, operands, **dict(zip(jaxprs, bodies)), num_consts=len(consts)
        )
        return trace.join_all(results, avals)

    return rule


def _cond(trace: Any, args: Sequence[Any], *, branches: Sequence[Jaxpr]) -> list[Any]:
    index, *operands = args
    if type(index) is ConcreteArray:
        return branches[int(index)](*operands)
    parts = [_simplify_body(trace, branch, operands, []) for branch in branches]
    results = trace.stage(
        cond_p, [index, *parts[0][1]], branches=tuple(jaxpr for jaxpr, _ in parts)
    )
    return trace.join_all(results, branches[0].out_avals)


def _largest_value(jaxpr: Jaxpr) -> int:
    own = (typical(var.aval.size) for eqn in jaxpr.eqns for var in eqn.outvars)
    inner = (_largest_value(x) for eqn in jaxpr.eqns for x in eqn.inner_jaxprs())
    return max([1, *own, *inner])


def _lanes(jaxpr: Jaxpr, size: int, args: Sequence[Any], mapped: Sequence[bool]) -> int:
    """How many elements should run a loop together, all of them until the last has finished."""
    if not can_mask(jaxpr):
        return 1
    lanes = register_limit() // 2
    if any(typical(x.size) >= _HEAVY_ELEMENT for x in where_not(args, mapped)) and size > 4:
        return min(size, lanes)  # elements that run together read what they share only once
    return 1 if size < 8 or _largest_value(jaxpr) >= lanes else min(size, lanes)


def _each(trace: Any, args: Sequence[Any], **params: Any) -> list[Any]:
    jaxpr, size, mapped = params["jaxpr"], params["size"], params["mapped"]
    if has_side_effect(jaxpr.effects) or size in (0, 1):
        return run_in_turn(*args, **params)
    lanes = _lanes(jaxpr, typical(size), args, mapped) if has_loop(jaxpr) else size
    if lanes == size:
        return run_masked(*args, **params)
    return _in_parallel(trace, args, lanes, **params)


def _tasks(trace: Any, args: Sequence[Any], **params: Any) -> list[Any]:
    if params["size"] == 1:
        return run_in_turn(*args, **params)
    if is_light(params["jaxpr"]):
        return run_masked(*args, **params)
    return _in_parallel(trace, args, 1, **params)


def _in_parallel(trace: Any, args: Sequence[Any], lanes: int, **params: Any) -> list[Any]:
    """Make a task of every `lanes` elements."""
    jaxpr, size, mapped = params["jaxpr"], params["size"], params["mapped"]
    count, shared = (size + lanes - 1) // lanes, where_not(args, mapped)

    def blocks(x: Any) -> Any:
        # The last block is filled by repeating a real element, for which the loop does end.
        if not is_static(missing := count * lanes - size):
            x = take_at(x, [axis_iota(count * lanes, 0, 1)], [0])
        elif missing:
            last = shape.slice_in_dim(x, size - 1, size)
            x = shape.concatenate([x, shape.broadcast_to(last, (missing, *x.shape[1:]))], 0)
        return shape.reshape(x, (count, lanes, *x.shape[1:]))

    def run_block(*operands: Any) -> list[Any]:
        fixed, rows = split_list(operands, [len(shared)])
        if lanes > 1:
            return run_masked(*merge(mapped, rows, fixed), jaxpr=jaxpr, size=lanes, mapped=mapped)
        return jaxpr(*merge(mapped, [shape.reshape(x, x.shape[1:]) for x in rows], fixed))

    avals = [unmapped_aval(lanes, 0, aval) for aval in where(jaxpr.in_avals, mapped)]
    body, consts = _loop_body(trace, run_block, shared, avals)
    operands = [*consts, *trace.split_all(list(map(blocks, where(args, mapped))))]
    results = trace.stage(
        parallel_map_p, operands, jaxpr=body, length=count, num_consts=len(consts)
    )
    return [
        shape.slice_in_dim(shape.reshape(x, (count * lanes, *aval.shape)), 0, size)
        for x, aval in zip(trace.join_all(results, jaxpr.out_avals), jaxpr.out_avals)
    ]


CONTROL_FLOW: dict[str | None, Callable[..., list[Any]]] = {
    "scan": _scan,
    "while": _loop(while_p),
    "retrace": _loop(retrace_p),
    "cond": _cond,
    "each": _each,
    "tasks": _tasks,
    "fail_where": lambda trace, args, **params: lower_check(*args, **params),
}
