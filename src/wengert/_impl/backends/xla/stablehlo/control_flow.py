"""Rules for loops, branches and collectives. Regions close over the operands that don't change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from wengert._impl.backends.xla.stablehlo import text
from wengert._impl.backends.xla.stablehlo.writer import Rule, Value, Writer, refusal, zeros
from wengert._impl.base.lists import split_list
from wengert._impl.compiler.primitives import COMBINERS
from wengert._impl.control.per_element import run_masked
from wengert._impl.control.reversal import while_backward_by_snapshots
from wengert._impl.core.array import from_numpy
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.ops.convert import convert
from wengert._impl.ops.platforms import index_on
from wengert._impl.ops.shape import reshape

_INT32 = np.dtype(np.int32)
_Body = Callable[..., Sequence[Any]]


def _loop(
    writer: Writer, avals: Sequence[ShapedArray], test: _Body, body: _Body, carry: Sequence[Any]
) -> list[Any]:
    regions = writer.region(test, avals), writer.region(body, avals)
    return writer.emit_all("while", carry, avals, *regions)


def _while(
    writer: Writer, results: Any, *args: Any, cond_jaxpr: Jaxpr, body_jaxpr: Jaxpr, num_consts: int
) -> list[Any]:
    consts, carry = split_list(args, [num_consts])
    if not carry:
        return []
    return _loop(writer, results, partial(cond_jaxpr, *consts), partial(body_jaxpr, *consts), carry)


def _scan(writer: Writer, results: Any, *args: Any, **params: Any) -> list[Any]:
    consts, carry, xs = split_list(args, [params["num_consts"], params["num_carry"]])
    length, origin = params["length"], from_numpy(0, _INT32)
    stacks = [writer.stretched(zeros(y.with_shape(())), y.shape) for y in results[len(carry) :]]

    def body(step: Any, *state: Any) -> list[Any]:
        position = length - 1 - step if params["reverse"] else step
        starts = lambda x: [position, *[origin] * (x.ndim - 1)]

        def read(x: Any) -> Any:
            sizes = (1, *x.shape[1:])
            aval = x.aval.with_shape(sizes)
            row = writer.emit("dynamic_slice", [x, *starts(x)], aval, slice_sizes=sizes)
            return reshape(row, sizes[1:])

        def write(ys: Any, y: Any) -> Any:
            operands = ys, reshape(y, (1, *y.shape)), *starts(ys)
            return writer.emit("dynamic_update_slice", operands, ys.aval)

        outputs = params["jaxpr"](*consts, *state[: len(carry)], *map(read, xs))
        new_carry, ys = split_list(outputs, [len(carry)])
        return [step + 1, *new_carry, *map(write, state[len(carry) :], ys)]

    if not length:
        return [*carry, *stacks]
    test = lambda step, *state: [step < length]
    return _loop(writer, [origin.aval, *results], test, body, [origin, *carry, *stacks])[1:]


def _cond(writer: Writer, results: Any, index: Any, *args: Any, branches: Any) -> list[Any]:
    if not isinstance(index, Value):  # as for `platform_dependent`, whose others may not lower
        return list(map(writer.retyped, branches[int(index)](*args), results))
    regions = [writer.region(partial(branch, *args), []) for branch in branches]
    return writer.emit_all("case", [convert(index, _INT32)], results, *regions) if results else []


def _replicas(writer: Writer, axis_name: Hashable) -> np.ndarray:
    """The replicas, with a row for each group that differs only along the axis."""
    names, sizes = [name for name, _ in writer.axes], [size for _, size in writer.axes]
    if axis_name not in names:
        raise NameError(f"Found an unbound axis name: {axis_name}. Bind it with `axis_env`.")
    axis = names.index(axis_name)
    return np.moveaxis(np.arange(np.prod(sizes)).reshape(sizes), axis, -1).reshape(-1, sizes[axis])


def _groups(writer: Writer, axis_name: Hashable) -> str:
    groups = _replicas(writer, axis_name)
    return text.table(groups.tolist(), groups.shape[1])


def _all_reduce(op: str, writer: Writer, result: ShapedArray, x: Any, *, axis_name: Any) -> Any:
    region = writer.combiner(COMBINERS[op], x.dtype)
    return writer.emit("all_reduce", [x], result, region, replica_groups=_groups(writer, axis_name))


def _all_gather(writer: Writer, result: ShapedArray, x: Any, *, axis_name: Any, **_: Any) -> Any:
    row, groups = reshape(x, (1, *x.shape)), _groups(writer, axis_name)
    return writer.emit("all_gather", [row], result, all_gather_dim=0, replica_groups=groups)


def _reduce_scatter(writer: Writer, result: ShapedArray, x: Any, *, axis_name: Any) -> Any:
    row = writer.emit(
        *("reduce_scatter", [x], result.with_shape((1, *result.shape))),
        writer.combiner(COMBINERS["add"], x.dtype),
        scatter_dimension=0,
        replica_groups=_groups(writer, axis_name),
    )
    return reshape(row, result.shape)


def _all_to_all(writer: Writer, result: ShapedArray, x: Any, *, axis_name: Any) -> Any:
    options = {"split_dimension": 0, "concat_dimension": 0, "split_count": x.shape[0]}
    groups = _groups(writer, axis_name)
    return writer.emit("all_to_all", [x], result, **options, replica_groups=groups)


def _permute(writer: Writer, result: ShapedArray, x: Any, *, axis_name: Any, perm: Any) -> Any:
    pairs = [(group[a], group[b]) for group in _replicas(writer, axis_name) for a, b in perm]
    return writer.emit("collective_permute", [x], result, source_target_pairs=text.table(pairs))


def _axis_index(writer: Writer, result: ShapedArray, *, axis_name: Any) -> Any:
    group = _replicas(writer, axis_name)[0].tolist()
    replica = convert(writer.emit("replica_id", [], shaped((), np.dtype(np.uint32))), _INT32)
    return replica // (group[1] if len(group) > 1 else 1) % len(group)


def _refuse_reduce_axes(*args: Any, **params: Any) -> NoReturn:
    raise refusal("reduce_axes", "apply `psum` to the gradient instead.")


RULES: dict[str, Rule] = {
    "while": _while,
    "scan": _scan,
    "while_backward": lambda writer, results, *args, **params: while_backward_by_snapshots(
        args, params, 32
    ),
    "cond": _cond,
    "platform_index": lambda writer, result, platforms: index_on(writer.platform, platforms),
    "per_element": lambda writer, results, *args, **params: run_masked(*args, **params),
    "psum": partial(_all_reduce, "add"),
    "pmax": partial(_all_reduce, "max"),
    "pmin": partial(_all_reduce, "min"),
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "all_to_all": _all_to_all,
    "ppermute": _permute,
    "axis_index": _axis_index,
    "psum_if_shared": _refuse_reduce_axes,
    "pcast": lambda writer, result, x, **params: x,
}
