"""Setting aside the work on constants alone, which is then done once, when the code is loaded."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from wengert._impl.compiler import primitives, tuning
from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.core.constants import hidden_constant_p
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.primitive import Control, Movement
from wengert._impl.core.sizes import is_static
from wengert._impl.ops.barrier import optimization_barrier_p
from wengert._impl.ops.foreign import HostFunction
from wengert._impl.ops.messages import MpiCall
from wengert._impl.ops.shape import transpose_p
from wengert._impl.transforms.dce import prune


class Prepared(NamedTuple):
    """`once` has no inputs. Its result `i` is the hidden constant of `rest` at place `-1 - i`."""

    once: Jaxpr | None
    rest: Jaxpr


def _may_run_early(eqn: Equation) -> bool:
    if eqn.effects or eqn.primitive is optimization_barrier_p:
        return False
    if isinstance(eqn.params.get("target"), HostFunction | MpiCall):
        return False
    inner = (own for body in eqn.inner_jaxprs() for own in body.eqns)
    is_static_size = is_static(*(x.aval.size for x in eqn.outvars), eqn.params.get("size"))
    ends = eqn.primitive.control is not Control.OPEN_LOOP and is_static(eqn.params.get("length"))
    return is_static_size and ends and all(map(_may_run_early, inner))


def _work(eqn: Equation) -> int:
    primitive = eqn.primitive
    size = max((x.aval.size for x in (*eqn.invars, *eqn.outvars)), default=0)
    if primitive.multiple_results:
        inner = sum(_work(own) for body in eqn.inner_jaxprs() for own in body.eqns)
        return 16 * size + inner * eqn.params.get("length", 1)
    result = eqn.outvars[0].aval
    if primitive.is_contraction:
        left, inner = eqn.invars[0].aval, eqn.params["dimension_numbers"][0][0]
        return result.size * math.prod(left.shape[axis] for axis in inner)
    if primitives.is_elementwise(primitive):
        return result.size * COSTS.get(primitive.name, 1)
    if primitive.movement in (Movement.SOURCE, Movement.REARRANGEMENT):
        return 4 * size * (primitive is transpose_p)
    return 4 * (result.size if primitive.movement is Movement.LOOKUP else size)


def set_aside(jaxpr: Jaxpr) -> Prepared:
    makers: dict[Any, Equation] = {}  # of the values that no input decides
    work: dict[Any, int] = {}
    data: dict[Any, int] = {}  # the bytes of the largest closed-over array that each comes from
    wanted: list[Any] = []
    for eqn in jaxpr.eqns:
        if any(type(x) is Var and x not in makers for x in eqn.invars) or not _may_run_early(eqn):
            wanted += [x for x in eqn.invars if x in makers]
            continue
        total = min(_work(eqn) + sum(work.get(x, 0) for x in set(eqn.invars)), 1 << 60)
        for var in eqn.outvars:
            makers[var], work[var] = eqn, total
            is_data = eqn.primitive is hidden_constant_p
            data[var] = max([var.aval.nbytes * is_data, *(data.get(x, 0) for x in eqn.invars)])
    wanted += [x for x in jaxpr.outvars if x in makers and 8 * x.aval.nbytes <= data[x]]
    kept: list[Var] = []
    seen, held = set(), 0
    while wanted:
        if (var := wanted.pop()) in seen or var not in makers:
            continue
        seen.add(var)
        room = tuning.PREPARED_BYTES + data[var] if data[var] else tuning.PREPARED_OWN_BYTES
        pays = _work(makers[var]) and work[var] >= max(3 * var.aval.size, 256)
        if pays and var.aval.nbytes and held + var.aval.nbytes <= room:
            kept.append(var)
            held += var.aval.nbytes
        else:
            wanted += makers[var].invars
    if sum(work[x] for x in kept) < tuning.PREPARED_WORK:
        return Prepared(None, jaxpr)
    places, eqns = {var: -1 - i for i, var in enumerate(kept)}, []
    for eqn in jaxpr.eqns:
        own = [x for x in eqn.outvars if x in places]
        eqns.append(eqn.replace(outvars=[Var(x.aval) if x in own else x for x in eqn.outvars]))
        for var in own:
            params = {"place": places[var], "aval": var.aval}
            eqns.append(
                eqn.replace(primitive=hidden_constant_p, invars=[], outvars=[var], params=params)
            )
    early = list(dict.fromkeys(makers.values()))
    return Prepared(prune(Jaxpr((), (), kept, early))[0], prune(jaxpr.replace(eqns=eqns))[0])
