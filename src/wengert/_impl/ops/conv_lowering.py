"""A convolution as windows and one contraction, laid out so that copies run along memory.

Axes carry labels: "n" is the batch, "g" the group, "c" and "f" the input and output features of a
group, ("x", i) a position and ("k", i) a kernel tap along the i-th spatial axis.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.avals import Shape
from wengert._impl.ops import elementwise as ew
from wengert._impl.ops import shape as shapes
from wengert._impl.ops.convert import convert_element_type
from wengert._impl.ops.dot import dot_general
from wengert._impl.ops.index import filled, permute, zero_of
from wengert._impl.ops.reduce import reduce_sum
from wengert._impl.ops.window import (
    dilated_size,
    overlap_add,
    pad_and_dilate,
    padded_shape,
    window_counts,
    windows,
)

Labels = list[Hashable]


class Geometry(NamedTuple):
    """How a kernel moves along the spatial axes."""

    strides: Shape
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Shape
    rhs_dilation: Shape

    def output_sizes(self, image: Sequence[int], kernel: Sequence[int]) -> Shape:
        padded = padded_shape(image, self.padding, self.lhs_dilation)
        counts = window_counts(padded, tuple(kernel), self.strides, self.rhs_dilation)
        return tuple(count if size > 0 else 0 for count, size in zip(counts, padded))


class _Labelled(NamedTuple):
    array: Any
    labels: Labels

    def size(self, label: Hashable) -> int:
        return self.array.shape[self.labels.index(label)] if label in self.labels else 1

    def grouped(self, groups: Sequence[Labels]) -> Any:
        """The array with one axis for each group of labels. Labels that it lacks have size 1."""
        order = [label for group in groups for label in group if label in self.labels]
        shape = tuple(math.prod(map(self.size, group)) for group in groups)
        return shapes.reshape(permute(self.array, self.labels, order), shape)

    def per_axis(self, values: Sequence[Any], default: Any) -> list[Any]:
        """A setting for each axis, given those for the spatial ones."""
        return [values[label[1]] if isinstance(label, tuple) else default for label in self.labels]


def _roles(spec: Shape, first: Labels, second: Labels, spatial: str) -> list[Labels]:
    """The labels within each axis of an array with the given dimension numbers."""
    roles: list[Labels] = [first, second]
    roles += [[(spatial, i)] for i in range(len(spec) - 2)]
    return [roles[spec.index(axis)] for axis in range(len(spec))]


def _label(x: Any, roles: list[Labels], groups: int) -> _Labelled:
    shape = [
        n
        for size, role in zip(x.shape, roles)
        for n in ((groups, size // groups) if len(role) == 2 else (size,))
    ]
    return _Labelled(shapes.reshape(x, tuple(shape)), [label for role in roles for label in role])


def _patches(image: _Labelled, kernel: Shape, geometry: Geometry) -> _Labelled:
    x, per_axis = image.array, image.per_axis
    x = pad_and_dilate(
        x, zero_of(x), per_axis(geometry.padding, (0, 0)), per_axis(geometry.lhs_dilation, 1)
    )
    x = windows(
        x, per_axis(kernel, 1), per_axis(geometry.strides, 1), per_axis(geometry.rhs_dilation, 1)
    )
    taps: Labels = [("k", label[1]) for label in image.labels if isinstance(label, tuple)]
    shape = x.shape[: len(image.labels)] + tuple(kernel[tap[1]] for tap in taps)  # type: ignore[index]
    return _Labelled(shapes.reshape(x, shape), image.labels + taps)


def _matmul(
    a: _Labelled,
    b: _Labelled,
    rows: Labels,
    inner: Labels,
    columns: Labels,
    rows_last: bool,
    dtype: Any,
) -> _Labelled:
    """Contract `inner` within each group. With `rows_last`, the `rows` are contiguous."""
    groups = a.size("g")
    lead: list[Labels] = [["g"]] if groups > 1 else []
    first = len(lead)
    batch = (tuple(range(first)),) * 2
    right = b.grouped([*lead, inner, columns] if lead else [["g", *inner], columns])
    if rows_last:
        left = a.grouped([*lead, inner, rows] if lead else [["g", *inner], rows])
        operands, contracted, labels = (right, left), ((first,), (first,)), ["g", *columns, *rows]
    else:
        left = a.grouped([*lead, rows, inner] if lead else [["g", *rows], inner])
        operands, contracted, labels = (
            (left, right),
            ((first + 1,), (first,)),
            ["g", *rows, *columns],
        )
    product = dot_general(*operands, (contracted, batch), preferred_element_type=dtype)
    shape = tuple((b if label in columns else a).size(label) for label in labels)
    return _Labelled(shapes.reshape(product, shape), labels)


def _by_patches(image: _Labelled, patches: _Labelled, kernel: _Labelled, dtype: Any) -> _Labelled:
    """Copy the patches into a matrix whose innermost axis is the image's, and multiply."""
    positions = [label for label in image.labels if isinstance(label, tuple)]
    taps: Labels = [("k", i) for _, i in positions]
    innermost = next((a for a in image.labels[::-1] if a != "g" and image.size(a) > 1), "c")
    rows: Labels = [*positions, "n"] if innermost == "n" else ["n", *positions]
    inner = [*taps, "c"] if innermost == "c" else ["c", *taps]
    if isinstance(innermost, tuple):
        rows_last = patches.size(innermost) >= patches.size(("k", innermost[1]))
    else:
        rows_last = innermost == "n"
    return _matmul(patches, kernel, rows, inner, ["f"], rows_last, dtype)


def _by_products(patches: _Labelled, kernel: _Labelled, result: Labels, dtype: Any) -> _Labelled:
    """Multiply and sum, without a copy: for groups that are too narrow for a matrix product."""
    summed = [label for label in kernel.labels if label not in result]
    wide = np.dtype(np.float32) if dtypes.kind(dtype) == "f" and dtype.itemsize < 4 else dtype
    axes = [[label] for label in summed + result]
    a, b = (convert_element_type(x.grouped(axes), wide) for x in (patches, kernel))
    total = reduce_sum(ew.mul(a, b), tuple(range(len(summed))))
    return _Labelled(convert_element_type(total, dtype), result)


def _by_overlaps(image: _Labelled, kernel: _Labelled, geometry: Geometry, dtype: Any) -> _Labelled:
    """Let each input element add a scaled kernel to the result, skipping a dilation's zeros."""
    rank = len(geometry.strides)
    positions: Labels = [("x", i) for i in range(rank)]
    taps: Labels = [("k", i) for i in range(rank)]
    flipped = kernel._replace(
        array=shapes.rev(kernel.array, [kernel.labels.index(tap) for tap in taps])
    )
    terms = _matmul(image, flipped, ["n", *positions], ["c"], [*taps, "f"], False, dtype)
    labels = ["g", "n", *positions, "f"]
    y = terms.grouped([*([a] for a in labels), [], [], *([tap] for tap in taps), []])
    reach = [dilated_size(kernel.size(tap), d) - 1 for tap, d in zip(taps, geometry.rhs_dilation)]
    full = [
        dilated_size(image.size(x), d) + r
        for x, d, r in zip(positions, geometry.lhs_dilation, reach)
    ]
    shape = (*y.shape[:2], *full, kernel.size("f"))
    y = overlap_add(y, shape, (1, 1, *geometry.lhs_dilation, 1), (1, 1, *geometry.rhs_dilation, 1))
    margins = [(low - r, high - r) for (low, high), r in zip(geometry.padding, reach)]
    return _Labelled(
        pad_and_dilate(y, zero_of(y), [(0, 0), (0, 0), *margins, (0, 0)], [1] * y.ndim), labels
    )


def lower_convolution(
    lhs: Any,
    rhs: Any,
    geometry: Geometry,
    specs: Any,
    feature_groups: int,
    batch_groups: int,
    result: Any,
) -> Any:
    """The convolution whose abstract value is `result`."""
    if not (lhs.size and rhs.size and result.size):
        return filled(result.shape, zero_of(result))
    lhs_spec, rhs_spec, out_spec = specs
    groups = feature_groups * batch_groups
    lhs_roles: Any = (["g", "n"], ["c"]) if batch_groups > 1 else (["n"], ["g", "c"])
    image = _label(lhs, _roles(lhs_spec, lhs_roles[0], lhs_roles[1], "x"), groups)
    kernel = _label(rhs, _roles(rhs_spec, ["g", "f"], ["c"], "k"), groups)
    out_roles = _roles(out_spec, ["n"], ["g", "f"], "x")
    taps = tuple(rhs.shape[axis] for axis in rhs_spec[2:])
    inputs, outputs = (
        math.prod(x.shape[a] for a in spec[2:]) for x, spec in ((lhs, lhs_spec), (result, out_spec))
    )
    if kernel.size("f") == 1 or (groups > 1 and kernel.size("f") < 4):
        labels = [label for role in out_roles for label in role]
        value = _by_products(_patches(image, taps, geometry), kernel, labels, result.dtype)
    elif 2 * inputs <= outputs and math.prod(geometry.strides) == 1 < math.prod(
        geometry.lhs_dilation
    ):
        value = _by_overlaps(image, kernel, geometry, result.dtype)
    else:
        value = _by_patches(image, _patches(image, taps, geometry), kernel, result.dtype)
    return value.grouped(out_roles)


def extract_patches(lhs: Any, kernel: Shape, geometry: Geometry, specs: Any) -> Any:
    """Each window of `lhs`, flattened into the feature axis of a convolution's result."""
    lhs_spec, _, out_spec = specs
    patches = _patches(_label(lhs, _roles(lhs_spec, ["n"], ["c"], "x"), 1), kernel, geometry)
    features: Labels = ["c", *(("k", i) for i in range(len(kernel)))]
    return patches.grouped(_roles(out_spec, ["n"], features, "x"))
