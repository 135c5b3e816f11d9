"""Which values differ between the devices along an axis, and derivatives that respect that.

A collective's transpose treats a value that is the same on all devices as so many copies.
`shard_map` treats it as one value. The two differ only at the ends of a backward pass: the copies
of a result share its cotangent, and those of an argument add theirs up. A backward pass marks its
ends, and `resolve` settles the marks once the whole mapped function is known.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base.lists import either
from wengert._impl.control.bodies import fixed_point
from wengert._impl.control.spmd.scope import changed_scope, current_scope
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import shaped
from wengert._impl.core.effects import NO_EFFECTS, NamedAxisUse
from wengert._impl.core.jaxpr import Equation, Jaxpr, Literal
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.core.trace import axis_size
from wengert._impl.ops.axis_primitives import pcast_p, pmax_p, pmin_p, psum_p
from wengert._impl.ops.elementwise import div_p
from wengert._impl.ops.markers import copy_p
from wengert._impl.transforms.tangents import Zero

_WITNESS = shaped((), np.dtype(np.bool_))
_CALLS = ("jit", "checkpoint", "custom_jvp_call", "custom_vjp_call", "spmd")

# A scalar of no interest, which counts as differing wherever its operand does.
witness_p: Primitive = builtin(
    "witness",
    lambda x: _WITNESS,
    decomposition=lambda x: as_array(np.False_),
    jvp=lambda primals, _: (witness_p.bind(*primals), Zero(_WITNESS.to_tangent_aval())),
    batch=lambda args, axes: (witness_p.bind(*args), None),
)

# A cotangent, which is shared out or summed unless its witness differs along the axis.
match_variance_p: Primitive = builtin(
    "match_variance",
    lambda x, witness, **params: x,
    effects_rule=lambda *avals, axis_name, **params: frozenset([NamedAxisUse(axis_name)]),
    jvp=lambda primals, tangents, **params: (
        match_variance_p.bind(*primals, **params),
        match_variance_p.bind(tangents[0], primals[1], **params),
    ),
    transpose=lambda t, x, witness, **params: [match_variance_p.bind(t, witness, **params), None],
    batch=lambda args, axes, **params: (match_variance_p.bind(*args, **params), axes[0]),
)


def witnesses(values: Sequence[Any]) -> list[Any]:
    """What `run_backward` needs to know of some values: nothing, outside `shard_map`."""
    return list(map(witness_p.bind, values)) if current_scope().checked else []


def run_backward(
    pull: Callable[[Sequence[Any]], Sequence[Any]],
    cotangents: Sequence[Any],
    results_seen: Sequence[Any],
    arguments_seen: Sequence[Any],
) -> Sequence[Any]:
    """`pull(cotangents)`, with its ends marked. A pass that a custom rule runs has none."""
    if not current_scope().checked:
        return pull(cotangents)
    entering = _match(cotangents, results_seen, entering=True)
    with changed_scope(checked=()):
        pulled = pull(entering)
    return _match(pulled, arguments_seen, entering=False)


def _match(cotangents: Sequence[Any], seen: Sequence[Any], entering: bool) -> list[Any]:
    """Mark the cotangents that enter or leave a backward pass, given their primals' witnesses."""
    matched = list(cotangents)
    for i, witness in enumerate(seen):
        if type(matched[i]) is not Zero and matched[i].aval.kind in "fc":
            for name in current_scope().checked:
                matched[i] = match_variance_p.bind(
                    matched[i], witness, axis_name=name, shares=entering
                )
    return matched


def resolve(jaxpr: Jaxpr, name: Hashable, varying: Sequence[bool]) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` without its marks for an axis, and which outputs vary if the given inputs do."""

    def derive() -> tuple[Jaxpr, list[bool]]:
        differing = {var for var, flag in zip(jaxpr.invars, varying) if flag}
        eqns = []
        for eqn in jaxpr.eqns:
            eqn, flags = _resolve_equation(eqn, name, [x in differing for x in eqn.invars])
            eqns.append(eqn)
            differing.update(var for var, flag in zip(eqn.outvars, flags) if flag)
        resolved = jaxpr if eqns == jaxpr.eqns else jaxpr.replace(eqns=eqns)
        return resolved, [x in differing for x in jaxpr.outvars]

    return jaxpr.memoize(("variance", name, tuple(varying)), derive)


def _resolve_equation(eqn: Equation, name: Hashable, flags: list[bool]) -> tuple[Equation, Any]:
    primitive, params, count = eqn.primitive, eqn.params, len(eqn.outvars)
    is_named = NamedAxisUse(name) in eqn.effects
    if is_named and primitive is match_variance_p:
        return _settle(eqn, name, flags[1]), [flags[1]]
    if is_named and primitive is pcast_p:
        return _copy(eqn), [params["varying"]]
    if is_named and params.get("axis_name") == name:
        return eqn, [primitive not in (psum_p, pmax_p, pmin_p)]
    if not primitive.is_builtin or not (is_named or any(flags)):
        return eqn, [is_named or any(flags)] * count
    changes, results = _resolve_bodies(primitive.name, params, name, flags)
    if any(params[key] != value for key, value in changes.items()):
        eqn = eqn.replace(params=params | changes)
    return eqn, [True] * count if results is None else results


def _resolve_bodies(
    kind: str, params: dict[str, Any], name: Hashable, flags: list[bool]
) -> tuple[dict[str, Any], list[bool] | None]:
    if kind in _CALLS:
        key = "jaxpr" if "jaxpr" in params else "call_jaxpr"
        body, results = resolve(params[key], name, flags)
        return {key: body}, results
    if kind == "cond":
        branches, each = zip(*(resolve(x, name, flags[1:]) for x in params["branches"]))
        return {"branches": branches}, [flags[0] or flag for flag in either(*each)]
    if kind == "scan":
        start, stop = params["num_consts"], params["num_consts"] + params["num_carry"]
        step = lambda carry: resolve(params["jaxpr"], name, flags[:start] + carry + flags[stop:])
        carry = fixed_point(flags[start:stop], lambda carry: step(carry)[1][: len(carry)])
        body, results = step(carry)
        return {"jaxpr": body}, carry + results[len(carry) :]
    if kind == "while":
        start = params["num_consts"]
        run = lambda key, carry: resolve(params[key], name, flags[:start] + carry)
        carry = fixed_point(
            flags[start:],
            lambda c: [x or run("cond_jaxpr", c)[1][0] for x in run("body_jaxpr", c)[1]],
        )
        return {key: run(key, carry)[0] for key in ("cond_jaxpr", "body_jaxpr")}, carry
    return {}, None


def _copy(eqn: Equation) -> Equation:
    return eqn.replace(primitive=copy_p, invars=eqn.invars[:1], params={}, effects=NO_EFFECTS)


def _settle(eqn: Equation, name: Hashable, varies: bool) -> Equation:
    x = eqn.invars[0]
    if varies:
        return _copy(eqn)
    if eqn.params["shares"]:
        size = Literal(axis_size(name), x.aval.with_shape(()))
        return _copy(eqn).replace(primitive=div_p, invars=[x, size])
    return eqn.replace(primitive=psum_p, invars=[x], params={"axis_name": name})
