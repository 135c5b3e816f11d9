"""Small helpers for lists and functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from wengert._impl.base.lists import split_list

__all__ = ["curry", "safe_map", "safe_zip", "split_list", "unzip2", "unzip3"]


def safe_zip(*args: Iterable[Any]) -> list[tuple[Any, ...]]:
    """`zip` as a list. Unequal lengths are a ValueError."""
    return list(zip(*args, strict=True))


def safe_map(f: Callable[..., Any], *args: Iterable[Any]) -> list[Any]:
    """`map` as a list. Unequal lengths are a ValueError."""
    return [f(*items) for items in safe_zip(*args)]


def unzip2(xys: Iterable[tuple[Any, Any]]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The first and the second items of some pairs."""
    first, second = safe_zip(*xys) or [(), ()]
    return first, second


def unzip3(xyzs: Iterable[tuple[Any, Any, Any]]) -> tuple[tuple[Any, ...], ...]:
    """The first, the second and the third items of some triples."""
    first, second, third = safe_zip(*xyzs) or [(), (), ()]
    return first, second, third


def curry(f: Callable[..., Any]) -> Callable[..., Any]:
    """`curry(f)(a)(b)` is `f(a, b)`."""
    return functools.wraps(f)(lambda *args, **kwargs: functools.partial(f, *args, **kwargs))
