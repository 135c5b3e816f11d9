"""Keeping the checked mode quiet about batch elements that run a path only to discard it."""

from __future__ import annotations

from wengert._impl.control.bodies import map_jaxprs, without_inner
from wengert._impl.control.custom_call import Rule
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.effects import CHECK_EFFECT, NO_EFFECTS
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.ops.bitwise import and_p
from wengert._impl.ops.checks import fail_where_p

_CALLS = ("jit", "checkpoint", "custom_jvp_call", "custom_vjp_call")


def has_checks(jaxpr: Jaxpr) -> bool:
    return CHECK_EFFECT in jaxpr.effects


def guarded(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` with a boolean first input. Its checks fail only if that is true."""

    def derive() -> Jaxpr:
        active = Var(ShapedArray((), bool))
        eqns = [new for eqn in jaxpr.eqns for new in _guard(eqn, active)]
        return jaxpr.replace(invars=[active, *jaxpr.invars], eqns=eqns)

    return jaxpr.memoize("guarded", derive)


def _guard(eqn: Equation, active: Var) -> list[Equation]:
    if CHECK_EFFECT not in eqn.effects:
        return [eqn]
    name, operands = eqn.primitive.name, list(eqn.invars)
    if eqn.primitive is fail_where_p:
        failed = Var(operands[0].aval)
        both = Equation(and_p, [active, operands[0]], [failed], {}, NO_EFFECTS, eqn.source_info)
        return [both, eqn.replace(invars=[failed, operands[1]])]
    if name not in (*_CALLS, "cond", "scan", "while", "each"):
        return [without_inner(eqn, fail_where_p)]  # it can't be passed one more operand
    params = map_jaxprs(guarded, eqn.params)
    operands.insert(name == "cond", active)
    if "num_consts" in params:
        params["num_consts"] += 1
    if "mapped" in params:
        params["mapped"] = (False, *params["mapped"])
    if (rule := params.get("rule")) is not None:
        params["rule"] = Rule(rule.name, lambda xs, tangents: rule.apply(xs[1:], tangents[1:]))
    return [eqn.replace(invars=operands, params=params)]
