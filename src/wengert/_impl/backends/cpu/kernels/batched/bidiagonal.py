"""Singular values and vectors of upper bidiagonal matrices, each to a small relative error.

Demmel and Kahan, "Accurate singular values of bidiagonal matrices" (1990).
"""

from __future__ import annotations

from wengert._impl.backends.cpu.kernels.batched.lanes import (
    Lanes,
    limits,
    routine,
    square_root,
    with_sign,
)
from wengert._impl.backends.cpu.kernels.batched.rotations import (
    Band,
    Block,
    Rotation,
    givens,
    unit_roundoff,
)
from wengert._impl.backends.llvm.types import Type
from wengert._impl.backends.llvm.values import Value


def _tolerance(type: Type) -> float:
    roundoff = unit_roundoff(type)
    return float(max(10, min(100, roundoff**-0.125))) * roundoff


def _solve_pair(a: Value, b: Value, c: Value) -> tuple[Rotation, Rotation, Value, Value]:
    """The left and right rotations that make [[a, b], [0, c]] diagonal, and that, larger first."""
    f, one = a.function, a.function.constant(1, a.type)
    is_swapped = abs(c) > abs(a)
    a, c = f.select(is_swapped, c, a), f.select(is_swapped, a, c)
    ratio, gap = b / a, (abs(a) - abs(c)) / abs(a)
    total = 2 - gap
    outer = square_root(f.multiply_add(total, total, ratio * ratio))
    inner = square_root(f.multiply_add(gap, gap, ratio * ratio))
    growth = (outer + inner) * 0.5
    steep = f.select(gap.eq(0), with_sign(1, ratio), ratio / (inner + gap))
    tangent = (ratio / (outer + total) + steep) * (1 + growth)  # twice that of the right rotation
    length = square_root(f.multiply_add(tangent, tangent, 4))
    right = Rotation(2 / length, tangent / length)
    left = Rotation((right.cos + right.sin * ratio) / growth, c / a * right.sin / growth)
    dominates = abs(a / b) < unit_roundoff(a.type)
    left = Rotation(one, c / b).where(dominates, left)
    right = Rotation(a / b, one).where(dominates, right)
    return (
        Rotation(right.sin, right.cos).where(is_swapped, left),
        Rotation(left.sin, left.cos).where(is_swapped, right),
        f.select(dominates, b, a * growth),
        f.select(dominates, a / b * c, c / growth),
    )


def _smaller_value(a: Value, b: Value, c: Value) -> Value:
    """The smaller singular value of [[a, b], [0, c]], where `b` is not 0."""
    f, a, b, c = a.function, abs(a), abs(b), abs(c)
    large, small = f.maximum(a, c), f.minimum(a, c)
    scale = 1 / f.maximum(large, b)
    sides, b = ((large + small) * scale, (large - small) * scale), b * scale
    outer, inner = (square_root(f.multiply_add(x, x, b * b)) for x in sides)
    return 2 * small * (large * scale) / (outer + inner)


def _next_bound(bound: Value, beside: Value, diagonal: Value) -> Value:
    """A step of the recurrence whose least value estimates the least singular value."""
    return abs(diagonal) * (bound / (bound + abs(beside)))


def _threshold(d: Lanes, e: Lanes, n: Value) -> Value:
    """An `e` up to this size changes no singular value by more than the tolerance."""
    f, order = d.f, d.position(n)
    with f.scope():
        bound, least = f.variable(abs(d[0])), f.variable(abs(d[0]))
        with f.loop(1, n) as i:
            bound.value = _next_bound(bound.value, e[i - 1], d[i])
            least.value = f.minimum(bound.value, least.value)  # only a 0 is followed by NaN
    floor = order * order * (6 * float(limits(d.type).tiny))
    return f.maximum(least.value / square_root(order) * _tolerance(d.type), floor)


def _deflate(band: Band, block: Block, b: Value, c: Value) -> tuple[Value, Value]:
    """Clear one `e` that is small for its place. The block ends with `b` and `c`.

    Returns the lanes that had one, and for the others about the inverse of the condition number.
    """
    f, d, e, tolerance = band.f, band.d, band.e, _tolerance(band.d.type)
    is_long = block.exists() & ~block.is_pair()
    at_end = is_long & (abs(b) <= abs(c) * tolerance)
    with f.scope():
        found = f.variable(at_end)
        bound, least, largest = (f.variable(abs(c)) for _ in range(3))
        with band.steps(block) as (i, is_inside, is_first, is_last):
            here = f.select(is_first, abs(d[i]), bound.value)
            is_small = is_inside & is_long & ~found.value & (abs(e[i]) <= here * tolerance)
            found.value |= is_small
            bound.value = _next_bound(here, e[i], d[i + 1])
            lowest = f.minimum(bound.value, f.minimum(here, least.value))
            highest = f.maximum(f.maximum(abs(d[i]), abs(e[i])), largest.value)
            least.value = f.select(is_inside, lowest, least.value)
            largest.value = f.select(is_inside, highest, largest.value)
            e.update(i, is_small | at_end & is_last, 0)
    return found.value, least.value / largest.value


def _sweep(band: Band, block: Block, top: Value, shift: Value, pair: list[Value]) -> None:
    """One step of QR. With no shift it has a form with no subtraction. A pair is finished."""
    f, d, e = band.f, band.d, band.e
    is_plain, is_pair, one = shift.eq(0), block.is_pair(), d.constant(1)
    start = (abs(top) - shift) * (with_sign(1, top) + shift / top)
    lead, old_cos, old_sin = (f.variable(one) for _ in range(3))
    with band.steps(block) as (i, is_inside, is_first, is_last):
        # `d[i]` is as the last step left it, and `e[i]` still lacks that step's left rotation.
        cos, sin = (f.select(is_first, 1, x.value) for x in (old_cos, old_sin))
        here, beside, below = d[i], e[i], d[i + 1]
        right, r = givens(
            f.select(is_plain, here, f.select(is_first, start, lead.value)),
            f.select(is_plain, beside, sin * beside),
        )
        e.update(f.maximum(i - 1, 0), is_inside & ~is_first, f.select(is_plain, sin * r, r))
        here, beside = right.apply(here, cos * beside)
        left, r = givens(f.select(is_plain, cos * r, here), right.sin * below)
        below = right.cos * below
        lead.value, rest = left.apply(f.select(is_plain, 0, beside), below)
        rest = f.select(is_plain & ~is_last, below, rest)
        d.update(i, is_inside, f.select(is_pair, pair[4], r))
        d.update(i + 1, is_inside, f.select(is_pair, pair[5], rest))
        e.update(i, is_last, f.select(is_pair, 0, lead.value))
        old_cos.value, old_sin.value = left
        for basis, exact, turn in zip(band.bases, (pair[:2], pair[2:4]), (left, right)):
            Rotation(*exact).where(is_pair, turn).turn_rows(basis, i, band.columns, is_inside)


@routine
def diagonalise_bidiagonal(
    d: Lanes, e: Lanes, left: Lanes, right: Lanes, unscale: Lanes, n: Value, columns: Value
) -> None:
    """Leave the singular values in `d`, with signs, and rotate the rows of both bases to match."""
    f, band, zero = d.f, Band(d, e, n, [left, right], columns), d.constant(0)
    roundoff, tolerance, threshold = unit_roundoff(d.type), _tolerance(d.type), _threshold(d, e, n)
    swept = f.variable(d.position(n))  # where the block of the last sweep starts
    with band.sweeps() as (loop, noise):
        floor = f.maximum(noise, threshold)
        with f.forever() as deflating:  # each further turn has cleared an `e`
            block = band.split(lambda i: abs(e[i]) <= floor, True)
            given, is_long = band.as_given(block), block.exists() & ~block.is_pair()
            is_new = is_long & (given.last < swept.value)
            with f.when(is_new.any()):
                top, bottom = map(abs, band.pick((d, block.first), (d, block.last)))
                # It converges at the smaller end, or of equal ones at the given matrix's bottom.
                band.turn_round(is_new & ((top < bottom) | top.eq(bottom) & band.is_turned.value))
            block = band.as_given(given)
            top, a, b, c = band.pick(
                (d, block.first), (d, block.last - 1), (e, block.last - 1), (d, block.last)
            )
            has_split, conditioning = _deflate(band, block, b, c)
            deflating.exit_if(~has_split.any())
        loop.exit_if(~block.exists().any())
        swept.value = f.select(is_long, given.first, swept.value)
        shift = _smaller_value(a, b, c)
        # A shift must not cost the small values their accuracy, nor be lost in rounding.
        is_safe = d.position(n) * tolerance * conditioning > max(roundoff, tolerance / 100)
        shift = f.select(is_safe & (shift >= abs(top) * roundoff**0.5), shift, 0)
        pair, is_turned = [f.variable(zero) for _ in range(6)], band.is_turned.value
        with f.when(block.is_pair().any()):
            u, v, x, y = _solve_pair(f.select(is_turned, c, a), b, f.select(is_turned, a, c))
            mirrored = v.cos, -v.sin, u.cos, -u.sin, y, x
            for variable, plain, turned in zip(pair, (*u, *v, x, y), mirrored):
                variable.value = f.select(is_turned, turned, plain)
        _sweep(band, block, top, shift, [x.value for x in pair])
    band.finish(unscale)


def make_upper(d: Lanes, e: Lanes, left: Lanes, n: int, columns: int) -> None:
    """Rotate a lower bidiagonal matrix into an upper one."""
    with d.f.loop(0, n - 1) as i:
        turn, d[i] = givens(d[i], e[i])
        e[i], d[i + 1] = turn.sin * d[i + 1], turn.cos * d[i + 1]
        turn.turn_rows(left, i, columns)
