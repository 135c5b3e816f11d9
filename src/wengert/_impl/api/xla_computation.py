"""`xla_computation`: a function as StableHLO text."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from wengert._impl.api.arguments import as_indices
from wengert._impl.api.jit import jit
from wengert._impl.backends.xla.stablehlo.module import Partitions, aliases_of, lower_module
from wengert._impl.base.source import api_boundary, at_user_line, wraps
from wengert._impl.base.tree import broadcast_prefix, tree_leaves
from wengert._impl.core.trace import named_axis
from wengert._impl.devices.devices import check_backend, local_devices, platform_of


class XlaComputation:
    """A StableHLO module."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text

    def name(self) -> str:
        return self._name

    def as_hlo_text(self) -> str:
        """The module's text, which is StableHLO and not the older HLO."""
        return self._text

    __str__ = as_hlo_text


def _partitions(option: str, parts: Any, tree: Any) -> Partitions | None:
    if parts is None:
        return None
    is_leaf = lambda x: x is None or (type(x) is tuple and all(type(n) is int for n in x))
    by_leaf = broadcast_prefix(tuple(parts) if type(parts) is list else parts, tree, is_leaf)
    for counts, x in zip(by_leaf, tree_leaves(tree)):
        if counts is not None and (len(counts) != x.ndim or min(counts, default=1) < 1):
            raise ValueError(
                at_user_line(
                    f"{option} must give a positive count for each axis, but has {counts} for an "
                    f"array of shape {x.shape}."
                )
            )
    return by_leaf


def xla_computation(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    in_parts: Any = None,
    out_parts: Any = None,
    backend: str | None = None,
    tuple_args: bool = False,
    instantiate_const_outputs: bool | None = None,
    return_shape: bool = False,
    donate_argnums: int | Sequence[int] = (),
) -> Callable[..., Any]:
    """A function that lowers `fun` to StableHLO for example arguments.

    `axis_env` binds (name, size) pairs for collectives, as axes of replicas. `in_parts` and
    `out_parts` give the number of partitions along each axis of each positional argument and each
    result. `tuple_args` makes one tuple of the parameters. `return_shape` adds the results' types.
    The text is meant for `backend`, and `instantiate_const_outputs` has no effect.
    """
    numbers = {"static_argnums": static_argnums, "donate_argnums": donate_argnums}
    jitted = jit(fun, **{name: as_indices(x) for name, x in numbers.items()})  # type: ignore[call-overload]
    axes = list(axis_env or ())
    if backend is not None:
        check_backend(backend)
    if tuple_args and as_indices(donate_argnums):
        raise ValueError("StableHLO can't mark parts of a tuple as donated: drop `tuple_args`.")

    @wraps(fun)
    @api_boundary
    def lowered(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for name, size in axes:
                stack.enter_context(named_axis(name, size))
            traced = jitted.trace(*args, **kwargs)
            jaxpr, (positional, keywords) = traced.lower()._closed_program(), traced.in_avals
            given = _partitions("in_parts", in_parts, positional)
            if given is not None:
                given = [*given, *[None] * len(tree_leaves(keywords))]
            made = _partitions("out_parts", out_parts, traced.out_info)
            aliases = aliases_of(jaxpr, traced.donate_argnums)
            platform = platform_of(local_devices(backend=backend)[0])
            text = lower_module(
                jaxpr, platform, traced.fun_name, aliases, axes, tuple_args, given, made
            )
        computation = XlaComputation(f"jit_{traced.fun_name}", text)
        return (computation, traced.out_info) if return_shape else computation

    return lowered
