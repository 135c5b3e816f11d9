"""A search for a step that meets the strong Wolfe conditions.

It joins the bracketing and zooming phases of Nocedal and Wright, "Numerical Optimization",
algorithms 3.5 and 3.6, in one loop, so that the objective is compiled once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import wengert.numpy as jnp
from wengert import lax, tree_util

_DECREASE, _CURVATURE = 1e-4, 0.9
_MOST_ZOOMS = 30


class Trial(NamedTuple):
    """The objective at one step along the line."""

    step: Any
    value: Any
    slope: Any
    gradient: Any


class Search(NamedTuple):
    best: Trial
    other: Trial  # the far end of the bracket: its step is infinite until there is one
    step: Any
    evaluations: Any
    found: Any


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`where`, on pytrees."""
    return tree_util.tree_map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def inner(x: Any, y: Any) -> Any:
    return (jnp.conj(x) * y).real.sum()


def _interpolated(a: Trial, b: Trial) -> Any:
    """The minimum of the cubic through two trials, kept away from both."""
    width = b.step - a.step
    d1 = a.slope + b.slope - 3 * (b.value - a.value) / width
    d2 = jnp.sign(width) * jnp.sqrt(d1 * d1 - a.slope * b.slope)
    fraction = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return a.step + width * jnp.where(jnp.isfinite(fraction), jnp.clip(fraction, 0.05, 0.9), 0.3)


def line_search(
    evaluate: Callable[[Any], tuple[Any, Any]],
    x: Any,
    direction: Any,
    start: Trial,
    first_step: Any,
    most_expansions: Any,
) -> Search:
    """Search from `x`, where `evaluate` gave the value and gradient that `start` holds."""
    # Within rounding of the start, values say nothing, and slopes alone decide (Hager and Zhang).
    noise = 4 * float(jnp.finfo(start.value.dtype).eps) * abs(start.value)

    def unfinished(search: Search) -> Any:
        limit = most_expansions + jnp.where(jnp.isinf(search.other.step), 0, _MOST_ZOOMS)
        return ~search.found & (search.evaluations < limit) & (search.step != search.best.step)

    def advance(search: Search) -> Search:
        best, other, step, evaluations, _ = search
        value, gradient = evaluate(x + step.astype(x.dtype) * direction)
        trial = Trial(step, value, inner(gradient, direction), gradient)
        ceiling = jnp.minimum(start.value + _DECREASE * step * start.slope, best.value)
        lower = (value <= ceiling + noise) & jnp.isfinite(trial.slope)
        passed = trial.slope * jnp.sign(other.step - best.step) >= 0
        best, other = choose(lower, (trial, choose(passed, best, other)), (best, trial))
        following = jnp.where(jnp.isinf(other.step), 4 * step, _interpolated(best, other))
        found = lower & (abs(trial.slope) <= -_CURVATURE * start.slope)
        return Search(best, other, following, evaluations + 1, found)

    unbounded = start._replace(step=jnp.full_like(start.step, math.inf))
    return lax.while_loop(unfinished, advance, Search(start, unbounded, first_step, 0, False))
