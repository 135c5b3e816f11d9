"""Primitives, jaxprs and traces, for libraries that define or interpret them."""

from wengert._impl.api.jaxpr_tools import (
    CallPrimitive,
    DropVar,
    axis_names_in_scope as unsafe_get_axis_names_DO_NOT_USE,
    find_top_trace,
    gensym,
    get_opaque_trace_state,
    jaxpr_as_fun,
    jaxprs_in_params,
    new_jaxpr_eqn,
    primal_dtype_to_tangent_dtype,
    subjaxprs,
    take_current_trace,
)
from wengert._impl.api.jaxprs.user_traces import TraceTag
from wengert._impl.base.errors import InconclusiveDimensionOperation, JaxprTypeError
from wengert._impl.core.array import is_array_like as valid_jaxtype
from wengert._impl.core.avals import mapped_aval, unmapped_aval
from wengert._impl.core.effects import NO_EFFECTS as no_effects, Effect, Effects
from wengert._impl.core.jaxpr import ClosedJaxpr, Equation as JaxprEqn, Jaxpr, Literal, Var
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.trace import concrete_or_error, use_trace as set_current_trace
from wengert._impl.core.typecheck import check_jaxpr
from wengert._impl.ops.markers import AbstractToken
from wengert.extend.core import primitives

__all__ = [
    "AbstractToken",
    "CallPrimitive",
    "ClosedJaxpr",
    "DropVar",
    "Effect",
    "Effects",
    "InconclusiveDimensionOperation",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "TraceTag",
    "Var",
    "check_jaxpr",
    "concrete_or_error",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "new_jaxpr_eqn",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "primitives",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "unmapped_aval",
    "unsafe_get_axis_names_DO_NOT_USE",
    "valid_jaxtype",
]
