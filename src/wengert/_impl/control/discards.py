"""Following, through a backward pass, which elements a selection has discarded.

Their cotangents are zero, and stay zero even where a slope is infinite or NaN: each factor that
they meet is replaced by 1. A cotangent that merely happens to be zero gets no such help.

A mask says which elements of a cotangent are live. It is a set of terms that must all hold, so that
the two sides of a selection cancel when they meet, and the empty set says that all are live.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.control.bodies import Body, stage_body
from wengert._impl.control.call import spread_cotangents
from wengert._impl.core import hooks
from wengert._impl.core.array import as_array
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.primitive import Control, Family, Movement
from wengert._impl.core.sizes import same
from wengert._impl.ops.broadcasting import broadcast_in_dim, full_like
from wengert._impl.ops.elementwise import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    convert,
    ne,
    scalar,
    scalar_like,
    select,
    select_n_p,
)
from wengert._impl.ops.families import stretch
from wengert._impl.ops.markers import OVER_GAPS, name_p
from wengert._impl.ops.reduce import reduce_or_p
from wengert._impl.transforms.jvp import nonzero_flags
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero, is_undefined_primal
from wengert._impl.transforms.transpose import backward_pass, may_discard

_BOOL = np.dtype(np.bool_)
_MOST_TERMS = 4
_PLAIN_MOVES = (Movement.IDENTITY, Movement.REARRANGEMENT)
_SUMS = ("reduce_sum", "cumsum")
_NARROWING = ("slice", "dynamic_slice", "gather", "split", "unstack")


class Need(enum.IntEnum):
    """What the equations before a linear value make of its mask."""

    NOTHING = 0
    SELECTIONS = 1  # a slope that may not be finite
    EVERYTHING = 2  # the gaps between eigenvalues: indexing discards too, and products pass it on


class _Condition:
    """Booleans, which broadcast as an elementwise operand does."""

    def __init__(self, value: Any) -> None:
        self.value = value


Term = tuple[_Condition, bool]  # a condition, and its value where an element is live
Mask = tuple[Term, ...]
Needs = dict[Var, Need]  # of each linear variable
Rule = Callable[..., Sequence[Any]]


def _is_call(eqn: Equation) -> bool:
    return eqn.primitive.control is Control.CALL and "jaxpr" in eqn.params


def _passes_masks(eqn: Equation, need: Need) -> bool:
    primitive = eqn.primitive
    if primitive.family is Family.ELEMENTWISE or primitive.name in _SUMS:
        return True
    if need is Need.EVERYTHING:
        return primitive.name in (*_NARROWING, "dot_general") or primitive.movement in _PLAIN_MOVES
    return primitive.movement in _PLAIN_MOVES


def _risky_factor(eqn: Equation, needs: Needs) -> int | None:
    """The position of an operand that could turn a zero cotangent into NaN."""
    name = eqn.primitive.name
    if name not in ("mul", "div"):
        return None
    position = int(type(eqn.invars[0]) is Var and eqn.invars[0] in needs)
    atom = eqn.invars[position]
    if type(atom) is Var:
        return None if atom in needs else position
    value = atom.array.storage
    return None if np.isfinite(value).all() and (name == "mul" or value.all()) else position


def _needs(jaxpr: Jaxpr, of_inputs: tuple[Need | None, ...]) -> Needs:
    """`of_inputs` has None for an input that is not linear."""

    def derive() -> Needs:
        needs = {var: need for var, need in zip(jaxpr.invars, of_inputs) if need is not None}
        for eqn in jaxpr.eqns:
            given = _of_operands(eqn, needs)
            if all(x is None for x in given):
                continue
            if _is_call(eqn):
                inner = eqn.params["jaxpr"]
                found = _needs(inner, given)
                for var, atom in zip(eqn.outvars, inner.outvars):
                    needs[var] = (
                        found.get(atom, Need.NOTHING) if type(atom) is Var else Need.NOTHING
                    )
                continue
            need = max(x for x in given if x is not None)
            if eqn.primitive is name_p and eqn.params["name"] == OVER_GAPS:
                need = Need.EVERYTHING
            elif not need:
                need = Need.NOTHING if _risky_factor(eqn, needs) is None else Need.SELECTIONS
            elif not _passes_masks(eqn, need):
                need = Need.NOTHING
            needs.update(dict.fromkeys(eqn.outvars, need))
        return needs

    return jaxpr.memoize(("needs masks", of_inputs), derive)


def _of_operands(eqn: Equation, needs: Needs) -> tuple[Need | None, ...]:
    return tuple(needs.get(x) if type(x) is Var else None for x in eqn.invars)


def _mask_of(live: Any) -> Mask:
    return ((_Condition(live), True),)


class Discards:
    """The masks of one backward pass."""

    def __init__(self, needs: Needs, of_outputs: Sequence[Mask]) -> None:
        self.of_outputs, self._needs = of_outputs, needs
        self._masks: dict[Var, Mask] = {}
        self._values: dict[Mask, Any] = {}
        self._predicates: dict[int, _Condition] = {}

    def note(self, var: Var, mask: Mask) -> None:
        """A term has been added to the cotangent of `var`."""
        if self._needs.get(var):
            self._masks[var] = self._either(self._masks[var], mask) if var in self._masks else mask

    def mask_of(self, var: Var) -> Mask:
        return self._masks.get(var, ())

    def pull(
        self, eqn: Equation, rule: Rule, cotangents: list[Any], operands: list[Any]
    ) -> tuple[Sequence[Any], Sequence[Mask]]:
        """The operands' cotangents and masks, where `rule(cotangents, operands)` transposes."""
        masks = [self._masks.pop(var, ()) for var in eqn.outvars]
        wanted = _of_operands(eqn, self._needs)
        if _is_call(eqn) and (
            any(masks)
            or Need.EVERYTHING in wanted
            or (any(wanted) and may_discard(eqn.params["jaxpr"]))
        ):
            return self._call(eqn, wanted, cotangents, masks, operands)
        if masks and masks[0] and (position := _risky_factor(eqn, self._needs)) is not None:
            factor = operands[position]
            operands[position] = select(self.value(masks[0]), factor, scalar_like(factor, 1))
        pulled, need = rule(cotangents, operands), max(x or Need.NOTHING for x in wanted)
        if need and _passes_masks(eqn, need):
            if eqn.primitive.family is Family.ELEMENTWISE:
                return pulled, [
                    self._elementwise(eqn, i, masks[0], operands) if x else ()
                    for i, x in enumerate(wanted)
                ]
            if any(masks) or (need is Need.EVERYTHING and eqn.primitive.name in _NARROWING):
                return pulled, self._moved(rule, wanted, cotangents, masks, operands)
        return pulled, [()] * len(operands)

    def value(self, mask: Mask) -> Any:
        if mask not in self._values:
            terms = [x.value if holds else bitwise_not(x.value) for x, holds in mask]
            self._values[mask] = functools.reduce(bitwise_and, terms)
        return self._values[mask]

    def _either(self, first: Mask, second: Mask) -> Mask:
        common = tuple(x for x in first if x in second)
        left, right = (tuple(x for x in mask if x not in common) for mask in (first, second))
        if not (left and right) or (len(left) == len(right) == 1 and left[0][0] is right[0][0]):
            return common
        return common + _mask_of(bitwise_or(self.value(left), self.value(right)))

    def _elementwise(self, eqn: Equation, position: int, mask: Mask, operands: list[Any]) -> Mask:
        if eqn.primitive is select_n_p:
            mask = _mask_of(self.value(mask)) if len(mask) >= _MOST_TERMS else mask
            mask += tuple(x for x in self._chosen(operands, position) if x not in mask)
        shape = eqn.invars[position].aval.shape
        extra = lambda x: tuple(
            i for i, n in enumerate(x.shape) if not (shape and (same(n, 1) or same(n, shape[i])))
        )
        wider = tuple(term for term in mask if extra(term[0].value))
        if not wider:
            return mask
        live = self.value(wider)  # the operand was broadcast: any live copy keeps it live
        axes = extra(live)
        anywhere = reduce_or_p.bind(live, axes=axes)
        if shape:
            sizes = [1 if i in axes else n for i, n in enumerate(live.shape)]
            kept = [i for i in range(live.ndim) if i not in axes]
            anywhere = broadcast_in_dim(anywhere, sizes, kept)
        return tuple(x for x in mask if x not in wider) + _mask_of(anywhere)

    def _chosen(self, operands: list[Any], position: int) -> Mask:
        which = operands[0]
        if len(operands) == 2:
            return ()
        if which.dtype == _BOOL:
            return ((self._predicates.setdefault(id(which), _Condition(which)), position == 2),)
        marks = [scalar(i == position, _BOOL) for i in range(1, len(operands))]
        return _mask_of(select_n_p.bind(which, *marks))

    def _moved(
        self,
        rule: Rule,
        wanted: Sequence[Need | None],
        cotangents: list[Any],
        masks: list[Mask],
        operands: list[Any],
    ) -> list[Mask]:
        """Transpose the operation again, on ones for live elements and with ones as its factors."""

        def marks(t: Any, mask: Mask) -> Any:
            if type(t) is Zero:
                return t
            if not mask:
                return full_like(t, 1)
            return stretch(convert(self.value(mask), t.dtype, t.weak_type), t.shape)

        is_factor = lambda x: not is_undefined_primal(x) and x.aval.kind in "fc"
        plain = [full_like(x, 1) if is_factor(x) else x for x in operands]
        counts = rule(list(map(marks, cotangents, masks)), plain)
        return [
            _mask_of(ne(x, scalar_like(x, 0)))
            if need and x is not None and type(x) is not Zero
            else ()
            for x, need in zip(counts, wanted)
        ]

    def _call(
        self,
        eqn: Equation,
        wanted: tuple[Need | None, ...],
        cotangents: list[Any],
        masks: list[Mask],
        operands: list[Any],
    ) -> tuple[list[Any], list[Mask]]:
        """Masks go into the transposed call, and come out of it, as arrays."""
        linear, nonzero = [x is not None for x in wanted], nonzero_flags(cotangents)
        args = [*where_not(operands, linear), *where(cotangents, nonzero)]
        args = list(map(as_array, args + [self.value(mask) for mask in masks if mask]))
        jaxpr, has_mask = eqn.params["jaxpr"], list(map(bool, masks))
        mask_avals = tuple(x.aval for x in args[len(args) - sum(has_mask) :])
        body, nonzero_in, masked_in = jaxpr.memoize(
            ("transposed with masks", wanted, tuple(nonzero), tuple(has_mask), mask_avals),
            lambda: _transposed(jaxpr, wanted, nonzero, has_mask, mask_avals),
        )
        bind = functools.partial(eqn.primitive.bind, **eqn.params | {"jaxpr": body.jaxpr})
        pulled, live = split_list(body.apply(bind, args), [sum(nonzero_in)])
        found = merge(masked_in, map(_mask_of, live), [()] * len(wanted))
        return spread_cotangents(linear, nonzero_in, pulled), found


def _transposed(
    jaxpr: Jaxpr,
    wanted: tuple[Need | None, ...],
    nonzero: list[bool],
    has_mask: list[bool],
    mask_avals: Sequence[Any],
) -> tuple[Body, list[bool], list[bool]]:
    linear = [x is not None for x in wanted]
    nonzero_in: list[bool] = []
    masked_in: list[bool] = []

    def transposed(*args: Any) -> list[Any]:
        fixed, given, live = split_list(args, [linear.count(False), sum(nonzero)])
        discards = Discards(
            _needs(jaxpr, wanted), merge(has_mask, map(_mask_of, live), [()] * len(has_mask))
        )
        pulled = backward_pass(
            jaxpr,
            merge(linear, map(UndefinedPrimal, where(jaxpr.in_avals, linear)), fixed),
            merge(nonzero, given, map(Zero, where_not(jaxpr.out_avals, nonzero))),
            discards,
        )
        masks = [discards.mask_of(var) for var in jaxpr.invars]
        nonzero_in.extend(nonzero_flags(pulled))
        masked_in.extend(map(bool, masks))
        return where(pulled, nonzero_in) + [discards.value(mask) for mask in masks if mask]

    avals = [*where_not(jaxpr.in_avals, linear), *where(jaxpr.out_avals, nonzero), *mask_avals]
    return stage_body(transposed, avals), nonzero_in, masked_in


def follow_discards(jaxpr: Jaxpr, linear: Sequence[bool]) -> Discards | None:
    needs = _needs(jaxpr, tuple(Need.NOTHING if flag else None for flag in linear))
    return Discards(needs, [()] * len(jaxpr.outvars)) if any(needs.values()) else None


hooks.follow_discards = follow_discards
