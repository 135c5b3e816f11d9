"""Contractions of operands that are quantised in blocks, or keep one element of each group."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.api.inspection import eval_shape
from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree_nodes import register_dataclass
from wengert._impl.core.array import Array
from wengert._impl.ops.convert import convert
from wengert._impl.ops.dot import DotDimensionNumbers, dot_general


@dataclasses.dataclass(frozen=True)
class BlockScaling:
    """An operand stands for `(operand - zero_point) * scale_factor`, with one of each per block.

    Blocks divide the contracting axes, and the last three fields have an entry for each of those.
    `block_sizes` defaults to what the shapes imply. With `block_steps` and `block_stride`, a block
    is made of runs of `step` elements, whose starts are `stride` apart.
    """

    scale_factor: Any
    zero_point: Any = None
    block_stride: Sequence[int] | None = None
    block_steps: Sequence[int] | None = None
    block_sizes: Sequence[int] | None = None


@dataclasses.dataclass(frozen=True)
class StructuredSparsity:
    """An operand stores `n` = 1 of each `m` elements along `dimension`, and the others are zero.

    `indices` says which. The elements of a group are `stride` apart.
    """

    indices: Any
    n: int
    m: int
    stride: int = 1
    dimension: int = 0


register_dataclass(
    BlockScaling, ["scale_factor", "zero_point"], ["block_stride", "block_steps", "block_sizes"]
)
register_dataclass(StructuredSparsity, ["indices"], ["n", "m", "stride", "dimension"])


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise TypeError(at_user_line(f"dot_general_ext: {message}."))


def _blocks(length: int, count: int, size: int | None, step: Any, stride: Any) -> np.ndarray:
    """The block of each of `length` elements, which have `count` scales."""
    if size is None:
        _require(count and length % count == 0, f"{count} scales don't divide {length} elements")
        size = length // count
    _require(size * count >= length, f"{count} blocks of {size} don't cover {length} elements")
    if step is None:
        return np.arange(length) // size
    period = size // step * stride
    fits = size % step == 0 and stride % step == 0 and length % period == 0
    _require(fits, f"blocks of {size}, of step {step} and stride {stride}, don't tile {length}")
    position = np.arange(length)
    return position // period * (stride // step) + position % stride // step


def _dequantised(x: Any, scaling: BlockScaling, contracting: Sequence[int]) -> Any:
    scale = convert(scaling.scale_factor, x.dtype)
    zero = None if scaling.zero_point is None else convert(scaling.zero_point, x.dtype)
    kept = [axis for axis in range(x.ndim) if axis not in contracting]
    fits = scale.ndim == x.ndim and all(scale.shape[axis] == x.shape[axis] for axis in kept)
    _require(fits, f"scales of shape {scale.shape} don't fit an operand of shape {x.shape}")
    _require(zero is None or zero.shape == scale.shape, "zero points need the scales' shape")
    options = scaling.block_sizes, scaling.block_steps, scaling.block_stride
    _require((options[1] is None) == (options[2] is None), "block_steps goes with block_stride")
    for option in options:
        fits = option is None or (len(option) == len(contracting) and min(option, default=1) > 0)
        _require(fits, f"{option} is not one positive size for each contracting axis")
    for i, axis in enumerate(contracting):
        sizes = [None if option is None else option[i] for option in options]
        blocks = _blocks(x.shape[axis], scale.shape[axis], *sizes)
        scale = jnp.take(scale, blocks, axis, mode="clip")
        zero = None if zero is None else jnp.take(zero, blocks, axis, mode="clip")
    return (x if zero is None else x - zero) * scale


def _dense(x: Any, sparsity: StructuredSparsity, contracting: Sequence[int]) -> Any:
    axis, stride, indices = sparsity.dimension, sparsity.stride, jnp.asarray(sparsity.indices)
    _require(sparsity.n == 1 < sparsity.m, f"sparsity must be 1:m, got {sparsity.n}:{sparsity.m}")
    _require(axis in contracting, f"the sparse axis {axis} must be contracted")
    _require(indices.shape == x.shape and indices.aval.kind in "iu", "one index for each element")
    _require(
        stride > 0 and x.shape[axis] % stride == 0, f"the stride {stride} must divide the axis"
    )
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    grouped = (*before, x.shape[axis] // stride, 1, stride, *after)
    slots = jnp.arange(sparsity.m).reshape(-1, *[1] * (len(after) + 1))
    dense = jnp.where(indices.astype(int).reshape(grouped) == slots, x.reshape(grouped), 0)
    return dense.reshape(*before, x.shape[axis] * sparsity.m, *after)


def dot_general_ext(
    lhs: Any,
    rhs: Any,
    dimension_numbers: DotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
    lhs_block_scaling: BlockScaling | None = None,
    rhs_block_scaling: BlockScaling | None = None,
    lhs_sparsity: StructuredSparsity | None = None,
    rhs_sparsity: StructuredSparsity | None = None,
) -> Array:
    """`dot_general` of operands that are first dequantised, and then made dense.

    The dtype of the result depends only on `lhs`, `rhs` and `preferred_element_type`.
    """
    scalings, sparsities = (lhs_block_scaling, rhs_block_scaling), (lhs_sparsity, rhs_sparsity)
    if all(x is None for x in scalings + sparsities):
        message = "dot_general_ext needs a block scaling or a sparsity. Use `dot_general`."
        raise ValueError(at_user_line(message))
    operands = [jnp.asarray(lhs), jnp.asarray(rhs)]
    outer = ((), ()), ((), ())
    dtype = eval_shape(
        lambda x, y: dot_general(x, y, outer, None, preferred_element_type), *operands
    ).dtype
    is_scaled = any(x is not None for x in scalings)
    working = dtypes.to_inexact(dtype) if dtype.itemsize >= 4 else np.dtype(np.float32)
    for i, (scaling, sparsity) in enumerate(zip(scalings, sparsities)):
        contracting = dimension_numbers[0][i]
        x = convert(operands[i], working) if is_scaled else operands[i]
        x = x if scaling is None else _dequantised(x, scaling, contracting)
        operands[i] = x if sparsity is None else _dense(x, sparsity, contracting)
    lhs, rhs = operands
    return dot_general(lhs, rhs, dimension_numbers, precision, dtype, out_sharding=out_sharding)
