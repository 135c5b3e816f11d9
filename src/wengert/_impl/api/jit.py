"""`jit`: tracing a function once for each signature, and running it as native code."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from wengert._impl.api.abstracted_axes import NamedAxes, trace_for_all_sizes
from wengert._impl.api.arguments import StaticSplit, check_callable, resolve_selection
from wengert._impl.api.constraints import jit_placement, trace_placed
from wengert._impl.api.fast_path import FastPath, make_fast_path
from wengert._impl.api.stages import Lowered, Program, Traced
from wengert._impl.api.transfer import guard_arguments
from wengert._impl.backends.cpu.native_call import release_idle_memory
from wengert._impl.base import config, naming
from wengert._impl.base.callers import for_user
from wengert._impl.base.config import trace_context
from wengert._impl.base.source import (
    api_boundary,
    copy_metadata,
    function_name,
    hide_library_frames,
)
from wengert._impl.base.tree import treedef_children
from wengert._impl.control.bodies import Body, argument_names, signature_of
from wengert._impl.control.call import jit_p
from wengert._impl.control.trace_cache import KeepsTraces, forget_all_traces, traces_of
from wengert._impl.core.avals import AbstractRef, ShapedArray
from wengert._impl.core.eager import EAGER, forget_kernels
from wengert._impl.core.float_checks import is_checking_floats
from wengert._impl.core.references import as_operand, operand_type
from wengert._impl.core.trace import state
from wengert._impl.runtime import program_cache

_P = ParamSpec("_P")
_R = TypeVar("_R")

_FAST_PATHS = 4  # signatures of one function that are tried before the general path

living_functions: weakref.WeakSet[Jitted] = weakref.WeakSet()


class Jitted(KeepsTraces, Generic[_P, _R]):
    """A function that `jit` has wrapped."""

    # In slots, so that `functools.wraps` doesn't copy them to a wrapper.
    __slots__ = (
        "_fun",
        "_options",
        "_placement",
        "_static",
        "_donated",
        "_fast_paths",
        "_paths_by_signature",
    )

    def __init__(self, fun: Callable[..., Any], options: dict[str, Any]) -> None:
        check_callable(fun)
        copy_metadata(self, fun)
        self._fun, self._options, self._placement = fun, options, jit_placement(options)
        self._static = resolve_selection(
            fun, options["static_argnums"], options["static_argnames"], "static"
        )
        self._donated = resolve_selection(
            fun, options["donate_argnums"], options["donate_argnames"], "donate"
        )
        if any(set(static) & set(donated) for static, donated in zip(self._static, self._donated)):
            raise ValueError(
                f"An argument can't be both static {self._static} and donated {self._donated}."
            )
        self._fast_paths: tuple[FastPath, ...] = ()
        self._paths_by_signature: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = (
            weakref.WeakKeyDictionary()
        )
        living_functions.add(self)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            if state.trace is EAGER:
                context = trace_context()
                for repeat in self._fast_paths:
                    result = repeat(context, args, kwargs)
                    if result is not None:
                        return result[0]
            return self._call(args, kwargs)
        except Exception as error:
            hide_library_frames(error)
            raise

    def _split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> StaticSplit:
        return StaticSplit(self._fun, *self._static, args, kwargs)

    def _trace(self, split: StaticSplit, avals: Sequence[ShapedArray]) -> Body:
        split.check_hashable()
        if self._placement is not None:
            return trace_placed(split, avals, self._owner(), self._placement)
        # Compiled code keeps the data that it was traced with, so no call has to compare that.
        return split.trace(avals, "jit", self._owner(), is_final=state.trace is EAGER)

    def _general(self, split: StaticSplit, avals: Sequence[ShapedArray]) -> Body | None:
        """The trace for all sizes, if that is wanted and serves this call."""
        if (specification := self._options.get("abstracted_axes")) is None:
            return None
        if any(type(aval) is AbstractRef for aval in avals):
            return None
        is_placed = self._placement is not None or any(aval.partition for aval in avals)
        if state.trace is not EAGER or is_placed:
            NamedAxes(specification, split, avals)  # the names must agree all the same
            return None
        split.check_hashable()
        return trace_for_all_sizes(specification, split, avals, self._owner())

    def _owner(self) -> Any:
        """What keeps the traces. A bound method can't, and is a new object at each access."""
        return self if isinstance(self._fun, types.MethodType) else self._fun

    def _program(self, split: StaticSplit, body: Body) -> Program:
        names = functools.partial(argument_names, self._fun, split.tree, split.positions)
        donated, keep_unused = self._donated_leaves(split), self._options["keep_unused"]
        return Program(function_name(self._fun), body, split.tree, donated, keep_unused, names)

    @api_boundary
    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Trace the function. Of the arrays, only shapes and dtypes are used."""
        split = self._split(args, kwargs)
        return Traced(self._program(split, self._trace(split, split.converted(operand_type))))

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace the function, and make it ready to compile."""
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of what the function would return."""
        return self.trace(*args, **kwargs).out_info

    def _donated_leaves(self, split: StaticSplit) -> tuple[int, ...]:
        numbers, names = self._donated
        if not numbers and not names:
            return ()
        args, kwargs = treedef_children(split.tree)
        count = len(split.positions) + len(split.static_args)
        flags = [i in numbers or i - count in numbers for i in split.positions]
        flags += [name in names for name in sorted(kwargs.unflatten(range(kwargs.num_leaves)))]
        trees = [*treedef_children(args), *treedef_children(kwargs)]
        by_leaf = [flag for flag, tree in zip(flags, trees) for _ in range(tree.num_leaves)]
        return tuple(i for i, flag in enumerate(by_leaf) if flag)

    @for_user
    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if config.disable_jit.value:
            return self._fun(*args, **kwargs)
        split = self._split(args, kwargs)
        arrays = split.converted(as_operand)
        avals = [x.aval for x in arrays]
        jaxpr, consts, out_tree, used = body = self._general(split, avals) or self._trace(
            split, avals
        )
        if state.trace is not EAGER or (consts and not body.is_closed()):
            if used is not None and used.is_held:  # a backward rule will need the very references
                used.check([*consts, *arrays])
                return self._fun(*args, **kwargs)
            if self._options["inline"]:
                return body.apply(jaxpr, arrays)
            name = function_name(self._fun)
            return body.apply(functools.partial(jit_p.bind, jaxpr=jaxpr, name=name), arrays)
        is_guarded = guard_arguments(split.leaves)
        executable = self._program(split, body).compile(arrays)
        results = out_tree.unflatten(executable.run(arrays))
        if not (is_guarded or is_checking_floats()):
            self._remember(split, executable, out_tree)
        return results

    def _remember(self, split: StaticSplit, executable: Any, out_tree: Any) -> None:
        """Give a signature a fast path from its second call on: many are only called once."""
        paths = self._paths_by_signature.setdefault(executable, {})
        kinds = tuple(map(type, split.leaves))
        if kinds in paths:
            path = paths[kinds] = paths[kinds] or make_fast_path(
                split, trace_context(), executable, out_tree
            )
            others = [other for other in self._fast_paths if other is not path]
            self._fast_paths = (path, *others[: _FAST_PATHS - 1])
        else:
            paths[kinds] = None

    def drop_fast_paths(self) -> None:
        """Make the next call look its executable up again."""
        self._fast_paths = ()
        for paths in self._paths_by_signature.values():
            paths.clear()

    def clear_cache(self) -> None:
        """Forget this function's traces and compiled code."""
        self._fast_paths = ()
        self._paths_by_signature.clear()
        traces_of(self._owner()).bodies.clear()

    def _cache_size(self) -> int:
        return len({x.jaxpr.general or x for x in self._paths_by_signature})

    @property
    def __signature__(self) -> inspect.Signature | None:
        return signature_of(self._fun)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(naming.exported("", "jit"), **self._options), (self._fun,)

    def __repr__(self) -> str:
        return f"<CompiledFunction of {self._fun!r}>"


def clear_caches() -> None:
    """Forget all traces and compiled code. Code that is kept on disk stays there."""
    for function in list(living_functions):
        function.clear_cache()
    forget_all_traces()
    forget_kernels()
    program_cache.clear()
    release_idle_memory()


class _Options(TypedDict, total=False):
    in_shardings: Any
    out_shardings: Any
    static_argnums: int | Sequence[int] | None
    static_argnames: str | Sequence[str] | None
    donate_argnums: int | Sequence[int] | None
    donate_argnames: str | Sequence[str] | None
    keep_unused: bool
    device: Any
    backend: str | None
    inline: bool
    abstracted_axes: Any
    compiler_options: dict[str, Any] | None


class _Decorator(Protocol):
    def __call__(self, fun: Callable[_P, _R], /) -> Jitted[_P, _R]: ...


@overload
def jit(fun: Callable[_P, _R], **options: Unpack[_Options]) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Unpack[_Options]) -> _Decorator: ...
def jit(  # type: ignore[misc]
    fun: Callable[..., Any] | None = None,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Sequence[str] | None = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    abstracted_axes: Any = None,
    compiler_options: dict[str, Any] | None = None,
) -> Any:
    """Compile `fun` to native code, once for each combination of argument types and static values.

    The function runs in Python only while it is traced, with tracers for its arrays. So its side
    effects happen once, and Python's `if` and `for` can depend on shapes and static arguments, but
    not on values: use `lax.cond` and `lax.scan` for those.

    Args:
        fun: A pure function of arrays, numbers and pytrees of them. Without it, this gives a
            decorator.
        in_shardings: How the arguments are laid out over devices, as a prefix of their tree.
        out_shardings: Likewise for the results, which are committed to it.
        static_argnums: Positions of arguments that stay Python values. They must be hashable, and
            each new value is compiled anew.
        static_argnames: The same, by name.
        donate_argnums: Positions of arguments whose memory may be reused for the results. They are
            deleted.
        donate_argnames: The same, by name.
        keep_unused: Whether an argument that the results don't need still counts as memory, and is
            donated.
        device: A device to commit the results to.
        backend: A platform, such as "cpu", to whose first device the results are committed.
        inline: Whether an enclosing trace sees the function's operations in place of a call.
        abstracted_axes: Axes, as in `({0: "n"}, None)`, that may have any size in one compilation.
        compiler_options: XLA's options. They are hints that change no result.

    Returns:
        A function with the signature of `fun`. Its `lower`, `trace` and `eval_shape` methods stop
        before running.

    Examples:
        >>> @jax.jit(static_argnames="power")
        ... def norm(x, power):
        ...     return jnp.sum(x**power) ** (1 / power)
        >>> norm(jnp.array([3.0, 4.0]), power=2)
        Array(5., dtype=float32)
    """
    options = {name: value for name, value in locals().items() if name != "fun"}
    return functools.partial(jit, **options) if fun is None else Jitted(fun, options)
