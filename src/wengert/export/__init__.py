"""Saving a function's program, to call it in a process that lacks the function's source."""

from typing import Any

from wengert._impl.api.symbolic_shapes import SymbolicScope, symbolic_args_specs, symbolic_shape
from wengert._impl.core.sizes import Size
from wengert.export._exported import (
    DisabledSafetyCheck,
    Exported,
    default_export_platform,
    deserialize,
    export,
)
from wengert.export._trees import (
    register_namedtuple_serialization,
    register_pytree_node_serialization,
)

__all__ = [
    "DisabledSafetyCheck",
    "Exported",
    "SymbolicScope",
    "default_export_platform",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "register_namedtuple_serialization",
    "register_pytree_node_serialization",
    "symbolic_args_specs",
    "symbolic_shape",
]


def is_symbolic_dim(p: Any) -> bool:
    """Whether a dimension is from `symbolic_shape`, or one that `abstracted_axes` leaves open."""
    return isinstance(p, Size)
