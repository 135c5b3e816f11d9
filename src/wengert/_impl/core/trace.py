"""Traces, which give primitives their meaning, and the tracers that flow through them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from wengert._impl.base import errors
from wengert._impl.base.source import Source, at_user_line, user_source
from wengert._impl.core.array import Array, ConcreteArray
from wengert._impl.core.avals import ShapedArray

if TYPE_CHECKING:
    from wengert._impl.core.primitive import Primitive

_T = TypeVar("_T")


class Trace:
    """An interpreter of primitives. `with trace:` makes it the current one, once."""

    is_foreign = False  # whether a user wrote it, and expects JAX's primitives

    # What mutable references need to know (core/references.py).
    stages_function = False  # whether it turns a function into a jaxpr that can be run again
    runs_in_parallel = False  # whether one operation stands for many
    frame: Any = None

    def __init__(self, description: str = "a transformation") -> None:
        self.parent: Trace = state.trace
        self.description = description
        self.active = True

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        raise NotImplementedError

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        """Apply a Python function that has a custom derivative. Most traces see it staged."""
        return call.bind_staged(args)

    def process_composition(
        self, name: str, compute: Callable[[], Any], args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        """See `compose`. Most traces see only the primitives that `compute` binds."""
        return compute()

    @property
    def main(self) -> Trace:
        """What libraries compare to tell whether two tracers belong to one transformation."""
        return self

    def __enter__(self) -> Any:
        state.trace = self
        return self

    def __exit__(self, *exception: Any) -> None:
        state.trace = self.parent
        self.active = False


class _State(threading.local):
    """What each thread is tracing."""

    trace: Trace  # the default, eager evaluation, is set where that trace is defined
    axis_sizes: tuple[tuple[Hashable, int], ...] = ()  # the named axes in scope, innermost last
    scope: tuple[str, ...] = ()
    source: Source | None = None  # set while a jaxpr is replayed, to keep its equations' origins


state = _State()


def compose(name: str, compute: Callable[[], _T], /, *args: Any, **params: Any) -> _T:
    """`compute()`, which is what JAX's primitive `name` gives for these Arrays and parameters.

    That matters only to the jaxprs that users ask for, and to their own traces.
    """
    return state.trace.process_composition(name, compute, args, params)


def current_source() -> Source:
    source = state.source
    if source is None:
        return user_source(state.scope)
    if not state.scope:
        return source
    return Source(source.code, source.offset, state.scope + source.scope, source.caller)


class use_trace:
    """Make an existing trace the current one for a while."""

    __slots__ = ("_trace", "_previous")

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._previous, state.trace = state.trace, self._trace

    def __exit__(self, *exception: Any) -> None:
        state.trace = self._previous


@contextmanager
def named_axis(name: Hashable, size: int) -> Iterator[None]:
    """Bring a named axis into scope. The name None brings none."""
    previous = state.axis_sizes
    if name is not None:
        state.axis_sizes = (*previous, (name, size))
    try:
        yield
    finally:
        state.axis_sizes = previous


def axis_size(name: Hashable) -> int:
    for bound, size in reversed(state.axis_sizes):
        if bound == name:
            return size
    raise NameError(
        at_user_line(
            f"Found an unbound axis name: {name}. The names in scope are "
            f"{[bound for bound, _ in state.axis_sizes]}: bind it with `axis_name` of vmap or pmap."
        )
    )


class Tracer(Array):
    """Stands for an array while a trace is active."""

    __slots__ = ("_trace", "aval", "__weakref__")
    _trace: Any
    aval: ShapedArray

    def to_concrete_value(self) -> ConcreteArray | None:
        """The data that this stands for, if that is known already."""
        return None

    def origin(self) -> str:
        """A sentence on where the value came from, for error messages."""
        return f"It was made by {self._trace.description}."

    def _concrete(self, error: type[Exception], attempt: str, cure: str) -> ConcreteArray:
        value = self.to_concrete_value()
        if value is None:
            self._refuse(error, attempt, cure)
        return value

    def _refuse(self, error: type[Exception], attempt: str, cure: str) -> NoReturn:
        raise error(
            at_user_line(f"{attempt} of a traced array with shape {self.aval.str_short()}. {cure}")
            + f"\n{self.origin()}"
        )

    def devices(self) -> NoReturn:
        cure = "Ask for the devices outside the transformed function."
        self._refuse(errors.ConcretizationTypeError, "The devices() method was called", cure)

    def __bool__(self) -> bool:
        return bool(
            self._concrete(
                errors.TracerBoolConversionError,
                "Attempted boolean conversion",
                "Python's `if`, `while`, `and` and `or` need a value that is known while tracing: "
                "use `jnp.where`, `lax.cond` or `lax.while_loop`, or `static_argnums`.",
            )
        )

    def __index__(self) -> int:
        error = errors.TracerIntegerConversionError
        return self._concrete(error, "The __index__() method was called", _STATIC_CURE).__index__()

    def __int__(self) -> int:
        return int(self._python_value("int"))

    def __float__(self) -> float:
        return float(self._python_value("float"))

    def __complex__(self) -> complex:
        return complex(self._python_value("complex"))

    def item(self, *position: Any) -> Any:
        return self._python_value("item").item(*position)

    def tolist(self) -> Any:
        return self._python_value("tolist").tolist()

    def tobytes(self, order: str = "C") -> bytes:
        return self._python_value("tobytes").tobytes(order)

    def _python_value(self, name: str) -> ConcreteArray:
        attempt = f"Abstract tracer value encountered where concrete value is expected: `{name}`"
        return self._concrete(errors.ConcretizationTypeError, attempt, _STATIC_CURE)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse(
            errors.TracerArrayConversionError,
            "The numpy.ndarray conversion method __array__() was called on the value",
            "Use `jax.numpy` in place of NumPy, and `jnp.asarray` on a NumPy array that you index.",
        )

    def __dlpack__(self, **options: Any) -> NoReturn:
        self._refuse(errors.ConcretizationTypeError, "Attempted DLPack export", _STATIC_CURE)

    def __reduce__(self) -> NoReturn:
        self._refuse(errors.ConcretizationTypeError, "Attempted pickling", _STATIC_CURE)

    def __copy__(self) -> Tracer:
        return self

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}<{self.aval}>"


_STATIC_CURE = (
    "Keep it as an array (`x.astype(...)` converts one), or mark the argument that it comes from "
    "with `static_argnums`."
)


def escaped_tracer_error(tracer: Tracer) -> Exception:
    trace = tracer._trace
    cause = (
        "A function with a custom derivative or batching rule probably closed over it: pass it as "
        "an argument."
        if trace.active
        else "A transformed function stored it outside itself, in a global, an attribute or a "
        "cache: return it instead. `jax.checking_leaks()` catches the leak where it happens."
    )
    return errors.UnexpectedTracerError(
        at_user_line(
            f"Encountered an unexpected tracer of type {tracer.aval.str_short()}, which escaped "
            f"from {trace.description}. {cause}"
        )
        + f"\n{tracer.origin()}"
    )


def concrete_value(x: Any) -> Any:
    """`x` itself, or the data behind a tracer, or None if that is not known yet."""
    return x.to_concrete_value() if isinstance(x, Tracer) else x


def is_concrete(x: Any) -> bool:
    """Whether the value of `x` is known now, as it is under `grad` but not under `jit`."""
    return concrete_value(x) is not None


def concrete_or_error(convert: Callable[[Any], Any] | None, x: Any, context: str = "") -> Any:
    """`convert(x)`, where `x` must be known while tracing. `context` says who needs it."""
    if isinstance(x, Tracer):
        attempt = "Abstract tracer value encountered where concrete value is expected: the value"
        x = x._concrete(errors.ConcretizationTypeError, attempt, f"{context} {_STATIC_CURE}")
    return x if convert is None else convert(x)
