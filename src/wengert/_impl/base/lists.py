"""Cutting flat lists apart and putting them together again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")


def split_list(items: Sequence[_T], sizes: Iterable[int]) -> list[list[_T]]:
    """Consecutive pieces of the given sizes, and then the rest."""
    pieces, start = [], 0
    for size in sizes:
        pieces.append(list(items[start : start + size]))
        start += size
    return [*pieces, list(items[start:])]


def where(items: Iterable[_T], flags: Iterable[Any]) -> list[_T]:
    return [item for item, flag in zip(items, flags) if flag]


def where_not(items: Iterable[_T], flags: Iterable[Any]) -> list[_T]:
    return [item for item, flag in zip(items, flags) if not flag]


def merge(flags: Iterable[Any], if_true: Iterable[Any], if_false: Iterable[Any]) -> list[Any]:
    """The inverse of `where` and `where_not`."""
    trues, falses = iter(if_true), iter(if_false)
    return [next(trues) if flag else next(falses) for flag in flags]


def either(*flag_lists: Iterable[bool]) -> list[bool]:
    return [any(flags) for flags in zip(*flag_lists)]
