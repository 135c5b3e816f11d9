"""The functions of lax that create, rearrange, reduce and contract arrays."""

import operator

import numpy as np
from optable import bools, complexes, floats, ints, row, table

from wengert import lax

X, CUBE, FINITE = floats(3, 4), floats(2, 3, 4), floats(5, 3, low=-2, high=2)
F32 = np.float32


def pad(x, value, config):
    for axis, (low, high, interior) in enumerate(config):
        x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), interior), value, axis)
        widths = [(max(low, 0), max(high, 0)) if a == axis else (0, 0) for a in range(x.ndim)]
        x = np.pad(x, widths, constant_values=value)
        x = x.take(np.arange(max(-low, 0), x.shape[axis] + min(high, 0)), axis)
    return x


def running(ufunc):
    def reference(x, axis, reverse=False):
        flip = (lambda v: np.flip(v, axis)) if reverse else (lambda v: v)
        return flip(ufunc.accumulate(flip(x), axis))

    return reference


def einsum(subscripts):
    return lambda x, y, *_, **__: np.einsum(subscripts, x, y)


def compose(first, second):
    """Composition of the maps `x -> a * x + b`, which doesn't commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def compositions(maps, reverse=False):
    results = []
    for step in list(zip(*maps))[:: -1 if reverse else 1]:
        results.append(compose(results[-1], step) if results else step)
    return [np.stack(part) for part in zip(*results[:: -1 if reverse else 1], strict=True)]


def group_of(sizes, length):
    return np.searchsorted(np.cumsum(sizes), np.arange(length), "right")[:, None] == range(
        len(sizes)
    )


SIZES = ints(3, low=0, high=3)
RAGGED_SUM = lax.RaggedDotDimensionNumbers((((1,), (0,)), ((), ())), [1], [])

SHAPES = [
    row("iota", lambda dtype, n: np.arange(n), F32, 5),
    row("broadcasted_iota", lambda dtype, shape, axis: np.indices(shape)[axis], np.int8, (2, 3), 0),
    row("full", np.full, (2, 3), floats()),
    row("full_like", np.full_like, X, 2),
    row("broadcast", lambda x, sizes: np.broadcast_to(x, sizes + x.shape), X, (2, 1)),
    row(
        "broadcast_in_dim",
        lambda x, s, _: np.broadcast_to(x[:, None], s),
        floats(3, 1),
        (3, 2, 4),
        (0, 2),
    ).without("edges"),
    row("broadcast_like", lambda x, y: np.broadcast_to(x, y.shape), floats(3, 1), CUBE),
    row("broadcast_to_rank", lambda x, rank: np.array(x, ndmin=rank), X, 4),
    row("reshape", np.reshape, CUBE, (6, 2, 2)),
    row("reshape", lambda x, shape, order: x.transpose(order).reshape(shape), X, (2, 6), (1, 0)),
    row("collapse", lambda x, *_: x.reshape(len(x), 12), CUBE, 1),
    row("squeeze", np.squeeze, floats(2, 1, 3, 1), (1, -1)),
    row("expand_dims", np.expand_dims, X, (0, -1)),
    row("transpose", np.transpose, CUBE, (2, 0, 1)),
    row("rev", np.flip, CUBE, (0, 2)),
    row("tile", np.tile, X, (2, 3)).without("scalar"),
    row("slice", lambda x, *_: x[1:3, 0:4:3], X, (1, 0), (3, 4), (1, 3)).without("empty"),
    row("slice_in_dim", lambda x, a, b, axis: x.take(range(1, 3), axis), X, 1, -1, axis=1),
    row("index_in_dim", lambda x, i, axis: x.take([i], axis), X, -2, axis=1),
    row("split", lambda x, sizes, axis: np.split(x, [1, 1], axis), X, (1, 0, 3), axis=1),
    row("unstack", np.unstack, X, axis=1),
    row("stack", np.stack, [X, X], axis=1),
    row("concatenate", np.concatenate, [X, floats(3, 0), floats(3, 2)], 1),
    row("pad", pad, X, floats(), [(1, 2, 0), (0, 1, 2)]).without("scalar"),
    row("pad", pad, X, floats(), [(-1, 2, 1), (3, -4, 2)]).without("edges"),
    row("pad", pad, floats(2), floats(), [(-3, 5, 0)]).without("edges"),
]

REDUCTIONS = [
    row("reduce_sum", np.sum, CUBE, (2, 0)),
    row("reduce_prod", np.prod, floats(5, 2, 3), (0, 2)),
    row("reduce_prod", np.prod, complexes(3, 2), (0,)),
    row("reduce_max", np.max, CUBE, (1,)),
    row("reduce_min", np.min, CUBE, (0, 2)),
    row("reduce_and", np.bitwise_and.reduce, ints(2, 5), (0,)),
    row("reduce_or", np.any, bools(2, 5), (0,)),
    row("reduce_xor", np.bitwise_xor.reduce, ints(4, 3), (0, 1)),
    row("argmax", lambda x, axis, dtype: x.argmax(axis), X, 1, np.int32),
    row("argmin", lambda x, axis, dtype: x.argmin(axis), ints(9, 3, high=-6), 0, np.uint8).without(
        "scalar"
    ),
    *(
        row(name, running(ufunc), floats(2, 7), axis=1, reverse=reverse).without("other_dtypes")
        for name, ufunc, reverse in [
            ("cumsum", np.add, True),
            ("cumprod", np.multiply, False),
            ("cummax", np.maximum, True),
            ("cummin", np.minimum, False),
            ("cumlogsumexp", np.logaddexp, True),
        ]
    ),
    row("reduce", lambda x, start, f, axes: x.sum(axes) + start, X, floats(), operator.add, (0,)),
    row(
        "reduce",
        lambda maps, *_: [x[-1] for x in compositions(maps)],
        (FINITE, FINITE),
        (1.0, 0.0),
        compose,
        (0,),
    ).without("edges"),
    *(
        row(
            "associative_scan", lambda f, *args: compositions(*args), compose, (x, x), reverse
        ).without("edges", "other_dtypes")
        for x, reverse in [(FINITE, False), (floats(6, low=0), True)]
    ),
]

CONTRACTIONS = [
    row("dot", np.matmul, X, floats(4)),
    row("dot", np.matmul, complexes(2, 3), complexes(3, 2)),
    row(
        "dot",
        lambda x, y, **_: x.astype(int) @ y,
        ints(9, dtype=np.int8),
        ints(9, dtype=np.int8),
        preferred_element_type=np.int32,
    ),
    row(
        "batch_matmul",
        np.matmul,
        CUBE,
        floats(2, 4, 5),
    ),
    row("dot_general", einsum("ij,kl->ijkl"), X, floats(2, 2), (((), ()), ((), ()))),
    row(
        "dot_general",
        einsum("ibjk,kljb->bil"),
        floats(2, 3, 4, 5),
        floats(5, 2, 4, 3),
        (((3, 2), (0, 2)), ((1,), (3,))),
        precision="highest",
    ),
    row(
        "ragged_dot",
        lambda x, y, n: np.einsum("mk,gkn,mg->mn", x, y, group_of(n, 5)),
        FINITE,
        floats(3, 3, 2, low=0),
        SIZES,
    ).without("edges"),
    row(
        "ragged_dot_general",
        lambda x, y, n, _: np.einsum("mk,kn,kg->gmn", x, y, group_of(n, 5)),
        floats(2, 5),
        FINITE,
        SIZES,
        RAGGED_SUM,
    ).without("edges", "dtypes"),
    row(
        "scaled_dot",
        lambda x, y, lhs_scale, rhs_scale, **_: (
            (x * lhs_scale.repeat(2, 2)) @ (y * rhs_scale.repeat(2, 1))
        ),
        CUBE,
        floats(2, 4, 1),
        lhs_scale=floats(2, 3, 2),
        rhs_scale=floats(2, 2, 1),
        preferred_element_type=float,
    ).without("edges"),
]

ROWS = SHAPES + REDUCTIONS + CONTRACTIONS
test_rows, test_sweep = table(lax, ROWS)
