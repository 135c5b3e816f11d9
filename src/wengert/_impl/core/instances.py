"""A program with symbolic sizes, at given values of them."""

from __future__ import annotations

from functools import cache
from typing import Any

from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.sizes import Evaluator, Scope, Size


def instantiate(general: Jaxpr, scope: Scope, values: tuple[int, ...]) -> Jaxpr:
    """A program to run, but not to transform: custom rules still see the symbolic sizes."""
    instance = _substitute(general, cache(scope.evaluator(values)))
    instance.general, instance.sizes = general, (scope, values)
    return instance


def _substitute(jaxpr: Jaxpr, value: Evaluator) -> Jaxpr:
    variables: dict[Any, Var] = {}

    def fixed(x: Any) -> Any:
        kind = type(x)
        if kind is Size:
            return value(x)
        if kind is tuple or kind is list:
            return kind(map(fixed, x))
        if kind is ShapedArray:
            return x.with_shape(map(value, x.shape)) if type(x.size) is Size or not x.size else x
        return _substitute(x, value) if kind is Jaxpr else x

    def define(var: Var) -> Var:
        variables[var] = Var(fixed(var.aval))
        return variables[var]

    def equation(eqn: Equation) -> Equation:
        operands = [variables.get(x, x) for x in eqn.invars]
        params = {key: fixed(x) for key, x in eqn.params.items()}
        results = list(map(define, eqn.outvars))
        return Equation(eqn.primitive, operands, results, params, eqn.effects, eqn.source_info)

    invars, eqns = list(map(define, jaxpr.invars)), list(map(equation, jaxpr.eqns))
    return Jaxpr((), invars, [variables.get(x, x) for x in jaxpr.outvars], eqns)
