"""Taylor-mode differentiation: many orders along one curve, in polynomial time.

Products and quotients have recurrences of their own. Any other primitive needs only its forward
derivative: if y = f(x), then y' is the JVP rule applied to the series x and x', and coefficient k
of y is coefficient k - 1 of that, over k. Series are lazy, so a rule may use the very result that
it defines. See Griewank and Walther, "Evaluating Derivatives", chapter 13.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.base.tree import tree_flatten
from wengert._impl.control.custom_vjp import custom_vjp_call_p
from wengert._impl.core.array import as_array
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.trace import Trace, Tracer, concrete_value, use_trace
from wengert._impl.ops.convert import convert_like
from wengert._impl.transforms.tangents import Zero, instantiate_zeros, zero_tangent

__all__ = ["jet"]

# Near any point these are affine, as are those that only move data. So their first derivative maps
# each coefficient.
_AFFINE = frozenset(
    """add sub neg real imag complex conj convert_element_type select_n reduce_sum cumsum fft max
    min reduce_max reduce_min sort""".split()
)
Terms = Callable[[int], Any]


class _Series(Tracer):
    """A power series. `rule(k)` makes coefficient k under the parent trace, after those before."""

    __slots__ = ("_rule", "_known", "_slope")

    def __init__(self, trace: _JetTrace, primal: Any, rule: Terms) -> None:
        self._trace, self.aval, self._rule, self._known = trace, primal.aval, rule, [primal]
        self._slope: _Series | None = None

    def term(self, k: int) -> Any:
        with use_trace(self._trace.parent):
            while len(self._known) <= k:
                self._known.append(instantiate_zeros(self._rule(len(self._known))))
        return self._known[k]

    def slope(self) -> _Series:
        if self._slope is None:
            self._slope = _Series(self._trace, self.term(1), lambda k: self.term(k + 1) * (k + 1))
        return self._slope

    def to_concrete_value(self) -> Any:
        return concrete_value(self._known[0])


def _total(terms: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, terms)


class _JetTrace(Trace):
    def __init__(self, order: int) -> None:
        super().__init__("jet")
        self._order = order
        self._made: dict[Any, tuple[Any, Any]] = {}  # so that the rules of sin and cos form a cycle

    def owns(self, x: Any) -> bool:
        return type(x) is _Series and x._trace is self

    def term(self, x: Any, k: int) -> Any:
        return x.term(k) if self.owns(x) else zero_tangent(x) if k else x

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        if not any(map(self.owns, args)):
            with use_trace(self.parent):
                return primitive.bind(*args, **params)
        if primitive.is_transparent_call:
            return params["jaxpr"](*args)
        if primitive is custom_vjp_call_p:
            return params["call_jaxpr"](*args)
        if primitive.effects_rule or not primitive.is_builtin:
            return self._finished(self._applied(primitive, args, params))
        key = (primitive, *map(id, args), *params.items())
        if key not in self._made:
            self._made[key] = self._applied(primitive, args, params), args
        return self._finished(self._made[key][0])

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        if call.primitive is custom_vjp_call_p:  # it has no forward derivative
            return call.function(*args)
        with use_trace(self.parent):
            results = self.parent.process_custom_call(call, [self.term(x, 0) for x in args])
        if not any(map(self.owns, args)):
            return results
        rule = self._integral(lambda slopes: call.jvp(args, slopes)[1], args)
        return self._finished(self._joined(results, rule))

    def _applied(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        apply = functools.partial(primitive.bind, **params)
        primals = [self.term(x, 0) for x in args]
        listed = lambda x: x if primitive.multiple_results else [x]
        name, term = primitive.name if primitive.is_builtin else "", self.term
        with use_trace(self.parent):
            results = listed(apply(*primals))

        def derivative(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
            if primitive.jvp is None:
                raise NotImplementedError(f"Differentiation rule for '{primitive}' not implemented")
            return listed(primitive.jvp(primals, tangents, **params)[1])

        def product(k: int) -> Any:
            x, y = args
            orders = range(k * (not self.owns(y)), k * self.owns(x) + 1)
            return [_total([apply(term(x, j), term(y, k - j)) for j in orders])]

        def quotient(k: int) -> Any:
            x, y = args
            parts = [-term(y, j) * made[0].term(k - j) for j in range(1, k * self.owns(y) + 1)]
            return [_total([term(x, k), *parts] if self.owns(x) else parts) / primals[1]]

        if name in _AFFINE or primitive.movement and "op" not in params:
            rule: Terms = lambda k: derivative(primals, [term(x, k) for x in args])
        elif name == "mul" or primitive.is_contraction:
            rule = product
        else:
            rule = (
                quotient if name == "div" else self._integral(lambda t: derivative(args, t), args)
            )
        made = self._joined(results, rule)
        return made if primitive.multiple_results else made[0]

    def _integral(self, derivative: Callable[[Any], Sequence[Any]], args: Sequence[Any]) -> Terms:
        """The results' coefficients, given their derivatives as a function of those of `args`."""

        @functools.cache
        def slopes() -> Sequence[Any]:
            order, self._order = self._order, 0  # a rule's own series are only ever lazy
            try:
                with use_trace(self):
                    return derivative(
                        [x.slope() if self.owns(x) else zero_tangent(x) for x in args]
                    )
            finally:
                self._order = order

        def term(slope: Any, k: int) -> Any:
            lower: Any = slope if type(slope) is Zero else self.term(as_array(slope), k - 1)
            return lower if isinstance(lower, Zero) or k == 1 else lower / k

        return lambda k: [term(slope, k) for slope in slopes()]

    def _joined(self, results: Sequence[Any], rule: Terms) -> list[Any]:
        rule = functools.cache(rule)
        return [
            _Series(self, x, lambda k, i=i: rule(k)[i]) if x.aval.kind in "fc" else x  # type: ignore[misc]
            for i, x in enumerate(results)
        ]

    def _finished(self, results: Any) -> Any:
        """Work the user's series out at once: later, a long chain would exhaust the stack."""
        for k in range(1, self._order + 1):
            for x in results if isinstance(results, list) else [results]:
                if self.owns(x):
                    x.term(k)
        return results


def _checked_terms(primal: Any, terms: Sequence[Any], position: int) -> list[Any]:
    terms = list(map(as_array, terms))
    if primal.aval.kind not in "fc" or any(x.shape != primal.shape for x in terms):
        raise TypeError(
            at_user_line(
                f"jet needs floating-point or complex primals, and terms of their shapes. Argument "
                f"{position} is {primal.aval}, with terms {[x.aval for x in terms]}."
            )
        )
    return [convert_like(x, primal.aval) for x in terms]


@api_boundary
def jet(
    fun: Callable[..., Any],
    primals: Sequence[Any],
    series: Sequence[Sequence[Any]],
    factorial_scaled: bool = True,
) -> tuple[Any, Any]:
    """The result of `fun` on a curve of arrays, and for each of its leaves a list of derivatives.

    `series` has, for each of `primals`, its first, second and later derivatives along the curve.
    Without `factorial_scaled`, all are Taylor coefficients instead. Rules of `custom_jvp` apply.
    """
    orders = {len(terms) for terms in series}
    if len(primals) != len(series) or len(orders) != 1:
        raise ValueError(
            at_user_line(
                f"jet needs a series for each of its {len(primals)} primals, all of one length. "
                f"The lengths are inconsistent: {[len(terms) for terms in series]}."
            )
        )
    (order,), inputs = orders, []
    scale = lambda k: float(math.factorial(k)) if factorial_scaled else 1
    trace = _JetTrace(order)
    for i, primal in enumerate(map(as_array, primals)):
        terms = [x / scale(k) for k, x in enumerate(_checked_terms(primal, series[i], i), 1)]
        inputs.append(_Series(trace, primal, [primal, *terms].__getitem__))
    with trace:
        leaves, tree = tree_flatten(fun(*inputs))
        leaves = trace._finished(list(map(as_array, leaves)))

    def derivatives(x: Any) -> list[Any]:
        if not trace.owns(x):
            return [instantiate_zeros(Zero(x.aval)) for _ in range(order)]
        return [x.term(k) * scale(k) for k in range(1, order + 1)]

    values = [trace.term(x, 0) for x in leaves]
    return tree.unflatten(values), tree.unflatten(list(map(derivatives, leaves)))
