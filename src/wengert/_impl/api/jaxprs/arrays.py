"""JAX's elementwise, structural and contracting primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.api.jaxprs.facades import (
    Facade,
    Twin,
    composition_presenters,
    placing,
    presents,
    remembered,
    show,
)
from wengert._impl.api.jaxprs.raising import raised_body
from wengert._impl.api.transfer import device_put
from wengert._impl.base import dtypes
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import Shape
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.sizes import same, same_shape
from wengert._impl.core.trace import state
from wengert._impl.library.special import functions
from wengert._impl.ops import (
    bitwise,
    compare,
    conv,
    convert as conversion,
    dot,
    elementwise as ew,
    markers,
    reduce,
    scalars,
    shape,
    sort,
    transcendental,
)
from wengert._impl.ops.families import common_shape, stretch


def _approximated(target: Any) -> Twin:
    return Twin(target, hints={"accuracy": None}, optional=["accuracy"])


cbrt_p = _approximated(transcendental.cbrt_p)
cos_p = _approximated(transcendental.cos_p)
exp_p = _approximated(transcendental.exp_p)
exp2_p = _approximated(transcendental.exp2_p)
expm1_p = _approximated(transcendental.expm1_p)
log_p = _approximated(transcendental.log_p)
log1p_p = _approximated(transcendental.log1p_p)
logistic_p = _approximated(transcendental.logistic_p)
rsqrt_p = _approximated(transcendental.rsqrt_p)
sin_p = _approximated(transcendental.sin_p)
sqrt_p = _approximated(transcendental.sqrt_p)
tan_p = _approximated(transcendental.tan_p)
tanh_p = _approximated(transcendental.tanh_p)
regularized_incomplete_beta_p = Twin(
    functions.regularized_incomplete_beta_p, "regularized_incomplete_beta"
)


def _mul(x: Any, y: Any, *, out_dtype: Any = None) -> Any:
    if out_dtype is not None:
        x, y = (conversion.convert(operand, np.dtype(out_dtype)) for operand in (x, y))
    return ew.mul(x, y)


mul_p = Twin(ew.mul_p, hints={"out_dtype": None}, lower=_mul, optional=["out_dtype"])
add_any_p = Facade("add_any", remembered("add_any", ew.add))
composition_presenters["add_any"] = lambda x, y: (
    add_any_p.bind(x, y) if same_shape(x.shape, y.shape) else ew.add(x, y)
)

conj_p = Twin(ew.conj_p, hints={"input_dtype": None}, lower=lambda x, input_dtype=None: ew.conj(x))
round_p = Facade("round", ew.round)


@presents(ew.conj_p)
def _present_conj(x: Any) -> Any:
    return conj_p.bind(x, input_dtype=x.dtype)


@presents(ew.round_p)
def _present_round(x: Any, *, to_even: bool) -> Any:
    methods = ew.RoundingMethod
    method = methods.TO_NEAREST_EVEN if to_even else methods.AWAY_FROM_ZERO
    return round_p.bind(x, rounding_method=method)


def _scalar_or_whole(args: Sequence[Any], whole: Sequence[bool]) -> list[Any]:
    """Elementwise operands for a primitive that JAX doesn't broadcast, other than some scalars."""
    full = common_shape("an elementwise primitive", [x.aval for x in args])
    return [stretch(x, full) if x.ndim or flag else x for x, flag in zip(args, whole)]


@presents(compare.select_n_p)
def _present_select(*args: Any) -> Any:
    return show(compare.select_n_p, *_scalar_or_whole(args, [False] + [True] * (len(args) - 1)))


@presents(ew.clamp_p)
def _present_clamp(*args: Any) -> Any:
    return show(ew.clamp_p, *_scalar_or_whole(args, [False, True, False]))


def _signed_bits(x: Any) -> Any:
    """The bits of floats, in single precision at least."""
    x = conversion.convert(x, np.dtype(np.float32)) if x.dtype.itemsize < 4 else x
    return bitwise.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


@presents(ew.copysign_p)
def _present_copysign(x: Any, y: Any) -> Any:
    differing = bitwise.bitwise_xor(_signed_bits(x), _signed_bits(y))
    flips = compare.lt(differing, scalars.scalar_like(differing, 0))
    return compare.select_n_p.bind(flips, x, ew.neg(x))


def _total_order(name: str, comparison: Callable[[Any, Any], Any]) -> Facade:
    def lower(x: Any, y: Any) -> Any:
        return comparison(sort.integer_keys(x), sort.integer_keys(y))

    return Facade(name, remembered(name, lower))


eq_to_p = _total_order("eq_to", compare.eq)
le_to_p = _total_order("le_to", compare.le)
lt_to_p = _total_order("lt_to", compare.lt)

convert_element_type_p = Twin(
    conversion.convert_element_type_p, hints={"sharding": None}, optional=["sharding"]
)
iota_p = Twin(shape.iota_p, hints={"sharding": None})
dim_as_value_p = Facade(
    "dim_as_value", lambda *, dim: scalars.scalar(dim, dtypes.default_int(), True)
)


@presents(scalars.size_p)
def _present_size(*, size: Any, dtype: Any, weak_type: bool) -> Any:
    return conversion.convert(dim_as_value_p.bind(dim=size), dtype, weak_type)


class _Broadcast(Twin):
    def printed_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: params[key] for key in ("broadcast_dimensions", "sharding") if params.get(key)}


broadcast_in_dim_p = _Broadcast(
    shape.broadcast_in_dim_p, hints={"sharding": None}, lower=shape.broadcast_in_dim
)
reshape_p = Facade("reshape", placing(shape.public_reshape))
squeeze_p = Facade("squeeze", shape.squeeze)


def _kept_axes(small: Shape, large: Shape) -> list[int] | None:
    """Where the axes of `small` are in `large`, if the others all have size 1."""
    kept: list[int] = []
    for axis in reversed(range(len(large))):
        if len(kept) < len(small) and same(large[axis], small[-1 - len(kept)]):
            kept.append(axis)
        elif not same(large[axis], 1):
            return None
    return kept[::-1] if len(kept) == len(small) else None


@presents(shape.reshape_p)
def _present_reshape(x: Any, *, new_sizes: Shape) -> Any:
    if len(new_sizes) < x.ndim and (kept := _kept_axes(new_sizes, x.shape)) is not None:
        return squeeze_p.bind(x, dimensions=tuple(a for a in range(x.ndim) if a not in kept))
    if len(new_sizes) > x.ndim and (kept := _kept_axes(x.shape, new_sizes)) is not None:
        return shape.broadcast_in_dim(x, new_sizes, kept)
    return reshape_p.bind(x, new_sizes=new_sizes, dimensions=None, sharding=None)


slice_p = Facade("slice", shape.slice)


@presents(shape.slice_p)
def _present_slice(x: Any, *, strides: Shape, **bounds: Shape) -> Any:
    return slice_p.bind(x, **bounds, strides=None if set(strides) <= {1} else strides)


split_p = Facade("split", shape.split, multiple_results=True)
stack_p = Facade("stack", lambda *operands, axis: shape.stack(operands, axis))
unstack_p = Facade("unstack", shape.unstack, multiple_results=True)
tile_p = Facade("tile", shape.tile)
after_all_p = Facade("after_all", markers.after_all)
create_token_p = Facade("create_token", markers.create_token)
stage_p = Facade("stage", markers.stage)


@presents(markers.copy_p)
def _present_copy(x: Any) -> Any:
    """`jnp.array` copies a scalar to make a tracer of it, for which JAX needs no equation."""
    if type(x) is ConcreteArray and not x.ndim:
        return state.trace.stage_value(x)  # type: ignore[attr-defined]
    return show(markers.copy_p, x)


def _device_put(*args: Any, devices: Any, srcs: Any = None, copy_semantics: Any = None) -> Any:
    """The sources, and whether to copy, are hints: a traced value has no buffer."""
    return [device_put(x, device) for x, device in zip(args, devices, strict=True)]


device_put_p = Facade("device_put", _device_put, multiple_results=True)

reduce_sum_p = Twin(reduce.reduce_sum_p, hints={"out_sharding": None})


def _reduce(*args: Any, computation: Any, dimensions: Sequence[int], jaxpr: Any = None) -> Any:
    count = len(args) // 2
    combine = lambda x, y: computation(*x, *y)
    return reduce.reduce(args[:count], args[count:], combine, dimensions)


def _present_reduce(*args: Any, computation: Jaxpr, dimensions: Shape) -> Any:
    body = raised_body(computation)
    return reduce_p.bind(*args, computation=body.jaxpr.__call__, jaxpr=body, dimensions=dimensions)


reduce_p = Facade("reduce", _reduce, multiple_results=True, unprinted=["computation"])
composition_presenters["reduce"] = _present_reduce


def _sort(*args: Any, dimension: int, num_keys: int, is_stable: bool = True) -> Any:
    return sort.sort(args, dimension, is_stable, num_keys)


def _approximate_top(x: Any, *, is_max_k: bool, **params: Any) -> Any:
    return (sort.approx_max_k if is_max_k else sort.approx_min_k)(x, **params)


sort_p = Twin(sort.sort_p, hints={"is_stable": True}, lower=_sort)
top_k_p = Facade("top_k", sort.top_k, multiple_results=True)
approx_top_k_p = Facade("approx_top_k", _approximate_top, multiple_results=True)


@presents(sort.top_positions_p)
def _present_top_positions(keys: Any, *, k: int) -> Any:
    return top_k_p.bind(keys, k=k, axis=keys.ndim - 1)[1]


class _Dot(Twin):
    def printed_params(self, params: dict[str, Any]) -> dict[str, Any]:
        numbers = tuple(tuple(map(list, pair)) for pair in params["dimension_numbers"])
        return super().printed_params(params | {"dimension_numbers": numbers})


_PRODUCT_HINTS = {"precision": None, "out_sharding": None}
dot_general_p = _Dot(
    dot.dot_general_p,
    hints=_PRODUCT_HINTS,
    lower=dot.dot_general,
    optional=[*_PRODUCT_HINTS, "preferred_element_type"],
)


class _Convolution(Twin):
    def shown_params(self, params: Any) -> Any:
        return super().shown_params({k: x for k, x in params.items() if k != "skips_padding"})


conv_general_dilated_p = _Convolution(
    conv.conv_general_dilated_p, hints=_PRODUCT_HINTS, lower=conv.conv_general_dilated
)


@presents(dot.dot_general_p)
def _present_dot(lhs: Any, rhs: Any, *, preferred_element_type: Any, **params: Any) -> Any:
    dtype = lhs.dtype if preferred_element_type is None else preferred_element_type
    return dot_general_p.bind(lhs, rhs, **params, preferred_element_type=dtype, **_PRODUCT_HINTS)
