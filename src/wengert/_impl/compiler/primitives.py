"""Which primitives are native, so that they reach lowering, and the compiler's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.control.bodies import higher_order
from wengert._impl.core.avals import shaped
from wengert._impl.core.primitive import Control, Family, Movement, Primitive, builtin
from wengert._impl.ops import bitwise, elementwise, reduce
from wengert._impl.ops.dot import dot_general_p
from wengert._impl.ops.families import elementwise as elementwise_primitive
from wengert._impl.ops.ragged import Ragged
from wengert._impl.ops.threefry import threefry_numpy

_RENAMED = {
    "select_n": "select",
    "convert_element_type": "convert",
    "bitcast_convert_type": "bitcast",
    "round": "round_even",
}
COMBINERS: dict[str, Any] = {
    "add": elementwise.add_p.bind,
    "mul": elementwise.mul_p.bind,
    "max": elementwise.max_p.bind,
    "min": elementwise.min_p.bind,
    "and": bitwise.and_p.bind,
    "or": bitwise.or_p.bind,
    "xor": bitwise.xor_p.bind,
    "set": lambda old, new: new,
}
REDUCTIONS = {
    x.combiner: x
    for x in vars(reduce).values()
    if isinstance(x, Primitive) and x.combiner and x.family is Family.REDUCTION
}


def is_elementwise(primitive: Primitive) -> bool:
    """Whether it is one operation of the loop IR for each element."""
    name = primitive.name
    return primitive.family is Family.ELEMENTWISE and _RENAMED.get(name, name) in COSTS


def operation_of(primitive: Primitive, params: dict[str, Any]) -> str:
    """The operation of the loop IR that an elementwise primitive is."""
    if primitive.name == "round" and not params["to_even"]:
        return "round_away"
    return _RENAMED.get(primitive.name, primitive.name)


def is_reduction(primitive: Primitive) -> bool:
    return primitive.combiner is not None and primitive.family is Family.REDUCTION


def is_running_total(primitive: Primitive) -> bool:
    return primitive.combiner is not None and primitive.family is Family.SWEEP


def moves_natively(primitive: Primitive) -> bool:
    return primitive.movement is not None and primitive.decomposition is None


def is_native(primitive: Primitive) -> bool:
    """Whether lowering takes it as it is. Control flow, and calls out of the program, aside."""
    return (
        is_elementwise(primitive)
        or moves_natively(primitive)
        or primitive.combiner is not None
        or primitive in (dot_general_p, sort_rows_p, sort_positions_p)
    )


class Selection(NamedTuple):
    """A `foreign_call` from keys `[rows, length]` to int32 `[rows, wanted]`.

    Of equal keys, the earliest wins.
    """

    rows: int
    length: int
    wanted: int
    dtype: np.dtype

    def __repr__(self) -> str:
        return "selection"


class RaggedCall(NamedTuple):
    """A `foreign_call` of `ragged_product`. `x` is `[batch, rows, k]`, and `n` is the width."""

    kind: Ragged
    batch: int
    rows: int
    k: int
    n: int
    groups: int
    is_shared: bool  # whether the other operand has 1 for its batch
    dtype: np.dtype  # of the operands

    def __repr__(self) -> str:
        return "ragged_product"


class MatrixCall(NamedTuple):
    """A `foreign_call` that factors or solves `batch_size` small matrices, a vector at a time.

    The shapes lack the batch. All arrays have one dtype, even those that hold indices.
    """

    name: str
    batch_size: int
    dtype: np.dtype
    operands: tuple[tuple[int, ...], ...]
    results: tuple[tuple[int, ...], ...]
    options: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"batched_{self.name}"


class LuCall(NamedTuple):
    """A `foreign_call` that gives the results of `lu` for square real matrices, one at a time."""

    batch_size: int
    order: int
    dtype: np.dtype

    def __repr__(self) -> str:
        return "lu"


# The array with an update written at fixed `starts`, its elements `steps` apart.
spaced_update_p = builtin(
    "spaced_update", lambda x, update, *, starts, steps: x, movement=Movement.UPDATE
)

# Sorts int32 or int64 keys along the last axis.
sort_rows_p = builtin("sort_rows", lambda keys: keys)
# The stable order of int64 keys [..., length, key count], as int32 positions [..., length].
sort_positions_p = builtin(
    "sort_positions", lambda keys: shaped(keys.shape[:-1], np.dtype(np.int32))
)

# `foreign_call` on real arrays. `operand_avals` and `result_avals` are what its target sees.
native_call_p = builtin(
    "native_call", lambda *avals, stored_avals, **params: stored_avals, multiple_results=True,
    effects_rule=lambda *avals, effects, **params: effects,
)  # fmt: skip

# A scan with no carry, whose steps may run on several threads.
parallel_map_p = higher_order(
    "parallel_map",
    lambda *avals, jaxpr, length, num_consts: [
        x.with_shape((length, *x.shape)) for x in jaxpr.out_avals
    ],
    control=Control.MAP,
)

# A jaxpr that is compiled once, however many equations call it.
function_call_p = higher_order(
    "function_call", lambda *avals, jaxpr: jaxpr.out_avals, control=Control.CALL
)

# The two results of `threefry2x32`.
HASH_WORDS = [
    elementwise_primitive(name, "u", lambda *words, i=i: threefry_numpy(*words)[i])
    for i, name in enumerate(["threefry_first", "threefry_second"])
]
