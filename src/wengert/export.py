"""Symbolic shapes, for `eval_shape` and `make_jaxpr`. Functions can't be serialised."""

from __future__ import annotations

from typing import Any, NoReturn

from wengert._impl.api.symbolic_shapes import SymbolicScope, symbolic_args_specs, symbolic_shape
from wengert._impl.api.unsupported import refuse
from wengert._impl.core.sizes import Size

__all__ = [
    "SymbolicScope",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "symbolic_args_specs",
    "symbolic_shape",
]


def is_symbolic_dim(p: Any) -> bool:
    """Whether a dimension is from `symbolic_shape`, or one that `abstracted_axes` leaves open."""
    return isinstance(p, Size)


def export(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    refuse("jax.export", "`jit(f).lower(...).as_text('stablehlo')` gives a function's StableHLO.")


deserialize = export
