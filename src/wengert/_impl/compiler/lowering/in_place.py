"""Which operands an equation could overwrite, and an order in which it then can."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from wengert._impl.compiler import tuning
from wengert._impl.compiler.target import Target
from wengert._impl.control.scan import scan_p
from wengert._impl.control.while_loop import while_p
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.primitive import Control, Movement
from wengert._impl.ops.barrier import optimization_barrier_p
from wengert._impl.ops.shape import reshape_p


def updated_operand(eqn: Equation, result: int) -> int | None:
    """The position of the operand that a result is made from by updates alone."""
    primitive = eqn.primitive
    if primitive.movement is Movement.UPDATE or primitive is reshape_p:
        return 0
    if primitive is while_p or primitive is scan_p and result < eqn.params["num_carry"]:
        return eqn.params["num_consts"] + result
    if primitive.control is Control.BRANCH:
        sources = (_updated_input(branch, result) for branch in eqn.params["branches"])
        return next((1 + source for source in sources if source is not None), None)
    return None


def _updated_input(jaxpr: Jaxpr, output: int) -> int | None:
    def derive() -> int | None:
        var = jaxpr.outvars[output]
        for eqn in reversed(jaxpr.eqns):
            if var in eqn.outvars:
                if (position := updated_operand(eqn, eqn.outvars.index(var))) is None:
                    return None
                var = eqn.invars[position]
        return jaxpr.invars.index(var) if var in jaxpr.invars else None

    return jaxpr.memoize(("updated input", output), derive)


def overwritten(eqn: Equation, target: Target) -> list[Any]:
    if eqn.primitive is reshape_p:
        return []
    large = (i for i, var in enumerate(eqn.outvars) if not target.is_small(var.aval.size))
    return [eqn.invars[j] for i in large if (j := updated_operand(eqn, i)) is not None]


def reads_first(jaxpr: Jaxpr, target: Target) -> list[Equation]:
    """The equations, with each read of an array moved ahead of its update where it can be."""
    updates = {eqn: found for eqn in jaxpr.eqns if (found := overwritten(eqn, target))}
    if not updates:
        return jaxpr.eqns
    position = {eqn: i for i, eqn in enumerate(jaxpr.eqns)}
    maker = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    original: dict[Any, Any] = {}  # a reshaped array is in the memory of its operand
    readers: dict[Any, list[Equation]] = defaultdict(list)
    for eqn in jaxpr.eqns:
        if eqn.primitive is reshape_p:
            original[eqn.outvars[0]] = original.get(eqn.invars[0], eqn.invars[0])
        elif eqn not in updates or eqn.primitive.multiple_results:
            for x in eqn.invars:
                if type(x) is Var and x not in updates.get(eqn, ()):
                    readers[original.get(x, x)].append(eqn)
    order: dict[Equation, None] = {}

    def still_needed(reader: Equation, update: Equation) -> list[Equation]:
        """`reader` and what it waits for, or nothing if those can't all go before `update`."""
        found: set[Equation] = set()
        pending = [reader]
        while pending:
            eqn = pending.pop()
            if eqn in order or eqn in found:
                continue
            is_fixed = eqn.effects or eqn.primitive is optimization_barrier_p
            if eqn is update or is_fixed or len(found) == tuning.MOST_MOVED:
                return []
            found.add(eqn)
            pending += [maker[x] for x in eqn.invars if x in maker]
        return sorted(found, key=position.__getitem__)

    for eqn in jaxpr.eqns:
        if eqn not in order:
            for x in updates.get(eqn, ()):
                for reader in readers.pop(original.get(x, x), ()):
                    order.update(dict.fromkeys(still_needed(reader, eqn)))
            order[eqn] = None
    return list(order)
