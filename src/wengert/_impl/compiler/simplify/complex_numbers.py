"""Rules that express primitives on complex arrays by primitives on their real and imaginary parts.

The back end has no complex type. A rule takes each complex operand as a `Pair`, and gives each
complex result as one, with the result's full shape in both parts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.tree import tree_flatten, tree_leaves, tree_unflatten
from wengert._impl.compiler.primitives import moves_natively
from wengert._impl.compiler.simplify import complex_formulas as formulas
from wengert._impl.compiler.simplify.complex_formulas import Complex, Real
from wengert._impl.core.avals import Shape
from wengert._impl.core.primitive import Primitive, Rule
from wengert._impl.ops import elementwise as ops, shape as shapes
from wengert._impl.ops.barrier import optimization_barrier
from wengert._impl.ops.dot import dot_general
from wengert._impl.ops.families import common_shape, stretch
from wengert._impl.ops.index import put_at, take_at
from wengert._impl.ops.prefix import associative_scan
from wengert._impl.ops.reduce import identity_of, reduce
from wengert._impl.ops.sort import sort_p


class Pair(NamedTuple):
    """A complex array, as two real ones of its shape."""

    real: Any
    imag: Any


def _by_parts(function: Callable[..., Any], *operands: Any, **params: Any) -> Pair:
    """Apply a function to the real parts and to the imaginary ones. Other operands go to both."""
    real, imag = ([x[i] if isinstance(x, Pair) else x for x in operands] for i in (0, 1))
    return Pair(function(*real, **params), function(*imag, **params))


def _stretched(parts: Sequence[Any], operands: Any) -> Pair:
    shape = common_shape("complex", [x.aval for x in tree_leaves(operands)])
    return Pair(*(stretch(part, shape) for part in parts))


def _by_formula(formula: Callable[..., Complex | Real]) -> Rule:
    def rule(*operands: Pair) -> Any:
        result = formula(*(Complex(Real(z.real), Real(z.imag)) for z in operands))
        if isinstance(result, Real):
            return result.array
        return _stretched([part.array for part in result], operands)

    return rule


_COMBINERS = {
    "mul": _by_formula(formulas.mul),
    "max": _by_formula(formulas.maximum),
    "min": _by_formula(formulas.minimum),
}


def _convert(x: Any, *, new_dtype: Any, weak_type: bool) -> Any:
    part_dtype, kind = dtypes.real_dtype(new_dtype), dtypes.kind(new_dtype)
    if not isinstance(x, Pair):
        real = ops.convert(x, part_dtype, weak_type)
        return Pair(real, shapes.full_like(real, 0))
    parts = _by_parts(ops.convert, x, part_dtype, weak_type)
    return parts if kind == "c" else ops.bitwise_or(*parts) if kind == "b" else parts.real


def _iota(*, dtype: Any, shape: Shape, dimension: int) -> Pair:
    real = shapes.broadcasted_iota(dtypes.real_dtype(dtype), shape, dimension)
    return Pair(real, shapes.full_like(real, 0))


def _dot(lhs: Pair, rhs: Pair, *, dimension_numbers: Any, preferred_element_type: Any) -> Pair:
    wanted = None if preferred_element_type is None else dtypes.real_dtype(preferred_element_type)
    ac, ad, bc, bd = (dot_general(u, v, dimension_numbers, None, wanted) for u in lhs for v in rhs)
    return Pair(ops.sub(ac, bd), ops.add(ad, bc))


def _reduce(name: str, op: str, z: Pair, *, axes: Shape) -> Pair:
    start = complex(identity_of(name, dtypes.to_complex(z.real.dtype)))
    return reduce(z, Pair(start.real, start.imag), _COMBINERS[op], axes)


def _accumulate(op: str, z: Pair, *, axis: int, reverse: bool) -> Pair:
    return associative_scan(_COMBINERS[op], z, reverse, axis)


def _scatter(z: Pair, updates: Pair, *indices: Any, axes: Shape, op: str) -> Pair:
    if op in ("set", "add"):
        return _by_parts(put_at, z, updates, indices, axes, op)
    if not (z.real.size and updates.real.size):
        return z
    # The parts interact. So sort the updates by target, and combine each run of equal targets by a
    # scan: the last of a run then holds its total, and the last "set" wins.
    common = updates.real.shape[: indices[0].ndim]
    count, row = math.prod(common), updates.real.shape[len(common) :]
    flat = [shapes.reshape(stretch(index, common), (count,)) for index in indices]
    *targets, order = sort_p.bind(
        *flat, shapes.iota(np.int32, count), dimension=0, num_keys=len(flat)
    )
    ordered = _by_parts(take_at, _by_parts(shapes.reshape, updates, (count, *row)), [order], (0,))
    keys = [shapes.reshape(target, (count, *[1] * len(row))) for target in targets]

    def extend_run(earlier: Any, later: Any) -> Any:
        same = functools.reduce(ops.bitwise_and, map(ops.eq, earlier[0], later[0]))
        return later[0], _by_parts(ops.select, same, _COMBINERS[op](earlier[1], later[1]), later[1])

    _, totals = associative_scan(extend_run, (keys, ordered))
    combined = _COMBINERS[op](_by_parts(take_at, z, targets, axes), totals)
    return _by_parts(put_at, z, combined, targets, axes, "set")


def _sort(*operands: Any, dimension: int, num_keys: int) -> list[Any]:
    parts, structure = tree_flatten(list(operands))
    key_count = len(tree_leaves(operands[:num_keys]))
    return tree_unflatten(structure, sort_p.bind(*parts, dimension=dimension, num_keys=key_count))


# The primitives that act on the two parts separately.
_PARTWISE = frozenset("add sub neg select_n reduce_sum cumsum".split())
_SAME_NAME = """eq ne lt le div sign sqrt rsqrt exp exp2 expm1 log log1p logistic sin cos tan sinh
    cosh tanh asin acos atan asinh acosh atanh atan2""".split()

_RULES: dict[str, Rule] = {
    **_COMBINERS,
    **{name: _by_formula(getattr(formulas, name)) for name in _SAME_NAME},
    "gt": _by_formula(lambda z, w: formulas.lt(w, z)),
    "ge": _by_formula(lambda z, w: formulas.le(w, z)),
    "abs": _by_formula(formulas.magnitude),
    "pow": _by_formula(formulas.power),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conj": lambda z: Pair(z.real, ops.neg(z.imag)),
    "complex": lambda *parts: _stretched(parts, parts),
    "convert_element_type": _convert,
    "bitcast_convert_type": lambda z, *, new_dtype: z,
    "iota": _iota,
    "dot_general": _dot,
    "reduce_prod": functools.partial(_reduce, "prod", "mul"),
    "reduce_max": functools.partial(_reduce, "max", "max"),
    "reduce_min": functools.partial(_reduce, "min", "min"),
    "cumprod": functools.partial(_accumulate, "mul"),
    "cummax": functools.partial(_accumulate, "max"),
    "cummin": functools.partial(_accumulate, "min"),
    "scatter": _scatter,
    "sort": _sort,
    "optimization_barrier": lambda *operands: optimization_barrier(list(operands)),
}


def split_rule(primitive: Primitive) -> Rule | None:
    """The rule for a primitive with complex operands or results, or None if it should decompose."""
    if not primitive.is_builtin:
        return None
    if primitive.name in _RULES and primitive.name not in _PARTWISE:
        return _RULES[primitive.name]
    is_partwise = primitive.name in _PARTWISE or moves_natively(primitive)
    return functools.partial(_by_parts, primitive.bind) if is_partwise else None
