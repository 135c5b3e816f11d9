"""Convolutions with fewer options, transposed and unshared ones, and their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.core.array import Array, as_array
from wengert._impl.core.avals import Shape, canonicalize_shape
from wengert._impl.ops import shape as shapes
from wengert._impl.ops.conv import (
    ConvDimensionNumbers,
    conv_dimension_numbers,
    conv_general_dilated,
    in_layout,
    resolve_geometry,
    spatial_sizes,
)
from wengert._impl.ops.conv_lowering import extract_patches
from wengert._impl.ops.convert import convert_element_type
from wengert._impl.ops.dot import canonicalize_precision, dot_general
from wengert._impl.ops.index import permute
from wengert._impl.ops.window import (
    Padding,
    dilated_size,
    padding_pairs,
    positive_sizes,
)


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` in the default layouts, without dilations or groups."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` in the default layouts, without groups."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(
        lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **options
    )


def _transposed_padding(width: int, stride: int, padding: str) -> tuple[int, int]:
    """The padding that makes the result `stride` times as long, plus for "VALID" the overhang."""
    if padding == "VALID":
        return width - 1, max(width, stride) - 1
    if padding != "SAME":
        raise ValueError(f"Padding mode must be 'SAME' or 'VALID', got {padding!r}.")
    low = min((width + stride - 1) // 2, width - 1)
    return low, width + stride - 2 - low


def conv_transpose(
    lhs: Any,
    rhs: Any,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A fractionally strided convolution. Layouts default to ("NHWC", "HWIO", "NHWC").

    With `transpose_kernel` it is the transpose of the convolution with the same kernel. With
    `use_consistent_padding`, pairs are the padding of that convolution rather than of this one.
    """
    lhs, rhs = as_array(lhs), as_array(rhs)
    rank = lhs.ndim - 2
    if rank < 0 or rhs.ndim != lhs.ndim:
        raise ValueError(
            f"conv_transpose needs operands of one rank, at least 2, got shapes "
            f"{lhs.shape} and {rhs.shape}."
        )
    if dimension_numbers is None:
        image = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    numbers = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    spec, dilation = numbers.rhs_spec, positive_sizes("rhs_dilation", rhs_dilation, rank)
    widths = list(map(dilated_size, spatial_sizes(rhs.shape, spec), dilation))
    if isinstance(padding, str):
        padding = [_transposed_padding(width, s, padding) for width, s in zip(widths, strides)]
    elif use_consistent_padding:
        pairs = padding_pairs(padding, rank)
        padding = [(width - 1 - low, width - 1 - high) for width, (low, high) in zip(widths, pairs)]
    if transpose_kernel:
        rhs = shapes.rev(rhs, spec[2:])
        numbers = numbers._replace(rhs_spec=(spec[1], spec[0], *spec[2:]))
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(
        lhs, rhs, (1,) * rank, padding, strides, dilation, numbers, **options
    )


def conv_general_dilated_patches(
    lhs: Any,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The windows that a convolution would read, flattened into the feature axis.

    That axis runs over the input's features, and within each over the window.
    """
    lhs, kernel = as_array(lhs), canonicalize_shape(filter_shape)
    canonicalize_precision(precision)
    numbers = conv_dimension_numbers(lhs.shape, (1, 1, *kernel), dimension_numbers)
    image = spatial_sizes(lhs.shape, numbers.lhs_spec)
    geometry = resolve_geometry(image, kernel, window_strides, padding, lhs_dilation, rhs_dilation)
    lhs = convert_element_type(lhs, dtypes.check_user_dtype(preferred_element_type) or lhs.dtype)
    return extract_patches(lhs, kernel, geometry, numbers)


def conv_general_dilated_local(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
) -> Array:
    """A convolution with a kernel of its own at each output position.

    The spatial axes of `rhs` are those positions, and its input features are flattened patches.
    """
    lhs, rhs = as_array(lhs), as_array(rhs)
    numbers = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    patches = conv_general_dilated_patches(
        lhs, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    _, rhs_spec, out_spec = numbers
    axes = (((out_spec[1],), (rhs_spec[1],)), (out_spec[2:], rhs_spec[2:]))
    product = dot_general(patches, rhs, axes, precision=precision)
    return permute(product, (*out_spec[2:], *out_spec[:2]), range(lhs.ndim))


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of a convolution's result, in the default layouts."""
    image, kernel = tuple(lhs_shape[2:]), tuple(rhs_shape[2:])
    sizes = resolve_geometry(image, kernel, strides, pads, None, None).output_sizes(image, kernel)
    return (lhs_shape[0] // batch_group_count, rhs_shape[0], *sizes)


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Any,
) -> Shape:
    """The shape of a convolution's result, in the given layouts."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    lhs, rhs = [lhs_shape[axis] for axis in lhs_spec], [rhs_shape[axis] for axis in rhs_spec]
    return in_layout(conv_shape_tuple(lhs, rhs, window_strides, padding), out_spec)


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Any,
) -> Shape:
    """The shape of the result of `conv_transpose`."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    image, kernel = spatial_sizes(lhs_shape, lhs_spec), spatial_sizes(rhs_shape, rhs_spec)
    if isinstance(padding, str):
        padding = [_transposed_padding(k, s, padding) for k, s in zip(kernel, window_strides)]
    geometry = resolve_geometry(image, kernel, (1,) * len(image), padding, window_strides, None)
    sizes = geometry.output_sizes(image, kernel)
    return in_layout((lhs_shape[lhs_spec[0]], rhs_shape[rhs_spec[0]], *sizes), out_spec)
