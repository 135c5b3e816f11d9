"""Keeping the checked mode quiet about batch elements that run a path only to discard it."""

from __future__ import annotations

from typing import Any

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
        return [_unchecked(eqn)]  # there is no way to pass it one more operand
    params = _map_jaxprs(guarded, eqn.params)
    operands.insert(name == "cond", active)
    if "num_consts" in params:
        params["num_consts"] += 1
    if "mapped" in params:
        params["mapped"] = (False, *params["mapped"])
    if (rule := params.get("rule")) is not None:
        params["rule"] = Rule(rule.name, lambda xs, tangents: rule.apply(xs[1:], tangents[1:]))
    return [eqn.replace(invars=operands, params=params)]


def _unchecked(eqn: Equation) -> Equation:
    def strip(jaxpr: Jaxpr) -> Jaxpr:
        kept = (x for x in jaxpr.eqns if x.primitive is not fail_where_p)
        return jaxpr.replace(eqns=[_unchecked(x) if x.effects else x for x in kept])

    return eqn.replace(params=_map_jaxprs(strip, eqn.params), effects=eqn.effects - {CHECK_EFFECT})


def _map_jaxprs(change: Any, params: dict[str, Any]) -> dict[str, Any]:
    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        return change(value) if isinstance(value, Jaxpr) else value

    return {key: visit(value) for key, value in params.items()}
