"""Changes of dtype: by value and by bit pattern."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.array import Array, ConcreteArray, aval_of
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.primitive import Family, builtin
from wengert._impl.core.sizes import Size
from wengert._impl.ops.families import batch_elementwise, sum_of_partials
from wengert._impl.ops.scalars import cast, scalar, to_array


def _convert_shape(x: ShapedArray, *, new_dtype: Any, weak_type: bool) -> ShapedArray:
    if x.dtype != new_dtype and "k" in (x.kind, dtypes.kind(new_dtype)):
        opaque = x.dtype if x.kind == "k" else new_dtype
        if not dtypes.issubdtype(opaque, dtypes.prng_key):
            raise NotImplementedError(
                f"Wengert supports no extended dtypes but random keys, and got {opaque}."
            )
        raise ValueError(
            f"Cannot convert_element_type from {x.dtype} to {new_dtype}. Random keys are opaque: "
            "see `random.key_data` and `random.wrap_key_data`."
        )
    return shaped(x.shape, new_dtype, weak_type)


def _convert_tangent(tangent: Any, result: Any, x: Any, *, new_dtype: Any, weak_type: bool) -> Any:
    return convert(tangent, new_dtype, weak_type) if result.aval.kind in "fc" else None


convert_element_type_p = builtin(
    "convert_element_type",
    _convert_shape,
    numpy_rule=lambda x, *, new_dtype, weak_type: x if x.dtype == new_dtype else cast(x, new_dtype),
    transpose=lambda cotangent, x, **_: [convert(cotangent, x.aval.dtype, x.aval.weak_type)],
)
convert_element_type_p.jvp = sum_of_partials(convert_element_type_p, [_convert_tangent])
convert_element_type_p.family = Family.ELEMENTWISE
convert_element_type_p.batch = batch_elementwise(convert_element_type_p)


def convert(x: Any, dtype: Any, weak_type: bool = False) -> Any:
    """`convert_element_type` to a dtype that is known to be canonical, without its warnings."""
    if not isinstance(x, Array):
        if isinstance(x, int | float | complex | np.number | np.bool_ | Size):
            return scalar(x, dtype, weak_type)
        if isinstance(x, np.ndarray) and aval_of(x).kind != "0" and dtypes.kind(dtype) != "k":
            # Straight from the data, which may have more bits than its canonical dtype.
            with np.errstate(all="ignore"):
                data = np.asarray(cast(np.asarray(x), dtype), order="C")
            return ConcreteArray(shaped(data.shape, dtype, weak_type), data)
        x = to_array(x)
    aval = x.aval
    if aval.dtype == dtype and aval.weak_type == weak_type:
        return x
    return convert_element_type_p.bind(x, new_dtype=dtype, weak_type=weak_type)


def convert_like(x: Any, like: Any) -> Any:
    """`x` with the dtype and the weakness of an array or an abstract value."""
    return convert(x, like.dtype, like.weak_type)


def convert_element_type(operand: Any, new_dtype: Any, weak_type: bool = False) -> Array:
    """Cast each element. Floats become integers by truncation and saturate, and NaN gives 0."""
    if new_dtype is None:
        new_dtype = aval_of(operand).dtype
    dtype = dtypes.check_user_dtype(new_dtype, "convert_element_type")
    if type(operand) is int and -(2**63) <= operand < 2**63:
        # An explicit cast wraps around, where an implicit one would refuse.
        return scalar(np.int64(operand), dtype, weak_type)
    is_complex = type(operand) not in (int, float) and aval_of(operand).kind == "c"
    if is_complex and dtypes.kind(dtype) in "iuf":
        warnings.warn(
            "Casting complex values to real discards the imaginary part",
            np.exceptions.ComplexWarning,
            stacklevel=2,
        )
    return convert(operand, dtype, weak_type)


def _bitcast_shape(x: ShapedArray, *, new_dtype: Any) -> ShapedArray:
    if x.dtype != new_dtype and {x.kind, dtypes.kind(new_dtype)} & set("bc0"):
        raise TypeError(
            "bitcast_convert_type does not support bool or complex values unless the operand and "
            f"destination types match, got {x.dtype} and {new_dtype}."
        )
    if x.dtype.itemsize != new_dtype.itemsize:
        raise TypeError(f"The primitive needs equal item sizes, got {x.dtype} and {new_dtype}.")
    return shaped(x.shape, new_dtype)


bitcast_convert_type_p = builtin(
    "bitcast_convert_type",
    _bitcast_shape,
    numpy_rule=lambda x, *, new_dtype: x.view(dtypes.storage_dtype(new_dtype)),
)
bitcast_convert_type_p.jvp = sum_of_partials(bitcast_convert_type_p, [])
bitcast_convert_type_p.family = Family.ELEMENTWISE
bitcast_convert_type_p.batch = batch_elementwise(bitcast_convert_type_p)
