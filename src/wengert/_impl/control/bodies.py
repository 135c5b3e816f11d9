"""Turning users' functions into jaxprs, and what the primitives that hold them have in common."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from wengert._impl.base import config, events
from wengert._impl.base.callers import for_user
from wengert._impl.base.config import trace_context
from wengert._impl.base.lists import either, merge, where, where_not
from wengert._impl.base.source import at_user_line, function_name
from wengert._impl.base.tree import (
    PyTreeDef,
    keystr,
    skeleton,
    tree_flatten,
    tree_flatten_with_path,
    treedef_tuple,
)
from wengert._impl.control.trace_cache import (
    Signature,
    Traces,
    explain_miss,
    log,
    note_compilation,
    reasons_for_miss,
    traces_of,
    tracing,
)
from wengert._impl.core import hooks, numpy_data
from wengert._impl.core.array import as_array, is_array_like
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.eager import may_compile, single_equation
from wengert._impl.core.effects import NO_EFFECTS, Effects
from wengert._impl.core.hitypes import flatten_lowered
from wengert._impl.core.jaxpr import (
    ClosedJaxpr,
    Equation,
    Jaxpr,
    Var,
    eval_jaxpr,
    jaxprs_in,
    map_jaxprs,
)
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.core.references import Ref, State, inner_aval, refuse_returned, value_of
from wengert._impl.core.staging import only_reading, stage_closed, stage_with_state
from wengert._impl.core.trace import Tracer, escaped_tracer_error, state
from wengert._impl.core.typecheck import check_same_types
from wengert._impl.ops.elementwise import convert_element_type_p
from wengert._impl.transforms.transpose import transposition


class Body(NamedTuple):
    """A traced function. Its jaxpr takes the tracers that it closed over, then its arguments.

    If it has a `state`, some of those are references, and the jaxpr has outputs for their writes.
    """

    jaxpr: Jaxpr
    consts: list[Any]
    out_tree: PyTreeDef
    state: State | None = None

    def apply(self, bind: Callable[..., Sequence[Any]], args: Sequence[Any]) -> Any:
        """The function's result, where `bind` gives the jaxpr's outputs for its inputs."""
        if self.state is None:
            return self.out_tree.unflatten(bind(*self.consts, *args))
        operands = [*self.consts, *args]
        return self.out_tree.unflatten(self.state.write(operands, bind(*self.state.read(operands))))

    def is_closed(self) -> bool:
        """Whether it closes over nothing that belongs to a transformation."""
        return all(isinstance(x, Ref) and x.is_global for x in self.consts)

    def argument_types(self) -> list[Any]:
        types = self.state.types if self.state else {}
        return [types.get(i, x) for i, x in enumerate(self.jaxpr.in_avals)][len(self.consts) :]

    def result_types(self) -> list[ShapedArray]:
        return self.jaxpr.out_avals[: self.out_tree.num_leaves]


def flatten_arrays(tree: Any) -> tuple[list[Any], PyTreeDef]:
    leaves, treedef = flatten_lowered(tree)
    return list(map(as_array, leaves)), treedef


def flatten_results(results: Any, description: str) -> tuple[list[Any], PyTreeDef]:
    """The leaves of what a user's function returned, as arrays."""
    leaves, tree = flatten_lowered(results)
    try:
        return list(map(as_array, leaves)), tree
    except TypeError:
        path, leaf = next(x for x in zip(_key_paths(tree), leaves) if not is_array_like(x[1]))
        if isinstance(leaf, Ref):
            refuse_returned(leaf, description, keystr(path))
        raise TypeError(
            at_user_line(
                f"{description} returned a value of type {type(leaf)} at output{keystr(path)}, "
                "which is not a valid JAX type. Return arrays, numbers or pytrees of them."
            )
        ) from None


@for_user
def trace_body(
    function: Callable[..., Any],
    in_tree: PyTreeDef,
    avals: Sequence[ShapedArray],
    purpose: str,
    owner: Any = None,
    variant: Hashable = None,
    statics: tuple[Any, ...] = (),
    names: Callable[[], list[str]] | None = None,
    is_final: bool = False,
    threads_state: bool = False,
) -> Body:
    """Trace `function(*arguments)`, once for each signature.

    It is traced again if NumPy data that it read has changed, unless the trace `is_final`.

    A wrapper names the user's function as `owner`, and what else determines it as `variant` and
    `statics`. `names()` gives the names of the leaves, for messages.

    Unless the caller `threads_state`, the function may only read references that it closes over.
    """
    owner = function if owner is None else owner
    traces: Traces | None = traces_of(owner)
    key = Signature(variant, statics, in_tree, tuple(avals), trace_context(), state.axis_sizes)
    try:
        kept = traces.bodies.get(key) if traces else None
    except TypeError:  # a static argument or a tree's metadata can't be hashed
        traces = kept = None
    if kept is not None:
        body, snapshots = kept
        if is_final or not snapshots:
            return body if threads_state else _stateless(body)
        if all(x.is_current() for x in snapshots):
            numpy_data.note(snapshots)
            return body if threads_state else _stateless(body)
    description, trees = f"the function {function_name(owner)} for {purpose}", []
    names = names or functools.partial(leaf_names, function, in_tree)
    if config.explain_cache_misses.value and traces:
        explain_miss(description, reasons_for_miss(key, traces, names))
    if events.new_traces.listeners and traces and may_compile():
        events.new_traces.notify((owner, reasons_for_miss(key, traces, names)), {})

    def flat(*leaves: Any) -> list[Any]:
        results, tree = flatten_results(function(*in_tree.unflatten(leaves)), description)
        trees.append(tree)
        return results

    start = time.perf_counter()
    with tracing(function_name(owner), purpose), numpy_data.recording() as snapshots:
        jaxpr, consts, used = stage_with_state(flat, avals, description, names, True)
    body = Body(jaxpr, consts, trees[0], used)
    if config.log_compiles.value:
        log(f"Finished tracing {description} in {time.perf_counter() - start:.6f} sec")
    if traces and body.is_closed():
        traces.remember(key, (body, snapshots))
    return body if threads_state else _stateless(body)


def _stateless(body: Body) -> Body:
    if body.state is None:
        return body
    return Body(body.jaxpr, only_reading(body.consts, body.state), body.out_tree)


@for_user
def trace_closed_over(
    function: Callable[..., Any], in_tree: PyTreeDef, leaves: Sequence[Any], purpose: str
) -> tuple[Body, list[Any]]:
    """Trace a function as if it closed over the references among `leaves`, and give the others.

    The custom rules that it calls then hold references that outlive the trace.
    """
    is_ref = [isinstance(x, Ref) for x in leaves]
    refs, arrays = where(leaves, is_ref), where_not(leaves, is_ref)
    closed = lambda *rest: function(*in_tree.unflatten(merge(is_ref, refs, rest)))
    avals = tuple(x.aval for x in arrays)
    return trace_body(closed, tree_flatten(avals)[1], avals, purpose, threads_state=True), arrays


def stage_body(function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray]) -> Body:
    """`stage_closed`, for a function of flat arrays that may use references."""
    jaxpr, consts, used = stage_with_state(function, avals, "a backward pass", None, True)
    for x in consts:
        if isinstance(x, Tracer):
            raise escaped_tracer_error(x)
    count = len(jaxpr.outvars) - len(used.written if used else ())
    return Body(jaxpr, consts, tree_flatten([0] * count)[1], used)


def transposed_body(
    jaxpr: Jaxpr, linear: Sequence[bool], nonzero: Sequence[bool], instantiate: bool = False
) -> tuple[Body, list[bool]]:
    """`transpose_jaxpr`, where backward rules may use references."""

    def derive() -> tuple[Body, list[bool]]:
        function, avals, nonzero_in = transposition(jaxpr, linear, nonzero, instantiate)
        return stage_body(function, avals), nonzero_in

    return jaxpr.memoize(("transposed body", tuple(linear), tuple(nonzero), instantiate), derive)


def signature_of(fun: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(fun)
    except (TypeError, ValueError):
        return None


def argument_names(fun: Any, tree: PyTreeDef, positions: Sequence[int] | None = None) -> list[str]:
    """How the user would write each leaf of an (args, kwargs) tree, such as `params['w']`.

    `positions` gives the place of each of `args` among the function's arguments.
    """
    signature = signature_of(fun)
    parameters = signature.parameters.values() if signature else ()
    known = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = []
    for group, key, *path in _key_paths(tree):
        if group.idx == 1:
            head = key.key
        else:
            position = key.idx if positions is None else positions[key.idx]
            head = known[position] if position < len(known) else f"args[{position}]"
        names.append(head + keystr(tuple(path)))
    return names


def leaf_names(function: Any, args_tree: PyTreeDef) -> list[str]:
    """`argument_names`, for a tree of positional arguments."""
    return argument_names(function, treedef_tuple([args_tree, tree_flatten({})[1]]))


def _key_paths(tree: PyTreeDef) -> list[Any]:
    return [path for path, _ in tree_flatten_with_path(skeleton(tree))[0]]


def share_consts(bodies: Sequence[Body]) -> tuple[list[Jaxpr], list[Any]]:
    """Make several bodies take the same leading inputs: all that any of them closed over."""
    consts = list({id(x): x for body in bodies for x in body.consts}.values())
    jaxprs = []
    for jaxpr, own, *_ in bodies:
        variables = {id(x): var for x, var in zip(own, jaxpr.invars)}
        leading = [variables.get(id(x)) or Var(inner_aval(x.aval)) for x in consts]
        jaxprs.append(jaxpr.replace(invars=leading + jaxpr.invars[len(own) :]) if consts else jaxpr)
    return jaxprs, consts


def share_state(bodies: Sequence[Body]) -> list[Body]:
    """`share_consts`, where each body also gives a new value for whatever any of them writes."""
    jaxprs, consts = share_consts(bodies)
    if all(body.state is None for body in bodies):
        return [Body(jaxpr, consts, body.out_tree) for jaxpr, body in zip(jaxprs, bodies)]
    places = {id(x): i for i, x in enumerate(consts)}
    states = []
    for jaxpr, body in zip(jaxprs, bodies):
        moved = [*(places[id(x)] for x in body.consts), *range(len(consts), len(jaxpr.invars))]
        states.append(body.state and body.state.renumbered(moved))
    used = State.union([x for x in states if x is not None])
    shared = []
    for jaxpr, body, own in zip(jaxprs, bodies, states):
        count = body.out_tree.num_leaves
        new = dict(zip(own.written if own else (), jaxpr.outvars[count:]))
        outvars = jaxpr.outvars[:count] + [new.get(i, jaxpr.invars[i]) for i in used.written]
        shared.append(Body(jaxpr.replace(outvars=outvars), consts, body.out_tree, used))
    return shared


def carrying(body: Body, num_fixed: int = 0) -> tuple[Jaxpr, list[Any], list[Ref]]:
    """A loop's body, where the references that it writes have become the start of the carry.

    Gives its jaxpr, the values of the constants that are left, and those references. The first
    `num_fixed` arguments are constants of the loop too.
    """
    jaxpr, consts, out_tree, used = body
    if used is None:
        return jaxpr, consts, []
    fixed = [i for i in range(len(consts)) if i not in used.written]

    def reordered() -> Jaxpr:
        start, count = len(consts) + num_fixed, out_tree.num_leaves
        leading = [jaxpr.invars[i] for i in (*fixed, *range(len(consts), start), *used.written)]
        return jaxpr.replace(
            invars=leading + jaxpr.invars[start:],
            outvars=jaxpr.outvars[count:] + jaxpr.outvars[:count],
        )

    values = [value_of(consts[i]) for i in fixed]
    return jaxpr.memoize("carrying", reordered), values, [consts[i] for i in used.written]


def store_carried(refs: Sequence[Ref], results: Sequence[Any]) -> Sequence[Any]:
    """The results of a loop that was `carrying` these references, once it has updated them."""
    for ref, value in zip(refs, results):
        ref.store(value)
    return results[len(refs) :]


def cast_like(x: Any, aval: ShapedArray) -> Any:
    """`x` with the dtype and weakness of `aval`."""
    if x.dtype == aval.dtype and x.weak_type == aval.weak_type:
        return x
    return convert_element_type_p.bind(x, new_dtype=aval.dtype, weak_type=aval.weak_type)


def cast_outputs(jaxpr: Jaxpr, avals: Sequence[ShapedArray]) -> Jaxpr:
    """`jaxpr`, with its leading outputs given the dtypes of `avals`."""
    if all(atom.aval.dtype == aval.dtype for atom, aval in zip(jaxpr.outvars, avals)):
        return jaxpr

    def cast(*args: Any) -> list[Any]:
        results = jaxpr(*args)
        return [*map(cast_like, results, avals), *results[len(avals) :]]

    return stage_closed(cast, jaxpr.in_avals)


def leaf_paths(tree: PyTreeDef) -> list[str]:
    return list(map(keystr, _key_paths(tree)))


def fixed_point(flags: Sequence[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """The least set of flags that includes `flags` and all that `step` makes of it."""
    current = list(flags)
    while (grown := either(current, step(current))) != current:
        current = grown
    return current


def higher_order(name: str, shape_rule: Callable[..., Any], **rules: Any) -> Primitive:
    """A primitive whose parameters hold jaxprs, and whose effects are theirs."""
    primitive = builtin(
        name, shape_rule, multiple_results=True, effects_rule=_inner_effects, **rules
    )
    primitive.types_partitions = True
    plain_bind = primitive.bind

    def bind(*args: Any, **params: Any) -> Any:
        params = {key: _without_constants(value) for key, value in params.items()}
        if hooks.has_partitions:
            return hooks.process_fitted(primitive, list(map(as_array, args)), params)
        return plain_bind(*args, **params)

    vars(primitive)["bind"] = bind
    return primitive


def _without_constants(value: Any) -> Any:
    """Libraries bind these primitives with what `make_jaxpr` gives."""
    if type(value) is tuple and ClosedJaxpr in map(type, value):
        return tuple(map(_without_constants, value))
    if type(value) is not ClosedJaxpr:
        return value
    if any(isinstance(x, Tracer) for x in value.consts):
        raise TypeError(at_user_line("A primitive's jaxpr can't have tracers as its constants."))
    return stage_closed(functools.partial(eval_jaxpr, value.jaxpr, value.consts), value.in_avals)


def check_call_operands(*avals: ShapedArray, **params: Any) -> None:
    check_same_types("The operands", avals, (params.get("jaxpr") or params["call_jaxpr"]).in_avals)


def _inner_effects(*avals: ShapedArray, **params: Any) -> Effects:
    return NO_EFFECTS.union(*(jaxpr.effects for jaxpr in jaxprs_in(params)))


def compile_or(primitive: Primitive, key: str, interpret: Callable[..., Any]) -> Callable[..., Any]:
    """An eager rule that runs native code where it may. `params[key]` is a jaxpr to cache it on."""

    def rule(*args: Any, **params: Any) -> Any:
        if not may_compile():
            return interpret(*args, **params)
        avals = tuple(x.aval for x in args)
        others = tuple(item for item in params.items() if item[0] != key)
        jaxpr = params[key].memoize(
            (primitive, avals, others), lambda: single_equation(primitive, avals, params)
        )
        note_compilation(jaxpr, primitive.name, lambda: hooks.executable_of(jaxpr, args))
        return hooks.run_compiled(jaxpr, args)

    return rule


def without(jaxpr: Jaxpr, primitive: Primitive) -> Jaxpr:
    """`jaxpr` without a primitive that has an effect and no results, at any depth."""
    if primitive not in jaxpr.primitives:
        return jaxpr
    kept = (eqn for eqn in jaxpr.eqns if eqn.primitive is not primitive)
    return jaxpr.replace(eqns=[without_inner(x, primitive) if x.effects else x for x in kept])


def without_inner(eqn: Equation, primitive: Primitive) -> Equation:
    params = map_jaxprs(lambda jaxpr: without(jaxpr, primitive), eqn.params)
    _, effects = eqn.primitive.abstract_eval(*(x.aval for x in eqn.invars), **params)
    return eqn.replace(params=params, effects=effects)
