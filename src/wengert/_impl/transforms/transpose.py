"""Transposition of linear jaxprs, and linearisation, which makes them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wengert._impl.base import config
from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.core import hooks
from wengert._impl.core.array import as_array, aval_of
from wengert._impl.core.float_checks import BACKWARD, SELECTED, is_checking_floats
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.staging import stage_closed
from wengert._impl.core.trace import state
from wengert._impl.core.typecheck import check_same_types
from wengert._impl.transforms.jvp import jvp_flat, nonzero_flags
from wengert._impl.transforms.partial_eval import Account, partial_eval_flat
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero, add_tangents, instantiate_zeros

_NO_MASKS = itertools.repeat(())


class Linearized(NamedTuple):
    """A function's results at a point, and its derivative there."""

    results: list[Any]
    nonzero_out: list[bool]
    jaxpr: Jaxpr  # (residuals, tangents) -> nonzero tangents of the results
    residuals: list[Any]


def _budget() -> int | None:
    return config.memory_budget.value


def linearize_flat(function: Callable[..., Sequence[Any]], primals: Sequence[Any]) -> Linearized:
    nonzero: list[bool] = []
    late: list[bool] = []

    def differentiated(*tangents: Any) -> list[Any]:
        results, tangents_out = jvp_flat(function, primals, tangents)
        nonzero.extend(nonzero_flags(tangents_out))
        late.extend([False] * len(results) + [True] * sum(nonzero))
        return results + where(tangents_out, nonzero)

    avals, account = [x.aval.to_tangent_aval() for x in primals], Account(_budget)
    rest = partial_eval_flat(differentiated, avals, late, account=account)
    if rest.unknown_out != late:
        raise ValueError(
            "Linearization failed: a result depends on the tangents. A custom JVP rule must "
            "compute its primal output from the primal inputs alone."
        )
    return Linearized(rest.known_results, nonzero, rest.jaxpr, rest.residuals)


def _has_backward_rule(eqn: Equation) -> bool:
    """A `custom_vjp` rule need not be linear: some return new state as a gradient.

    So it runs even if its cotangents are all zero. Partial evaluation has already dropped the rules
    that no result depends on.
    """
    inner = (primitive for jaxpr in eqn.inner_jaxprs() for primitive in jaxpr.primitives)
    return any(primitive.name == "custom_lin" for primitive in (eqn.primitive, *inner))


def may_discard(jaxpr: Jaxpr) -> bool:
    """Whether it has a selection, or a name, which marks a division by eigenvalues' gaps."""
    return any(x.name in ("select_n", "name") for x in jaxpr.primitives)


def _transposed(eqn: Equation, cotangents: list[Any], operands: list[Any]) -> Any:
    primitive = eqn.primitive
    rule: Any = (
        hooks.around(primitive, "transpose") if hooks.has_partitions else primitive.transpose
    )
    return rule(
        cotangents if primitive.multiple_results else cotangents[0], *operands, **eqn.params
    )


def backward_pass(
    jaxpr: Jaxpr, args: Sequence[Any], cotangents: Sequence[Any], discards: Any = None
) -> list[Any]:
    """The cotangents of the inputs given as `UndefinedPrimal`, in which `jaxpr` is linear."""
    known = {var: x for var, x in zip(jaxpr.invars, args) if type(x) is not UndefinedPrimal}
    if discards is None and may_discard(jaxpr):
        discards = hooks.follow_discards(jaxpr, [var not in known for var in jaxpr.invars])
    sums: dict[Var, Any] = {}
    checks = config.enable_checks.value

    def read(atom: Any) -> Any:
        if type(atom) is not Var:
            return atom.array
        return known[atom] if atom in known else UndefinedPrimal(atom.aval)

    def accumulate(atom: Any, cotangent: Any, mask: Any) -> None:
        if cotangent is None or type(cotangent) is Zero or type(atom) is not Var or atom in known:
            return
        if atom.aval.kind != "0":
            if checks:
                check_same_types(
                    f"The cotangents at {state.source}", [aval_of(cotangent)], [atom.aval]
                )
            if hooks.has_partitions:
                cotangent = hooks.conform_cotangent(as_array(cotangent), atom.aval)
            term = as_array(cotangent)
            sums[atom] = add_tangents(sums[atom], term) if atom in sums else term
            if discards:
                discards.note(atom, mask)

    def take(var: Var) -> Any:
        return sums.pop(var) if var in sums else Zero(var.aval)

    previous, linear_eqns = (state.source, state.scope), []
    is_explained, marks = is_checking_floats(), [x for x in state.scope if x == SELECTED]
    selected: set[Var] = set()
    wide = () if config.enable_x64.value else jaxpr.wide_equations

    def apply(eqn: Equation, function: Any, *args: Any, **params: Any) -> Any:
        if eqn not in wide:
            return function(*args, **params)
        with config.enable_x64(True):
            return function(*args, **params)

    state.scope = ()  # the equations carry the scopes that they were recorded in
    try:
        for eqn in jaxpr.eqns:
            if any(type(x) is Var and x not in known for x in eqn.invars):
                linear_eqns.append(eqn)
                continue
            state.source = eqn.source_info
            result = apply(eqn, eqn.primitive.bind, *map(read, eqn.invars), **eqn.params)
            known.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result]))
        masks = discards.of_outputs if discards else _NO_MASKS
        for atom, cotangent, mask in zip(jaxpr.outvars, cotangents, masks):
            accumulate(atom, cotangent, mask)
        for eqn in reversed(linear_eqns):
            primitive, state.source = eqn.primitive, eqn.source_info
            if sums.keys().isdisjoint(eqn.outvars) and not _has_backward_rule(eqn):
                continue
            if primitive.transpose is None:
                raise NotImplementedError(
                    f"Transpose rule (for reverse-mode differentiation) for '{primitive}' not "
                    f"implemented. It is applied to a tangent at {eqn.source_info}; a JVP rule "
                    "must be linear in its tangents."
                )
            if is_explained:
                state.scope = (*marks, BACKWARD)
                if primitive.name == "select_n" or not selected.isdisjoint(eqn.outvars):
                    selected.update(eqn.invars)
                    state.scope += (SELECTED,)
            given, operands = list(map(take, eqn.outvars)), list(map(read, eqn.invars))
            if discards:
                rule = functools.partial(_transposed, eqn)
                pulled, masks = apply(eqn, discards.pull, eqn, rule, given, operands)
            else:
                pulled = apply(eqn, _transposed, eqn, given, operands)
            for atom, cotangent, mask in zip(eqn.invars, pulled, masks):
                accumulate(atom, cotangent, mask)
    finally:
        state.source, state.scope = previous
    return [take(var) for var in jaxpr.invars if var not in known]


def transposition(
    jaxpr: Jaxpr, linear: Sequence[bool], nonzero: Sequence[bool], instantiate: bool
) -> tuple[Callable[..., list[Any]], list[Any], list[bool]]:
    """What `transpose_jaxpr` stages: a function, its operands' types, and the flags it sets."""
    fixed_avals = where_not(jaxpr.in_avals, linear)
    nonzero_in: list[bool] = []

    def transposed(*args: Any) -> list[Any]:
        undefined = map(UndefinedPrimal, where(jaxpr.in_avals, linear))
        zeros = map(Zero, where_not(jaxpr.out_avals, nonzero))
        pulled = backward_pass(
            jaxpr, merge(linear, undefined, args), merge(nonzero, args[len(fixed_avals) :], zeros)
        )
        nonzero_in.extend(instantiate or type(x) is not Zero for x in pulled)
        return list(map(instantiate_zeros, where(pulled, nonzero_in)))

    return transposed, fixed_avals + where(jaxpr.out_avals, nonzero), nonzero_in


def transpose_jaxpr(
    jaxpr: Jaxpr, linear: Sequence[bool], nonzero: Sequence[bool], instantiate: bool = False
) -> tuple[Jaxpr, list[bool]]:
    """A jaxpr from (other inputs, nonzero cotangents) to the linear inputs' nonzero cotangents.

    Also returns which those are: all, with `instantiate`.
    """

    def derive() -> tuple[Jaxpr, list[bool]]:
        function, avals, nonzero_in = transposition(jaxpr, linear, nonzero, instantiate)
        return stage_closed(function, avals), nonzero_in

    return jaxpr.memoize(("transpose", tuple(linear), tuple(nonzero), instantiate), derive)
