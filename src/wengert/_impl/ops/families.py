"""What elementwise primitives share: shape, batching and derivative rules, and lax functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.primitive import Family, Primitive, Rule, builtin
from wengert._impl.core.sizes import is_static, same, same_shape, typical
from wengert._impl.core.trace import state
from wengert._impl.ops.scalars import to_array
from wengert._impl.transforms.batching import Axis, move_axis
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero, add_tangents

Function = Callable[..., Array]

# Sets of dtypes, as the letters of `dtypes.kind`.
FLOAT, COMPLEX, INEXACT, INTEGER = "f", "c", "fc", "iu"
BITS, REAL, NUMBER, ORDERED, ANY = "biu", "iuf", "iufc", "biufc", "biufck0"
_KIND_NAMES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "floating",
    "c": "complex",
    "k": "random key",
    "0": "float0",
}


def canonicalize_axis(axis: Any, rank: int) -> int:
    """`axis` counted from the front."""
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise ValueError(
            at_user_line(f"axis {axis} is out of bounds for array of dimension {rank}")
        )
    return axis % rank


def check_positions(last: Any, dtype: Any) -> None:
    """Refuse an integer dtype in which positions up to `last` would wrap around."""
    if is_static(last) and last > dtypes.iinfo(dtype).max:
        cure = "Use a shorter axis, or int64 where there is a choice (see `jax_enable_x64`)."
        raise ValueError(at_user_line(f"Positions up to {last} do not fit {dtype}. {cure}"))


def check_kind(name: str, aval: ShapedArray, kinds: str) -> None:
    if aval.kind == "0" and "0" not in kinds:
        raise TypeError(
            f"Called {name} with a float0 array. float0 is the tangent type of integers and "
            "booleans, and supports no arithmetic: use zeros of a float dtype instead."
        )
    if aval.kind not in kinds:
        accepted = ", ".join(_KIND_NAMES[kind] for kind in kinds)
        raise TypeError(
            f"{name} does not accept dtype {aval.dtype}. Accepted dtypes are: {accepted}."
        )


def check_same_dtype(name: str, avals: Sequence[ShapedArray]) -> None:
    if any(aval.dtype != avals[0].dtype for aval in avals):
        raise TypeError(
            f"lax.{name} requires arguments to have the same dtypes, got "
            f"{', '.join(str(aval.dtype) for aval in avals)}. "
            "Cast them, or use the `numpy` function, which promotes its arguments."
        )


def common_shape(name: str, avals: Sequence[ShapedArray]) -> Shape:
    """The shape of an elementwise result. Scalars and axes of size 1 broadcast."""
    shapes = [aval.shape for aval in avals if aval.ndim]
    if len(set(map(len, shapes))) > 1:
        given = ", ".join(map(str, shapes))
        raise TypeError(f"{name}: arrays must have the same number of dimensions, got {given}.")
    sizes = [set(column) - {1} for column in zip(*shapes)]
    if any(len(options) > 1 for options in sizes):
        given = ", ".join(map(str, shapes))
        raise TypeError(f"{name} got incompatible shapes for broadcasting: {given}.")
    return tuple(options.pop() if options else 1 for options in sizes)


def stretch(x: Any, shape: Shape) -> Any:
    """An operand of an elementwise primitive, broadcast to the result's shape."""
    aval = x.aval
    return (
        x if same_shape(aval.shape, shape) else hooks.broadcast_in_dim(x, shape, range(aval.ndim))
    )


def unbroadcast(operand: Any, cotangent: Any) -> Any:
    """The transpose of `stretch`, or None if the operand is not a linear one."""
    if type(operand) is not UndefinedPrimal:
        return None
    shape, full = operand.aval.shape, cotangent.aval.shape
    if same_shape(shape, full):
        return cotangent
    kept = [i for i, size in enumerate(shape) if same(size, full[i])]
    total = hooks.reduce_sum(cotangent, [i for i in range(len(full)) if i not in kept])
    return hooks.broadcast_in_dim(total, shape, kept)


def align_batches(operands: Sequence[Any], axes: Sequence[Axis]) -> tuple[list[Any], int]:
    """Elementwise operands with their batch on one axis, which has size 1 where there is none."""
    rank = max(x.ndim + (axis is None) for x, axis in zip(operands, axes))
    # The largest operand keeps its layout.
    full = [
        (typical(x.size), axis)
        for x, axis in zip(operands, axes)
        if axis is not None and x.ndim == rank
    ]
    target = max(full)[1] if full else 0

    def align(x: Any, axis: Axis) -> Any:
        if axis is not None and x.ndim == rank:
            return move_axis(x, axis, target)
        if axis is not None:
            shape = [x.shape[0] if i == target else 1 for i in range(rank)]
            return hooks.broadcast_in_dim(x, shape, (target,))
        if not x.ndim:
            return x
        shape = [*x.shape[:target], 1, *x.shape[target:]]
        return hooks.broadcast_in_dim(x, shape, [i for i in range(rank) if i != target])

    return list(map(align, operands, axes)), target


def batch_elementwise(primitive: Primitive) -> Rule:
    def rule(operands: Sequence[Any], axes: Sequence[Axis], **params: Any) -> tuple[Any, Axis]:
        if len(operands) == 1:
            return primitive.bind(*operands, **params), axes[0]
        aligned, axis = align_batches(operands, axes)
        return primitive.bind(*aligned, **params), axis

    return rule


def sum_of_partials(primitive: Primitive, partials: Sequence[Rule | None]) -> Rule:
    """A JVP rule that sums `partial(tangent, result, *operands, **params)`. None means zero."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result, total = primitive.bind(*primals, **params), None
        for partial, tangent in zip(partials, tangents):
            if partial is not None and type(tangent) is not Zero:
                term = partial(tangent, result, *primals, **params)
                if term is not None:
                    total = term if total is None else add_tangents(total, term)
        if total is None:
            return result, Zero(result.aval.to_tangent_aval())
        return result, stretch(total, result.aval.shape)

    return rule


def elementwise(
    name: str,
    kinds: str,
    numpy_rule: Rule | None,
    *partials: Rule | None,
    result_dtype: Callable[[Any], Any] | None = None,
    **rules: Any,
) -> Primitive:
    """An elementwise primitive whose operands share one dtype, of one of the `kinds`.

    There is a partial derivative for each operand, as `sum_of_partials` takes them, or none at
    all if the function is piecewise constant.
    """

    def shape_rule(*avals: ShapedArray, **params: Any) -> ShapedArray:
        for aval in avals:
            check_kind(name, aval, kinds)
        check_same_dtype(name, avals)
        dtype = avals[0].dtype if result_dtype is None else result_dtype(avals[0].dtype)
        weak = dtypes.kind(dtype) != "b" and all(aval.weak_type for aval in avals)
        return shaped(common_shape(name, avals), dtype, weak)

    primitive = builtin(name, shape_rule, numpy_rule=numpy_rule, **rules)
    primitive.batch, primitive.family = batch_elementwise(primitive), Family.ELEMENTWISE
    primitive.jvp = primitive.jvp or sum_of_partials(primitive, partials)
    return primitive


def _publish(function: Any, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "wengert.lax", doc
    return function


def unary(primitive: Primitive, doc: str, name: str | None = None) -> Function:
    """The lax function of a primitive with one operand."""

    def function(x: Any) -> Any:
        return state.trace.process_primitive(primitive, (to_array(x),), {})

    return _publish(function, name or primitive.name, doc)


def approximated(primitive: Primitive, doc: str) -> Function:
    """`unary`, for the functions to which a caller may pass a wish for their accuracy."""

    def function(x: Any, *, accuracy: Any = None) -> Any:
        return state.trace.process_primitive(primitive, (to_array(x),), {})

    hint = " `accuracy` is a hint: there is one implementation, good to a few ulp."
    return _publish(function, primitive.name, doc + hint)


def binary(primitive: Primitive, doc: str, name: str | None = None) -> Function:
    """The lax function of a primitive with two operands."""

    def function(x: Any, y: Any) -> Any:
        if not (isinstance(x, Array) and isinstance(y, Array)):
            x, y = to_array(x), to_array(y)
        return state.trace.process_primitive(primitive, (x, y), {})

    return _publish(function, name or primitive.name, doc)
