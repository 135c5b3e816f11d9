"""Abstract values, tracers and jaxprs. It also has the names that moved to `extend.core`."""

from wengert._impl.api.jaxpr_tools import (
    CallPrimitive,
    DropVar,
    axis_names_in_scope as unsafe_get_axis_names_DO_NOT_USE,
    call_p,
    closed_call_p,
    eval_context,
    find_top_trace,
    gensym,
    get_opaque_trace_state,
    jaxpr_as_fun,
    jaxprs_in_params,
    new_jaxpr_eqn,
    primal_dtype_to_tangent_dtype,
    raise_to_shaped,
    subjaxprs,
    take_current_trace,
    trace_state_clean,
)
from wengert._impl.api.jaxprs.user_traces import Trace, TraceTag, full_lower
from wengert._impl.base.errors import (
    ConcretizationTypeError,
    InconclusiveDimensionOperation,
    JaxprTypeError,
    UnexpectedTracerError,
)
from wengert._impl.core.array import (
    aval_of as get_aval,
    avals_by_type as pytype_aval_mappings,
    is_array_like as valid_jaxtype,
)
from wengert._impl.core.avals import (
    AbstractValue,
    ShapedArray,
    canonicalize_shape,
    mapped_aval,
    unmapped_aval,
)
from wengert._impl.core.effects import NO_EFFECTS as no_effects, Effect, Effects
from wengert._impl.core.jaxpr import (
    Atom,
    ClosedJaxpr,
    Equation as JaxprEqn,
    Jaxpr,
    Literal,
    Var,
    eval_jaxpr,
)
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.scopes import ensure_compile_time_eval
from wengert._impl.core.sizes import maximum as max_dim, minimum as min_dim
from wengert._impl.core.trace import (
    Tracer,
    concrete_or_error,
    is_concrete,
    use_trace as set_current_trace,
)
from wengert._impl.core.typecheck import check_jaxpr
from wengert._impl.ops.markers import AbstractToken
from wengert.compat._src.api_util import DebugInfo

__all__ = [
    "max_dim",
    "min_dim",
    "AbstractToken",
    "AbstractValue",
    "Atom",
    "CallPrimitive",
    "ClosedJaxpr",
    "ConcretizationTypeError",
    "DebugInfo",
    "DropVar",
    "Effect",
    "Effects",
    "InconclusiveDimensionOperation",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "ShapedArray",
    "Trace",
    "Tracer",
    "TraceTag",
    "full_lower",
    "UnexpectedTracerError",
    "Var",
    "call_p",
    "canonicalize_shape",
    "check_jaxpr",
    "closed_call_p",
    "concrete_or_error",
    "ensure_compile_time_eval",
    "eval_context",
    "eval_jaxpr",
    "find_top_trace",
    "gensym",
    "get_aval",
    "get_opaque_trace_state",
    "is_concrete",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "new_jaxpr_eqn",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "pytype_aval_mappings",
    "raise_to_shaped",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "trace_state_clean",
    "unmapped_aval",
    "unsafe_get_axis_names_DO_NOT_USE",
    "valid_jaxtype",
]
