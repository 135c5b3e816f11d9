"""Removal of dead code."""

from __future__ import annotations

from collections.abc import Sequence

from wengert._impl.base.lists import where
from wengert._impl.core.effects import must_run
from wengert._impl.core.jaxpr import Jaxpr


def prune(jaxpr: Jaxpr, used_outputs: Sequence[bool] | None = None) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` with the used outputs alone and what they need, and which inputs it still reads.

    It keeps all its inputs: `keep_inputs` drops them.
    """
    used = tuple([True] * len(jaxpr.outvars) if used_outputs is None else used_outputs)

    def derive() -> tuple[Jaxpr, list[bool]]:
        outvars = where(jaxpr.outvars, used)
        live, eqns = set(outvars), []
        for eqn in reversed(jaxpr.eqns):
            if live.isdisjoint(eqn.outvars) and not must_run(eqn.effects):
                continue
            if eqn.primitive.prune is not None:
                eqn = eqn.primitive.prune(eqn, [var in live for var in eqn.outvars])
            eqns.append(eqn)
            live.update(eqn.invars)
        pruned = Jaxpr(jaxpr.constvars, jaxpr.invars, outvars, eqns[::-1])
        return pruned, [var in live for var in jaxpr.invars]

    return jaxpr.memoize(("prune", used), derive)


def keep_inputs(jaxpr: Jaxpr, kept: Sequence[bool]) -> Jaxpr:
    """`jaxpr` without some inputs, which it must not read."""
    if all(kept):
        return jaxpr
    return jaxpr.memoize(
        ("keep", tuple(kept)), lambda: jaxpr.replace(invars=where(jaxpr.invars, kept))
    )
