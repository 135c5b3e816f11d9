"""Sets of dependences: boolean CSR matrices with a row for each element of an array.

A long row that is broadcast would fill a matrix, though the result may yet be sparse. It becomes a
column of its own, a hub, and is put back only at the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from wengert._impl.base.source import at_user_line

Pattern = Any  # a `sparse.csr_array` of booleans
Shape = tuple[int, ...]

MOST_ENTRIES = 1 << 28


def check_entries(count: int) -> None:
    if count > MOST_ENTRIES:
        raise ValueError(
            at_user_line(
                f"The pattern of this derivative takes {count} entries to work out, and the limit "
                f"is {MOST_ENTRIES}. It is dense, or it indexes with values that are not constant."
            )
        )


def nothing(rows: int, width: int = 0) -> Pattern:
    return sparse.csr_array((rows, width), dtype=bool)


def edges(rows: Any, columns: Any, shape: tuple[int, int]) -> Pattern:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def own_columns(sizes: Sequence[int]) -> list[Pattern]:
    """For arrays of these sizes, patterns in which each element has a column to itself."""
    total, starts = sum(sizes), np.cumsum([0, *sizes])
    return [
        sparse.eye_array(n, total, k=k, dtype=bool, format="csr") for n, k in zip(sizes, starts)
    ]


def positions(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def widened(pattern: Pattern, width: int) -> Pattern:
    if pattern.shape[1] == width:
        return pattern
    parts = pattern.data, pattern.indices, pattern.indptr
    return sparse.csr_array(parts, shape=(pattern.shape[0], width))


def _aligned(patterns: Sequence[Pattern]) -> list[Pattern]:
    width = max(x.shape[1] for x in patterns)
    return [widened(x, width) for x in patterns]


def union(patterns: Sequence[Pattern]) -> Pattern:
    return functools.reduce(lambda x, y: x + y, _aligned(patterns))


def stacked(patterns: Sequence[Pattern]) -> Pattern:
    if len(patterns) < 2:
        return patterns[0] if patterns else nothing(0)
    return sparse.vstack(_aligned(patterns), format="csr")


def through(local: Pattern, pattern: Pattern) -> Pattern:
    """What is depended on by elements that read those of `pattern` as `local` says."""
    if local.nnz * pattern.shape[1] > MOST_ENTRIES:
        work = int(np.diff(pattern.indptr)[local.indices].sum(dtype=np.int64))
        check_entries(min(work, local.shape[0] * pattern.shape[1]))
    return local @ pattern


def merged(pattern: Pattern, shape: Shape, axes: Sequence[int]) -> tuple[Pattern, Shape]:
    """The union along some axes, and its shape, in which they have size 1."""
    kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
    targets = np.broadcast_to(positions(kept), shape).ravel()
    local = edges(targets, np.arange(targets.size), (math.prod(kept), targets.size))
    return local @ pattern, kept


class Columns:
    """The columns of some patterns: those of the inputs, and then the hubs."""

    def __init__(self, inputs: int) -> None:
        self.inputs = self.width = inputs
        self._hubs: list[tuple[int, Pattern]] = []  # the first column of each group, and its rows

    def take(self, pattern: Pattern, sources: np.ndarray) -> Pattern:
        """Row `sources[i]` for each `i`, or an empty one where that is negative."""
        sources = sources.ravel()
        lengths = np.append(np.diff(pattern.indptr), 0)[sources]
        if lengths.sum(dtype=np.int64) > 8 * (pattern.nnz + sources.size):
            self._hubs.append((self.width, pattern))
            self.width += pattern.shape[0]
            pattern = own_columns([self.width - pattern.shape[0], pattern.shape[0]])[1]
        indptr = np.append(pattern.indptr, pattern.indptr[-1])
        shape = pattern.shape[0] + 1, pattern.shape[1]
        return sparse.csr_array((pattern.data, pattern.indices, indptr), shape=shape)[sources]

    def stretch(self, pattern: Pattern, shape: Shape, to: Shape) -> Pattern:
        return pattern if shape == to else self.take(pattern, np.broadcast_to(positions(shape), to))

    def smear(self, pattern: Pattern, shape: Shape, axes: Sequence[int]) -> Pattern:
        """Each element depends on what any does that differs from it only along `axes`."""
        return self.stretch(*merged(pattern, shape, axes), shape) if axes else pattern

    def resolved(self, pattern: Pattern) -> Pattern:
        """The same dependences, on the inputs alone."""
        for start, rows in reversed(self._hubs):
            pattern = widened(pattern, start + rows.shape[0])
            pattern = union([pattern[:, :start], through(pattern[:, start:], rows)])
        return widened(pattern, self.inputs)
