"""Symbolic sizes as data, and finding their values from the shapes of a call."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wengert._impl.core.sizes import GREATEST, Size, at_most, maximum, same
from wengert.export._container import expect

_OPERATIONS = {"floordiv": operator.floordiv, "mod": operator.mod, "max": maximum}
_NAMES = {"//": "floordiv", "%": "mod", "max": "max"}
_MOST_TERMS, _MOST_FACTORS = 64, 8


def encode_size(size: Any) -> Any:
    def factor(place: int) -> Any:
        kind, operands = size.scope.factors[place]
        return operands[0] if kind == "name" else [_NAMES[kind], *map(encode_size, operands)]

    if type(size) is not Size:
        return size
    return {"sum": [[number, *map(factor, places)] for places, number in size.terms]}


def size_at(encoded: Any, values: Mapping[str, Any]) -> Any:
    """Its value, where the names have `values`: ints, or sizes of another scope."""

    def factor(x: Any) -> Any:
        if type(x) is str:
            return values[x]
        name, left, right = x
        return bounded(_OPERATIONS[name](size_at(left, values), size_at(right, values)))

    def bounded(x: Any) -> Any:
        terms = x.terms if type(x) is Size else [((), x)]
        is_large = (len(places) > _MOST_FACTORS or abs(n) >> 126 for places, n in terms)
        if len(terms) > _MOST_TERMS or any(is_large):
            raise OverflowError("a size is too large or too complicated")
        return x

    if type(encoded) is int:
        return bounded(encoded)
    total = 0
    for number, *factors in encoded["sum"]:
        term = expect(int, number)
        for x in factors:
            term = bounded(term * factor(x))
        total = bounded(total + term)
    return total


def _names_in(encoded: Any) -> Iterator[str]:
    for _, *factors in [] if type(encoded) is int else encoded["sum"]:
        for x in factors:
            yield from [x] if type(x) is str else (*_names_in(x[1]), *_names_in(x[2]))


def _solved(encoded: Any, actual: Any, values: Mapping[str, Any]) -> tuple[str, Any] | None:
    """The one unknown name of a size that is linear in it, and the value that gives `actual`."""
    unknown = [name for name in _names_in(encoded) if name not in values]
    if len(unknown) != 1 or not any(term[1:] == unknown for term in encoded["sum"]):
        return None
    rest, step = (size_at(encoded, {**values, unknown[0]: i}) for i in (0, 1))
    return unknown[0], (actual - rest) // (step - rest)


def solve(
    dimensions: Sequence[tuple[Any, Any, str]], names: Sequence[str], constraints: Sequence[Any]
) -> dict[str, Any]:
    """The values of `names`. Each dimension is a size, what it is in this call, and its place."""
    values: dict[str, Any] = {}
    for _ in names:
        for encoded, actual, _ in dimensions:
            values.update(filter(None, [_solved(encoded, actual, values)]))
    if missing := [name for name in names if name not in values]:
        raise ValueError(
            f"Cannot solve for values of dimension variables {missing}. Each must be in the shape "
            "of an argument, in a size such as `2*n + 1` that has no other unknown."
        )
    problem = "Input shapes do not match the polymorphic shapes specification"
    known = ", ".join(f"{name} = {value}" for name, value in values.items())
    for encoded, actual, place in dimensions:
        if not same(expected := size_at(encoded, values), actual):
            start = f"{problem}, where {known}" if type(encoded) is dict else "Shape mismatch"
            raise ValueError(f"{start}: {place} is {actual}, but should be {expected}.")
    margins = [*(x - 1 for x in values.values()), *(size_at(x, values) for x in constraints)]
    is_huge = any(type(x) is int and x > GREATEST for x in values.values())
    if is_huge or not all(at_most(0, x) for x in margins):
        raise ValueError(f"{problem}: its constraints don't hold for {known}. Each size is >= 1.")
    return values
