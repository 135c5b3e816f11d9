"""Choosing the arguments that a derivative is taken by, and checking their dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.api.arguments import as_indices
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import at_user_line, function_name
from wengert._impl.control.bodies import cast_like
from wengert._impl.core.array import aval_of
from wengert._impl.core.hitypes import flatten_lowered


@for_user
def choose_arguments(
    fun: Callable[..., Any], argnums: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """`fun` as a function of the arguments in `argnums` alone, and their values."""
    numbers = as_indices(argnums)
    if any(not -len(args) <= i < len(args) for i in numbers):
        needed = max(i + 1 if i >= 0 else -i for i in numbers)
        raise TypeError(
            at_user_line(
                f"differentiating with respect to argnums={argnums} requires at least {needed} "
                f"positional arguments to be passed by the caller, but got only {len(args)}."
            )
        )
    positions = [i % len(args) for i in numbers]
    if len(set(positions)) != len(positions):
        raise ValueError(at_user_line(f"argnums must not repeat an argument, got {argnums}."))

    def restricted(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen))
        return fun(*(replaced.get(i, x) for i, x in enumerate(args)), **kwargs)

    restricted.__name__ = function_name(fun)
    return restricted, [args[i] for i in positions]


def like_argnums(per_argument: Sequence[Any], argnums: Any) -> Any:
    """A tuple of the values if `argnums` is a sequence, and otherwise the only one."""
    return tuple(per_argument) if isinstance(argnums, Sequence) else per_argument[0]


def check_dtypes(
    name: str, role: str, values: Any, kinds: str, holomorphic: bool, cure: str
) -> None:
    """Raise unless each leaf's dtype is of one of `kinds`, or complex if `holomorphic`."""
    for aval in map(aval_of, flatten_lowered(values)[0]):
        if holomorphic and aval.kind != "c":
            problem = (
                f"{name} with holomorphic=True requires {role} with complex dtype, but got "
                f"{aval.dtype.name}."
            )
        elif not holomorphic and aval.kind not in kinds:
            wanted = "real- or complex-valued" if "c" in kinds else "real-valued"
            problem = f"{name} requires {wanted} {role}, but got {aval.dtype.name}. {cure}"
        else:
            continue
        raise TypeError(at_user_line(problem))


def check_reverse_inputs(name: str, values: Any, holomorphic: bool, allow_int: bool) -> None:
    cure = "Convert it with `.astype(float)` or write 1.0 for 1, or set allow_int=True."
    check_dtypes(name, "inputs", values, "fcbiuk" if allow_int else "fc", holomorphic, cure)


def check_reverse_outputs(name: str, values: Any, holomorphic: bool) -> None:
    cure = "For a holomorphic function pass holomorphic=True; otherwise use `vjp`."
    check_dtypes(name, "outputs", values, "f", holomorphic, cure)


def as_weak_as(arguments: Sequence[Any], gradients: Any) -> Any:
    """`gradients`, weakly typed where their arguments are."""
    avals = list(map(aval_of, flatten_lowered(arguments)[0]))
    if not any(aval.weak_type for aval in avals):
        return gradients
    leaves, tree = flatten_lowered(gradients)
    return tree.unflatten(
        [cast_like(x, a) if a.weak_type and a.kind in "fc" else x for x, a in zip(leaves, avals)]
    )
