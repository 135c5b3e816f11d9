"""Checking that a jaxpr is well formed and well typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base.errors import JaxprTypeError
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Equation, Jaxpr, Literal, Var


def check_same_types(
    what: str, given: Sequence[ShapedArray], expected: Sequence[ShapedArray]
) -> None:
    if len(given) != len(expected) or not all(x.matches(y) for x, y in zip(given, expected)):
        listed = [", ".join(aval.str_short() for aval in avals) for avals in (given, expected)]
        raise JaxprTypeError(f"{what} have types ({listed[0]}), but should be ({listed[1]})")


def check_jaxpr(jaxpr: Jaxpr) -> None:
    """Raise JaxprTypeError unless each variable is bound once, before use, with the right type."""
    bound: set[Var] = set()

    def read(atoms: Sequence[Any]) -> None:
        for atom in atoms:
            if type(atom) is not Literal and atom not in bound:
                raise JaxprTypeError(f"Variable {atom!r} not defined")

    def bind(variables: Sequence[Var]) -> None:
        for var in variables:
            if var in bound:
                raise JaxprTypeError(f"Variable {var!r} already bound")
            bound.add(var)

    bind([*jaxpr.constvars, *jaxpr.invars])
    for eqn in jaxpr.eqns:
        try:
            read(eqn.invars)
            _check_equation(eqn)
            bind(eqn.outvars)
        except (TypeError, ValueError) as error:
            raise JaxprTypeError(f"{error}\nin the equation {eqn}\nat {eqn.source_info}") from None
    read(jaxpr.outvars)


def _check_equation(eqn: Equation) -> None:
    primitive, avals = eqn.primitive, [x.aval for x in eqn.invars]
    for inner in eqn.inner_jaxprs():
        inner.memoize("checked", lambda: check_jaxpr(inner))  # noqa: B023
    if primitive.check_operands is not None:
        primitive.check_operands(*avals, **eqn.params)
    result, _ = primitive.abstract_eval(*avals, **eqn.params)
    expected = result if primitive.multiple_results else [result]
    check_same_types("The results", [x.aval for x in eqn.outvars], expected)
