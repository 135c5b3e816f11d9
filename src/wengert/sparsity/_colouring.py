"""Choosing the few products that give a whole sparse matrix.

Columns that share no row get one colour, and one pass of forward mode gives them all (Curtis,
Powell and Reid, 1974). Reverse mode does the same for rows. Long rows would make every column
conflict, so they may go one way while the rest go the other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wengert.sparsity._patterns import Pattern, edges

_REVERSE_COST = 1.5  # of a pass, where one of forward mode is 1


class Colouring(NamedTuple):
    """Colours count from 0, and -1 is none."""

    of_columns: np.ndarray
    of_rows: np.ndarray
    by_row: np.ndarray  # for each entry, whether it is read from its row's colour


def _greedy(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """For each column that has one of these entries, the first colour that its rows lack."""
    by_column = edges(columns, rows, shape[::-1])
    (used,) = np.nonzero(np.diff(by_column.indptr))
    colours = np.full(shape[1], -1, np.int32)
    if 2 * np.bincount(rows).max(initial=0) > len(used):  # nothing to gain
        colours[used] = np.arange(len(used))
        return colours
    taken, chosen = [0] * shape[0], []  # a bit for each colour in a row
    members, bounds = by_column.indices.tolist(), by_column.indptr[[0, *(used + 1)]].tolist()
    for start, stop in zip(bounds, bounds[1:]):
        own, forbidden = members[start:stop], 0
        for row in own:
            forbidden |= taken[row]
        bit = ~forbidden & (forbidden + 1)
        for row in own:
            taken[row] |= bit
        chosen.append(bit.bit_length() - 1)
    colours[used] = chosen
    return colours


def _longest(lines: np.ndarray, own_cost: float, rest_cost: float) -> tuple[float, np.ndarray]:
    """The lines that are best given a pass each, and a bound on the cost with the rest."""
    lengths = np.bincount(lines)
    order = np.argsort(-lengths, kind="stable")
    costs = own_cost * np.arange(len(order) + 1) + rest_cost * np.append(lengths[order], 0)
    return costs.min(), np.isin(lines, order[: costs.argmin()])


def colour(pattern: Pattern, forward: bool, reverse: bool) -> Colouring:
    """`forward` and `reverse` say which modes may be used."""
    rows, columns = pattern.tocoo().coords
    by_row = np.full(len(rows), not forward)
    if forward and reverse:
        cost, by_row = _longest(rows, _REVERSE_COST, 1)
        other_cost, by_column = _longest(columns, 1, _REVERSE_COST)
        by_row = ~by_column if other_cost < cost else by_row
    return Colouring(
        _greedy(rows[~by_row], columns[~by_row], pattern.shape),
        _greedy(columns[by_row], rows[by_row], pattern.shape[::-1]),
        by_row,
    )


def colour_symmetric(pattern: Pattern) -> Colouring:
    """The entries of long rows are read from their mirror images, so the colours are the same."""
    rows, columns = pattern.tocoo().coords
    in_long_row = _longest(rows, 1, 1)[1]
    long = np.unique(rows[in_long_row])
    rest = ~in_long_row & ~np.isin(columns, long)
    colours = _greedy(rows[rest], columns[rest], pattern.shape)
    colours[long] = colours.max(initial=-1) + 1 + np.arange(len(long))
    return Colouring(colours, colours, in_long_row)
