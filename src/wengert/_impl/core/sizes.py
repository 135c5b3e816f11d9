"""Symbolic sizes: polynomials in the names of `abstracted_axes`, which stand in for ints in shapes.

A question whose answer depends on the sizes is answered as for large ones, and the answer is noted
as an assumption. A program is used only for sizes that meet all of its assumptions. Code that
merely chooses between two right ways should therefore ask `same`, `is_empty`, `typical` or
`at_most`, which note none.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wengert._impl.base.callers import is_asked_by_user
from wengert._impl.base.errors import ConcretizationTypeError, InconclusiveDimensionOperation
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.size_terms import sorted_terms

GREATEST = 2**31 - 1  # so that a position along a named axis is an int32
_LARGE, _TYPICAL, _LEAST_TYPICAL = 1 << 20, 1024, 128
_DEEPEST, _MOST_ASSUMPTIONS = 8, 256  # so that a loop or a recursion on a size is refused

# Factors, by their places in the scope, and coefficients. The highest degree comes first.
_Terms = tuple[tuple[tuple[int, ...], int], ...]
Evaluator = Callable[[Any], int]


class StaticSizeNeeded(ConcretizationTypeError, InconclusiveDimensionOperation):
    """An operation needs to know a size that `abstracted_axes` leaves open."""


class _Factor(NamedTuple):
    kind: str  # "name", or what combines the operands: "//", "%" or "max"
    operands: tuple[Any, ...]


_COMBINE: dict[str, Callable[[int, int], int]] = {
    "//": lambda x, y: x // y if y else 0,
    "%": lambda x, y: x % y if y else 0,
    "max": max,
}


class Assumptions(NamedTuple):
    """What had been assumed of a scope's sizes at some moment."""

    not_negative: tuple[Size, ...]
    not_zero: tuple[Size, ...]

    def hold(self, value: Evaluator) -> bool:
        return all(value(x) >= 0 for x in self.not_negative) and all(map(value, self.not_zero))


class Scope:
    """The sizes of one trace, and what has been assumed of them."""

    # Whether nothing will check the assumptions. Then none is made, and `==` compares polynomials.
    is_strict = False
    # Whether tracing is over. The compiler's `==` means `same`, since the program is settled.
    is_closed = False
    # Whether the user's code has hashed a size or made text of it. No assumption describes what
    # may follow from that, so the trace holds for no size.
    was_inspected = False
    # Whether a number was refused. If the trace goes on, some code has taken another path.
    has_refused = False

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self.factors = [_Factor("name", (name,)) for name in self.names]
        self.least = dict.fromkeys(range(len(self.names)), 0)  # by the places of the names
        self.not_negative: list[Size] = []
        self.not_zero: dict[int, Size] = {}  # by their ids
        self._sizes: dict[_Terms, Size] = {}
        self._proofs: dict[Size, bool] = {}

    def named(self, name: str) -> Any:
        if name not in self.names:
            self.names += (name,)
            self.least[len(self.factors)] = 0
            self.factors.append(_Factor("name", (name,)))
        return self.polynomial({(list(self.least)[self.names.index(name)],): 1})

    def polynomial(self, coefficients: Mapping[tuple[int, ...], int]) -> Any:
        """An int if it is constant, and otherwise the one `Size` that has these terms."""
        kept = (term for term in coefficients.items() if term[1])
        terms = tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        if terms not in self._sizes:
            self._sizes[terms] = Size(self, terms)
        return self._sizes[terms]

    def combined(self, kind: str, x: Any, y: Any) -> Size:
        factor = _Factor(kind, (x, y))
        equal = (
            i
            for i, other in enumerate(self.factors)
            if other.kind == kind and all(map(same, other.operands, factor.operands))
        )
        if (place := next(equal, None)) is None:
            if max(map(self._depth, factor.operands)) >= _DEEPEST:
                (x if type(x) is Size else y)._refuse("To divide a size again and again")
            place = len(self.factors)
            self.factors.append(factor)
        return self.polynomial({(place,): 1})

    def _depth(self, x: Any) -> int:
        factors = (self.factors[i] for places, _ in _terms(x) for i in places)
        return max((1 + max(map(self._depth, f.operands)) for f in factors), default=0)

    def evaluator(self, values: Iterable[int]) -> Evaluator:
        """A function that gives the value of an int or a size, for these values of the names."""
        given = iter(values)
        known: list[int] = []

        def value(x: Any) -> int:
            if type(x) is not Size:
                return x
            total = 0
            for factors, coefficient in x.terms:
                for place in factors:
                    coefficient *= known[place]
                total += coefficient
            return total

        for kind, operands in self.factors:
            known.append(next(given) if kind == "name" else _COMBINE[kind](*map(value, operands)))
        return value

    def assumptions(self) -> Assumptions:
        return Assumptions(tuple(self.not_negative), tuple(self.not_zero.values()))

    def assume_not_negative(self, x: Size) -> None:
        if len(self.not_negative) >= _MOST_ASSUMPTIONS:
            x._refuse("To compare a size again and again")
        if self.is_strict:
            x._refuse(f"To tell whether {x} >= 0")
        self.state_not_negative(x)

    def state_not_negative(self, x: Size) -> None:
        self.not_negative.append(x)
        self._proofs.clear()
        (factors, coefficient), constant = x.terms[0], x.terms[-1][1] * (not x.terms[-1][0])
        is_linear = len(factors) == 1 and len(x.terms) == 1 + bool(constant)
        if is_linear and factors[0] in self.least and coefficient > 0:
            self.least[factors[0]] = max(self.least[factors[0]], -(constant // coefficient))

    def proves(self, x: Any) -> bool:
        """Whether `x` is sure never to be negative."""
        if type(x) is not Size:
            return x >= 0
        if x not in self._proofs:
            slack = (x - assumed for assumed in self.not_negative)
            self._proofs[x] = any(map(self._is_plainly_natural, slack)) or self._derives(x)
        return self._proofs[x]

    def _is_plainly_natural(self, x: Any) -> bool:
        """Whether `x` grows with every name, and is not negative where they are least."""
        if type(x) is not Size:
            return x >= 0
        grows = all(c > 0 and all(i in self.least for i in f) for f, c in x.terms if f)
        return grows and self.evaluator(self.least.values())(x) >= 0

    def _derives(self, x: Size) -> bool:
        """Replace the latest factor by whichever of its bounds makes `x` least."""
        place = max(factors[-1] for factors, _ in x.terms if factors)
        multiple = self.polynomial({f[:-1]: c for f, c in x.terms if f[-1:] == (place,)})
        rest = self.polynomial({f: c for f, c in x.terms if f[-1:] != (place,)})
        rises = self.proves(multiple)
        if not rises and not self.proves(-multiple):
            return False

        def holds_at(bound: Any, divisor: int = 1) -> bool:
            return self.proves(multiple * bound + rest * divisor)

        kind, operands = self.factors[place]
        if kind == "name":
            return holds_at(self.least[place] if rises else GREATEST)
        if kind == "max":
            return (any if rises else all)(map(holds_at, operands))
        dividend, divisor = operands
        if kind == "%":
            return holds_at(0 if rises else divisor - 1)
        if type(divisor) is int and holds_at(dividend - (divisor - 1) * rises, divisor):
            return True
        return self.proves(dividend) and holds_at(0 if rises else dividend)


def same(x: Any, y: Any) -> bool:
    """Whether two sizes are sure to be equal."""
    return x is y or type(x) is not Size and type(y) is not Size and x == y


def same_shape(xs: Sequence[Any], ys: Sequence[Any]) -> bool:
    """Whether two shapes are sure to be equal."""
    if len(xs) != len(ys):
        return False
    for x, y in zip(xs, ys):
        if x is not y and (type(x) is Size or type(y) is Size or x != y):
            return False
    return True


def is_empty(shape: Sequence[Any]) -> bool:
    """Whether an array of this shape is sure to have no elements."""
    return type(count := math.prod(shape)) is not Size and not count


def _arithmetic(exact: Any, traced: Any, reflected: bool) -> Callable[[Size, Any], Any]:
    """With an integer the result is a size. With any other number it is an array."""

    def apply(self: Size, other: Any) -> Any:
        if exact is not None and isinstance(other, int | Size | np.integer):
            operands, operation = (self, as_size(other)), exact
        elif isinstance(other, int | float | complex | Size) or hasattr(other, "dtype"):
            operands, operation = (self.__jax_array__(), other), traced
        else:
            return NotImplemented
        return operation(*operands[:: -1 if reflected else 1])

    return apply


def _ordering(sign: int, strict: bool, traced: Callable[[Any, Any], Any]) -> Any:
    def apply(self: Size, other: Any) -> Any:
        if not isinstance(other, int | Size | np.integer):
            return traced(self.__jax_array__(), other)
        scope, margin = self.scope, (self - other) * sign - strict
        if scope.proves(margin) or scope.proves(-1 - margin):
            return scope.proves(margin)
        if scope.is_strict:
            self._refuse(f"To compare {self} with {other}")
        count = len(scope.names)  # Each name in turn is by far the largest.
        samples = [[_LARGE + (i == j) * _LARGE**2 for j in range(count)] for i in range(-1, count)]
        answers = {scope.evaluator(values)(margin) >= 0 for values in samples}
        if len(answers) == 1:
            scope.assume_not_negative(margin if True in answers else -1 - margin)
            return True in answers
        if scope.is_closed:
            self._refuse(f"To compare {self} with {other}")
        return traced(self.__jax_array__(), other)

    return apply


def _terms(x: Any) -> _Terms:
    return x.terms if type(x) is Size else (((), x),)


def _scope_of(x: Any, y: Any) -> Scope:
    if type(x) is type(y) and x.scope is not y.scope:
        if x.scope.is_strict:
            raise ValueError(at_user_line(f"The sizes {x} and {y} belong to different scopes."))
        x._refuse(f"To combine {x} with the size {y} of another trace")
    return (x if type(x) is Size else y).scope


def _add(x: Any, y: Any) -> Any:
    sums = dict(_terms(x))
    for factors, coefficient in _terms(y):
        sums[factors] = sums.get(factors, 0) + coefficient
    return _scope_of(x, y).polynomial(sums)


def _multiply(x: Any, y: Any) -> Any:
    sums: dict[tuple[int, ...], int] = {}
    for left, a in _terms(x):
        for right, b in _terms(y):
            factors = tuple(sorted(left + right))
            sums[factors] = sums.get(factors, 0) + a * b
    return _scope_of(x, y).polynomial(sums)


def _long_division(x: Any, divisor: Any) -> tuple[Any, Any]:
    """(q, r) with `x == q * divisor + r`, where q takes every term that divides exactly."""
    scope, (leading, scale), quotient = _scope_of(x, divisor), _terms(divisor)[0], 0
    while True:
        for factors, coefficient in _terms(x):
            if coefficient and not coefficient % scale:
                if all(factors.count(i) >= leading.count(i) for i in leading):
                    break
        else:
            return quotient, x
        left = list(factors)
        for place in leading:
            left.remove(place)
        part = scope.polynomial({tuple(left): coefficient // scale})
        quotient, x = quotient + part, x - part * divisor


def _divide(x: Any, divisor: Any) -> tuple[Any, Any]:
    """The quotient, rounded down, and the remainder."""
    if type(divisor) is int and not divisor:
        raise ZeroDivisionError(f"the size {x} is divided by zero")
    if at_most(divisor, 0):
        quotient, remainder = _divide(-x, -divisor)
        return quotient, -remainder
    scope, (quotient, rest) = _scope_of(x, divisor), _long_division(x, divisor)
    if not divisor >= 0:
        divisor._refuse(f"To divide by {divisor}")
    if type(rest) is type(divisor) is int:
        return quotient + rest // divisor, rest % divisor
    if same(rest, 0) or at_most(0, rest) and at_most(rest + 1, divisor):
        return quotient, rest
    if same(rest, -1) or at_most(-divisor, rest) and at_most(rest, -1):
        return quotient - 1, rest + divisor
    return quotient + scope.combined("//", rest, divisor), scope.combined("%", rest, divisor)


class Size:
    """A size that is not known until the call. Equal polynomials are one object."""

    __slots__ = ("scope", "terms")
    __array_priority__ = 50  # above NumPy's arrays, and below ours

    def __init__(self, scope: Scope, terms: _Terms) -> None:
        self.scope, self.terms = scope, terms

    def __jax_array__(self) -> Any:
        return hooks.size_as_array(self)

    _sorted_terms = property(sorted_terms)

    __add__ = __radd__ = _arithmetic(_add, operator.add, False)
    __mul__ = __rmul__ = _arithmetic(_multiply, operator.mul, False)
    __sub__, __rsub__, __floordiv__, __rfloordiv__, __mod__, __rmod__, __divmod__, __rdivmod__ = (
        _arithmetic(exact, traced, reflected)
        for exact, traced in [
            (lambda x, y: x + -y, operator.sub),
            (lambda x, y: _divide(x, y)[0], operator.floordiv),
            (lambda x, y: _divide(x, y)[1], operator.mod),
            (_divide, divmod),
        ]
        for reflected in (False, True)
    )
    __truediv__ = _arithmetic(None, operator.truediv, False)
    __rtruediv__ = _arithmetic(None, operator.truediv, True)
    __rpow__ = _arithmetic(None, operator.pow, True)
    __gt__, __ge__ = _ordering(1, True, operator.gt), _ordering(1, False, operator.ge)
    __lt__, __le__ = _ordering(-1, True, operator.lt), _ordering(-1, False, operator.le)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To the function that is traced, a size is an int, as it is without `abstracted_axes`."""
        return int if self._is_tracing() and is_asked_by_user() else Size

    def __hash__(self) -> int:
        if self._is_tracing() and is_asked_by_user():
            self.scope.was_inspected = True
        return id(self) >> 4

    def _is_tracing(self) -> bool:
        return not (self.scope.is_closed or self.scope.is_strict)

    def __copy__(self) -> Size:
        return self

    def __deepcopy__(self, memo: Any) -> Size:
        return self

    def __format__(self, specification: str) -> str:
        if self._is_tracing() and is_asked_by_user():
            self.scope.was_inspected = True
        return repr(self)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        return (self * 1.0) ** exponent

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __ne__(self, other: Any) -> Any:
        if not isinstance(other, int | Size | np.integer):
            is_number = isinstance(other, float) or getattr(other, "shape", None) == ()
            return self.__jax_array__() != other if is_number else NotImplemented
        if type(other) is Size and other.scope is not self.scope:
            return True
        scope, difference = self.scope, self - other
        if type(difference) is int:
            return difference != 0
        if scope.is_strict:
            return True
        if any(scope.factors[i].kind == "%" for places, _ in difference.terms for i in places):
            if scope.is_closed:  # No answer holds for most sizes.
                self._refuse(f"To tell whether {self} is {other}")
            return self.__jax_array__() != other
        if not scope.is_closed:
            scope.not_zero[id(difference)] = difference
        return True

    def __eq__(self, other: Any) -> Any:
        differs = self.__ne__(other)
        if differs is NotImplemented:
            return differs
        return not differs if type(differs) is bool else ~differs

    def __bool__(self) -> bool:
        return bool(self != 0)

    def _refuse(self, purpose: str) -> NoReturn:
        if self.scope.is_strict:
            cure = "Give `symbolic_shape` a constraint that settles it, or a number for this axis."
            message = f"{purpose}, the value of {', '.join(self.scope.names)} is needed. {cure}"
            raise InconclusiveDimensionOperation(at_user_line(message))
        self.scope.has_refused = True
        raise StaticSizeNeeded(
            at_user_line(
                f"{purpose}, a static size is needed, but `abstracted_axes` leaves "
                f"{', '.join(self.scope.names)} dynamic. Use `x.shape[i]` in shapes, slices and "
                "array arithmetic, not in `len`, `range`, `int` or NumPy, or keep this axis static."
            )
        )

    def __index__(self) -> int:
        self._refuse(f"To use {self} as a Python number")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is not None and dtype is not np.dtype(object):
            self._refuse(f"To put {self} in a NumPy array")
        held = np.empty((), object)  # so that `np.prod(x.shape)` is a size
        held[()] = self
        return held

    def __repr__(self) -> str:
        if self._is_tracing() and is_asked_by_user():
            self.scope.was_inspected = True

        def factor(place: int) -> str:
            kind, operands = self.scope.factors[place]
            if kind in ("name", "max"):
                return operands[0] if kind == "name" else f"max{operands}"
            x, y = (f"({x})" if not str(x).isalnum() else x for x in operands)
            return f"({x}{kind}{y})"

        text = ""
        for factors, coefficient in self.terms:
            number = [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            text += "-+"[coefficient > 0] + "*".join([*number, *map(factor, factors)])
        return text.removeprefix("+")


def as_size(x: Any) -> Any:
    """`operator.index`, which lets a symbolic size through."""
    return x if type(x) is Size else operator.index(x)


def as_sizes(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([x if type(x) is int else as_size(x) for x in items])


def is_static(*sizes: Any) -> bool:
    return Size not in map(type, sizes)


def need_static(purpose: str, *sizes: Any) -> None:
    for size in sizes:
        if type(size) is Size:
            size._refuse(purpose)


def at_most(x: Any, y: Any) -> bool:
    """Whether `x <= y` is sure to hold."""
    margin = y - x
    return margin.scope.proves(margin) if type(margin) is Size else margin >= 0


def assume_at_most(x: Any, y: Any) -> bool:
    """`x <= y`. If that depends on the sizes, it is taken to hold."""
    if type(margin := y - x) is Size and not at_most(x, y):
        # A limit of 32-bit counting is no guess about the sizes, and an export checks it at a call.
        is_limit = type(y) is int and y >= GREATEST
        (margin.scope.state_not_negative if is_limit else margin.scope.assume_not_negative)(margin)
    return type(margin) is Size or margin >= 0


def assume_positive(x: Any) -> None:
    assume_at_most(1, x)


def maximum(x: Any, y: Any) -> Any:
    if at_most(x, y) or at_most(y, x):
        return y if at_most(x, y) else x
    return _scope_of(x, y).combined("max", x, y)


def minimum(x: Any, y: Any) -> Any:
    return -maximum(-x, -y)


def slice_bounds(item: slice, size: Any) -> tuple[Any, Any, int]:
    """`item.indices(size)`."""
    if is_static(size, item.start, item.stop):
        return item.indices(size)
    step = slice(0, 0, item.step).indices(0)[2]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def end(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = as_size(bound)
        if any(type(x) is Size and x.scope.is_strict for x in (bound, size)):
            return maximum(bound + size, low) if bound < 0 else minimum(bound, high)
        return max(bound + size, low) if bound < 0 else min(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    return end(item.start, first), end(item.stop, last), step


def range_length(start: Any, stop: Any, step: int) -> Any:
    """`len(range(start, stop, step))`."""
    span = stop - start if step > 0 else start - stop
    span = maximum(span, 0) if type(span) is Size and span.scope.is_strict else max(span, 0)
    return (span + abs(step) - 1) // abs(step)


def divides(divisor: Any, x: Any) -> bool:
    """Whether `x` is sure to be a multiple of `divisor`."""
    if is_static(divisor, x):
        return x % divisor == 0
    return same(_long_division(x, divisor)[1], 0)


def common_divisor(*sizes: Any) -> Any:
    """The greatest common divisor of ints, or of multiples of one size. Otherwise 1."""
    if is_static(*sizes):
        return math.gcd(*sizes)
    scales = [math.gcd(*(c for _, c in _terms(x))) for x in sizes]
    units = {x // scale for x, scale in zip(sizes, scales)}
    return units.pop() * math.gcd(*scales) if len(units) == 1 else 1


def typical(x: Any) -> int:
    """A number to plan with. A symbolic size never counts as small."""
    if type(x) is not Size:
        return x
    value = x.scope.evaluator([_TYPICAL] * len(x.scope.names))(x)
    return max(value, _LEAST_TYPICAL) if value >= 0 else min(value, -_LEAST_TYPICAL)
