"""Partial evaluation: computing what is known now, and staging the rest for later."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.effects import NO_EFFECTS, Effects, has_side_effect, must_run
from wengert._impl.core.jaxpr import Atom, Jaxpr
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.staging import StagedTracer, StagingTrace, stage_closed
from wengert._impl.core.trace import Tracer, concrete_value, state, use_trace
from wengert._impl.transforms.dce import keep_inputs, prune

# policy(primitive, *avals, **params) says whether the results may be kept for the later part.
Policy = Callable[..., bool]


class Account:
    """What the loops of one linearisation, or of one call inside it, keep of a memory budget."""

    def __init__(self, limit: Callable[[], int | None]) -> None:
        self.limit = limit
        self.kept = self.loops = 0
        # While an operation is being split: the bytes for each of its jaxprs, and their accounts
        self.offer: int | None = None
        self.inner: dict[Jaxpr, Account] = {}


class Recomputed(Tracer):
    """A known value that the later part must not be given, but computes again if it needs it."""

    __slots__ = ("value", "atom")

    def __init__(self, trace: PartialEvalTrace, value: Any, atom: Atom) -> None:
        self._trace, self.aval, self.value, self.atom = trace, value.aval, value, atom

    def to_concrete_value(self) -> ConcreteArray | None:
        return concrete_value(self.value)


class PartialEvalTrace(StagingTrace):
    """Stages what depends on an unknown input, and hands all else to the parent trace.

    The known values that staged equations read are the residuals. Without a policy, any value may
    be one.
    """

    def __init__(self, policy: Policy | None = None, account: Account | None = None) -> None:
        super().__init__("partial evaluation")
        self.policy, self.account = policy, account
        self.saved: set[int] = set()  # ids of the values that the policy has let be residuals
        self._kept_alive: list[Any] = []

    def is_unknown(self, x: Any) -> bool:
        return type(x) is StagedTracer and x._trace is self

    def known_value(self, x: Any) -> Any:
        return x.value if type(x) is Recomputed and x._trace is self else x

    def save(self, x: Any) -> Any:
        """The value of the known `x`, which may now be a residual whatever the policy says."""
        value = self.known_value(x)
        if self.policy is not None:
            self.saved.add(id(value))
            self._kept_alive.append(value)
        return value

    def stage(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        """Leave an operation for later."""
        return super().process_primitive(primitive, args, params)

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        for x in args:
            if type(x) is StagedTracer and x._trace is self:
                if primitive.partial_eval is None:
                    return self.stage(primitive, args, params)
                with use_trace(self):
                    if self.account and primitive.control and self.account.limit() is not None:
                        return hooks.within_budget(self, primitive, args, params)
                    return primitive.partial_eval(self, args, **params)
        if self.policy is not None:
            return self._apply_policy(self.policy, primitive, args, params)
        previous, state.trace = state.trace, self.parent
        try:
            return self.parent.process_primitive(primitive, args, params)
        finally:
            state.trace = previous

    def _apply_policy(
        self, policy: Policy, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        if primitive.is_transparent_call:
            with use_trace(self):
                return params["jaxpr"](*args)
        with use_trace(self.parent):
            result = self.parent.process_primitive(
                primitive, list(map(self.known_value, args)), params
            )
        results = result if primitive.multiple_results else [result]
        avals = [x.aval for x in args]
        only_once = not primitive.is_repeatable and has_side_effect(
            _effects(primitive, args, params)
        )
        if only_once or policy(primitive, *avals, **params):
            results = list(map(self.save, results))
        else:
            outvars = self.record(primitive, list(map(self.atom_of, args)), params)
            results = [Recomputed(self, x, var) for x, var in zip(results, outvars)]
        return results if primitive.multiple_results else results[0]

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        if self.policy is None and not any(map(self.is_unknown, args)):
            with use_trace(self.parent):
                return self.parent.process_custom_call(call, args)
        return call.function(*args)


class HoistingTrace(PartialEvalTrace):
    """Takes out of a loop's body the whole operations that are pure and don't vary.

    It splits none of them, so custom rules and checkpoints stay as they are.
    """

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        if primitive.is_transparent_call:
            return params["jaxpr"](*args)
        if any(map(self.is_unknown, args)) or must_run(_effects(primitive, args, params)):
            return self.stage(primitive, args, params)
        return super().process_primitive(primitive, args, params)


def _effects(primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Effects:
    rule = primitive.effects_rule
    return NO_EFFECTS if rule is None else rule(*[x.aval for x in args], **params)


class Partial(NamedTuple):
    """What is left after partial evaluation."""

    known_results: list[Any]
    unknown_out: list[bool]
    jaxpr: Jaxpr  # (residuals, unknown inputs) -> unknown results
    residuals: list[Any]
    saved: list[bool]  # for each residual, whether the policy chose it


def partial_eval_flat(
    function: Callable[..., Sequence[Any]],
    unknown_avals: Sequence[ShapedArray],
    instantiate: Iterable[bool] | None = None,
    policy: Policy | None = None,
    interpreter: type[PartialEvalTrace] = PartialEvalTrace,
    account: Account | None = None,
) -> Partial:
    """Run what `function` can do without its arguments. `instantiate` makes results unknown."""
    with interpreter(policy, account) as trace:
        results = list(map(as_array, function(*map(trace.new_input, unknown_avals))))
        unknown_out = list(map(trace.is_unknown, results))
        if instantiate is not None:
            unknown_out = [x or force for x, force in zip(unknown_out, instantiate)]
        jaxpr, residuals = trace.finish(where(results, unknown_out))
    jaxpr, read = prune(jaxpr)
    residuals = where(residuals, read)
    jaxpr = keep_inputs(jaxpr, read[: len(trace.consts)] + [True] * len(unknown_avals))
    known = [trace.known_value(x) for x in where_not(results, unknown_out)]
    return Partial(known, unknown_out, jaxpr, residuals, [id(x) in trace.saved for x in residuals])


class Split(NamedTuple):
    """A jaxpr in two parts."""

    known: Jaxpr  # known inputs -> (known outputs, computed residuals)
    unknown: Jaxpr  # (residuals, unknown inputs) -> unknown outputs
    unknown_out: list[bool]
    forwarded: list[int | None]  # for each residual, the known input that it simply is
    saved: list[bool]  # for each residual, whether the policy chose it
    account: Account | None

    def gather(
        self, trace: PartialEvalTrace, known_args: Sequence[Any], results: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """The known outputs and the residuals, from the inputs and results of the known part."""
        count = self.unknown_out.count(False)
        computed = iter(results[count:])
        residuals = [next(computed) if i is None else known_args[i] for i in self.forwarded]
        residuals = [trace.save(x) if keep else x for x, keep in zip(residuals, self.saved)]
        return list(results[:count]), residuals


def split_jaxpr(
    jaxpr: Jaxpr,
    unknown: Sequence[bool],
    instantiate: Sequence[bool] | None = None,
    policy: Policy | None = None,
    interpreter: type[PartialEvalTrace] = PartialEvalTrace,
) -> Split:
    """Separate what `jaxpr` can compute without its `unknown` inputs from the rest."""
    outer = state.trace.account if type(state.trace) is interpreter is PartialEvalTrace else None
    offer = outer.offer if outer else None

    def derive() -> Split:
        parts: list[Any] = []
        account = None if offer is None else Account(lambda: offer)

        def known_part(*known: Any) -> list[Any]:
            rest = partial_eval_flat(
                lambda *later: jaxpr(*merge(unknown, later, known)),
                where(jaxpr.in_avals, unknown),
                instantiate,
                policy,
                interpreter,
                account,
            )
            positions = {id(x): i for i, x in enumerate(known)}
            forwarded = [positions.get(id(x)) for x in rest.residuals]
            parts.extend([rest.jaxpr, rest.unknown_out, forwarded, rest.saved, account])
            return rest.known_results + [x for x in rest.residuals if id(x) not in positions]

        known_jaxpr = stage_closed(known_part, where_not(jaxpr.in_avals, unknown))
        return Split(prune(known_jaxpr)[0], *parts)

    forced = tuple(instantiate) if instantiate and any(instantiate) else None
    key: Any = ("split", tuple(unknown), forced, policy, interpreter, offer)
    split = jaxpr.memoize(key, derive)
    if outer and split.account:
        outer.inner[jaxpr] = split.account
    return split
