"""Functions with a custom reverse derivative.

Their JVP runs the forward rule, and leaves in the tangent program one linear primitive that can
only be transposed: doing so runs the backward rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

from wengert._impl.base.errors import UnexpectedTracerError
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import PyTreeDef, tree_flatten, tree_leaves, treedef_children
from wengert._impl.control.bodies import cast_like, flatten_results, leaf_paths
from wengert._impl.control.custom_call import (
    Closure,
    CustomCall,
    CustomFunction,
    Pair,
    as_tangent,
    custom_call_primitive,
)
from wengert._impl.control.custom_jvp import present_tangent
from wengert._impl.core import hooks
from wengert._impl.core.avals import ShapedArray, unmapped_aval
from wengert._impl.core.primitive import builtin
from wengert._impl.core.trace import Tracer
from wengert._impl.transforms.batching import BatchAxis, batch_flat, place_batch
from wengert._impl.transforms.jvp import nonzero_flags, pad_with_zeros
from wengert._impl.transforms.tangents import Zero

_Result = TypeVar("_Result")

# (residuals, cotangents of the results) -> a cotangent or Zero for each tangent operand
Backward = Callable[[Sequence[Any], Sequence[Any]], list[Any]]

custom_vjp_call_p = custom_call_primitive("custom_vjp_call")


@dataclass
class CustomVJPPrimal:
    """An argument of a forward rule that takes symbolic zeros, and whether it is differentiated."""

    value: Any
    perturbed: bool


def _call_on_nonzero(
    run: Callable[..., Any],
    backward: Backward,
    residuals: Sequence[Any],
    cotangents: Sequence[Any],
    zero_avals: Sequence[ShapedArray],
) -> tuple[Any, list[bool]]:
    """`run(flat, operands)`, where `flat` is `backward` on arrays alone; and what it returned."""
    nonzero, nonzero_in = nonzero_flags(cotangents), []

    def flat(*args: Any) -> list[Any]:
        kept, given = split_list(args, [len(residuals)])
        pulled = backward(kept, merge(nonzero, given, map(Zero, where_not(zero_avals, nonzero))))
        nonzero_in[:] = nonzero_flags(pulled)
        return where(pulled, nonzero_in)

    return run(flat, [*residuals, *where(cotangents, nonzero)]), nonzero_in


def _refuse_forward_mode(*args: Any, **params: Any) -> NoReturn:
    raise TypeError(
        at_user_line(
            "can't apply forward-mode autodiff (jvp) to a custom_vjp function. Use reverse mode, or "
            "give the function a custom_jvp."
        )
    )


def _transpose(
    cotangents: Any, *args: Any, backward: Backward, num_residuals: int, out_avals: Any
) -> Any:
    return [None] * num_residuals + backward(args[:num_residuals], cotangents)


def _batch(
    axis: BatchAxis, args: Any, axes: Any, *, backward: Backward, num_residuals: int, out_avals: Any
) -> Any:
    is_batched = any(position is not None for position in axes)
    if not is_batched and axis.name is None:
        params = {"backward": backward, "num_residuals": num_residuals, "out_avals": out_avals}
        return custom_lin_p.bind(*args, **params), [None] * len(out_avals)
    out_axis, tangent_axes = 0 if is_batched else None, axes[num_residuals:]
    tangent_avals = [x.aval for x in args[num_residuals:]]

    def batched(residuals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        def run(flat: Any, operands: Sequence[Any]) -> Any:
            positions = [*axes[:num_residuals], *[out_axis] * (len(operands) - num_residuals)]
            return batch_flat(flat, axis, operands, positions)

        (pulled, positions), nonzero = _call_on_nonzero(
            run, backward, residuals, cotangents, out_avals
        )
        placed = []
        for x, position, wanted in zip(pulled, positions, where(tangent_axes, nonzero)):
            if is_batched or position is not None:
                x = place_batch(x, position, axis.size, wanted or 0)
                x = hooks.reduce_sum(x, (0,)) if wanted is None else x
            placed.append(x)
        return merge(nonzero, placed, map(Zero, where_not(tangent_avals, nonzero)))

    stacked = tuple(unmapped_aval(axis.size, out_axis, aval) for aval in out_avals)
    results = custom_lin_p.bind(
        *args, backward=batched, num_residuals=num_residuals, out_avals=stacked
    )
    return results, [out_axis] * len(results)


custom_lin_p = builtin(
    "custom_lin",
    lambda *avals, backward, num_residuals, out_avals: out_avals,
    multiple_results=True,
    eager_rule=_refuse_forward_mode,
    decomposition=_refuse_forward_mode,
    jvp=_refuse_forward_mode,
    transpose=_transpose,
    axis_batch=_batch,
)


def _spread_nones(cotangent: Any, tree: PyTreeDef) -> list[Any] | None:
    """The leaves of `cotangent`, where None stands for any subtree. None if it doesn't fit `tree`."""
    if cotangent is None:
        return [None] * tree.num_leaves
    leaves, given = tree_flatten(cotangent, lambda x: x is None or type(x) is Zero)
    try:
        subtrees = given.flatten_up_to(tree.unflatten([0] * tree.num_leaves))
    except ValueError:
        return None
    spread = []
    for leaf, subtree in zip(leaves, subtrees):
        if leaf is not None and subtree is not None and not isinstance(subtree, int):
            return None
        spread += [leaf] * len(tree_leaves(subtree))
    return spread


class _Call(CustomCall):
    primitive = custom_vjp_call_p
    fwd: Callable[..., Any]
    bwd: Callable[..., Any]
    symbolic_zeros: bool

    def jvp(
        self, primals: Sequence[Any], tangents: Sequence[Any], closure: Closure | None = None
    ) -> Pair:
        nonzero, trees = nonzero_flags(tangents), []
        closure = closure or Closure()
        outputs = closure.call(lambda *leaves: self._forward(leaves, nonzero, trees), *primals)
        results, residuals = split_list(outputs, [len(self.out_avals)])
        in_avals, tracers = [x.aval for x in primals], closure.tracers
        inexact = [x.aval.kind in "fc" for x in results]
        out_avals = tuple(x.aval for x in where(results, inexact))

        def pull_back(kept: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            zeros = [Zero(aval.to_tangent_aval()) for aval in where_not(self.out_avals, inexact)]
            pulled = self._backward(
                trees[0].unflatten(kept), merge(inexact, cotangents, zeros), in_avals, nonzero
            )
            return where(pulled, nonzero)

        def backward(kept: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
            values, kept = split_list(kept, [len(tracers)])
            run = lambda flat, operands: Closure(tracers, values).call(flat, *operands)
            pulled, nonzero_in = _call_on_nonzero(run, pull_back, kept, cotangents, out_avals)
            return merge(
                nonzero_in, pulled, map(Zero, where_not(where(in_avals, nonzero), nonzero_in))
            )

        tangents_out = custom_lin_p.bind(
            *closure.values,
            *residuals,
            *where(tangents, nonzero),
            backward=backward,
            num_residuals=len(tracers) + len(residuals),
            out_avals=out_avals,
        )
        return results, pad_with_zeros(results, inexact, tangents_out)

    def _forward(
        self, leaves: Sequence[Any], nonzero: Sequence[bool], trees: list[PyTreeDef]
    ) -> list[Any]:
        if self.symbolic_zeros:
            leaves = list(map(CustomVJPPrimal, leaves, nonzero))
        pair = self.fwd(*self.all_arguments(leaves))
        producer = f"Custom VJP fwd rule {function_name(self.fwd)} for function {self.name}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                at_user_line(
                    f"{producer} must produce a pair (list or tuple of length two) of the primal "
                    f"output and the residuals, but got {pair}."
                )
            )
        residuals, tree = flatten_results(pair[1], producer)
        trees.append(tree)
        return self.accept(pair[0], producer) + residuals

    def _backward(
        self,
        residuals: Any,
        cotangents: Sequence[Any],
        avals: Sequence[ShapedArray],
        wanted: Sequence[bool],
    ) -> list[Any]:
        assert self.out_tree is not None
        given = self.out_tree.unflatten(
            [present_tangent(x, self.symbolic_zeros) for x in cotangents]
        )
        returned = self.bwd(*self.static_args, residuals, given)
        producer = f"Custom VJP bwd rule {function_name(self.bwd)} for function {self.name}"
        leaves = None
        if isinstance(returned, tuple | list) and len(returned) == len(
            treedef_children(self.in_tree)
        ):
            leaves = _spread_nones(tuple(returned), self.in_tree)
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
            if type(x) is Zero or not wanted[i]:
                continue
            if x.shape != aval.shape:
                raise ValueError(
                    at_user_line(
                        f"{producer} must produce an output with the same type as the args tuple of "
                        f"the primal function, but output{leaf_paths(self.in_tree)[i]} is "
                        f"{x.aval.str_short()} for an input of {aval.str_short()}."
                    )
                )
            pulled[i] = x if x.dtype == aval.dtype else cast_like(x, aval)
        return pulled


class custom_vjp(CustomFunction, Generic[_Result]):
    """Wrap a function so that `defvjp` can replace its reverse derivative."""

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
        call = _Call(self.fun, positional, static)
        call.fwd, call.bwd, call.symbolic_zeros = self.fwd, self.bwd, self.symbolic_zeros
        return call.run(positional)
