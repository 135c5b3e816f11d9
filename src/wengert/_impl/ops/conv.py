"""The convolution primitive, its rules, and its dimension numbers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, as_array, from_numpy
from wengert._impl.core.avals import Shape, ShapedArray, mapped_aval, shaped
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.primitive import builtin
from wengert._impl.core.sizes import same
from wengert._impl.core.trace import compose, use_trace
from wengert._impl.ops import shape as shapes
from wengert._impl.ops.conv_lowering import Geometry, lower_convolution
from wengert._impl.ops.conv_numpy import convolve_on_numpy
from wengert._impl.ops.convert import convert, convert_element_type, convert_like
from wengert._impl.ops.dot import canonicalize_precision
from wengert._impl.ops.index import filled, zero_of
from wengert._impl.ops.window import (
    Padding,
    dilated_size,
    padded_shape,
    padding_pairs,
    padtype_to_pads,
    positive_sizes,
)
from wengert._impl.transforms.batching import Axis, batch_size, move_axis
from wengert._impl.transforms.jvp import defjvp
from wengert._impl.transforms.tangents import UndefinedPrimal


class ConvDimensionNumbers(NamedTuple):
    """Where each array has its axes.

    `lhs_spec` and `out_spec` list the batch, the features and then the spatial axes; `rhs_spec`
    lists the output features, the input features and then the spatial axes.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers = tuple[str, str, str] | ConvDimensionNumbers | None


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Shape, ...]:
    """The three lists of axes that layouts such as ("NHWC", "HWIO", "NHWC") stand for."""
    spatial = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    specs = []
    for layout, leading in zip(dimension_numbers, ("NC", "OI", "NC")):
        letters = [*leading, *spatial]
        if sorted(layout) != sorted(letters) or len(set(letters)) != len(letters):
            raise TypeError(
                f"Each convolution layout must have '{leading[0]}', '{leading[1]}' and the same "
                f"spatial letters as the others, once each, got {layout} in {dimension_numbers}."
            )
        specs.append(tuple(map(layout.index, letters)))
    return tuple(specs)


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Any accepted description of a convolution's layouts, as `ConvDimensionNumbers`."""
    rank = len(lhs_shape)
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        return ConvDimensionNumbers(*(tuple(map(int, spec)) for spec in dimension_numbers))
    if rank != len(rhs_shape):
        raise TypeError(
            f"convolution requires lhs and rhs ndim to be equal, got {rank} and {len(rhs_shape)}."
        )
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    if (
        not isinstance(dimension_numbers, list | tuple)
        or [isinstance(layout, str) and len(layout) for layout in dimension_numbers] != [rank] * 3
    ):
        raise TypeError(
            "convolution dimension_numbers must be None, ConvDimensionNumbers or three strings "
            f"of length {rank}, got {dimension_numbers}."
        )
    return ConvDimensionNumbers(*conv_general_permutations(dimension_numbers))


def spatial_sizes(shape: Sequence[int], spec: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in spec[2:])


def in_layout(sizes: Sequence[int], spec: Sequence[int]) -> Shape:
    """The shape of an array whose axes `spec` have these sizes."""
    return tuple(size for _, size in sorted(zip(spec, sizes)))


def _geometry(params: dict[str, Any]) -> Geometry:
    names = ("window_strides", "padding", "lhs_dilation", "rhs_dilation")
    return Geometry(*(params[name] for name in names))


def _conv_shape(lhs: ShapedArray, rhs: ShapedArray, **params: Any) -> ShapedArray:
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
    if lhs.dtype != rhs.dtype or lhs.kind not in "iufc":
        raise TypeError(
            "lax.conv_general_dilated requires arguments to have the same numeric dtypes, got "
            f"{lhs.dtype}, {rhs.dtype}."
        )
    batch, features = (lhs.shape[axis] for axis in lhs_spec[:2])
    outputs, inputs = (rhs.shape[axis] for axis in rhs_spec[:2])
    if min(feature_groups, batch_groups) != 1:
        raise ValueError(
            "feature_group_count and batch_group_count must be positive, and at most one of them "
            f"above 1, got {feature_groups} and {batch_groups}."
        )
    if features != inputs * feature_groups:
        raise ValueError(
            "conv_general_dilated lhs feature dimension size divided by feature_group_count must "
            "equal the rhs input feature dimension size, but "
            f"{features} / {feature_groups} != {inputs}."
        )
    if outputs % (feature_groups * batch_groups) or batch % batch_groups:
        raise ValueError(
            f"conv_general_dilated cannot split {outputs} output features and a batch of {batch} "
            f"with feature_group_count={feature_groups} and batch_group_count={batch_groups}."
        )
    geometry, image = _geometry(params), spatial_sizes(lhs.shape, lhs_spec)
    if any(size < 0 for size in padded_shape(image, geometry.padding, geometry.lhs_dilation)):
        raise ValueError(f"The padding {geometry.padding} removes more than all of {image}.")
    sizes = geometry.output_sizes(image, spatial_sizes(rhs.shape, rhs_spec))
    shape = in_layout((batch // batch_groups, outputs, *sizes), out_spec)
    preferred = params["preferred_element_type"]
    if preferred is None:
        return shaped(shape, lhs.dtype, lhs.weak_type and rhs.weak_type)
    return shaped(shape, preferred)


def _settings(lhs: Any, rhs: Any, params: dict[str, Any]) -> tuple[Any, ...]:
    groups = params["feature_group_count"], params["batch_group_count"]
    result = _conv_shape(shaped(lhs.shape, lhs.dtype), shaped(rhs.shape, rhs.dtype), **params)
    return _geometry(params), params["dimension_numbers"], *groups, result


def _conv_decomposition(lhs: Any, rhs: Any, **params: Any) -> Any:
    value = lower_convolution(lhs, rhs, *_settings(lhs, rhs, params))
    value = convert_like(value, _conv_shape(lhs.aval, rhs.aval, **params))
    return _without_padding(value, lhs, rhs, params) if params.get("skips_padding") else value


def _without_padding(value: Any, lhs: Any, rhs: Any, params: dict[str, Any]) -> Any:
    before, groups = params["padding"][0][0], params["feature_group_count"]
    return hooks.without_padding(value, lhs, rhs, before, groups) if value.size else value


def _conv_numpy(lhs: np.ndarray, rhs: np.ndarray, **params: Any) -> np.ndarray:
    value = convolve_on_numpy(lhs, rhs, *_settings(lhs, rhs, params))
    if not params.get("skips_padding") or np.isfinite(rhs).all():
        return value
    with use_trace(REFERENCE):
        result, data, weights = (from_numpy(x, x.dtype) for x in (value, lhs, rhs))
        return _without_padding(result, data, weights, params).storage


def _split(x: Any, axis: int, *sizes: int) -> Any:
    return shapes.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def _fold(x: Any, source: int, axis: int, groups: int = 1) -> Any:
    """Merge `source` into `axis`, which is counted without it, as the major part of each group."""
    x = move_axis(x, source, axis)
    count, size = x.shape[axis : axis + 2]
    merged = (*x.shape[:axis], count * size, *x.shape[axis + 2 :])
    if groups > 1:
        x = move_axis(_split(x, axis + 1, groups, size // groups), axis, axis + 1)
    return shapes.reshape(x, merged)


def _unfold(x: Any, axis: int, count: int, size: int, groups: int = 1) -> Any:
    """Undo `_fold`, leaving axes of `count` and `size` at `axis`."""
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    if groups > 1:
        x = move_axis(_split(x, axis, groups, count, size // groups), axis + 1, axis)
    return shapes.reshape(x, shape)


def _move_groups(x: Any, source: int, destination: int, groups: int) -> Any:
    if groups == 1:
        return x
    return _fold(_split(x, source, groups, x.shape[source] // groups), source, destination)


def _swapped(spec: Sequence[int]) -> Shape:
    return (spec[1], spec[0], *spec[2:])


def _conv_transpose_rule(cotangent: Any, lhs: Any, rhs: Any, **params: Any) -> list[Any]:
    if not (cotangent.size and lhs.aval.size and rhs.aval.size):
        return [None, None]
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
    strides, padding, lhs_dilation, rhs_dilation = _geometry(params)
    image = map(dilated_size, spatial_sizes(lhs.aval.shape, lhs_spec), lhs_dilation)
    kernel = map(dilated_size, spatial_sizes(rhs.aval.shape, rhs_spec), rhs_dilation)
    output = map(dilated_size, spatial_sizes(cotangent.shape, out_spec), strides)
    extents = list(zip(image, kernel, output, (low for low, _ in padding)))
    if type(lhs) is UndefinedPrimal:
        groups = feature_groups * batch_groups
        flipped = shapes.rev(convert_element_type(rhs, cotangent.dtype), rhs_spec[2:])
        pulled = conv_general_dilated(
            cotangent,
            _move_groups(flipped, rhs_spec[0], rhs_spec[1], groups),
            lhs_dilation,
            [(k - 1 - low, n - o + low) for n, k, o, low in extents],
            strides,
            rhs_dilation,
            ConvDimensionNumbers(out_spec, _swapped(rhs_spec), lhs_spec),
            feature_group_count=groups,
        )
        pulled = _move_groups(pulled, lhs_spec[1], lhs_spec[0], batch_groups)
        return [convert_like(pulled, lhs.aval), None]
    pulled = conv_general_dilated(
        convert_element_type(lhs, cotangent.dtype),
        cotangent,
        rhs_dilation,
        [(low, o + k - 1 - n - low) for n, k, o, low in extents],
        lhs_dilation,
        strides,
        ConvDimensionNumbers(*map(_swapped, (lhs_spec, out_spec, rhs_spec))),
        feature_group_count=batch_groups,
        batch_group_count=feature_groups,
    )
    return [None, convert_like(pulled, rhs.aval)]


def _conv_batch(args: Sequence[Any], axes: Sequence[Axis], **params: Any) -> Any:
    (lhs, rhs), (lhs_axis, rhs_axis), count = args, axes, batch_size(args, axes)
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
    single = _conv_shape(*(mapped_aval(count, a, x.aval) for x, a in zip(args, axes)), **params)
    if not count:
        return filled((0, *single.shape), zero_of(single)), 0
    if rhs_axis is None:
        assert lhs_axis is not None
        lhs, axis, groups = _fold(lhs, lhs_axis, lhs_spec[0], batch_groups), out_spec[0], 1
    elif lhs_axis is None:
        axis, groups = out_spec[1], feature_groups * batch_groups
        rhs = _fold(rhs, rhs_axis, rhs_spec[0], groups)
    else:
        # Each pair of operands becomes groups of its own.
        name = "batch_group_count" if batch_groups > 1 else "feature_group_count"
        lhs = _fold(lhs, lhs_axis, lhs_spec[0 if batch_groups > 1 else 1])
        rhs, axis, groups = _fold(rhs, rhs_axis, rhs_spec[0]), out_spec[1], 1
        params = {**params, name: params[name] * count}
    result = conv_general_dilated_p.bind(lhs, rhs, **params)
    return _unfold(result, axis, count, single.shape[axis], groups), axis


conv_general_dilated_p = builtin(
    "conv_general_dilated",
    _conv_shape,
    numpy_rule=_conv_numpy,
    decomposition=_conv_decomposition,
    transpose=_conv_transpose_rule,
    batch=_conv_batch,
    eager_compile_size=1 << 18,
    is_contraction=True,
)
defjvp(
    conv_general_dilated_p,
    lambda tangent, lhs, rhs, **params: conv_general_dilated_p.bind(tangent, rhs, **params),
    lambda tangent, lhs, rhs, **params: conv_general_dilated_p.bind(lhs, tangent, **params),
)


def resolve_geometry(
    image: Shape,
    kernel: Shape,
    strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
) -> Geometry:
    """Check a convolution's settings against its spatial sizes, and fill in the defaults."""
    rank = len(image)
    if len(strides) != rank:
        raise ValueError(f"A convolution over {rank} axes needs {rank} strides, got {strides}.")
    strides = positive_sizes("window_strides", strides, rank)
    lhs_dilation = positive_sizes("lhs_dilation", lhs_dilation, rank)
    rhs_dilation = positive_sizes("rhs_dilation", rhs_dilation, rank)
    if isinstance(padding, str):
        if any(spacing != 1 for spacing in lhs_dilation):
            raise ValueError(
                "String padding is not implemented for transposed convolution: give the padding "
                "as pairs, or use `conv_transpose`."
            )
        padding = padtype_to_pads(
            image, list(map(dilated_size, kernel, rhs_dilation)), strides, padding
        )
    return Geometry(strides, padding_pairs(padding, rank), lhs_dilation, rhs_dilation)


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The n-dimensional cross-correlation of `lhs` with the kernel `rhs`, as XLA's Conv defines it.

    Layouts default to ("NCHW", "OIHW", "NCHW"). `precision` is a hint that never changes the
    result.
    """
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            conv_general_dilated,
            lhs,
            rhs,
            window_strides,
            padding,
            lhs_dilation,
            rhs_dilation,
            dimension_numbers,
            feature_group_count,
            batch_group_count,
            precision,
            preferred_element_type,
        )
    lhs, rhs = as_array(lhs), as_array(rhs)
    precision = canonicalize_precision(precision)
    numbers = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    if (
        lhs.ndim < 2
        or rhs.ndim != lhs.ndim
        or any(sorted(s) != [*range(lhs.ndim)] for s in numbers)
    ):
        raise ValueError(
            "A convolution needs operands of one rank, at least 2, whose axes the dimension "
            f"numbers list, got shapes {lhs.shape} and {rhs.shape} with {numbers}."
        )
    image, kernel = spatial_sizes(lhs.shape, numbers[0]), spatial_sizes(rhs.shape, numbers[1])
    geometry = resolve_geometry(image, kernel, window_strides, padding, lhs_dilation, rhs_dilation)
    params = {
        "window_strides": geometry.strides,
        "padding": geometry.padding,
        "lhs_dilation": geometry.lhs_dilation,
        "rhs_dilation": geometry.rhs_dilation,
        "dimension_numbers": numbers,
        "feature_group_count": operator.index(feature_group_count),
        "batch_group_count": operator.index(batch_group_count),
        "preferred_element_type": dtypes.check_user_dtype(
            preferred_element_type, "conv_general_dilated"
        ),
    }

    def apply() -> Any:
        if not lhs.aval.kind == rhs.aval.kind == "b":
            return conv_general_dilated_p.bind(lhs, rhs, **params)
        # No count of products rounds to zero, so this is the `or` of the `and`s.
        wanted = params["preferred_element_type"]
        counting = params | {"preferred_element_type": None}
        operands = (convert(x, np.dtype(np.float32)) for x in (lhs, rhs))
        return convert(
            conv_general_dilated_p.bind(*operands, **counting),
            lhs.dtype if wanted is None else wanted,
        )

    hints = {"precision": precision, "out_sharding": None}
    return compose("conv_general_dilated", apply, lhs, rhs, **params, **hints)


def correlate_vectors(data: Any, weights: Any, padding: tuple[int, int], precision: Any) -> Any:
    """The correlation of two Arrays of one dtype, as NumPy has it: the padding takes no part.

    A product with its zeros would be NaN for a weight that is not finite.
    """
    lhs, rhs = (shapes.reshape(x, (1, 1, x.size)) for x in (data, weights))
    params = {
        **dict.fromkeys(["window_strides", "lhs_dilation", "rhs_dilation"], (1,)),
        "padding": (padding,),
        "dimension_numbers": ConvDimensionNumbers(*[(0, 1, 2)] * 3),
        "feature_group_count": 1,
        "batch_group_count": 1,
        "preferred_element_type": None,
    }
    may_spoil = data.aval.kind in "fc" and not all(same(x, 0) for x in padding)
    extra = {"skips_padding": True} if may_spoil else {}
    apply = lambda: conv_general_dilated_p.bind(lhs, rhs, **params, **extra)
    hints = {"precision": canonicalize_precision(precision), "out_sharding": None}
    result = compose("conv_general_dilated", apply, lhs, rhs, **params, **hints)
    return shapes.reshape(result, result.shape[2:])
