"""Which elements of its operands each element of an operation's result reads.

An operand is a `Pattern` if it is a tangent, an array if it is a constant, and otherwise None. A
rule that knows no better gives None, and then everything reads everything.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from wengert._impl.base import config
from wengert._impl.core.array import from_numpy
from wengert._impl.core.avals import shaped
from wengert._impl.core.jaxpr import Equation
from wengert._impl.core.primitive import Family, Movement
from wengert._impl.transforms.tangents import UndefinedPrimal
from wengert.sparsity._patterns import (
    Columns,
    Pattern,
    Shape,
    check_entries,
    edges,
    merged,
    positions,
    stacked,
    through,
    union,
)

is_tangent = sparse.issparse
_WIDE = np.dtype(np.float64)


def _labels(shape: Shape, first: int = 0) -> Any:
    """A number for each element, from `first + 1`. Moved as data, they show where each went."""
    return from_numpy(positions(shape) + (first + 1.0), _WIDE)


def _sources(function: Callable[[], Any]) -> np.ndarray:
    with config.disable_jit(True), config.enable_x64(True):
        return np.asarray(function()).astype(np.int64).ravel() - 1


def _nonzero(constant: Any) -> np.ndarray:
    return constant.storage != 0


def _elementwise(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern:
    name, shape, parts = eqn.primitive.name, eqn.outvars[0].aval.shape, []
    for i, (x, atom) in enumerate(zip(operands, eqn.invars)):
        if not is_tangent(x):
            continue
        other = operands[1 - i if name == "mul" else 0]
        is_read: Any = np.True_
        if other is not None and not is_tangent(other):
            if name == "mul":
                is_read = _nonzero(other)
            elif name == "select_n":
                is_read = np.clip(other.storage.astype(int), 0, len(operands) - 2) == i - 1
        if is_read.all():
            parts.append(columns.stretch(x, atom.aval.shape, shape))
        else:
            sources = np.where(is_read, positions(atom.aval.shape), -1)
            parts.append(columns.take(x, np.broadcast_to(sources, shape)))
    return union(parts)


def _rearranged(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern:
    if eqn.primitive.name == "reshape":
        return operands[0]
    tangents = [x for x in operands if is_tangent(x)]
    starts = iter(np.cumsum([0, *(x.shape[0] for x in tangents)]))
    marks = [
        _labels(atom.aval.shape, next(starts))
        if is_tangent(x)
        else from_numpy(np.zeros(atom.aval.shape), _WIDE)
        for x, atom in zip(operands, eqn.invars)
    ]
    sources = _sources(lambda: eqn.primitive.bind(*marks, **eqn.params))
    return columns.take(stacked(tangents), sources)


def _indices(eqn: Equation, operands: list[Any], first: int) -> tuple[list[Any], list[int]]:
    """The index operands, with zeros for those that are not constant, and the axes of those."""
    given, axes = operands[first:], eqn.params.get("axes", range(len(operands)))
    zeros = (
        from_numpy(np.zeros(x.aval.shape, x.aval.dtype), x.aval.dtype) for x in eqn.invars[first:]
    )
    known = [zero if x is None else x for x, zero in zip(given, zeros)]
    return known, [axis for axis, x in zip(axes, given) if x is None]


def has_unknown_index(eqn: Equation, operands: list[Any]) -> bool:
    first = {Movement.LOOKUP: 1, Movement.UPDATE: 2}.get(eqn.primitive.movement)  # type: ignore[arg-type]
    return first is not None and any(x is None for x in operands[first:])


def _lookup(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern | None:
    if any(map(is_tangent, operands[1:])):
        return None
    shape, (indices, free) = eqn.invars[0].aval.shape, _indices(eqn, operands, 1)
    sources = _sources(lambda: eqn.primitive.bind(_labels(shape), *indices, **eqn.params))
    return columns.take(columns.smear(operands[0], shape, free), sources)


def _update(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern | None:
    """The transposed operation says where each element of the operands lands."""
    op = eqn.params.get("op", "set")
    if any(map(is_tangent, operands[2:])) or op not in ("set", "add"):
        return None
    shape, (indices, free) = eqn.outvars[0].aval.shape, _indices(eqn, operands, 2)
    linear = [UndefinedPrimal(shaped(x.aval.shape, _WIDE)) for x in eqn.invars[:2]]
    transpose: Any = eqn.primitive.transpose

    def landing(i: int, **params: Any) -> np.ndarray:
        return _sources(lambda: transpose(_labels(shape), *linear, *indices, **params)[i])

    (base, update), parts = operands[:2], []
    if is_tangent(base):
        parts.append(base if free or op == "add" else columns.take(base, landing(0, **eqn.params)))
    if is_tangent(update):  # of several writes to one place, any may count
        targets = landing(1, **eqn.params | ({"op": "add"} if "op" in eqn.params else {}))
        (inside,) = np.nonzero(targets >= 0)
        local = edges(targets[inside], inside, (math.prod(shape), targets.size))
        parts.append(columns.smear(local @ update, shape, free))
    return union(parts)


def _cumsum(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern:
    lines = np.moveaxis(positions(eqn.invars[0].aval.shape), eqn.params["axis"], -1)
    check_entries(lines.size * lines.shape[-1] // 2)
    later, earlier = np.tril_indices(lines.shape[-1])
    lines = lines[..., ::-1] if eqn.params["reverse"] else lines
    local = edges(lines[..., later].ravel(), lines[..., earlier].ravel(), (lines.size, lines.size))
    return through(local, operands[0])


def _product(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern | None:
    if all(map(is_tangent, operands)):
        return None
    (contracting, batch), side = eqn.params["dimension_numbers"], int(is_tangent(operands[1]))

    def grouped(x: np.ndarray, i: int) -> np.ndarray:
        """With the axes (batch, free, contracting)."""
        free = [axis for axis in range(x.ndim) if axis not in (*batch[i], *contracting[i])]
        groups = batch[i], free, contracting[i]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([axis for group in groups for axis in group]).reshape(sizes)

    tangent, factor = operands[side], operands[1 - side]
    own, size = grouped(positions(eqn.invars[side].aval.shape), side), eqn.outvars[0].aval.size
    # The result's positions, with the axes (batch, the tangent's free, the factor's free)
    count, free, depth = own.shape
    results = np.arange(size).reshape(count, *((-1, free) if side else (free, -1)))
    results = results.swapaxes(1, 2) if side else results
    if factor is None or _nonzero(factor).all():
        sums, _ = merged(tangent[own.ravel()], own.shape, [2])
        sources = np.empty(size, np.int64)
        sources[results] = positions((count, free, 1))
        return columns.take(sums, sources)
    b, j, k = np.nonzero(grouped(_nonzero(factor), 1 - side))
    check_entries(b.size * free)
    return through(edges(results[b, :, j].ravel(), own[b, :, k].ravel(), (size, own.size)), tangent)


def _convolution(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern | None:
    """Convolve labels with one weight of each filter at a time."""
    x, kernel = operands
    if is_tangent(kernel):
        return None
    shape, params = eqn.invars[1].aval.shape, eqn.params | {"preferred_element_type": None}
    is_used = np.ones(shape, bool) if kernel is None else _nonzero(kernel)
    across = eqn.params["dimension_numbers"].rhs_spec[0]
    taps = positions(tuple(1 if i == across else n for i, n in enumerate(shape)))
    labels, size = _labels(eqn.invars[0].aval.shape), eqn.outvars[0].aval.size
    check_entries(size * taps.size)
    rows, reads = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for tap in taps[is_used.any(across, keepdims=True)]:
        weights = from_numpy(is_used & (taps == tap), _WIDE)
        sources = _sources(lambda w=weights: eqn.primitive.bind(labels, w, **params))  # type: ignore[misc]
        rows.append(np.flatnonzero(sources >= 0))
        reads.append(sources[rows[-1]])
    return through(edges(np.concatenate(rows), np.concatenate(reads), (size, x.shape[0])), x)


def _dense_in_last_axes(
    columns: Columns, eqn: Equation, operands: list[Any], batch: int
) -> Pattern | None:
    shape, parts = eqn.outvars[0].aval.shape, []
    for x, atom in zip(operands, eqn.invars):
        if is_tangent(x):
            if atom.aval.shape[:batch] != shape[:batch]:
                return None
            parts.append(merged(x, atom.aval.shape, range(batch, atom.aval.ndim))[0])
    return columns.stretch(union(parts), shape[:batch] + (1,) * (len(shape) - batch), shape)


_BY_NAME: dict[str, Callable[[Columns, Equation, list[Any]], Pattern | None]] = {
    "reduce_sum": lambda _, eqn, xs: merged(xs[0], eqn.invars[0].aval.shape, eqn.params["axes"])[0],
    "cumsum": _cumsum,
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "fft": lambda columns, eqn, xs: _dense_in_last_axes(
        columns, eqn, xs, eqn.invars[0].aval.ndim - len(eqn.params["fft_lengths"])
    ),
}
_BY_MOVEMENT: dict[Any, Callable[[Columns, Equation, list[Any]], Pattern | None]] = {
    Movement.REARRANGEMENT: _rearranged,
    Movement.LOOKUP: _lookup,
    Movement.UPDATE: _update,
}


def result_pattern(columns: Columns, eqn: Equation, operands: list[Any]) -> Pattern | None:
    """For an operation with one result."""
    primitive = eqn.primitive
    if primitive.family is Family.ELEMENTWISE:
        return _elementwise(columns, eqn, operands)
    if primitive.family is Family.MATRICES:
        return _dense_in_last_axes(columns, eqn, operands, max(eqn.invars[0].aval.ndim - 2, 0))
    rule = _BY_NAME.get(primitive.name) or _BY_MOVEMENT.get(primitive.movement)
    return rule(columns, eqn, operands) if rule else None
