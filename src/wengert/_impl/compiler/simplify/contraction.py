"""Merging an equation into the only one that reads its result.

Fused multiply-adds are chosen here, and not as code is emitted, so that a value has the same bits
wherever fusion computes it again.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from wengert._impl.compiler.primitives import multiply_add_p
from wengert._impl.core.jaxpr import Equation, Jaxpr, Literal, Var
from wengert._impl.core.sizes import typical
from wengert._impl.ops.elementwise import neg_p


def count_uses(jaxpr: Jaxpr) -> Counter[Any]:
    """How many equations read each variable, counting the outputs as one more."""
    uses = Counter([x for eqn in jaxpr.eqns for x in set(eqn.invars)])
    uses.update(set(jaxpr.outvars))
    return uses


def _multiply_add(eqn: Equation, product: Equation, side: int) -> list[Equation]:
    operands = [*product.invars, eqn.invars[1 - side]]
    negated = []
    if eqn.primitive.name == "sub":
        position = 2 if side == 0 else min((0, 1), key=lambda i: typical(operands[i].aval.size))
        x = operands[position]
        if type(x) is Literal:
            operands[position] = Literal(-x.array.storage, x.aval)
        else:
            operands[position] = Var(x.aval)
            negated = [eqn.replace(primitive=neg_p, invars=[x], outvars=[operands[position]])]
    return [*negated, eqn.replace(primitive=multiply_add_p, invars=operands)]


def _swapped_product(eqn: Equation, product: Equation) -> list[Equation] | None:
    """`transpose(dot(a, b))` as `dot(b, a)`, if that is what it is."""
    contracted, batch = product.params["dimension_numbers"]
    first, rank = len(batch[0]), eqn.outvars[0].aval.ndim
    middle = product.invars[0].aval.ndim - len(contracted[0])
    if eqn.params["permutation"] != (*range(first), *range(middle, rank), *range(first, middle)):
        return None
    params = product.params | {"dimension_numbers": (contracted[::-1], batch[::-1])}
    return [product.replace(invars=product.invars[::-1], outvars=eqn.outvars, params=params)]


def _contract_inner(value: Any) -> Any:
    if type(value) is tuple and value and isinstance(value[0], Jaxpr):
        return tuple(map(contract, value))
    return contract(value) if isinstance(value, Jaxpr) else value


def contract(jaxpr: Jaxpr) -> Jaxpr:
    uses, eqns = count_uses(jaxpr), []
    single: dict[Any, Equation] = {}  # the products that have one reader
    absorbed: set[Equation] = set()
    for eqn in jaxpr.eqns:
        name, merged = eqn.primitive.name, None
        if name in ("mul", "dot_general") and uses[eqn.outvars[0]] == 1:
            single[eqn.outvars[0]] = eqn
        elif name in ("add", "sub", "transpose") and len(set(eqn.invars)) == len(eqn.invars):
            result = eqn.outvars[0].aval
            for side, x in enumerate(eqn.invars):
                product = single.get(x)
                if product is None or (product.primitive.name == "mul") == (name == "transpose"):
                    continue
                if name == "transpose":
                    merged = _swapped_product(eqn, product)
                elif result.kind == "f" and x.aval.shape == result.shape:
                    merged = _multiply_add(eqn, product, side)
                if merged:
                    absorbed.add(product)
                    break
        elif eqn.primitive.multiple_results:
            eqn = eqn.replace(params={key: _contract_inner(x) for key, x in eqn.params.items()})
        eqns += merged or [eqn]
    return jaxpr.replace(eqns=[eqn for eqn in eqns if eqn not in absorbed])
