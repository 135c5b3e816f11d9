"""Stretches of a long jaxpr that repeat become calls of one function, which is compiled once.

What lowering would fuse into its readers goes with them, so a call's boundary stores little that
wasn't stored anyway. The other equations are anchors. Their sequence is cut at places that its
content chooses, so equal stretches are cut alike, however they came to be written.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from wengert._impl.compiler import primitives, tuning
from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.compiler.lowering.in_place import overwritten
from wengert._impl.compiler.primitives import function_call_p
from wengert._impl.compiler.target import Target
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.avals import shaped
from wengert._impl.core.constants import Constant, constant_p, hidden_constant_p
from wengert._impl.core.effects import NO_EFFECTS
from wengert._impl.core.jaxpr import Equation, Jaxpr, Literal, Var, count_uses, map_jaxprs
from wengert._impl.core.primitive import Movement
from wengert._impl.ops.barrier import optimization_barrier_p
from wengert._impl.ops.broadcasting import broadcast_in_dim_p
from wengert._impl.ops.shape import reshape_p, slice_p

_PLAIN = frozenset([int, str])
_VIEWS = ("broadcast_in_dim", "reshape", "transpose", "slice", "rev", "windows", "iota")
# Their code is the same for every value of a floating constant, so that may differ between calls.
_TAKE_ANY_NUMBER = ("add", "sub", "mul", "div", "select_n", "lt", "le", "gt", "ge")


def _is_free(eqn: Equation, atom: Any) -> bool:
    return atom.aval.dtype in (np.float32, np.float64) and eqn.primitive.name in _TAKE_ANY_NUMBER


def _parameter_key(value: Any) -> Any:
    if type(value) is tuple and _PLAIN.issuperset(map(type, value)):
        return value
    if type(value) is Jaxpr:
        return value.memoize("structure", lambda: _jaxpr_key(value))
    if type(value) is Constant:
        data = value.array.storage
        return data.shape, data.dtype, data.tobytes() if data.size <= 64 else id(data)
    return tuple(map(_parameter_key, value)) if type(value) is tuple else (type(value), value)


def _operation_key(eqn: Equation) -> Hashable:
    params = eqn.params and (*eqn.params, *map(_parameter_key, eqn.params.values())) or None
    return eqn.primitive, params, *[var.aval for var in eqn.outvars]


def _literal_key(x: Literal) -> Hashable:
    return x.aval, x.array.storage.tobytes()


def _jaxpr_key(jaxpr: Jaxpr) -> Hashable:
    made = (var for eqn in jaxpr.eqns for var in eqn.outvars)
    numbers = {var: i for i, var in enumerate([*jaxpr.invars, *made])}
    atoms = lambda items: tuple(numbers[x] if type(x) is Var else _literal_key(x) for x in items)
    eqns = ((_operation_key(eqn), atoms(eqn.invars)) for eqn in jaxpr.eqns)
    return tuple(jaxpr.in_avals), atoms(jaxpr.outvars), *eqns


def _fixed_equations(jaxpr: Jaxpr, target: Target) -> set[Equation]:
    """Those that stay: effects, barriers, and what touches an array that is updated."""
    updated = {x for eqn in jaxpr.eqns for x in overwritten(eqn, target)}
    reshapes = [eqn for eqn in jaxpr.eqns if eqn.primitive is reshape_p] if updated else []
    for eqn in [*reversed(reshapes), *reshapes]:
        if not updated.isdisjoint(pair := (*eqn.invars, *eqn.outvars)):
            updated.update(pair)
    return {
        eqn
        for eqn in jaxpr.eqns
        if eqn.effects
        or eqn.primitive is optimization_barrier_p
        or not updated.isdisjoint(eqn.invars)
        or eqn.primitive.needs_host
        or any(inner.effects for inner in eqn.inner_jaxprs())
    }


def _is_data(eqn: Equation, target: Target) -> bool:
    is_large = eqn.primitive is constant_p and not target.is_small(eqn.outvars[0].aval.size)
    return is_large or eqn.primitive is hidden_constant_p


def _fused_values(jaxpr: Jaxpr, fixed: set[Equation], target: Target) -> dict[Any, Equation]:
    """The values that lowering is unlikely to store, and how each is made."""
    uses, fused = count_uses(jaxpr), {}
    repeated = {
        x
        for eqn in jaxpr.eqns
        if eqn.primitive is broadcast_in_dim_p or primitives.is_elementwise(eqn.primitive)
        for x in eqn.invars
        if x.aval.size < eqn.outvars[0].aval.size
    }
    costs: dict[Any, tuple[int, int]] = {}  # and depths
    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        if eqn in fixed or primitive.multiple_results or _is_data(eqn, target):
            continue
        (var,) = eqn.outvars
        if primitive.movement is Movement.SOURCE:
            fused[var], costs[var] = eqn, (0, 1)
        elif target.is_small(var.aval.size):
            continue
        elif primitive.name in _VIEWS or primitives.is_elementwise(primitive):
            known = [costs[x] for x in eqn.invars if x in costs]
            own = 0 if primitive.name in _VIEWS else COSTS.get(primitive.name, 1)
            cost = own + sum(x for x, _ in known)
            depth = 1 + max((x for _, x in known), default=0)
            is_read_once = uses[var] == 1 and var not in repeated
            if depth < tuning.DEEPEST_EXPRESSION and (is_read_once or cost <= tuning.REPEATED_COST):
                fused[var], costs[var] = eqn, (cost, depth)
    return fused


def _with_fused(atoms: Sequence[Any], fused: dict[Any, Equation], found: dict[Any, None]) -> None:
    for atom in atoms:
        if (eqn := fused.get(atom)) is not None and eqn not in found:
            _with_fused(eqn.invars, fused, found)
            found[eqn] = None


class _Stretch:
    """Consecutive anchors, and what is fused into them."""

    def __init__(self, anchors: Sequence[Equation], fused: dict[Any, Equation]) -> None:
        found: dict[Equation, None] = {}
        for eqn in anchors:
            _with_fused(eqn.invars, fused, found)
            found[eqn] = None
        self.eqns = list(found)
        self.made = [var for eqn in self.eqns for var in eqn.outvars]
        read, own = (x for eqn in self.eqns for x in eqn.invars if type(x) is Var), set(self.made)
        self.operands = list(dict.fromkeys(x for x in read if x not in own))

    def key(self) -> Hashable:
        numbers = {var: i for i, var in enumerate([*self.made, *self.operands])}

        def atom(eqn: Equation, x: Any) -> Hashable:
            return numbers[x] if type(x) is Var else x.aval if _is_free(eqn, x) else _literal_key(x)

        eqns = [(_operation_key(e), *[atom(e, x) for x in e.invars]) for e in self.eqns]
        return *[x.aval for x in self.operands], *eqns

    def literals(self) -> list[Literal]:
        return [x for eqn in self.eqns for x in eqn.invars if type(x) is not Var]


def _cut(anchors: Sequence[Equation], fused: dict[Any, Equation]) -> Iterator[_Stretch]:
    """Each stretch ends where few elements pass to the anchors just after it."""
    place = {var: i for i, eqn in enumerate(anchors) for var in eqn.outvars}
    lengths, last_read = [], {}
    for i, eqn in enumerate(anchors):
        _with_fused(eqn.invars, fused, found := {eqn: None})
        lengths.append(len(found))
        for x in (x for reader in found for x in reader.invars if x in place):
            if i - place[x] <= tuning.NEAR_ANCHORS:
                last_read[x] = i
    changes = [0] * (len(anchors) + 1)
    for x, end in last_read.items():
        changes[place[x]] += x.aval.size
        changes[end] -= x.aval.size
    names = [f"{eqn.primitive.name}{[var.aval.size for var in eqn.outvars]}" for eqn in anchors]
    hashes = (zlib.crc32("".join(names[max(i - 3, 0) : i + 1]).encode()) for i in range(len(names)))
    scores, ends = list(zip(accumulate(changes), hashes)), list(accumulate(lengths, initial=0))
    start = 0
    while start < len(anchors):
        first, last = (
            int(np.searchsorted(ends[start : start + n + 1], ends[start] + n)) + start
            for n in (tuning.SHORTEST_STRETCH, 3 * tuning.SHORTEST_STRETCH)
        )
        end = len(anchors)
        if last < end:
            end = min(range(first - 1, last), key=scores.__getitem__) + 1
        yield _Stretch(anchors[start:end], fused)
        start = end


def _calls(equal: Sequence[_Stretch], needed: set[Any], target: Target) -> list[list[Equation]]:
    """For each of some equal stretches, the equations that take its place."""
    first, literals = equal[0], [x.literals() for x in equal]
    wanted = [i for i in range(len(first.made)) if any(x.made[i] in needed for x in equal)]
    varying: dict[Any, list[int]] = defaultdict(list)  # the places of the literals that differ
    for i, column in enumerate(zip(*literals)):
        if len(set(map(_literal_key, column))) > 1:
            varying[column[0].aval.dtype].append(i)
    # Those go in a table that is too long for registers, so each is loaded where it is used.
    sizes = {dtype: max(len(x), target.register_elements + 1) for dtype, x in varying.items()}
    tables = {dtype: Var(shaped((size,), dtype)) for dtype, size in sizes.items()}
    entries = {i: (tables[dtype], k) for dtype, x in varying.items() for k, i in enumerate(x)}
    eqns, count = [], 0
    for eqn in first.eqns:
        operands = list(eqn.invars)
        for position in (i for i, x in enumerate(operands) if type(x) is not Var):
            if count in entries:
                (table, k), aval = entries[count], operands[position].aval
                one, operands[position] = Var(table.aval.with_shape((1,))), Var(aval)
                window = {"start_indices": (k,), "limit_indices": (k + 1,), "strides": (1,)}
                eqns += [
                    Equation(slice_p, [table], [one], window, NO_EFFECTS, eqn.source_info),
                    Equation(
                        reshape_p, [one], [operands[position]], {"new_sizes": ()}, NO_EFFECTS,
                        eqn.source_info,
                    ),
                ]  # fmt: skip
            count += 1
        eqns.append(eqn.replace(invars=operands))
    function = Jaxpr((), [*first.operands, *tables.values()], [first.made[i] for i in wanted], eqns)

    def call(stretch: _Stretch, numbers: list[Literal]) -> Iterator[Equation]:
        source, operands = stretch.eqns[-1].source_info, list(stretch.operands)
        for dtype, places in varying.items():
            data = np.resize(np.array([numbers[i].array.storage for i in places]), sizes[dtype])
            operands.append(Var(tables[dtype].aval))
            value = Constant(ConcreteArray(operands[-1].aval, data))
            yield Equation(constant_p, [], operands[-1:], {"value": value}, NO_EFFECTS, source)
        results = [x if (x := stretch.made[i]) in needed else Var(x.aval) for i in wanted]
        yield Equation(function_call_p, operands, results, {"jaxpr": function}, NO_EFFECTS, source)

    return [list(call(*pair)) for pair in zip(equal, literals)]


def _is_worth_sharing(equal: Sequence[_Stretch], needed: set[Any]) -> bool:
    """Whether calls save time, and what they pass is so small that storing it costs little."""
    eqns, passed = equal[0].eqns, [*equal[0].operands, *needed.intersection(equal[0].made)]
    if len(equal) < 3 or len(eqns) < max(tuning.SHORTEST_STRETCH // 2, len(passed)):
        return False
    return sum(x.aval.nbytes for x in equal[0].made) <= tuning.SHARED_VALUE_BYTES * len(eqns)


def _shared(jaxpr: Jaxpr, target: Target) -> list[Equation]:
    fixed = _fixed_equations(jaxpr, target)
    fused = _fused_values(jaxpr, fixed, target)
    data = [x for x in jaxpr.eqns if _is_data(x, target)]
    others = {*fused.values(), *data}
    stretches, by_key = [], defaultdict(list)
    for is_fixed, run in groupby((x for x in jaxpr.eqns if x not in others), fixed.__contains__):
        for stretch in [_Stretch(list(run), fused)] if is_fixed else _cut(list(run), fused):
            stretches.append(stretch)
            if not is_fixed:
                by_key[stretch.key()].append(stretch)
    last: dict[Equation, None] = {}
    _with_fused(jaxpr.outvars, fused, last)
    needed = {*jaxpr.outvars, *(x for eqn in last for x in eqn.invars)}.difference(fused)
    needed.update(x for stretch in stretches for x in stretch.operands)
    chosen = [equal for equal in by_key.values() if _is_worth_sharing(equal, needed)]
    if sum((len(equal) - 1) * len(equal[0].eqns) for equal in chosen) < tuning.FEWEST_SHARED:
        return jaxpr.eqns
    calls = {x: eqns for equal in chosen for x, eqns in zip(equal, _calls(equal, needed, target))}
    ordered = [eqn for stretch in stretches for eqn in calls.get(stretch, stretch.eqns)]
    return list(dict.fromkeys([*data, *ordered, *last]))


def share_repeats(jaxpr: Jaxpr, target: Target) -> Jaxpr:
    """`jaxpr`, with calls in place of its repeated stretches, in its loops and branches too."""
    eqns = _shared(jaxpr, target) if len(jaxpr.eqns) > tuning.FEWEST_SHARED else jaxpr.eqns

    def inside(eqn: Equation) -> Equation:
        if eqn.primitive.control is None or eqn.primitive is function_call_p:
            return eqn
        return eqn.replace(params=map_jaxprs(lambda x: share_repeats(x, target), eqn.params))

    return jaxpr.replace(eqns=list(map(inside, eqns)))
