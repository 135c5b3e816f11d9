"""Staging: recording primitives as the equations of a jaxpr."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base import config
from wengert._impl.base.collector import rare_collections
from wengert._impl.base.lists import where, where_not
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import AbstractRef, ShapedArray
from wengert._impl.core.constants import Constant, constant_p
from wengert._impl.core.effects import NO_EFFECTS, Effects
from wengert._impl.core.jaxpr import Atom, Composition, Equation, Jaxpr, Literal, Var
from wengert._impl.core.leaks import check_no_leaks
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.references import Ref, State, UnthreadedReference, frame_of, inner_aval
from wengert._impl.core.trace import (
    Trace,
    Tracer,
    current_source,
    escaped_tracer_error,
    state,
    use_trace,
)
from wengert._impl.core.typecheck import check_jaxpr

_results: dict[Any, Any] = {}
_RESULT_LIMIT = 16384
_HOLDING_DATA = (Constant, Jaxpr)  # parameters that a cache must not keep alive


def abstract_result(
    primitive: Primitive, avals: Sequence[ShapedArray], params: dict[str, Any]
) -> tuple[Any, Effects]:
    """`primitive.abstract_eval`, remembered where that is safe, with the user's line in errors."""
    key = None
    if primitive.is_builtin and not primitive.multiple_results and not primitive.effects_rule:
        key = (primitive, *avals, *params.items())
        if (known := _results.get(key)) is not None:
            return known, NO_EFFECTS
    try:
        if hooks.has_partitions and not primitive.types_partitions:
            result, effects = hooks.partitioned_result(primitive, avals, params)
        else:
            result, effects = primitive.abstract_eval(*avals, **params)
    except (TypeError, ValueError, IndexError) as error:
        if primitive.is_builtin and len(error.args) == 1 and "\n" not in str(error):
            error.args = (at_user_line(str(error)),)
        raise
    if key is not None and not any(type(x) in _HOLDING_DATA for x in params.values()):
        if len(_results) >= _RESULT_LIMIT:
            _results.clear()
        _results[key] = result
    return result, effects


def forget_abstract_results() -> None:
    _results.clear()


class StagedTracer(Tracer):
    __slots__ = ("atom",)

    def __init__(self, trace: StagingTrace, atom: Atom) -> None:
        self._trace, self.aval, self.atom = trace, atom.aval, atom

    def origin(self) -> str:
        trace, needed, made_by = self._trace, {self.atom}, None
        for eqn in reversed(trace.eqns):
            if not needed.isdisjoint(eqn.outvars):
                needed.update(eqn.invars)
                made_by = made_by or eqn
        text = f"It arose while tracing {trace.description}"
        if made_by is not None:
            text += f", as the result of `{made_by.primitive}` at {made_by.source_info}"
        names = trace.input_names() if trace.input_names else map(str, range(len(trace.invars)))
        causes = where(names, [var in needed for var in trace.invars])
        if len(causes) > 1:
            listed = f"{', '.join(causes[:-1])} and {causes[-1]}"
            return f"{text}. It depends on the values of the arguments {listed}."
        if causes:
            return f"{text}. It depends on the value of the argument {causes[0]}."
        if not needed.isdisjoint(trace._constvars.values()):
            return f"{text}. It depends on a value that the function closes over."
        return (
            f"{text}. It depends on no argument, but all operations are traced: compute it with "
            "NumPy, or under `jax.ensure_compile_time_eval()`."
        )


class StagingTrace(Trace):
    """Records every primitive. Values from outside become the jaxpr's leading inputs."""

    is_for_types = False  # whether its jaxpr never runs, so that an escaped tracer does no harm

    def __init__(self, description: str = "a staged function") -> None:
        super().__init__(description)
        self.eqns: list[Equation] = []
        self.invars: list[Var] = []
        self.consts: list[Any] = []
        self._constvars: dict[int, Var] = {}
        self.stand_ins: dict[int, Atom] = {}  # by the id of a tracer that a rule closed over
        self.input_names: Callable[[], list[str]] | None = None

    def new_input(self, aval: ShapedArray) -> StagedTracer:
        self.invars.append(Var(aval))
        return StagedTracer(self, self.invars[-1])

    def new_constant(self, owner: Any, aval: ShapedArray) -> StagedTracer:
        """A leading input, for which `owner` stands among the constants."""
        var = self._constvars[id(owner)] = Var(aval)
        self.consts.append(owner)
        return StagedTracer(self, var)

    def new_argument(self, aval: Any) -> Any:
        """`new_input`, or for the type of a reference, a reference that starts with that input."""
        first = self.new_input(inner_aval(aval))
        return frame_of(self).new_cell(aval, first) if type(aval) is AbstractRef else first

    def atom_of(self, x: Any) -> Atom:
        if type(x) is ConcreteArray:
            if not x.aval.ndim and x.aval.kind != "k":
                return Literal(ConcreteArray(x.aval, x.storage))
        elif isinstance(x, Tracer):
            if x._trace is self:
                return x.atom  # type: ignore[attr-defined]
            is_outside = not x._trace.active or id(x) in self.stand_ins
            if is_outside and (atom := self._stand_in(x)) is not None:
                return atom
        var = self._constvars.get(id(x))
        if var is None:
            var = self._constvars[id(x)] = Var(x.aval)
            self.consts.append(x)
        return var

    def _stand_in(self, tracer: Tracer) -> Atom | None:
        """What takes the place of a tracer that can't be used, or None if its type is enough."""
        trace: Trace = self
        while trace is not trace.parent:
            if isinstance(trace, StagingTrace) and (atom := trace.stand_ins.get(id(tracer))):
                return atom if trace is self else self.atom_of(StagedTracer(trace, atom))
            if isinstance(trace, StagingTrace) and trace.is_for_types:
                return None
            trace = trace.parent
        raise escaped_tracer_error(tracer)

    def record(
        self, primitive: Primitive, atoms: Sequence[Atom], params: dict[str, Any]
    ) -> list[Var]:
        result, effects = abstract_result(primitive, [x.aval for x in atoms], params)
        outvars = list(map(Var, result)) if primitive.multiple_results else [Var(result)]
        self.eqns.append(Equation(primitive, atoms, outvars, params, effects, current_source()))
        return outvars

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        if config.eager_constant_folding.value and _is_constant(primitive, args, params):
            with config.eager_constant_folding(False), use_trace(type(state).trace):
                return state.trace.process_primitive(primitive, args, params)
        atoms, avals = [], []
        for x in args:
            atom = x.atom if type(x) is StagedTracer and x._trace is self else self.atom_of(x)
            atoms.append(atom)
            avals.append(atom.aval)
        if primitive.multiple_results:
            return [StagedTracer(self, var) for var in self.record(primitive, atoms, params)]
        result, effects = abstract_result(primitive, avals, params)
        var = Var(result)
        self.eqns.append(Equation(primitive, atoms, [var], params, effects, current_source()))
        return StagedTracer(self, var)

    def process_composition(
        self, name: str, compute: Callable[[], Any], args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        start = len(self.eqns)
        result = compute()
        if type(self) is StagingTrace and (parts := self.eqns[start:]):
            results = result if isinstance(result, list | tuple) else [result]
            invars = list(map(self._known_atom, args))
            outvars = list(map(self._known_atom, results))
            if None not in invars and all(type(x) is Var and x not in invars for x in outvars):
                whole = Composition(name, invars, outvars, params, len(parts))
                for eqn in parts:
                    eqn.part_of = whole
        return result

    def _known_atom(self, x: Any) -> Any:
        """`atom_of`, or None where that would give the jaxpr another input."""
        if type(x) is StagedTracer and x._trace is self:
            return x.atom
        if type(x) is ConcreteArray and not x.aval.ndim and x.aval.kind != "k":
            return self.atom_of(x)
        return self._constvars.get(id(x))

    def finish(self, outputs: Sequence[Any]) -> tuple[Jaxpr, list[Any]]:
        """The jaxpr, and the values of its leading inputs."""
        outvars = [self.atom_of(as_array(x)) for x in outputs]
        return Jaxpr((), [*self._constvars.values(), *self.invars], outvars, self.eqns), self.consts


def as_staged(x: Any) -> Any:
    """A constant as a tracer of the innermost trace that records, if any. It adds no equation."""
    trace = state.trace
    while type(trace) is not StagingTrace and trace is not trace.parent:
        trace = trace.parent
    if type(trace) is not StagingTrace or config.eager_constant_folding.value:
        return x
    return x if isinstance(x, Tracer) else StagedTracer(trace, trace.atom_of(x))


def _is_constant(primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> bool:
    if any(isinstance(x, Tracer) for x in args):
        return False
    return not abstract_result(primitive, [x.aval for x in args], params)[1]


def stage_with_state(
    function: Callable[..., Sequence[Any]],
    avals: Sequence[Any],
    description: str,
    input_names: Callable[[], list[str]] | None = None,
    embeds_constants: bool = False,
) -> tuple[Jaxpr, list[Any], State | None]:
    """Trace a function of flat arrays and references, and say how it uses the references.

    The jaxpr takes the returned constants, which include the references that the function closed
    over, then `avals`. With `embeds_constants`, constant arrays become equations instead.
    """
    outer_scope, outer_source = state.scope, state.source
    state.scope, state.source = (), None
    trace = StagingTrace(description)
    trace.input_names, trace.stages_function = input_names, True
    new_input = trace.new_argument if hooks.has_references else trace.new_input
    try:
        with rare_collections(), trace:
            outputs = function(*map(new_input, avals))
            if trace.frame is not None:
                outputs = [*outputs, *(last for _, last in trace.frame.written())]
            jaxpr, consts = trace.finish(outputs)
            del outputs
    finally:
        state.scope, state.source = outer_scope, outer_source
    if embeds_constants:
        jaxpr, consts = _without_constant_arrays(jaxpr, consts)
    used = None
    if (frame := trace.frame) is not None:
        used, trace.frame = _state_of(trace, jaxpr), None
        frame.forget()
    check_no_leaks(trace, trace.consts)
    trace.input_names = None  # a custom rule can keep the trace alive, but needn't keep these
    if config.enable_checks.value:
        check_jaxpr(jaxpr)
    return jaxpr, consts, used


def _state_of(trace: StagingTrace, jaxpr: Jaxpr) -> State | None:
    frame = trace.frame
    if not (frame.first or frame.is_held):
        return None
    places = {var: i for i, var in enumerate(jaxpr.invars)}
    names = trace.input_names() if trace.input_names else map(str, range(len(trace.invars)))
    arguments = dict(zip(trace.invars, names))
    inputs = {cell: x.atom for cell, x in frame.first.items()}
    return State(
        {places[var]: cell.aval for cell, var in inputs.items()},
        tuple(places[first.atom] for first, _ in frame.written()),
        {places[var]: arguments[var] for var in inputs.values() if var in arguments},
        trace.description,
        frame.is_held,
    )


def only_reading(consts: list[Any], used: State | None) -> list[Any]:
    """The constants of a function that can't be given a way to write: references are read now."""
    if used is None:
        return consts
    used.refuse_writes()
    if used.names:
        raise UnthreadedReference(
            at_user_line(
                f"Passing a mutable array reference to {used.description} is not supported. Pass "
                "its value, `ref[...]`."
            )
        )
    return used.read(consts)


def stage(
    function: Callable[..., Sequence[Any]],
    avals: Sequence[ShapedArray],
    description: str = "a staged function",
    input_names: Callable[[], list[str]] | None = None,
) -> tuple[Jaxpr, list[Any]]:
    """Trace a function of flat arrays. The jaxpr takes the returned constants, then `avals`."""
    jaxpr, consts, used = stage_with_state(function, avals, description, input_names)
    return jaxpr, only_reading(consts, used)


def stage_closed(function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray]) -> Jaxpr:
    """`stage`, for a function that closes over no tracer. Constant arrays become equations."""
    jaxpr, consts, _ = stage_with_state(function, avals, "a staged function")
    return embed_constants(jaxpr, consts)


def embed_constants(jaxpr: Jaxpr, consts: Sequence[Any]) -> Jaxpr:
    """`jaxpr` with its leading inputs fixed to concrete arrays."""
    if not consts:
        return jaxpr
    eqns = []
    for var, x in zip(jaxpr.invars, consts):
        if isinstance(x, Tracer):
            raise escaped_tracer_error(x)
        if isinstance(x, Ref):
            raise UnthreadedReference(
                at_user_line(
                    f"A custom rule uses a mutable array reference of type {x.aval} where that is "
                    "not supported. Pass the reference to the rule's function as an argument."
                )
            )
        params = {"value": Constant(x)}
        eqns.append(Equation(constant_p, [], [var], params, NO_EFFECTS, current_source()))
    return Jaxpr((), jaxpr.invars[len(consts) :], jaxpr.outvars, eqns + jaxpr.eqns)


def stage_open(
    function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray], description: str
) -> tuple[Jaxpr, list[Any]]:
    """`stage`, where only closed-over tracers become inputs. Constant arrays become equations."""
    return _without_constant_arrays(*stage(function, avals, description))


def _without_constant_arrays(jaxpr: Jaxpr, consts: list[Any]) -> tuple[Jaxpr, list[Any]]:
    is_open = [isinstance(x, (Tracer, Ref)) for x in consts]
    if all(is_open):
        return jaxpr, consts
    leading = where_not(jaxpr.invars, is_open) + where(jaxpr.invars, is_open)
    jaxpr = jaxpr.replace(invars=leading + jaxpr.invars[len(consts) :])
    return embed_constants(jaxpr, where_not(consts, is_open)), where(consts, is_open)
