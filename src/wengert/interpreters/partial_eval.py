"""Turning flat functions into jaxprs, wholly or in part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from wengert._impl.api.jaxprs.raising import RaisedJaxpr, raised
from wengert._impl.base.lists import merge, where_not
from wengert._impl.core.array import aval_of
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.staging import StagedTracer, stage
from wengert._impl.transforms.dce import keep_inputs, prune
from wengert._impl.transforms.partial_eval import partial_eval_flat
from wengert.compat._src.linear_util import WrappedFun

__all__ = [
    "DynamicJaxprTracer",
    "JaxprTracer",
    "PartialVal",
    "convert_constvars_jaxpr",
    "dce_jaxpr",
    "trace_to_jaxpr_dynamic",
    "trace_to_jaxpr_nounits",
]

DynamicJaxprTracer = JaxprTracer = StagedTracer


class PartialVal(NamedTuple):
    """A value that is known, as (None, value), or of which only the type is, as (aval, None)."""

    aval: ShapedArray | None
    const: Any

    @classmethod
    def known(cls, const: Any) -> PartialVal:
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ShapedArray) -> PartialVal:
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.const

    def get_aval(self) -> ShapedArray:
        return aval_of(self.const) if self.aval is None else self.aval


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Compute what the known arguments determine. Gives (the rest, the results, its constants)."""
    known = [pval.is_known() for pval in pvals]
    forced: list[bool] = []

    def apply(*unknown: Any) -> Sequence[Any]:
        values = [pval.const for pval in pvals if pval.is_known()]
        results = list(fun.call_wrapped(*merge(known, values, unknown)))
        forced.extend(
            [instantiate] * len(results) if isinstance(instantiate, bool) else instantiate
        )
        return results

    rest = partial_eval_flat(apply, [pval.get_aval() for pval in where_not(pvals, known)], forced)
    later = map(PartialVal.unknown, rest.jaxpr.out_avals)
    now = map(PartialVal.known, rest.known_results)
    closed = raised(rest.jaxpr, rest.residuals)
    return closed.jaxpr, merge(rest.unknown_out, later, now), closed.consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """Stage all of `fun`. Gives (the jaxpr, the types of its results, its constants)."""
    closed = raised(*stage(fun.call_wrapped, in_avals, f"the function {fun.__name__}"))
    return closed.jaxpr, closed.out_avals, closed.consts


def convert_constvars_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr`, with its constant variables as its leading inputs."""
    return jaxpr.replace(constvars=[], invars=jaxpr.constvars + jaxpr.invars)


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` without what its used outputs don't need, and which inputs are left.

    The inputs marked in `instantiate` stay, needed or not.
    """
    if isinstance(used_outputs, bool):
        used_outputs = [used_outputs] * len(jaxpr.outvars)
    if isinstance(instantiate, bool):
        instantiate = [instantiate] * len(jaxpr.invars)
    pruned, read = prune(jaxpr.unraised(), used_outputs)
    kept = [flag or force for flag, force in zip(read, instantiate)]
    pruned = keep_inputs(pruned, kept)
    is_ours = isinstance(jaxpr, RaisedJaxpr) and jaxpr.is_intact()
    return jaxpr.derived(pruned) if is_ours else pruned, kept  # type: ignore[attr-defined]
