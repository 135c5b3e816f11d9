"""Functions with a custom forward derivative, from which the reverse one follows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import tree_flatten, tree_leaves, tree_map
from wengert._impl.control.bodies import cast_like, leaf_paths
from wengert._impl.control.custom_call import (
    Closure,
    CustomCall,
    CustomFunction,
    Pair,
    as_tangent,
    custom_call_primitive,
    on_nonzero_tangents,
)
from wengert._impl.control.held_references import release, without_held
from wengert._impl.core.array import aval_of
from wengert._impl.core.trace import Tracer
from wengert._impl.ops.barrier import stop_gradient
from wengert._impl.transforms.jvp import pad_with_zeros
from wengert._impl.transforms.tangents import (
    SymbolicZero,
    Zero,
    add_tangents,
    instantiate_zeros,
    zero_tangent,
)

_Result = TypeVar("_Result")

custom_jvp_call_p = custom_call_primitive("custom_jvp_call", mixes_tangents=False)


def present_tangent(tangent: Any, symbolic_zeros: bool) -> Any:
    """A tangent or cotangent as a user's rule expects it."""
    if symbolic_zeros and type(tangent) is Zero:
        return SymbolicZero(tangent.aval)
    return instantiate_zeros(tangent)


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """The zero tangent of the pytree `val`, as a custom rule may return it."""
    return tree_map(lambda x: present_tangent(zero_tangent(x), symbolic_zeros), val)


class _Call(CustomCall):
    primitive = custom_jvp_call_p
    rule: Callable[..., Any]
    symbolic_zeros: bool

    def labels(self) -> dict[str, str]:
        return {"jvp": function_name(self.rule)}

    def jvp(
        self, primals: Sequence[Any], tangents: Sequence[Any], closure: Closure | None = None
    ) -> Pair:
        if closure is None or not closure.tracers:
            return self._apply_rule(primals, tangents)
        flat, operands, nonzero = on_nonzero_tangents(self._apply_rule, primals, tangents)
        outputs = closure.call(flat, *operands)
        results, tangents_out = split_list(outputs, [len(nonzero)])
        return results, pad_with_zeros(results, nonzero, tangents_out)

    def _apply_rule(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Pair:
        given = [present_tangent(tangent, self.symbolic_zeros) for tangent in tangents]
        points, directions = self.in_tree.unflatten(primals), self.in_tree.unflatten(given)
        if self.refs:
            points, directions = release(points), without_held(directions)
        pair = self.rule(*self.static_args, points, directions)
        producer = f"Custom JVP rule {function_name(self.rule)} for function {self.name}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                at_user_line(
                    f"{producer} must produce a pair (list or tuple of length two) representing "
                    f"primal and tangent outputs, but got {pair}."
                )
            )
        results = self.accept(pair[0], producer)
        leaves, tree = tree_flatten(pair[1])
        if tree != self.out_tree:
            raise TypeError(
                at_user_line(
                    f"{producer} must produce primal and tangent outputs with equal container "
                    f"(pytree) structures, but got {self.out_tree} and {tree} respectively."
                )
            )
        tangents_out = [as_tangent(x, result.aval) for x, result in zip(leaves, results)]
        for i, (result, tangent) in enumerate(zip(results, tangents_out)):
            fits = tangent.aval.shape == result.shape
            if type(tangent) is not Zero and tangent.aval.varying - result.aval.varying:
                fits = False
            if fits and (type(tangent) is Zero or tangent.dtype == result.dtype):
                continue
            if not fits or not tangent.weak_type:
                raise TypeError(
                    at_user_line(
                        f"{producer} must produce primal and tangent outputs with corresponding "
                        f"shapes and dtypes, but output{leaf_paths(tree)[i]} is "
                        f"{result.aval.str_short()} with tangent {tangent.aval.str_short()}."
                    )
                )
            tangents_out[i] = cast_like(tangent, result.aval)
        return results, tangents_out


class custom_jvp(CustomFunction, Generic[_Result]):
    """Wrap a function so that `defjvp` or `defjvps` can replace its derivative.

    The rule serves both modes, so its tangent must be linear in the tangents that it is given.

    Args:
        fun: The function.
        nondiff_argnums: Positions of arguments that are not differentiated, such as functions. The
            rule gets them first.
        nondiff_argnames: The same, by name.

    Examples:
        >>> @jax.custom_jvp
        ... def softplus(x):
        ...     return jnp.logaddexp(x, 0)
        >>> @softplus.defjvp
        ... def _(primals, tangents):
        ...     return softplus(*primals), jax.nn.sigmoid(*primals) * tangents[0]
        >>> float(jax.grad(softplus)(0.0))
        0.5
    """

    jvp: Callable[..., Any] | None = None
    symbolic_zeros = False

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set the rule `jvp(*nondiff_args, primals, tangents) -> (result, tangent)`."""
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set one rule `jvp(tangent, result, *primals)` for each argument. None means zero."""
        if self.nondiff_argnums:
            raise TypeError("Can't use ``defjvps`` with ``nondiff_argnums``.")

        def summed(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            terms = [
                rule(t, result, *primals) for rule, t in zip(jvps, tangents) if rule is not None
            ]

            def total(leaf: Any, *parts: Any) -> Any:
                tangent = zero_tangent(leaf)
                for part in parts:
                    tangent = add_tangents(tangent, as_tangent(part, aval_of(leaf)))
                return present_tangent(tangent, symbolic_zeros=True)

            return result, tree_map(total, result, *terms)

        self.defjvp(summed)

    def _with_traced_statics(
        self, rule: Callable[..., Any], args: Sequence[Any], static: Sequence[bool]
    ) -> Any:
        """Pass the tracers among the non-differentiable arguments as constant operands."""
        leaves, tree = tree_flatten(where(args, static))
        traced = [isinstance(x, Tracer) for x in leaves]
        others = where_not(leaves, traced)

        def statics(values: Sequence[Any]) -> list[Any]:
            return tree.unflatten(merge(traced, values, others))

        explicit: custom_jvp[Any] = custom_jvp(
            lambda values, *rest: self.fun(*merge(static, statics(values), rest))
        )
        explicit.fun.__name__ = function_name(self.fun)
        explicit.defjvp(lambda p, t: rule(*statics(p[0]), p[1:], t[1:]), self.symbolic_zeros)
        return explicit(stop_gradient(where(leaves, traced)), *where_not(args, static))

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.jvp is None:
            raise AttributeError(
                f"No JVP defined for custom_jvp function {function_name(self.fun)} using defjvp."
            )
        positional, static = self._positional(args, kwargs)
        if self.nondiff_argnums and any(
            isinstance(x, Tracer) for x in tree_leaves(where(positional, static))
        ):
            return self._with_traced_statics(self.jvp, positional, static)
        call = _Call(self.fun, positional, static)
        call.rule, call.symbolic_zeros = self.jvp, self.symbolic_zeros
        return call.run(positional)
