"""A convolution as windows and a contraction. The compiler reads windows where they are.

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
from wengert._impl.core.sizes import is_static, typical
from wengert._impl.ops import elementwise as ew, shape as shapes
from wengert._impl.ops.convert import convert_element_type
from wengert._impl.ops.dot import dot_general
from wengert._impl.ops.index import filled, permute, zero_of
from wengert._impl.ops.reduce import reduce_sum
from wengert._impl.ops.slicing import pad
from wengert._impl.ops.window import (
    dilated_size,
    overlap_add,
    pad_and_dilate,
    padded_shape,
    window_counts,
    windows,
)

Labels = list[Hashable]
_NARROW_GROUP = 4  # features, up to which vectors run across the groups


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

    def arranged(self, labels: Labels) -> _Labelled:
        return _Labelled(self.grouped([[label] for label in labels]), labels)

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


def _padded(x: Any, spec: Shape, padding: Any, dilation: Shape) -> Any:
    settings = dict(zip(spec[2:], zip(padding, dilation)))
    margins, gaps = zip(*(settings.get(axis, ((0, 0), 1)) for axis in range(x.ndim)))
    return pad_and_dilate(x, zero_of(x), margins, gaps)


def _patches(image: _Labelled, kernel: Shape, geometry: Geometry) -> _Labelled:
    """The windows of an image that is padded already."""
    x, per_axis = image.array, image.per_axis
    x = windows(
        x, per_axis(kernel, 1), per_axis(geometry.strides, 1), per_axis(geometry.rhs_dilation, 1)
    )
    taps: Labels = [("k", label[1]) for label in image.labels if isinstance(label, tuple)]
    shape = x.shape[: len(image.labels)] + tuple(kernel[tap[1]] for tap in taps)  # type: ignore[index]
    return _Labelled(shapes.reshape(x, shape), image.labels + taps)


def _contracted(a: _Labelled, b: _Labelled, inner: Labels, dtype: Any) -> _Labelled:
    """The product within each group, summed over `inner`."""
    summed = list(map(a.labels.index, inner)), list(map(b.labels.index, inner))
    batch = [a.labels.index("g")], [b.labels.index("g")]
    free = [label for x in (a, b) for label in x.labels if label not in ("g", *inner)]
    product = dot_general(a.array, b.array, (summed, batch), preferred_element_type=dtype)
    return _Labelled(product, ["g", *free])


def _by_patches(
    image: _Labelled, patches: _Labelled, kernel: _Labelled, result: Labels, dtype: Any
) -> _Labelled:
    """The sum follows the image's memory, and the factors are in the order of the result's."""
    inner: Labels = [("k", a[1]) if isinstance(a, tuple) else a for a in image.labels]
    inner = [label for label in inner if label not in ("g", "n")]
    long_axes = [a for a in result if a != "g" and typical(patches.size(a) * kernel.size(a)) > 1]
    factors = (patches, kernel) if long_axes[-1:] == ["f"] else (kernel, patches)
    return _contracted(*factors, inner, dtype)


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
    flipped = kernel.arranged(["g", "c", *taps, "f"])
    flipped = flipped._replace(array=shapes.rev(flipped.array, range(2, 2 + rank)))
    terms = _contracted(image, flipped, ["c"], dtype)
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


def _by_phases(image: _Labelled, kernel: _Labelled, geometry: Geometry, dtype: Any) -> _Labelled:
    """Skip a dilation's zeros: results that are `gap` apart meet the same few taps.

    Along each axis, the first such phases may have one tap more than the others. Those with equally
    many are features of one convolution.
    """
    rank, gaps = len(geometry.strides), geometry.lhs_dilation
    positions, taps, phases = (Labels((name, i) for i in range(rank)) for name in "xkp")
    kernel = kernel.arranged(["g", *taps, "c", "f"])
    lengths, sizes = kernel.array.shape[1 : 1 + rank], list(map(image.size, positions))
    counts = [n + (length - 1) // gap for n, length, gap in zip(sizes, lengths, gaps)]
    labels: Labels = ["g", "n", *(a for pair in zip(positions, phases) for a in pair), "f"]

    def part(weights: Any, done: int) -> Any:
        """The first `done` axes of taps are cut into taps and phases."""
        if done == rank:
            names: Labels = ["g", *(a for pair in zip(taps, phases) for a in pair), "c", "f"]
            own = _Labelled(weights, names).arranged(["g", *taps, "c", *phases, "f"])
            reach = own.array.shape[1 : 1 + rank]
            if not own.array.size:
                extents = dict(zip(positions, counts)) | {"n": image.size("n")}
                shape = tuple(extents.get(a, own.size(a)) for a in labels)
                return filled(shape, convert_element_type(zero_of(weights), dtype))
            padding = tuple((r - 1, count - n) for r, count, n in zip(reach, counts, sizes))
            ones, spec = (1,) * rank, (0, 0, *map(image.labels.index, positions))
            padded = image._replace(array=_padded(image.array, spec, padding, ones))
            patches = _patches(padded, reach, Geometry(ones, padding, ones, ones))
            return _contracted(patches, own, [*taps, "c"], dtype).arranged(labels).array
        axis, gap = 1 + 2 * done, gaps[done]
        few, longer = divmod(lengths[done], gap)
        spare = [(0, -lengths[done] % gap * (i == axis), 0) for i in range(weights.ndim)]
        shape = (*weights.shape[:axis], few + (longer > 0), gap, *weights.shape[axis + 1 :])
        table = shapes.reshape(pad(shapes.rev(weights, [axis]), zero_of(weights), spare), shape)
        pieces = []
        for count, first, last in [(few + 1, 0, longer), (few, longer, gap)][not longer :]:
            chosen = shapes.slice_in_dim(table, first, last, axis=axis + 1)
            chosen = shapes.slice_in_dim(chosen, 0, count, axis=axis)
            pieces.append(part(shapes.rev(chosen, [axis]), done + 1))
        return shapes.concatenate(pieces, axis + 2)

    groups: list[Labels] = [["g"], ["n"], *map(list, zip(positions, phases)), ["f"]]
    y = _Labelled(part(kernel.array, 0), labels).grouped(groups)
    starts = [low - (length - 1) for (low, _), length in zip(geometry.padding, lengths)]
    ends = zip(starts, geometry.output_sizes(sizes, lengths), y.shape[2:])
    margins = [(0, 0), (0, 0), *((low, size - low - has) for low, size, has in ends), (0, 0)]
    y = pad_and_dilate(y, zero_of(y), margins, [1] * y.ndim)
    return _Labelled(y, ["g", "n", *positions, "f"])


def _has_few_terms(kernel: _Labelled) -> bool:
    """Whether its features can't fill a vector, and all its taps' terms take little memory."""
    terms = kernel.array.size // (kernel.size("g") * kernel.size("c"))
    return not is_static(terms) or kernel.size("f") < 16 and terms <= 4 * kernel.size("c")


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
    lhs_roles = _roles(lhs_spec, lhs_roles[0], lhs_roles[1], "x")
    image = _label(lhs, lhs_roles, groups)
    kernel = _label(rhs, _roles(rhs_spec, ["g", "f"], ["c"], "k"), groups)
    out_roles = _roles(out_spec, ["n"], ["g", "f"], "x")
    taps = tuple(rhs.shape[axis] for axis in rhs_spec[2:])
    inputs, outputs = (
        math.prod(x.shape[a] for a in spec[2:]) for x, spec in ((lhs, lhs_spec), (result, out_spec))
    )
    labels, features = [label for role in out_roles for label in role], kernel.size("f")
    skips_zeros = 2 * inputs <= outputs and max(geometry.strides, default=1) == 1

    def patches() -> _Labelled:
        padded = _padded(lhs, lhs_spec, geometry.padding, geometry.lhs_dilation)
        return _patches(_label(padded, lhs_roles, groups), taps, geometry)

    if features == 1 or (groups > 1 and features <= _NARROW_GROUP):
        value = _by_products(patches(), kernel, labels, result.dtype)
    elif not (skips_zeros and max(geometry.lhs_dilation, default=1) > 1):
        value = _by_patches(image, patches(), kernel, labels, result.dtype)
    elif max(geometry.rhs_dilation) > 1 or _has_few_terms(kernel):
        value = _by_overlaps(image, kernel, geometry, result.dtype)
    else:
        value = _by_phases(image, kernel, geometry, result.dtype)
    return value.grouped(out_roles)


def extract_patches(lhs: Any, kernel: Shape, geometry: Geometry, specs: Any) -> Any:
    """Each window of `lhs`, flattened into the feature axis of a convolution's result."""
    lhs_spec, _, out_spec = specs
    lhs = _padded(lhs, lhs_spec, geometry.padding, geometry.lhs_dilation)
    patches = _patches(_label(lhs, _roles(lhs_spec, ["n"], ["c"], "x"), 1), kernel, geometry)
    features: Labels = ["c", *(("k", i) for i in range(len(kernel)))]
    return patches.grouped(_roles(out_spec, ["n"], features, "x"))
