"""Forward-mode differentiation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base import config, errors
from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray, as_array, aval_of
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.leaks import check_no_leaks
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.staging import stage_closed
from wengert._impl.core.trace import Trace, Tracer, concrete_value, state, use_trace
from wengert._impl.core.typecheck import check_same_types
from wengert._impl.transforms.tangents import Zero, add_tangents, instantiate_zeros, zero_tangent


class JVPTracer(Tracer):
    __slots__ = ("primal", "tangent")

    def __init__(self, trace: JVPTrace, primal: Any, tangent: Any) -> None:
        self._trace, self.aval, self.primal, self.tangent = trace, primal.aval, primal, tangent

    def to_concrete_value(self) -> ConcreteArray | None:
        return concrete_value(self.primal)

    def _python_value(self, name: str) -> ConcreteArray:
        if name in ("float", "complex"):
            self._refuse(
                errors.ConcretizationTypeError,
                f"Abstract tracer value encountered: `{name}` would lose the derivative",
                "Keep it as an array, or apply `lax.stop_gradient` first.",
            )
        return super()._python_value(name)

    def __repr__(self) -> str:
        return f"JVPTracer(primal={self.primal!r}, tangent={self.tangent!r})"


class JVPTrace(Trace):
    """Carries a tangent beside each value that has one. Other values are left as they are."""

    def __init__(self, description: str = "differentiation") -> None:
        super().__init__(description)
        self._checks = config.enable_checks.value

    def split(self, x: Any) -> tuple[Any, Any]:
        if type(x) is JVPTracer and x._trace is self:
            if x.tangent is None:
                raise TypeError(
                    f"A value of type {x.aval} is used, but the differentiation rule that made it "
                    "gave None as its tangent. Give a tangent, or `ad.Zero` if it is zero."
                )
            return x.primal, x.tangent
        return x, Zero(x.aval.to_tangent_aval())

    def join(self, primal: Any, tangent: Any) -> Any:
        primal = as_array(primal)
        if type(tangent) is Zero or primal.aval.kind not in "fc":
            return primal
        if tangent is None:  # a rule need not differentiate a result that nobody uses
            return JVPTracer(self, primal, None)
        tangent = as_array(tangent)
        if tangent.aval.partition is not primal.aval.partition:
            with use_trace(self.parent):
                primal, tangent = hooks.conform_tangent(primal, tangent)
        return JVPTracer(self, primal, tangent)

    def _owns_any(self, args: Sequence[Any]) -> bool:
        for x in args:
            if type(x) is JVPTracer and x._trace is self:
                return True
        return False

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        previous, state.trace = state.trace, self.parent
        try:
            if not self._owns_any(args):
                return self.parent.process_primitive(primitive, args, params)
            if primitive.jvp is None:
                raise NotImplementedError(f"Differentiation rule for '{primitive}' not implemented")
            rule = hooks.around(primitive, "jvp") if hooks.has_partitions else primitive.jvp
            result, tangent = rule(*zip(*map(self.split, args)), **params)
        finally:
            state.trace = previous
        if self._checks:
            _check_tangents(primitive, result, tangent)
        if primitive.multiple_results:
            return list(map(self.join, result, tangent))
        return self.join(result, tangent)

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        with use_trace(self.parent):
            if not self._owns_any(args):
                return self.parent.process_custom_call(call, args)
            results, tangents = call.jvp(*zip(*map(self.split, args)))
        return list(map(self.join, results, tangents))


def _check_tangents(primitive: Primitive, result: Any, tangent: Any) -> None:
    for x, t in zip(result, tangent) if primitive.multiple_results else [(result, tangent)]:
        if type(t) is not Zero and t is not None and aval_of(x).kind in "fc":
            check_same_types(
                f"The tangents from the rule of {primitive}", [aval_of(t)], [aval_of(x)]
            )


def jvp_flat(
    function: Callable[..., Sequence[Any]], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The results of a function of flat arrays, and their tangents, which may be `Zero`."""
    with JVPTrace() as trace:
        pairs = [trace.split(as_array(x)) for x in function(*map(trace.join, primals, tangents))]
    check_no_leaks(trace, pairs)
    return [primal for primal, _ in pairs], [tangent for _, tangent in pairs]


def jvp_jaxpr(
    jaxpr: Jaxpr, nonzero: Sequence[bool], instantiate: Sequence[bool] | None = None
) -> tuple[Jaxpr, list[bool]]:
    """A jaxpr from (inputs, nonzero tangents) to (outputs, nonzero tangents), and which those are.

    An output marked in `instantiate` gets a tangent even if that is zero.
    """
    forced = tuple(instantiate or [False] * len(jaxpr.outvars))

    def derive() -> tuple[Jaxpr, list[bool]]:
        count = len(jaxpr.invars)
        nonzero_out: list[bool] = []

        def differentiated(*args: Any) -> list[Any]:
            zeros = map(zero_tangent, where_not(args[:count], nonzero))
            results, tangents = jvp_flat(jaxpr, args[:count], merge(nonzero, args[count:], zeros))
            nonzero_out.extend(force or type(t) is not Zero for force, t in zip(forced, tangents))
            return results + list(map(instantiate_zeros, where(tangents, nonzero_out)))

        tangent_avals = [aval.to_tangent_aval() for aval in where(jaxpr.in_avals, nonzero)]
        return stage_closed(differentiated, jaxpr.in_avals + tangent_avals), nonzero_out

    return jaxpr.memoize(("jvp", tuple(nonzero), forced), derive)


def nonzero_flags(tangents: Sequence[Any]) -> list[bool]:
    return [type(tangent) is not Zero for tangent in tangents]


def pad_with_zeros(
    results: Sequence[Any], nonzero: Sequence[bool], tangents: Sequence[Any]
) -> list[Any]:
    """A tangent for each result, given those that are not zero."""
    return merge(nonzero, tangents, map(zero_tangent, where_not(results, nonzero)))


def defjvp(primitive: Primitive, *partials: Callable[..., Any] | None) -> None:
    """Differentiate by summing `partial(tangent, *operands, **params)`. None means zero."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        total = zero_tangent(result)
        for partial, tangent in zip(partials, tangents):
            if partial is not None and type(tangent) is not Zero:
                total = add_tangents(total, partial(tangent, *primals, **params))
        return result, total

    primitive.jvp = rule


def deflinear(primitive: Primitive, transpose: Callable[..., Any]) -> None:
    """Give a primitive that is linear in all its operands together its JVP and transpose rules."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        return result, primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive.jvp, primitive.transpose = rule, transpose
