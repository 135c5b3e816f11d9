"""A function's program, for code that is to run apart from the function."""

from __future__ import annotations

from typing import Any

from wengert._impl.control.spmd.erasure import erased
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.sizes import need_static
from wengert._impl.runtime.sealing import Sealed, seal
from wengert._impl.runtime.user_code import without_user_code
from wengert._impl.transforms.dce import prune


def _refuse_callbacks(jaxpr: Jaxpr, purpose: str) -> None:
    for eqn in jaxpr.eqns:
        if eqn.primitive.is_callback or eqn.primitive.name == "fail_where":
            raise NotImplementedError(
                f"A function can't be {purpose} if it calls back into Python, as {eqn.primitive} "
                f"of {eqn.params.get('callback', 'the checked mode')} does at {eqn.source_info}."
            )
        for inner in eqn.inner_jaxprs():
            _refuse_callbacks(inner, purpose)


def sealed_alone(stage: Any, purpose: str) -> Sealed:
    """The program of what `jit(f).lower(...)` or its `compile()` gave."""
    if not hasattr(stage, "_program") or not hasattr(stage, "in_tree"):
        raise TypeError(f"Expected what `jit(f).lower(...)` gives, not a {type(stage).__name__}.")
    jaxpr, consts, _, used = stage._program.body
    if consts or used is not None:
        raise NotImplementedError(
            f"A function can't be {purpose} if it uses references, or closes over tracers."
        )
    need_static("To compile a function ahead of time", *(x.size for x in jaxpr.in_avals))
    _refuse_callbacks(jaxpr := prune(erased(jaxpr))[0], purpose)
    jaxpr, sites = without_user_code(jaxpr)
    if sites:
        raise NotImplementedError(
            f"A function can't be {purpose} if one of its primitives calls back into Python."
        )
    return seal(jaxpr)
