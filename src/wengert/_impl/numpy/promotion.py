"""Turning a function's arguments into Arrays of one dtype and of compatible shapes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.base.callers import users_operands
from wengert._impl.base.config import trace_context
from wengert._impl.base.promotion import promote
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array, ConcreteArray, as_array, from_numpy
from wengert._impl.core.avals import Shape, shaped
from wengert._impl.core.eager import EAGER
from wengert._impl.core.sizes import Size, same
from wengert._impl.core.trace import state
from wengert._impl.ops.elementwise import convert_element_type_p
from wengert._impl.ops.scalars import scalar
from wengert._impl.ops.shape import reshape_p

NDArray = Array

ARRAY_LIKE = (Array, float, int, np.ndarray, np.generic, complex)
_PYTHON_NUMBERS = (int, float, complex)

# For NumPy's own dtypes: the abstract value of a Python scalar that is combined with one, the
# types of the scalars that leave the dtype as it is, and the range in which they fit.
SCALAR_RULES: dict[Any, tuple[Any, tuple[type, ...], float, float]] = {}
for _dtype in map(np.dtype, "bhilqBHILQ"):
    SCALAR_RULES[_dtype] = (
        shaped((), _dtype, True),
        (int,),
        np.iinfo(_dtype).min,
        np.iinfo(_dtype).max,
    )
for _dtype in map(np.dtype, "efd"):
    _largest = float(np.finfo(_dtype).max)
    SCALAR_RULES[_dtype] = shaped((), _dtype, True), (float, int), -_largest, _largest
NO_SCALARS = (None, (), 0, 0)


def check_arraylike(name: str, *args: Any) -> None:
    """Refuse lists and other containers, which would be traced one element at a time."""
    for position, x in enumerate(args):
        if not isinstance(x, ARRAY_LIKE) and not getattr(x, "__jax_array__", None):
            cure = " Convert it with `jnp.array` first." if isinstance(x, list | tuple) else ""
            raise TypeError(
                at_user_line(
                    f"{name} requires ndarray or scalar arguments, got {type(x)} at position "
                    f"{position}.{cure}"
                )
            )


def ensure_array(name: str, x: Any) -> Any:
    """The argument `x` of the function `name`, as an Array."""
    if isinstance(x, Array):
        return x
    check_arraylike(name, x)
    return as_array(x)


def ensure_arrays(name: str, *args: Any) -> list[Any]:
    """Several arguments as Arrays, each with its own dtype."""
    check_arraylike(name, *args)
    return [as_array(x) for x in args]


def refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise NotImplementedError(
            f"The 'out' argument to jnp.{name} is not supported, because arrays are immutable."
        )


def convert(x: Any, dtype: Any, weak_type: bool = False) -> Any:
    """`x` as an Array of a canonical dtype. Python numbers go there without rounding twice."""
    if not isinstance(x, Array):
        _, types, low, high = SCALAR_RULES.get(dtype, NO_SCALARS)
        if type(x) in types and low <= x <= high:
            return ConcreteArray(shaped((), dtype, weak_type), np.array(x, dtype))
        if type(x) is Size:
            return scalar(x, dtype, weak_type)
        kind = dtypes.kind(dtype)
        if type(x) in _PYTHON_NUMBERS and (kind == "c" or (kind == "f" and type(x) is not complex)):
            return from_numpy(x if type(x) is complex else float(x), dtype, weak_type)
        x = as_array(x)
    aval = x.aval
    if (aval.dtype is dtype or aval.dtype == dtype) and aval.weak_type == weak_type:
        return x
    return convert_element_type_p.bind(x, new_dtype=dtype, weak_type=weak_type)


def common_type(args: Sequence[Any]) -> tuple[Any, bool]:
    """The promoted dtype of the values `args`, and whether it is weak."""
    pairs = [
        (x.aval.dtype, x.aval.weak_type) if isinstance(x, Array) else dtypes.dtype_and_weak(x)
        for x in args
    ]
    return promote(*dict.fromkeys(pairs))


def to_numeric(dtype: Any) -> Any:
    return np.dtype(np.int32) if dtypes.kind(dtype) == "b" else dtype


def _promote_to(widen: Callable[[Any], Any], args: Sequence[Any]) -> list[Any]:
    dtype, weak = common_type(args)
    dtype = dtypes.canonicalize_dtype(widen(dtype))
    return [convert(x, dtype, weak) for x in args]


def promote_dtypes(*args: Any) -> list[Any]:
    """The arguments as Arrays of their common dtype."""
    if len(args) < 2:
        return [as_array(x) for x in args]
    if isinstance(args[0], Array):
        dtype, weak = args[0].aval.dtype, args[0].aval.weak_type
        for x in args:
            if not (isinstance(x, Array) and x.aval.dtype is dtype and x.aval.weak_type is weak):
                break
        else:
            return list(args)
    dtype, weak = common_type(args)
    return [convert(x, dtype, weak) for x in args]


def promote_dtypes_numeric(*args: Any) -> list[Any]:
    """Like `promote_dtypes`, but booleans become integers."""
    return _promote_to(to_numeric, args)


def promote_dtypes_inexact(*args: Any) -> list[Any]:
    """Like `promote_dtypes`, but booleans and integers become floats."""
    return _promote_to(dtypes.to_inexact, args)


def promote_dtypes_complex(*args: Any) -> list[Any]:
    """Like `promote_dtypes`, but the result is complex."""
    return _promote_to(dtypes.to_complex, args)


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives to these tuples of ints."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size is not result[axis] and not same(size, 1):
                if not (same(result[axis], 1) or same(result[axis], size)):
                    raise ValueError(
                        at_user_line(f"Incompatible shapes for broadcasting: shapes={list(shapes)}")
                    )
                result[axis] = size
    return tuple(result)


def check_rank_promotion(name: str, shapes: Sequence[Shape]) -> None:
    """Warn or raise, as the flag asks, when operands that aren't scalars differ in rank."""
    policy = config.numpy_rank_promotion.value
    if policy == "allow" or len({len(shape) for shape in shapes if shape}) < 2:
        return
    given = {len(x.shape) for x in users_operands() if isinstance(x, Array | np.ndarray)}
    if len(given - {0}) < 2:  # The ranks differ only in a step of our own.
        return
    listed = " ".join(map(str, shapes))
    if policy == "raise":
        raise ValueError(
            at_user_line(
                f"Operands could not be broadcast together for {name} on shapes {listed} and with "
                "the config option jax_numpy_rank_promotion='raise'. Add the axes explicitly."
            )
        )
    warnings.warn(
        f"Following NumPy automatic rank promotion for {name} on shapes {listed}. Set "
        "jax_numpy_rank_promotion to 'allow' to silence this.",
        stacklevel=2,
    )


def promote_shapes(name: str, *args: Any) -> list[Any]:
    """Give Arrays one rank, scalars excepted. Primitives broadcast the axes of size 1."""
    shapes = tuple([x.aval.shape for x in args])
    targets = _of_one_rank(shapes)
    if targets is None:
        return list(args)
    check_rank_promotion(name, shapes)
    return [x if sizes is None else reshaped(x, sizes) for x, sizes in zip(args, targets)]


@functools.lru_cache(maxsize=1024)
def _of_one_rank(shapes: tuple[Shape, ...]) -> list[Shape | None] | None:
    """The new shape of each operand that needs one, or None if none does."""
    if len({len(shape) for shape in shapes if shape}) < 2:
        return None
    rank = len(broadcast_shape(*shapes))
    return [(1,) * (rank - len(s)) + s if 0 < len(s) < rank else None for s in shapes]


def reshaped(x: Any, sizes: Shape) -> Any:
    """An Array with other sizes, which are known to have its number of elements."""
    if sizes == x.aval.shape:
        return x
    if type(x) is ConcreteArray and state.trace is EAGER and trace_context().is_on_host:
        if x.aval.partition is None:
            return ConcreteArray(x.aval.with_shape(sizes), x.storage.reshape(sizes))
    return reshape_p.bind(x, new_sizes=sizes)


def _check_operands(name: str, args: Sequence[Any]) -> None:
    for x in args:
        if not isinstance(x, ARRAY_LIKE):
            check_arraylike(name, *args)
        elif isinstance(x, Array | np.ndarray) and x.dtype == dtypes.float0:
            raise TypeError(
                at_user_line(
                    f"Called {name} with a float0 array. That is the gradient of an integer or a "
                    "boolean, and holds no numbers: replace it with zeros of a float type."
                )
            )


def promote_args(name: str, *args: Any) -> list[Any]:
    """The arguments of the elementwise function `name`, ready for a primitive."""
    _check_operands(name, args)
    return promote_shapes(name, *promote_dtypes(*args))


def promote_args_numeric(name: str, *args: Any) -> list[Any]:
    """Like `promote_args`, but booleans become integers."""
    _check_operands(name, args)
    return promote_shapes(name, *promote_dtypes_numeric(*args))


def promote_args_inexact(name: str, *args: Any) -> list[Any]:
    """Like `promote_args`, but booleans and integers become floats."""
    _check_operands(name, args)
    return promote_shapes(name, *promote_dtypes_inexact(*args))
