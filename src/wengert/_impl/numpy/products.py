"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.numpy.arithmetic import multiply
from wengert._impl.numpy.axes import canonical_axes, canonical_axis, is_sequence, static_int
from wengert._impl.numpy.floating import conjugate
from wengert._impl.numpy.joining import stack, unstack
from wengert._impl.numpy.promotion import (
    NDArray,
    broadcast_shape,
    check_arraylike,
    check_rank_promotion,
    common_type,
    convert,
    promote_dtypes,
    refuse_out,
)
from wengert._impl.numpy.shapes import moveaxis, permuted, ravel, with_shape
from wengert._impl.ops.dot import dot_general, dot_general_p
from wengert._impl.ops.precision import check_reduction_order

Labels = Sequence[Hashable]
_NO_BATCH = ((), ())


def _operands(name: str, a: Any, b: Any) -> list[NDArray]:
    if isinstance(a, Array) and isinstance(b, Array) and a.aval.dtype is b.aval.dtype:
        return [a, b]
    check_arraylike(name, a, b)
    return promote_dtypes(a, b)


def _factors(name: str, a: Any, b: Any) -> list[NDArray]:
    """Operands for `_dot`. As in JAX's jaxprs, the product itself promotes strong dtypes."""
    if isinstance(a, Array) and isinstance(b, Array) and not (a.aval.weak_type or b.aval.weak_type):
        return [a, b]
    return _operands(name, a, b)


def _dot(a: Any, b: Any, dimensions: Any, precision: Any, result_dtype: Any) -> NDArray:
    if precision is None and result_dtype is None and a.aval.dtype is b.aval.dtype:
        return dot_general_p.bind(a, b, dimension_numbers=dimensions, preferred_element_type=None)
    if result_dtype is not None and a.dtype != b.dtype:
        a, b = promote_dtypes(a, b)
    elif result_dtype is None and not (a.weak_type and b.weak_type):
        result_dtype = common_type((a, b))[0]
    result = dot_general(a, b, dimensions, precision, result_dtype)
    return result if result_dtype is None else convert(result, result.dtype)


def contract(
    a: Any,
    a_labels: Labels,
    b: Any,
    b_labels: Labels,
    result_labels: Labels,
    product: Callable[[Any, Any, Any], Any],
) -> NDArray:
    """Multiply arrays with labelled axes, summing over the shared labels that the result lacks.

    `product(a, b, dimension_numbers)` is a `dot_general`.
    """
    a_free = [label for label in a_labels if label not in b_labels]
    b_free = [label for label in b_labels if label not in a_labels]
    batch = [label for label in result_labels if label in a_labels and label in b_labels]
    summed = [label for label in a_labels if label in b_labels and label not in batch]
    if a_free and b_free and batch + b_free + a_free == list(result_labels):
        return contract(b, b_labels, a, a_labels, result_labels, product)
    dimensions = tuple(
        (tuple(map(a_labels.index, group)), tuple(map(b_labels.index, group)))
        for group in (summed, batch)
    )
    produced = batch + a_free + b_free
    return permuted(product(a, b, dimensions), [produced.index(label) for label in result_labels])


def _batched_matmul(a: Any, b: Any, precision: Any, result_dtype: Any) -> NDArray:
    """A batch axis along which one operand broadcasts is a free axis of the other."""
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])

    def labelled(x: Any, core: list[str]) -> tuple[NDArray, list[Hashable]]:
        leading = enumerate(x.shape[:-2], len(batch) - len(x.shape[:-2]))
        kept = [axis for axis, size in leading if size == batch[axis]]
        return with_shape(x, (*(batch[axis] for axis in kept), *x.shape[-2:])), [*kept, *core]

    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    return contract(
        *labelled(a, [*rows, "sum"]),
        *labelled(b, ["sum", *columns]),
        [*range(len(batch)), *rows, *columns],
        lambda x, y, dimensions: _dot(x, y, dimensions, precision, result_dtype),
    )


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> NDArray:
    """The matrix product over the last two axes, broadcast over the others."""
    if reduction_order is not None:
        check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            matmul,
            a,
            b,
            precision=precision,
            preferred_element_type=preferred_element_type,
        )
    a, b = _factors("matmul", a, b)
    a_rank, b_rank = a.aval.ndim, b.aval.ndim
    if not (a_rank and b_rank):
        raise ValueError(
            at_user_line(f"matmul needs at least one axis, got shapes {a.shape} and {b.shape}.")
        )
    if b_rank <= 2:
        return _dot(a, b, (((a_rank - 1,), (0,)), _NO_BATCH), precision, preferred_element_type)
    return _batched_matmul(a, b, precision, preferred_element_type)


def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
    reduction_order: str | None = None,
) -> NDArray:
    """Sum products over the last axis of `a` and the last but one of `b`; scalars multiply."""
    check_reduction_order(reduction_order)
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            dot,
            a,
            b,
            precision=precision,
            preferred_element_type=preferred_element_type,
        )
    a, b = _factors("dot", a, b)
    summed = ((a.ndim - 1,), (max(b.ndim - 2, 0),)) if a.ndim and b.ndim else ((), ())
    return _dot(a, b, (summed, _NO_BATCH), precision, preferred_element_type)


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
) -> NDArray:
    """Sum products over pairs of axes: those listed, or the last `axes` of `a` and first of `b`."""
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            tensordot,
            a,
            b,
            axes,
            precision=precision,
            preferred_element_type=preferred_element_type,
        )
    a, b = _factors("tensordot", a, b)
    if not is_sequence(axes):
        count = static_int(axes, "the number of axes of tensordot")
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise TypeError(f"tensordot can't sum over {count} axes of {a.shape} and {b.shape}.")
        axes = (range(a.ndim - count, a.ndim), range(count))
    if len(axes) != 2:
        raise TypeError(f"tensordot's axes must be an int or a pair, got {axes}.")
    summed = canonical_axes(axes[0], a.ndim), canonical_axes(axes[1], b.ndim)
    if len(summed[0]) != len(summed[1]):
        raise TypeError(f"tensordot requires axes lists of equal length, got {axes}.")
    return _dot(a, b, (summed, _NO_BATCH), precision, preferred_element_type)


def inner(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> NDArray:
    """Sum products over the last axes of both arrays, without conjugation."""
    a, b = _operands("inner", a, b)
    summed = ((a.ndim - 1,), (b.ndim - 1,)) if a.ndim and b.ndim else ((), ())
    return _dot(a, b, (summed, _NO_BATCH), precision, preferred_element_type)


def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> NDArray:
    """The inner product of the flattened arrays, with `a` conjugated."""
    a, b = _operands("vdot", a, b)
    dimensions = (((0,), (0,)), _NO_BATCH)
    return _dot(conjugate(ravel(a)), ravel(b), dimensions, precision, preferred_element_type)


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> NDArray:
    """Inner products along an axis, with `x1` conjugated, broadcast over the other axes."""
    x1, x2 = (moveaxis(x, axis, -1) for x in _operands("vecdot", x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot needs axes of one length, got {x1.shape[-1]} and {x2.shape[-1]}.")
    check_rank_promotion("vecdot", [x1.shape[:-1], x2.shape[:-1]])
    rows = with_shape(conjugate(x1), (*x1.shape[:-1], 1, x1.shape[-1]))
    result = _batched_matmul(
        rows, with_shape(x2, (*x2.shape, 1)), precision, preferred_element_type
    )
    return with_shape(result, result.shape[:-2])


def _check_matrix_and_vector(name: str, matrix: Any, axis: int, vector: Any) -> None:
    if matrix.ndim < 2 or vector.ndim < 1 or matrix.shape[axis] != vector.shape[-1]:
        raise ValueError(
            f"{name} can't multiply matrices {matrix.shape} and vectors {vector.shape}."
        )


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """Matrices times vectors, broadcast over the leading axes."""
    x1, x2 = _operands("matvec", x1, x2)
    _check_matrix_and_vector("matvec", x1, -1, x2)
    return matmul(x1, x2[..., None])[..., 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    """Conjugated vectors times matrices, broadcast over the leading axes."""
    x1, x2 = _operands("vecmat", x1, x2)
    _check_matrix_and_vector("vecmat", x2, -2, x1)
    return matmul(conjugate(x1)[..., None, :], x2)[..., 0, :]


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> NDArray:
    """The matrix of all products of an element of `a` and one of `b`."""
    refuse_out("outer", out)
    a, b = _operands("outer", a, b)
    return multiply(with_shape(a, (a.size, 1)), with_shape(b, (1, b.size)))


def kron(a: ArrayLike, b: ArrayLike) -> NDArray:
    """The Kronecker product: a copy of `b`, scaled, for each element of `a`."""
    a, b = _operands("kron", a, b)
    rank = max(a.ndim, b.ndim)
    a_sizes, b_sizes = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = with_shape(a, tuple(n for size in a_sizes for n in (size, 1)))
    b = with_shape(b, tuple(n for size in b_sizes for n in (1, size)))
    return with_shape(multiply(a, b), tuple(n * m for n, m in zip(a_sizes, b_sizes)))


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> NDArray:
    """Cross products of vectors of length 3, or of length 2 with a third component of zero."""
    a, b = _operands("cross", a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    lengths = a.shape[canonical_axis(axisa, a.ndim)], b.shape[canonical_axis(axisb, b.ndim)]
    if not set(lengths) <= {2, 3}:
        raise ValueError(f"Dimension must be either 2 or 3 for cross product, got {lengths}.")
    if dtypes.kind(a.dtype) == "b":
        raise TypeError("cross does not accept dtype bool.")
    u: tuple[Any, ...] = unstack(a, axis=axisa)
    v: tuple[Any, ...] = unstack(b, axis=axisb)
    third = u[0] * v[1] - u[1] * v[0]
    if lengths == (2, 2):
        return third
    u, v = (*u, 0), (*v, 0)
    return stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], third], axisc)
