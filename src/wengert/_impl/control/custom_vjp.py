"""Functions with a custom reverse derivative.

Their JVP runs the forward rule, and leaves in the tangent program one linear primitive that can
only be transposed: doing so runs the backward rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wengert._impl.base import config
from wengert._impl.base.errors import UnexpectedTracerError
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import tree_flatten, tree_leaves, tree_map
from wengert._impl.control.bodies import cast_like, flatten_results, leaf_paths
from wengert._impl.control.custom_call import (
    Closure,
    CustomCall,
    CustomFunction,
    Pair,
    Rule,
    as_tangent,
    custom_call_primitive,
)
from wengert._impl.control.custom_jvp import custom_jvp, present_tangent
from wengert._impl.control.custom_transpose import custom_transpose, spread_prefix
from wengert._impl.control.held_references import hold, references_in, release, without_held
from wengert._impl.control.linear_call import custom_lin_p, with_closure
from wengert._impl.core.array import aval_of
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.trace import Tracer
from wengert._impl.transforms.jvp import nonzero_flags, pad_with_zeros
from wengert._impl.transforms.tangents import Zero

_Result = TypeVar("_Result")

custom_vjp_call_p = custom_call_primitive("custom_vjp_call", mixes_tangents=True)
custom_vjp_call_p.hides_backward_rule = True


@dataclass
class CustomVJPPrimal:
    """An argument of a forward rule that takes symbolic zeros, and whether it is differentiated."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The arguments of a forward rule that takes symbolic zeros, without their `perturbed`."""
    return tree_map(lambda x: x.value, tree)


class _Call(CustomCall):
    primitive = custom_vjp_call_p
    fwd: Callable[..., Any]
    bwd: Callable[..., Any]
    symbolic_zeros: bool

    def labels(self) -> dict[str, str]:
        return {"fwd": function_name(self.fwd), "bwd": function_name(self.bwd)}

    def jvp(
        self, primals: Sequence[Any], tangents: Sequence[Any], closure: Closure | None = None
    ) -> Pair:
        nonzero = nonzero_flags(tangents)
        rebuilds: list[Callable[..., Any]] = []
        closure = closure or Closure()
        outputs = closure.call(lambda *leaves: self._forward(leaves, nonzero, rebuilds), *primals)
        results, residuals = split_list(outputs, [len(self.out_avals)])
        closure = closure.without_references()
        in_avals, tracers = [x.aval for x in primals], closure.tracers
        inexact = [x.aval.kind in "fc" for x in results]
        out_avals = tuple(x.aval for x in where(results, inexact))

        def pull_back(kept: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            zeros = [Zero(aval.to_tangent_aval()) for aval in where_not(self.out_avals, inexact)]
            pulled = self._backward(rebuilds[0](kept), merge(inexact, cotangents, zeros), in_avals)
            return where(pulled, nonzero)

        backward = with_closure(pull_back, tracers, where(in_avals, nonzero))
        tangents_out = custom_lin_p.bind(
            *closure.values,
            *residuals,
            *where(tangents, nonzero),
            backward=Rule(self.name, backward),
            num_residuals=len(tracers) + len(residuals),
            out_avals=out_avals,
        )
        return results, pad_with_zeros(results, inexact, tangents_out)

    def _forward(
        self, leaves: Sequence[Any], nonzero: Sequence[bool], rebuilds: list[Callable[..., Any]]
    ) -> list[Any]:
        if self.symbolic_zeros and self.refs:
            flags = without_held(self.in_tree.unflatten(nonzero), False)
            marked = tree_map(CustomVJPPrimal, release(self.in_tree.unflatten(leaves)), flags)
            pair = self.fwd(*merge(self.is_static, self.static_args, marked))
        elif self.symbolic_zeros:
            pair = self.fwd(*self.all_arguments(list(map(CustomVJPPrimal, leaves, nonzero))))
        else:
            pair = self.fwd(*self.all_arguments(leaves))
        producer = f"Custom VJP fwd rule {function_name(self.fwd)} for function {self.name}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                at_user_line(
                    f"{producer} must produce a pair (list or tuple of length two) of the primal "
                    f"output and the residuals, but got {pair}."
                )
            )
        # Python scalars reach the backward rule as they are, so that it can branch on them.
        has_refs = bool(references_in(pair[1]))
        saved, restore = (hold(pair[1]), release) if has_refs else (pair[1], lambda x: x)
        given, tree = tree_flatten(saved)
        is_scalar = [type(x) in (bool, int, float, complex) for x in given]
        scalars, (residuals, _) = where(given, is_scalar), flatten_results(saved, producer)
        rebuilds.append(lambda kept: restore(tree.unflatten(merge(is_scalar, scalars, kept))))
        return self.accept(pair[0], producer) + where_not(residuals, is_scalar)

    def _backward(
        self,
        residuals: Any,
        cotangents: Sequence[Any],
        avals: Sequence[ShapedArray],
    ) -> list[Any]:
        assert self.out_tree is not None
        given = self.out_tree.unflatten(
            [present_tangent(x, self.symbolic_zeros) for x in cotangents]
        )
        returned = self.bwd(*self.static_args, residuals, given)
        producer = f"Custom VJP bwd rule {function_name(self.bwd)} for function {self.name}"
        leaves = None
        count = self.is_static.count(False)
        if isinstance(returned, tuple | list) and len(returned) == count:
            leaves = spread_prefix(tuple(returned), self.in_tree)
        if leaves is None:
            raise TypeError(
                at_user_line(
                    f"{producer} must produce an output with the same container (pytree) structure "
                    f"as the args tuple of the primal function, {self.in_tree}, but gave "
                    f"{tree_flatten(returned)[1]}."
                )
            )
        pulled = list(map(as_tangent, leaves, avals))
        for i, (x, aval) in enumerate(zip(pulled, avals)):
            partition = x.aval.partition
            if x.aval.shape != aval.shape or (partition and partition.contradicts(aval.partition)):
                raise ValueError(
                    at_user_line(
                        f"{producer} must produce an output with the same type as the args tuple "
                        f"of the primal function, but output{leaf_paths(self.in_tree)[i]} is "
                        f"{x.aval.str_short()} for an input of {aval.str_short()}."
                    )
                )
            if type(x) is not Zero and x.dtype != aval.dtype:
                pulled[i] = cast_like(x, aval)
        return pulled


class custom_vjp(CustomFunction, Generic[_Result]):
    """Wrap a function so that `defvjp` can replace its reverse derivative.

    The forward rule gives the result and what the backward rule needs. That gives a tuple with a
    cotangent, or None, for each argument. Forward mode is then refused.

    Args:
        fun: The function.
        nondiff_argnums: Positions of arguments that are not differentiated, such as functions. The
            backward rule gets them first.
        nondiff_argnames: The same, by name.

    Examples:
        >>> @jax.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, t: (jnp.clip(t, -1, 1),))
        >>> float(jax.grad(lambda x: 5 * clip_gradient(x))(2.0))
        1.0
    """

    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None
    symbolic_zeros = False

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set `fwd(*args) -> (result, residuals)` and `bwd(*nondiff_args, residuals, cotangent)`.

        `optimize_remat` is a hint that changes no result: unused residuals are always dropped.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.fwd is None or self.bwd is None:
            raise AttributeError(
                f"No VJP defined for custom_vjp function {function_name(self.fun)} using defvjp."
            )
        positional, static = self._positional(args, kwargs)
        for leaf in tree_leaves(where(positional, static)):
            if isinstance(leaf, Tracer):
                raise UnexpectedTracerError(
                    at_user_line(
                        "Found a tracer among the nondiff_argnums of a custom_vjp function. Those "
                        "are for Python values: pass an array as an ordinary argument."
                    )
                )
        if config.enable_custom_vjp_by_custom_transpose.value and not self.symbolic_zeros:
            fixed, bwd = where(positional, static), self.bwd
            restrict = lambda f: lambda *rest: f(*merge(static, fixed, rest))
            return custom_vjp_by_custom_transpose(
                restrict(self.fun), restrict(self.fwd), lambda *rest: bwd(*fixed, *rest)
            )(*where_not(positional, static))
        call = _Call(self.fun, positional, static)
        call.fwd, call.bwd, call.symbolic_zeros = self.fwd, self.bwd, self.symbolic_zeros
        return call.run(positional)


def custom_vjp_by_custom_transpose(
    fun: Callable[..., Any], fwd: Callable[..., Any], bwd: Callable[..., Any]
) -> custom_jvp[Any]:
    """What `custom_vjp` makes of these, as a `custom_jvp` whose tangent has a custom transpose."""
    wrapped: custom_jvp[Any] = custom_jvp(fun)

    @wrapped.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        result, residuals = fwd(*primals)
        types = tree_map(lambda x: aval_of(x).to_tangent_aval(), result)
        avals, tree = tree_flatten(types)

        @custom_transpose
        def push_forward(residuals: Any, tangents: Any) -> Any:
            # Only the types of this are used: to evaluate it is an error.
            params = {
                "backward": Rule(function_name(fun), bwd),
                "num_residuals": 0,
                "out_avals": tuple(avals),
            }
            return tree.unflatten(custom_lin_p.bind(*tree_leaves(tangents), **params))

        push_forward.def_transpose(lambda residuals, cotangent: tuple(bwd(residuals, cotangent)))
        return result, push_forward(types, residuals, tangents)

    return wrapped
