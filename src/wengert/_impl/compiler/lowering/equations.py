"""From a simplified jaxpr to steps, deciding on the way which arrays are stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from wengert._impl.base.dtypes import storage_dtype
from wengert._impl.base.lists import split_list
from wengert._impl.compiler import primitives, tuning
from wengert._impl.compiler.loop_ir.program import (
    Block,
    Buffer,
    Call,
    Copy,
    Fence,
    Load,
    NativeCall,
    Program,
    RegisterOp,
    Scan,
    Sort,
    Switch,
    While,
    WhileBackward,
)
from wengert._impl.compiler.lowering import (
    lazy,
    products,
    reductions,
    running_totals,
    scatters,
    updates,
)
from wengert._impl.compiler.lowering.copies import (
    remove_copies,
    remove_dead_steps,
    swap_instead_of_copying,
    write_results_early,
)
from wengert._impl.compiler.lowering.in_place import reads_first, updated_operand
from wengert._impl.compiler.lowering.lazy import Lazy
from wengert._impl.compiler.lowering.reused_operands import pack_once
from wengert._impl.compiler.lowering.storing import BlockBuilder
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.target import Target
from wengert._impl.control import while_backward
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var, count_uses
from wengert._impl.core.primitive import Movement, Primitive
from wengert._impl.core.sizes import is_static, typical
from wengert._impl.ops.shape import slice_p


def _buffer(kind: str, aval: ShapedArray, target: Target) -> Buffer:
    return Buffer(kind, aval.size, storage_dtype(aval.dtype), target)


def _fits_registers(eqn: Equation, operands: Sequence[Lazy], target: Target) -> bool:
    primitive, is_small = eqn.primitive, target.is_small
    if not (is_small(eqn.outvars[0].aval.size) and all(is_small(x.size) for x in operands)):
        return False
    if primitive.movement in (Movement.LOOKUP, Movement.UPDATE):
        fixed = operands[1 if primitive.movement is Movement.LOOKUP else 2 :]
        is_move = eqn.params.get("op", "set") == "set"
        return is_move and all(x.buffer is not None and x.buffer.is_known for x in fixed)
    return (
        primitives.is_elementwise(primitive)
        or primitives.is_reduction(primitive)
        or primitive.is_contraction
        or primitive.movement is Movement.REARRANGEMENT
    )


def _start_of_run(x: Lazy, shape: Sequence[int], params: dict[str, Any]) -> int | None:
    """Where a slice of a stored array starts, if its elements are side by side."""
    starts, steps = params["start_indices"], params["strides"]
    if x.buffer is None or not is_static(*x.shape, *starts):
        return None
    first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    if shape[first + 1 :] != x.shape[first + 1 :] or any(step != 1 for step in steps[first:]):
        return None
    return sum(start * math.prod(x.shape[axis + 1 :]) for axis, start in enumerate(starts))


def _worth_storing(x: Lazy) -> bool:
    """Whether an array that is read more than once is better stored than computed each time."""
    traffic, size = x.traffic(), typical(x.size)
    if traffic <= size // 8 and size * x.dtype.itemsize > tuning.CACHE_BYTES:
        return x.cost > 24
    return x.cost > (3 if traffic < 2 * size else 0)


def _interior_values(jaxpr: Jaxpr) -> set[Var]:
    """The elementwise values whose readers all lead, element for element, to the same value.

    However many readers such a value has, the kernel that computes that one computes it once.
    """
    destination: dict[Any, Var | None] = dict.fromkeys(jaxpr.outvars)
    interior = set()
    for eqn in reversed(jaxpr.eqns):
        end = None
        if primitives.is_elementwise(eqn.primitive):
            (var,) = eqn.outvars
            end = destination.get(var) or var
            if end is not var:
                interior.add(var)
        for x in eqn.invars:
            leads_to = end if end is not None and x.aval.shape == end.aval.shape else None
            destination[x] = leads_to if destination.get(x, leads_to) is leads_to else None
    return interior


def _adapts(primitive: Primitive) -> bool:
    is_partial = primitive.movement is Movement.LOOKUP or primitive is slice_p
    return is_partial or primitive.is_contraction or primitives.is_reduction(primitive)


def _read_in_order(jaxpr: Jaxpr) -> set[Any]:
    """The values that have a reader which can't adapt its loops to their layout."""
    readers = (eqn for eqn in jaxpr.eqns if not _adapts(eqn.primitive))
    return {*jaxpr.outvars, *(x for eqn in readers for x in eqn.invars)}


class _Lowering(BlockBuilder):
    def run(self, jaxpr: Jaxpr, args: Sequence[Lazy]) -> list[Lazy]:
        env: dict[Any, Lazy] = dict(zip(jaxpr.invars, args))
        uses, outputs = count_uses(jaxpr), set(jaxpr.outvars)
        self._reshaped: dict[Any, Lazy] = {}  # what each result of a reshape was before
        interior, self._read_in_order = _interior_values(jaxpr), _read_in_order(jaxpr)

        def read(atom: Any) -> Lazy:
            return env[atom] if type(atom) is Var else self.constant(atom.array)

        for eqn in reads_first(jaxpr, self.target):
            self.source = eqn.source_info
            operands = list(map(read, eqn.invars))
            if eqn.primitive.multiple_results:
                env.update(
                    zip(eqn.outvars, _SEVERAL_RESULTS[eqn.primitive.name](self, eqn, operands))
                )
                continue
            (var,) = eqn.outvars
            x = env[var] = self._one_result(eqn, operands)
            x.source = x.source or eqn.source_info
            shared = uses[var] > 1 and (_worth_storing(x) or var in outputs and x.cost)
            if var in interior:
                x.cost, shared = x.cost / uses[var], False  # its readers add their shares up again
            if (
                self.target.is_small(x.size)
                or x.depth > tuning.DEEPEST_EXPRESSION
                or x.cost > tuning.COSTLIEST_EXPRESSION
                or shared
            ):
                self.store(x)
        return list(map(read, jaxpr.outvars))

    def _one_result(self, eqn: Equation, operands: list[Lazy]) -> Lazy:
        primitive, params, aval = eqn.primitive, eqn.params, eqn.outvars[0].aval
        name, shape, dtype = primitive.name, aval.shape, storage_dtype(aval.dtype)
        if name == "constant":
            return self.constant(params["value"].array)
        if name == "hidden_constant":
            return lazy.stored(
                Buffer("constant", aval.size, dtype, self.target, params["place"]), shape
            )
        if name == "reshape":
            self._reshaped[eqn.outvars[0]] = operands[0]
            return lazy.reshape(operands[0], shape)
        if name == "iota":
            return lazy.iota(shape, dtype, params["dimension"])
        if name == "size":
            return lazy.size_value(params["size"], dtype)
        if _fits_registers(eqn, operands, self.target):
            result = self.temporary(aval.size, dtype)
            self.block.steps.append(RegisterOp(eqn, list(map(self.store, operands)), result))
            return lazy.stored(result, shape)
        if primitive is slice_p and self.target.is_small(aval.size):
            if (offset := _start_of_run(operands[0], shape, params)) is not None:
                result = self.temporary(aval.size, dtype)
                self.block.steps.append(Load(self.store(operands[0]), offset, result))
                return lazy.stored(result, shape)
        if primitives.is_elementwise(primitive):
            operation = primitives.operation_of(primitive, params)
            return lazy.elementwise(
                operation, [self.before_repeating(x, aval.size) for x in operands], shape, dtype
            )
        x, *rest = operands
        if (combiner := primitive.combiner) and primitives.is_reduction(primitive):
            return reductions.reduce(self, x, combiner, params["axes"])
        if combiner:
            return running_totals.accumulate(self, x, combiner, params["axis"], params["reverse"])
        match name:
            case "broadcast_in_dim":
                return lazy.broadcast(
                    self.before_repeating(x, aval.size), shape, params["broadcast_dimensions"]
                )
            case "transpose" if eqn.outvars[0] in self._read_in_order:
                return self.transposed(x, params["permutation"])
            case "transpose":
                return lazy.transpose(x, params["permutation"])
            case "rev":
                return lazy.reverse(x, params["dimensions"])
            case "slice":
                return self.note_partial_read(
                    lazy.strided(x, shape, params["start_indices"], params["strides"])
                )
            case "pad":
                return updates.pad(self, x, rest[0], shape, params["padding_config"])
            case "windows":
                if x.cost and typical(aval.size) > typical(x.size):
                    x.now_in(self.store(self._reshaped.get(eqn.invars[0], x)))
                return lazy.windows(x, shape, params["strides"], params["dilation"])
            case "dynamic_slice":
                return self.note_partial_read(lazy.dynamic_slice(x, rest, shape))
            case "gather":
                if x.cost and typical(aval.size) >= typical(x.size) // 4:
                    self.store(x)
                return self.note_partial_read(lazy.gather(x, rest, params["axes"], shape))
            case "concatenate" if updates.is_cheap_to_join(operands, params["dimension"]):
                return lazy.concatenate(operands, params["dimension"], shape)
            case "concatenate":
                return updates.concatenate(self, operands, params["dimension"], shape)
            case "dynamic_update_slice":
                return updates.update_slice(self, x, rest[0], rest[1:])
            case "spaced_update":
                return updates.update_spaced(self, x, rest[0], **params)
            case "scatter":
                return scatters.scatter(self, x, rest[0], rest[1:], params["axes"], params["op"])
            case "dot_general":
                return products.dot(self, x, rest[0], params["dimension_numbers"], dtype)
            case "sort_rows":
                return self._sort(x, shape, dtype, None)
            case "sort_positions":
                return self._sort(x, shape, dtype, x.shape[-1])
        raise NotImplementedError(f"The primitive {name} is native, but has no lowering.")

    def _sort(
        self, keys: Lazy, shape: tuple[int, ...], dtype: np.dtype, key_count: int | None
    ) -> Lazy:
        result, length = self.temporary(keys.size // (key_count or 1), dtype), shape[-1]
        copies = 2 if key_count else int(Sort.needs_scratch(length, dtype.itemsize))
        scratch = self.temporary(copies * result.size, keys.dtype)
        step = Sort(
            self.source, result.size // length, length, key_count, self.store(keys), result, scratch
        )
        self.block.steps.append(step)
        return lazy.stored(result, shape)

    def _barrier(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        for x in operands:
            self.store(x)
        self.block.steps.append(Fence())
        return operands

    def _native_call(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        sources = eqn.params["overwrites"]
        results = [
            self._result_buffer(var.aval) if source is None else self.copy_of(operands[source])
            for var, source in zip(eqn.outvars, sources)
        ]
        buffers = [
            results[sources.index(i)] if i in sources else self.store(x)
            for i, x in enumerate(operands)
        ]
        overwritten = [result for result, source in zip(results, sources) if source is not None]
        self.block.steps.append(NativeCall(eqn, buffers, results, overwritten))
        return _arrays(results, eqn.outvars)

    def _call(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        jaxpr, results = eqn.params["jaxpr"], [self._result_buffer(x.aval) for x in eqn.outvars]
        function = jaxpr.memoize("function", lambda: lower(jaxpr, {}, self.options))
        self.block.steps.append(Call(function, list(map(self.store, operands)), results))
        return _arrays(results, eqn.outvars)

    def _result_buffer(self, aval: ShapedArray) -> Buffer:
        return self.temporary(aval.size, storage_dtype(aval.dtype))

    # Control flow

    def _passed_in(self, x: Lazy) -> Lazy:
        """`x` for an inner block: stored, unless it only repeats something smaller."""
        if x.buffer is None and not x.cost and x.traffic() < typical(x.size):
            return Lazy(x.shape, x.dtype, x.at, [x])  # the block may store this one for itself
        return lazy.stored(self.store(x), x.shape)

    def _carried(self, values: Sequence[Lazy]) -> list[Buffer]:
        return [self.updatable(x).buffer for x in values]  # type: ignore[misc]

    def _scan(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        params, jaxpr = eqn.params, eqn.params["jaxpr"]
        consts, initial, xs = split_list(
            operands, [params["num_consts"], params.get("num_carry", 0)]
        )
        consts, count = list(map(self._passed_in, consts)), len(initial)
        inputs = [
            (_buffer("slice", var.aval, self.target), self.store(x))
            for var, x in zip(jaxpr.invars[len(consts) + count :], xs)
        ]
        outputs = [
            (_buffer("slice", atom.aval, self.target), self._result_buffer(var.aval))
            for atom, var in zip(jaxpr.outvars[count:], eqn.outvars[count:])
        ]
        carry = self._carried(initial)
        varying = _arrays(carry + [row for row, _ in inputs], jaxpr.invars[len(consts) :])
        options, parallel = self.options, eqn.primitive is primitives.parallel_map_p
        if parallel:  # every thread would hold packed copies of its own
            options = options._replace(disabled=options.disabled | {"pack_once"})
        targets = carry + [row for row, _ in outputs]
        body = lower_block(options, jaxpr, consts + varying, targets, carry)
        length, reverse = params["length"], params.get("reverse", False)
        if typical(length) >= tuning.FEWEST_BLOCKED_STEPS and options.allows("pack_once"):
            pack_once(self, body, [*carry, *(row for row, _ in inputs)])
        may_swap = is_static(length) and self.options.allows("swap_carries")
        swapped = swap_instead_of_copying(body, carry) if may_swap else []
        self.block.temporaries += [spare for _, spare in swapped]
        self.block.steps.append(
            Scan(self.source, body, length, reverse, carry, inputs, outputs, parallel, swapped)
        )
        if swapped and length % 2:
            self.block.steps += [Copy(*pair) for pair in swapped]
        return _arrays(carry + [whole for _, whole in outputs], eqn.outvars)

    def _while_step(
        self, eqn: Equation, consts: list[Lazy], initial: list[Lazy], record: dict[Var, Buffer]
    ) -> While:
        """The body also copies each of its inputs that is in `record` there."""
        carry, proceed = self._carried(initial), self.temporary(1, np.dtype(np.bool_))
        cond, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]

        def arguments() -> list[Lazy]:
            return [*map(self._passed_in, consts), *_arrays(carry, body.invars[len(consts) :])]

        test = lower_block(self.options, cond, arguments(), [proceed], [])
        step = lower_block(self.options, body, arguments(), carry, carry)
        if self.options.allows("pack_once"):
            pack_once(self, step, carry)
        held = dict(zip(body.invars[len(consts) :], carry))
        step.steps[:0] = [Copy(slot, held[var]) for var, slot in record.items()]
        return While(self.source, test, proceed, step, carry)

    def _while(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        consts, initial = split_list(operands, [eqn.params["num_consts"]])
        loop = self._while_step(eqn, list(map(self._passed_in, consts)), initial, {})
        if self.options.allows("swap_carries"):
            loop.swapped = swap_instead_of_copying(loop.body, loop.carry)
            self.block.temporaries += [spare for _, spare in loop.swapped]
        self.block.steps.append(loop)
        return _arrays(loop.carry, eqn.outvars)

    def _while_backward(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        params, jaxpr = eqn.params, eqn.params["backward_jaxpr"]
        consts, initial, first = while_backward.groups(operands, params)
        consts, uses = list(map(self._passed_in, consts)), count_uses(jaxpr)
        taped = while_backward.groups(jaxpr.invars, params)[1]
        slots = [_buffer("slice", var.aval, self.target) for var in taped]
        names = while_backward.groups(params["body_jaxpr"].invars, params)[1]
        record = {x: slot for x, slot, var in zip(names, slots, taped) if uses[var] and slot.nbytes}
        forward, state = self._while_step(eqn, consts, initial, record), self._carried(first)
        arguments = [
            *map(self._passed_in, consts),
            *_arrays(slots + state, jaxpr.invars[len(consts) :]),
        ]
        backward = lower_block(self.options, jaxpr, arguments, state, state)
        self.block.steps.append(
            WhileBackward(self.source, forward, list(record.values()), backward, state)
        )
        return _arrays(state, eqn.outvars)

    def _cond(self, eqn: Equation, operands: list[Lazy]) -> list[Lazy]:
        index, *values = operands
        values, branches = list(map(self._passed_in, values)), eqn.params["branches"]
        results, updated = [], {}
        for i, var in enumerate(eqn.outvars):
            # A result that some branch makes by updating an operand starts out as that operand.
            operand = None if self.target.is_small(var.aval.size) else updated_operand(eqn, i)
            if operand is None or (source := operand - 1) in updated:
                results.append(self._result_buffer(var.aval))
            else:
                values[source] = updated[source] = self.updatable(values[source])
                results += [values[source].buffer]  # type: ignore[list-item]
        owned: list[Any] = [x.buffer for x in updated.values()]
        blocks = [
            lower_block(self.options, x, list(map(self._passed_in, values)), results, owned)
            for x in branches
        ]
        self.block.steps.append(Switch(self.source, self.store(index), blocks, results))
        return _arrays(results, eqn.outvars)


_SEVERAL_RESULTS: dict[str, Callable[..., list[Lazy]]] = {
    "optimization_barrier": _Lowering._barrier,
    "native_call": _Lowering._native_call,
    "function_call": _Lowering._call,
    "scan": _Lowering._scan,
    "parallel_map": _Lowering._scan,
    "while": _Lowering._while,
    "while_backward": _Lowering._while_backward,
    "cond": _Lowering._cond,
}


def _arrays(buffers: Sequence[Buffer], variables: Sequence[Var]) -> list[Lazy]:
    return [lazy.stored(buffer, var.aval.shape) for buffer, var in zip(buffers, variables)]


def lower_block(
    options: Options,
    jaxpr: Jaxpr,
    args: Sequence[Lazy],
    targets: Sequence[Buffer],
    owned: Collection[Buffer],
) -> Block:
    """Steps that leave the outputs in `targets`. Those that are `owned` hold inputs at first."""
    lowering, owned = _Lowering(options), set(owned)
    results = lowering.run(jaxpr, args)
    changed = [
        (target, x)
        for target, x in zip(targets, results)
        if x.buffer is not target and target.nbytes
    ]
    # What overwrites an input comes last, after the other results have read that input.
    for _, x in sorted(changed, key=lambda pair: pair[0] in owned):
        lowering.store(x)
    # A result may be in another's target, so all are set aside before any is written.
    taken = set(targets)
    ready = [lowering.copy_of(x) if x.buffer in taken else x.buffer for _, x in changed]
    lowering.block.steps += [
        Copy(target, source) for (target, _), source in zip(changed, ready) if source
    ]
    remove_dead_steps(lowering.block)
    if options.allows("remove_copies"):
        remove_copies(lowering.block, {target for target, _ in changed} & set(owned))
        write_results_early(lowering.block)
    return lowering.block


def lower(jaxpr: Jaxpr, reused: dict[int, int], options: Options) -> Program:
    """The program of `jaxpr`. `reused` maps an output to the input that it overwrites."""
    inputs = [_buffer("input", aval, options.target) for aval in jaxpr.in_avals]
    targets = [
        inputs[reused[i]] if i in reused else _buffer("output", x, options.target)
        for i, x in enumerate(jaxpr.out_avals)
    ]
    body = lower_block(
        options, jaxpr, _arrays(inputs, jaxpr.invars), targets, [inputs[i] for i in reused.values()]
    )
    return Program(inputs, [target for target in targets if target.kind == "output"], body)
