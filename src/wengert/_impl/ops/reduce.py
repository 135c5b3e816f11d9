"""Reductions over whole axes, and running ones along an axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree import tree_flatten, tree_unflatten
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, ConcreteArray
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.primitive import Family, Primitive, Rule, builtin
from wengert._impl.core.sizes import assume_at_most
from wengert._impl.core.staging import stage
from wengert._impl.core.trace import compose
from wengert._impl.ops import elementwise as ops
from wengert._impl.ops.broadcasting import int_tuple
from wengert._impl.ops.families import (
    BITS,
    NUMBER,
    ORDERED,
    check_kind,
    check_positions,
    sum_of_partials,
)
from wengert._impl.ops.precision import check_reduction_order
from wengert._impl.ops.prefix import reduce_in_pairs, scan_by_doubling
from wengert._impl.ops.reshard import sharded_as, unsharded
from wengert._impl.ops.scalars import scalar, to_array, widen
from wengert._impl.ops.shape import (
    broadcast_in_dim,
    broadcasted_iota,
    canonicalize_axis,
    reshape,
    transpose,
)
from wengert._impl.transforms.batching import BatchAxis, batch_flat, place_batch
from wengert._impl.transforms.jvp import deflinear, jvp_flat

# Up to this many terms, adding one after another in float32 is accurate enough.
_SHORT_SUM = 64


def identity_of(name: str, dtype: Any) -> Any:
    """The number that leaves others unchanged under "sum", "prod", "max", "min", "and", ..."""
    kind = dtypes.kind(dtype)
    if name in ("sum", "or", "xor", "prod"):
        return int(name == "prod")
    if kind == "b":
        return name != "max"
    if kind in "iu":
        limits = dtypes.iinfo(dtype)
        if name == "and":
            return -1 if kind == "i" else int(limits.max)
        return int(limits.min if name == "max" else limits.max)
    bound = math.inf if name == "min" else -math.inf
    if kind == "c":
        return complex(bound, bound)
    if float(scalar(bound, dtype)) == bound:
        return bound
    return float(dtypes.finfo(dtype).max if name == "min" else dtypes.finfo(dtype).min)


def other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _reduced_shape(name: str, x: ShapedArray, axes: Shape) -> Shape:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"{name} needs distinct axes of the shape {x.shape}, got {axes}.")
    return tuple(x.shape[axis] for axis in other_axes(x.ndim, axes))


def _batch_reduction(primitive: Primitive) -> Rule:
    def rule(operands: Any, batch_axes: Any, *, axes: Shape, **params: Any) -> tuple[Any, int]:
        (x,), (batch,) = operands, batch_axes
        result = primitive.bind(x, axes=tuple(a + (a >= batch) for a in axes), **params)
        return result, batch - sum(a < batch for a in axes)

    return rule


def _reduction(name: str, kinds: str, numpy_rule: Rule, *partials: Rule) -> Primitive:
    def shape_rule(x: ShapedArray, *, axes: Shape) -> ShapedArray:
        check_kind(f"reduce_{name}", x, kinds)
        weak = x.weak_type and kinds != BITS
        return shaped(_reduced_shape(f"reduce_{name}", x, axes), x.dtype, weak)

    primitive = builtin(
        f"reduce_{name}", shape_rule, numpy_rule=numpy_rule, family=Family.REDUCTION
    )
    primitive.combiner = {"sum": "add", "prod": "mul"}.get(name, name)
    primitive.batch = _batch_reduction(primitive)
    primitive.jvp = sum_of_partials(primitive, partials)
    return primitive


def _accumulator(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def _sum_numpy(x: np.ndarray, *, axes: Shape) -> np.ndarray:
    x = widen(x)
    # NumPy sums pairwise only along the last axes. Along others, errors grow with the length.
    if not axes or axes[0] == x.ndim - len(axes):
        return np.add.reduce(x, axes, x.dtype)
    is_short = math.prod([x.shape[axis] for axis in axes]) <= _SHORT_SUM
    return np.add.reduce(x, axes, x.dtype if is_short else _accumulator(x.dtype))


def _prod_numpy(x: np.ndarray, *, axes: Shape) -> np.ndarray:
    x = widen(x)
    is_short = math.prod([x.shape[axis] for axis in axes]) <= _SHORT_SUM
    return np.multiply.reduce(x, axes, x.dtype if is_short else _accumulator(x.dtype))


def _with_ufunc(name: str, ufunc: np.ufunc) -> Rule:
    def rule(x: np.ndarray, *, axes: Shape) -> np.ndarray:
        wide = widen(x)
        if x.size:
            return ufunc.reduce(wide, axes, wide.dtype)
        return ufunc.reduce(wide, axes, wide.dtype, initial=identity_of(name, x.dtype))

    return rule


def restore_axes(reduced: Any, shape: Shape, axes: Shape) -> Any:
    """The result of a reduction, with axes of size 1 where those of `shape` were reduced."""
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(shape)])


def _extremum_tangent(t: Any, r: Any, x: Any, *, axes: Shape) -> Any:
    hits = ops.convert(ops.eq(x, restore_axes(r, x.shape, axes)), x.dtype, x.weak_type)
    return ops.div(reduce_sum(ops.mul(t, hits), axes), reduce_sum(hits, axes))


def _as_rows(x: Any, axes: Shape) -> Any:
    """`x` as a matrix, whose first axis merges `axes` and whose second merges the others."""
    others = other_axes(x.ndim, axes)
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (axes, others)]
    return reshape(transpose(x, (*axes, *others)), sizes)


def _prod_tangent(t: Any, r: Any, x: Any, *, axes: Shape) -> Any:
    """Differentiates a tree of products, which needs no division and so is right at zeros."""

    def product(x: Any) -> list[Any]:
        return reduce_in_pairs(lambda a, b: [ops.mul(*a, *b)], [_as_rows(x, axes)])

    return reshape(jvp_flat(product, [x], [t])[1][0], r.shape) if x.size else None


def _sum_transpose(cotangent: Any, x: Any, *, axes: Shape) -> list[Any]:
    return [broadcast_in_dim(cotangent, x.aval.shape, other_axes(x.aval.ndim, axes))]


reduce_sum_p = _reduction("sum", NUMBER, _sum_numpy)
deflinear(reduce_sum_p, _sum_transpose)
reduce_prod_p = _reduction("prod", NUMBER, _prod_numpy, _prod_tangent)
reduce_max_p = _reduction("max", ORDERED, _with_ufunc("max", np.maximum), _extremum_tangent)
reduce_min_p = _reduction("min", ORDERED, _with_ufunc("min", np.minimum), _extremum_tangent)
reduce_and_p = _reduction("and", BITS, _with_ufunc("and", np.bitwise_and))
reduce_or_p = _reduction("or", BITS, _with_ufunc("or", np.bitwise_or))
reduce_xor_p = _reduction("xor", BITS, _with_ufunc("xor", np.bitwise_xor))


def _reduce(primitive: Primitive, operand: Any, axes: Iterable[int]) -> Any:
    axes = tuple(sorted(int_tuple(axes)))
    return primitive.bind(operand, axes=axes) if axes else to_array(operand)


def reduce_sum(
    operand: Any,
    axes: Iterable[int],
    *,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> Array:
    """The sum over `axes`, in the operand's dtype."""
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, reduce_sum, operand, axes)
    return _reduce(reduce_sum_p, operand, axes)


def reduce_prod(operand: Any, axes: Iterable[int]) -> Array:
    """The product over `axes`, in the operand's dtype."""
    return _reduce(reduce_prod_p, operand, axes)


def reduce_max(
    operand: Any,
    axes: Iterable[int],
    *,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> Array:
    """The maximum over `axes`. Ties share the derivative equally."""
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, reduce_max, operand, axes)
    return _reduce(reduce_max_p, operand, axes)


def reduce_min(operand: Any, axes: Iterable[int], *, out_sharding: Any = None) -> Array:
    """The minimum over `axes`. Ties share the derivative equally."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, reduce_min, operand, axes)
    return _reduce(reduce_min_p, operand, axes)


def reduce_and(operand: Any, axes: Iterable[int]) -> Array:
    """The bitwise and over `axes`."""
    return _reduce(reduce_and_p, operand, axes)


def reduce_or(operand: Any, axes: Iterable[int]) -> Array:
    """The bitwise or over `axes`."""
    return _reduce(reduce_or_p, operand, axes)


def reduce_xor(operand: Any, axes: Iterable[int]) -> Array:
    """The bitwise exclusive or over `axes`."""
    return _reduce(reduce_xor_p, operand, axes)


_MONOIDS = {
    ops.add_p: reduce_sum_p,
    ops.mul_p: reduce_prod_p,
    ops.max_p: reduce_max_p,
    ops.min_p: reduce_min_p,
    ops.and_p: reduce_and_p,
    ops.or_p: reduce_or_p,
    ops.xor_p: reduce_xor_p,
}


def _known_reduction(step: Jaxpr) -> Primitive | None:
    """The primitive that reduces with `step`, if that only applies one operation to its inputs."""
    if len(step.eqns) != 1 or len(step.invars) != 2:
        return None
    (eqn,) = step.eqns
    is_plain = set(eqn.invars) == set(step.invars) and list(eqn.outvars) == list(step.outvars)
    return _MONOIDS.get(eqn.primitive) if is_plain else None


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Iterable[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce a pytree of arrays over `dimensions` with an associative function of scalars.

    The initial values are used once, before the first elements.
    """
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding, reduce, operands, init_values, computation, dimensions
        )
    (leaves, treedef), (starts, start_treedef) = tree_flatten(operands), tree_flatten(init_values)
    if treedef != start_treedef or not leaves:
        message = f"reduce needs operands and init_values of one structure, got {treedef}"
        raise ValueError(at_user_line(f"{message} and {start_treedef}."))
    arrays, axes = list(map(to_array, leaves)), tuple(sorted(int_tuple(dimensions)))
    starts = [
        start if isinstance(start, Array) and not start.weak_type else ops.convert_like(start, x)
        for start, x in zip(starts, arrays)
    ]
    if len({x.shape for x in arrays}) > 1 or any(start.ndim for start in starts):
        message = "reduce needs operands of one shape and scalar init_values, got shapes "
        raise ValueError(at_user_line(message + str([x.shape for x in arrays + starts])))
    shape, count = _reduced_shape("reduce", arrays[0].aval, axes), len(arrays)

    def flat(*args: Any) -> list[Any]:
        sides = tree_unflatten(treedef, args[:count]), tree_unflatten(treedef, args[count:])
        return tree_flatten(computation(*sides))[0]

    elements = [x.aval.with_shape(()) for x in arrays]
    step, consts = stage(flat, elements * 2, "the computation of `reduce`")
    for name, avals in (("init_values", [x.aval for x in starts]), ("results", step.out_avals)):
        if len(avals) != count or not all(map(ShapedArray.matches, avals, elements)):
            message = f"The {name} of reduce must have the types {elements}, got {avals}."
            raise TypeError(at_user_line(message))

    def combine(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
        size, flattened = left[0].size, [reshape(unsharded(x), (x.size,)) for x in (*left, *right)]
        positions = [None] * len(consts) + [0] * len(flattened)
        results = batch_flat(step, BatchAxis(None, size), [*consts, *flattened], positions)
        return [reshape(place_batch(x, axis, size), left[0].shape) for x, axis in zip(*results)]

    initial = lambda: [broadcast_in_dim(start, shape, ()) for start in starts]
    if not arrays[0].size:
        return tree_unflatten(treedef, initial())
    if primitive := _known_reduction(step):
        identity = identity_of(primitive.name.removeprefix("reduce_"), arrays[0].dtype)
        if type(starts[0]) is ConcreteArray and starts[0].item() == identity:
            return tree_unflatten(treedef, [_reduce(primitive, arrays[0], axes)])

    def compute() -> list[Any]:
        if primitive:
            totals = [_reduce(primitive, arrays[0], axes)]
        else:
            rows = [_as_rows(unsharded(x), axes) for x in arrays]
            totals = [reshape(x, shape) for x in reduce_in_pairs(combine, rows)]
        model, kept = arrays[0].aval, other_axes(arrays[0].ndim, axes)
        return [sharded_as(x, model, kept) for x in combine(initial(), totals)]

    if consts:
        return tree_unflatten(treedef, compute())
    results = compose("reduce", compute, *arrays, *starts, computation=step, dimensions=axes)
    return tree_unflatten(treedef, results)


def _position_of(name: str, extremum: Callable[..., Any]) -> Primitive:
    def shape_rule(x: ShapedArray, *, axes: Shape, index_dtype: Any) -> ShapedArray:
        check_kind(name, x, ORDERED)
        shape = _reduced_shape(name, x, axes)
        if dtypes.kind(index_dtype) not in "iu":
            raise TypeError(f"{name}'s index_dtype must be an integer type, got {index_dtype}.")
        if not x.shape[axes[0]]:
            raise ValueError(f"{name} needs a non-empty axis, got axis {axes[0]} of {x.shape}.")
        check_positions(x.shape[axes[0]] - 1, index_dtype)
        return shaped(shape, index_dtype)

    def decomposition(x: Any, *, axes: Shape, index_dtype: Any) -> Any:
        hits = ops.eq(x, restore_axes(extremum(x, axes), x.shape, axes))
        if x.aval.kind in "fc":
            hits = ops.bitwise_or(hits, ops.ne(x, x))
        size = x.shape[axes[0]]
        counter = np.dtype(np.int32) if assume_at_most(size, 2**31 - 1) else index_dtype
        indices = broadcasted_iota(counter, x.shape, axes[0])
        first = reduce_min(ops.select(hits, indices, scalar(size - 1, counter)), axes)
        return ops.convert(first, index_dtype)

    def numpy_rule(x: np.ndarray, *, axes: Shape, index_dtype: Any) -> np.ndarray:
        return getattr(widen(x), name)(axes[0]).astype(index_dtype)

    primitive = builtin(name, shape_rule, numpy_rule=numpy_rule, decomposition=decomposition)
    primitive.family = Family.REDUCTION
    primitive.batch, primitive.jvp = _batch_reduction(primitive), sum_of_partials(primitive, [])
    return primitive


argmax_p = _position_of("argmax", reduce_max)
argmin_p = _position_of("argmin", reduce_min)


def argmax(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The index of the first maximum along an axis, or of the first NaN."""
    dtype = dtypes.canonicalize_dtype(index_dtype)
    return argmax_p.bind(operand, axes=(operator.index(axis),), index_dtype=dtype)


def argmin(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The index of the first minimum along an axis, or of the first NaN."""
    dtype = dtypes.canonicalize_dtype(index_dtype)
    return argmin_p.bind(operand, axes=(operator.index(axis),), index_dtype=dtype)


def cumulative(name: str, kinds: str, ufunc: np.ufunc, combine: Callable[..., Any]) -> Primitive:
    """A running reduction. Its derivative is that of a parallel scan with `combine`."""

    def shape_rule(x: ShapedArray, *, axis: int, reverse: bool) -> ShapedArray:
        check_kind(name, x, kinds)
        return x

    def numpy_rule(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
        x = widen(np.flip(x, axis) if reverse else x)
        result = ufunc.accumulate(x, axis, _accumulator(x.dtype))
        return np.flip(result, axis) if reverse else result

    def jvp(primals: Any, tangents: Any, *, axis: int, reverse: bool) -> tuple[Any, Any]:
        def scan(x: Any) -> list[Any]:
            return scan_by_doubling(lambda a, b: [combine(*a, *b)], [x], axis, reverse)

        (result,), (tangent,) = jvp_flat(scan, primals, tangents)
        return result, tangent

    def batch(operands: Any, axes: Any, *, axis: int, reverse: bool) -> tuple[Any, int]:
        return primitive.bind(*operands, axis=axis + (axis >= axes[0]), reverse=reverse), axes[0]

    primitive = builtin(name, shape_rule, numpy_rule=numpy_rule, jvp=jvp, batch=batch)
    primitive.family = Family.SWEEP
    return primitive


cumsum_p = cumulative("cumsum", NUMBER, np.add, ops.add)
deflinear(cumsum_p, lambda cotangent, x, *, axis, reverse: [cumsum(cotangent, axis, not reverse)])
cumprod_p = cumulative("cumprod", NUMBER, np.multiply, ops.mul)
cummax_p = cumulative("cummax", ORDERED, np.maximum, ops.max)
cummin_p = cumulative("cummin", ORDERED, np.minimum, ops.min)
cumsum_p.combiner, cumprod_p.combiner = "add", "mul"
cummax_p.combiner, cummin_p.combiner = "max", "min"


def accumulate(primitive: Primitive, operand: Any, axis: int, reverse: bool) -> Any:
    x = to_array(operand)
    return primitive.bind(x, axis=canonicalize_axis(axis, x.ndim), reverse=bool(reverse))


def cumsum(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along an axis, from its end if `reverse`."""
    return accumulate(cumsum_p, operand, axis, reverse)


def cumprod(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along an axis, from its end if `reverse`."""
    return accumulate(cumprod_p, operand, axis, reverse)


def cummax(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along an axis, from its end if `reverse`."""
    return accumulate(cummax_p, operand, axis, reverse)


def cummin(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along an axis, from its end if `reverse`."""
    return accumulate(cummin_p, operand, axis, reverse)


hooks.reduce_sum = reduce_sum
