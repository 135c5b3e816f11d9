"""Which tangents of a jaxpr's inputs reach which of its outputs, for every value of the others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from wengert._impl.base import config
from wengert._impl.base.lists import merge, split_list, where
from wengert._impl.control.per_element import run_in_turn
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.eager import EAGER
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.primitive import Control, Movement
from wengert._impl.core.staging import stage_closed
from wengert._impl.core.trace import use_trace
from wengert._impl.transforms.dce import prune
from wengert.sparsity._operations import has_unknown_index, is_tangent, result_pattern
from wengert.sparsity._patterns import (
    Columns,
    Pattern,
    check_entries,
    merged,
    nothing,
    own_columns,
    stacked,
    through,
    union,
    widened,
)

# A loop that indexes with its counter is followed step by step, up to this many equations in all.
_MOST_UNROLLED = 200_000
_DECOMPOSED = ("reduce_window_sum", "overlap_add", "reshard", "linear_call")

Values = list[Any]  # each a `Pattern`, a constant, or None


def _as_patterns(values: Sequence[Any], avals: Sequence[Any]) -> list[Pattern]:
    return [x if is_tangent(x) else nothing(aval.size) for x, aval in zip(values, avals)]


def _apart(pattern: Pattern, sizes: Sequence[int]) -> Values:
    starts = np.cumsum([0, *sizes])
    parts = (pattern[start:stop] for start, stop in zip(starts, starts[1:]))
    return [x if x.nnz else None for x in parts]


class _Analysis:
    def __init__(self, inputs: int) -> None:
        self.columns = Columns(inputs)
        self.met_unknown_index = False

    def run(self, jaxpr: Jaxpr, args: Sequence[Any]) -> Values:
        values = dict(zip(jaxpr.invars, args))
        read = lambda x: values[x] if type(x) is Var else x.array
        last_use = {x: eqn for eqn in jaxpr.eqns for x in eqn.invars if type(x) is Var}
        last_use |= dict.fromkeys(x for x in jaxpr.outvars if type(x) is Var)  # type: ignore[arg-type]
        for eqn in jaxpr.eqns:
            results = self._apply(eqn, list(map(read, eqn.invars)))
            values.update(
                zip(eqn.outvars, (None if is_tangent(x) and not x.nnz else x for x in results))
            )
            for x in eqn.invars:
                if type(x) is Var and last_use[x] is eqn:
                    values.pop(x, None)
        return list(map(read, jaxpr.outvars))

    def _apply(self, eqn: Equation, operands: Values) -> Values:
        primitive, params = eqn.primitive, eqn.params
        if primitive.control is Control.CALL:
            return self.run(next(iter(eqn.inner_jaxprs())), operands)
        if not any(map(is_tangent, operands)):
            return _folded(eqn, operands)
        if primitive.movement is Movement.IDENTITY:
            return operands
        if primitive.name in _CONTROL:
            return _CONTROL[primitive.name](self, eqn, operands)
        if primitive.name in _DECOMPOSED or primitive.control is Control.MAP:
            function = functools.partial(primitive.decomposition or run_in_turn, **params)
            listed = function if primitive.multiple_results else lambda *xs: [function(*xs)]
            return self.run(stage_closed(listed, [x.aval for x in eqn.invars]), operands)
        if not any(x.aval.size for x in eqn.outvars):
            return [None] * len(eqn.outvars)
        self.met_unknown_index |= has_unknown_index(eqn, operands)
        if not primitive.multiple_results:
            if (found := result_pattern(self.columns, eqn, operands)) is not None:
                return [found]
        rows = stacked([x for x in operands if is_tangent(x)])
        everything, _ = merged(rows, rows.shape[:1], [0])
        return [self.columns.take(everything, np.zeros(x.aval.size, int)) for x in eqn.outvars]

    def _cond(self, eqn: Equation, operands: Values) -> Values:
        (index, *args), branches = operands, eqn.params["branches"]
        if isinstance(index, ConcreteArray):
            return self.run(branches[np.clip(int(index.storage), 0, len(branches) - 1)], args)
        sides = zip(*(self.run(branch, args) for branch in branches))
        tangents = ([x for x in side if is_tangent(x)] for side in sides)
        return [union(side) if side else None for side in tangents]

    def _step(
        self, body: Jaxpr, operands: Values, fixed: int, carried: int
    ) -> tuple[Pattern, list[bool], bool]:
        """One step of a loop, as a pattern from the inputs that may be tangents to all outputs.

        Also which inputs those are, and whether an index was not known.
        """
        linear = list(map(is_tangent, operands))
        others = [
            None if flag or i >= fixed else x for i, (x, flag) in enumerate(zip(operands, linear))
        ]
        while True:
            sizes = [aval.size for aval in where(body.in_avals, linear)]
            inner = _Analysis(sum(sizes))
            given = merge(
                linear, own_columns(sizes), [x for x, flag in zip(others, linear) if not flag]
            )
            results = inner.run(body, given)
            grown = [i for i in range(carried) if is_tangent(results[i]) and not linear[fixed + i]]
            if not grown:
                step = inner.columns.resolved(stacked(_as_patterns(results, body.out_avals)))
                return step, linear, inner.met_unknown_index
            for i in grown:
                linear[fixed + i] = True

    def _while(self, eqn: Equation, operands: Values) -> Values:
        body, fixed = eqn.params["body_jaxpr"], eqn.params["num_consts"]
        step, linear, was_blind = self._step(body, operands, fixed, len(body.outvars))
        self.met_unknown_index |= was_blind
        given, sizes = _as_patterns(operands, body.in_avals), [x.size for x in body.out_avals]
        reached = stacked(given[fixed:])
        while True:
            given[fixed:] = _as_patterns(_apart(reached, sizes), body.out_avals)
            further = union([reached, through(step, stacked(where(given, linear)))])
            if further.nnz == reached.nnz:
                return _apart(reached, sizes)
            reached = further

    def _scan(self, eqn: Equation, operands: Values) -> Values:
        body, length = eqn.params["jaxpr"], eqn.params["length"]
        groups = [eqn.params["num_consts"], eqn.params["num_carry"]]
        (consts, carry, xs), sizes = split_list(operands, groups), [x.size for x in body.out_avals]
        step, linear, was_blind = self._step(body, operands, *groups)
        has_counter = any(isinstance(x, ConcreteArray) for x in carry + xs)
        unrolls = was_blind and has_counter and length * len(body.eqns) <= _MOST_UNROLLED
        self.met_unknown_index |= was_blind
        if not (unrolls or any(split_list(linear, groups)[1])):
            return [None] * len(carry) + self._independent(eqn, operands, step, linear)
        ys: list[Values] = []
        order = slice(None, None, -1 if eqn.params["reverse"] else 1)
        is_steady = not (unrolls or any(map(is_tangent, xs)))
        for i in range(length)[order]:
            given = [*consts, *carry, *map(_row, xs, [i] * len(xs), body.in_avals[sum(groups) :])]
            if unrolls:
                results = self.run(body, given)
            else:
                inputs = stacked(where(_as_patterns(given, body.in_avals), linear))
                results = _apart(through(step, inputs), sizes)
            before, (carry, row) = carry, split_list(results, [len(carry)])
            ys.append(row)
            if is_steady and all(map(_same, before, carry)):
                ys += [row] * (length - len(ys))
                break
        outputs = []
        for j, aval in enumerate(body.out_avals[len(carry) :]):
            parts = [row[j] for row in ys[order]]
            check_entries(sum(x.nnz for x in parts if is_tangent(x)))
            is_linear = any(map(is_tangent, parts))
            outputs.append(stacked(_as_patterns(parts, [aval] * length)) if is_linear else None)
        return carry + outputs

    def _independent(
        self, eqn: Equation, operands: Values, step: Pattern, linear: list[bool]
    ) -> Values:
        """The stacked results of a scan that carries no tangent, for all steps at once."""
        body, length, carried = (eqn.params[key] for key in ("jaxpr", "length", "num_carry"))
        starts = np.cumsum([0, *(aval.size for aval in where(body.in_avals, linear))])
        results: Values = []
        for rows in _apart(step, [x.size for x in body.out_avals])[carried:]:
            if rows is None:
                results.append(None)
                continue
            parts = []
            for i, start, stop in zip(np.flatnonzero(linear), starts, starts[1:]):
                local = rows[:, start:stop]
                if i < eqn.params["num_consts"]:
                    each = np.tile(np.arange(local.shape[0]), length)
                    parts.append(self.columns.take(through(local, operands[i]), each))
                else:
                    check_entries(length * local.nnz)
                    blocks = sparse.kron(sparse.eye_array(length, dtype=bool), local, format="csr")
                    parts.append(through(blocks.astype(bool), operands[i]))
            results.append(union(parts))
        return results


_CONTROL = {"cond": _Analysis._cond, "while": _Analysis._while, "scan": _Analysis._scan}


def _row(x: Any, i: int, aval: Any) -> Any:
    if is_tangent(x):
        return x[i * aval.size : (i + 1) * aval.size]
    return None if x is None else ConcreteArray(aval, x.storage[i, ...])


def _same(x: Any, y: Any) -> bool:
    if not (is_tangent(x) and is_tangent(y)):
        return not (is_tangent(x) or is_tangent(y))
    return bool(x.nnz == y.nnz == union([x, y]).nnz)


def _folded(eqn: Equation, operands: Values) -> Values:
    """The results, if they are constants that are safe to compute."""
    inner = {x.control for jaxpr in eqn.inner_jaxprs() for x in jaxpr.primitives}
    may_not_end = Control.OPEN_LOOP in (eqn.primitive.control, *inner)
    if eqn.effects or may_not_end or any(x is None for x in operands):
        return [None] * len(eqn.outvars)
    if eqn.primitive.eager_rule is eqn.primitive.numpy_rule is eqn.primitive.decomposition is None:
        return [None] * len(eqn.outvars)
    with config.disable_jit(not inner), config.debug_nans(False), config.debug_infs(False):
        results = eqn.primitive.bind(*operands, **eqn.params)
    return list(results) if eqn.primitive.multiple_results else [results]


def dependences(jaxpr: Jaxpr, linear: Sequence[bool]) -> Pattern:
    """A row for each element of the outputs, and a column for each of the `linear` inputs."""
    sizes = [aval.size for aval in where(jaxpr.in_avals, linear)]
    analysis, given = _Analysis(sum(sizes)), merge(linear, own_columns(sizes), [None] * len(linear))
    with use_trace(EAGER):
        results = analysis.run(prune(jaxpr)[0], given)
    found = analysis.columns.resolved(stacked(_as_patterns(results, jaxpr.out_avals)))
    found = widened(found, sum(sizes))
    found.eliminate_zeros()
    found.sort_indices()
    return found
