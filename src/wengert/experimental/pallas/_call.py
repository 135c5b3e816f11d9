"""`pallas_call`: a grid as a loop, or as a map of loops where its steps are independent."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.base.lists import split_list
from wengert._impl.base.source import at_user_line, function_name
from wengert._impl.base.tree import broadcast_prefix, tree_flatten
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.staging import stage_open
from wengert.experimental.pallas._independence import independent_steps
from wengert.experimental.pallas._kernel_operations import current_step
from wengert.experimental.pallas._specs import Blocks, BlockSpec, GridSpec, no_block_spec, unwritten


def _blocks(specs: Any, arrays: Any, name: str) -> list[Blocks]:
    is_spec = lambda x: x is None or isinstance(x, BlockSpec)
    if isinstance(specs, list | tuple) and type(arrays) in (list, tuple):
        specs = type(arrays)(specs)
    try:
        found = broadcast_prefix(specs, arrays, is_spec)
    except ValueError as error:
        raise ValueError(
            at_user_line(f"Pytree for `{name}_specs` and {name}puts do not match: {error}")
        ) from None
    pairs = enumerate(zip(found, wengert.tree.leaves(arrays)))
    return [Blocks.of(spec or no_block_spec, x, f"{name}put {i}") for i, (spec, x) in pairs]


def _unravel(number: Any, sizes: Sequence[Any]) -> list[Any]:
    indices = []
    for size in reversed(sizes[1:]):
        size = jnp.asarray(size, jnp.int32)
        indices.append(lax.rem(number, size))
        number = lax.div(number, size)
    return [number, *reversed(indices)][: len(sizes)]


@dataclasses.dataclass
class _Grid:
    """`kernel` is from (closed-over values, blocks, scratch, indices) to (blocks, scratch)."""

    sizes: tuple[Any, ...]
    inputs: list[Blocks]
    outputs: list[Blocks]
    kernel: Jaxpr
    closed_over: list[Any]

    def written_inputs(self) -> list[bool]:
        given = self.kernel.invars[len(self.closed_over) :][: len(self.inputs)]
        return [x is not y for x, y in zip(given, self.kernel.outvars)]

    def in_order(self, inputs: list[Any], outputs: list[Any], scratch: list[Any]) -> list[Any]:
        specs = [*self.inputs, *self.outputs]
        is_written = self.written_inputs() + [True] * len(outputs)

        def step(number: Any, state: list[Any]) -> list[Any]:
            (arrays, scratch) = split_list(state, [len(specs)])
            indices = _unravel(number, self.sizes)
            blocks = [spec.read(x, indices) for spec, x in zip(specs, arrays)]
            results = self.kernel(*self.closed_over, *blocks, *scratch, *indices)
            changes = zip(specs, arrays, results, is_written)
            arrays = [
                spec.written(x, indices, new) if flag else x for spec, x, new, flag in changes
            ]
            return arrays + results[len(specs) :]

        count = (
            jnp.int32(math.prod(self.sizes))
            if _is_traced(self.sizes)
            else np.int32(math.prod(self.sizes))
        )
        final = lax.fori_loop(np.int32(0), count, step, [*inputs, *outputs, *scratch])
        return final[len(inputs) : len(specs)]

    def as_tasks(
        self, inputs: list[Any], outputs: list[Any], scratch: list[Any], outer: int, tables: Any
    ) -> list[Any]:
        def task(number: Any) -> list[Any]:
            leading = _unravel(number, self.sizes[:outer])

            def step(inner: Any, state: list[Any]) -> list[Any]:
                stacks, scratch = split_list(state, [len(outputs)])
                indices = leading + _unravel(inner, self.sizes[outer:])
                slots = [jnp.asarray(x)[inner] if x.any() else 0 for _, x in tables]
                blocks = [spec.read(x, indices) for spec, x in zip(self.inputs, inputs)]
                blocks += [x[slot] for x, slot in zip(stacks, slots)]
                results = self.kernel(*self.closed_over, *blocks, *scratch, *indices)[len(inputs) :]
                updated = map(
                    lax.dynamic_update_index_in_dim, stacks, results, slots, [0] * len(slots)
                )
                return [*updated, *results[len(outputs) :]]

            stacks = [
                unwritten((own.shape[1], *spec.seen), spec.dtype)
                if x is None
                else _stacked(spec, x)[jnp.asarray(own)[number]]
                for spec, x, (own, _) in zip(self.outputs, outputs, tables)
            ]
            count = np.int32(math.prod(self.sizes[outer:]))
            return lax.fori_loop(np.int32(0), count, step, [*stacks, *scratch])[: len(outputs)]

        made = lax.map(task, jnp.arange(math.prod(self.sizes[:outer]), dtype=jnp.int32))
        return list(
            map(_assembled, self.outputs, outputs, made, [own.ravel() for own, _ in tables])
        )


def _is_traced(sizes: Sequence[Any]) -> bool:
    return not all(type(size) is int for size in sizes)


def _stacked(spec: Blocks, x: Any) -> Any:
    """The blocks of a padded array, in the order of their numbers."""
    rank, pairs = x.ndim, [size for pair in zip(spec.counts, spec.block) for size in pair]
    order = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]
    return x.reshape(pairs).transpose(order).reshape(-1, *spec.seen)


def _assembled(spec: Blocks, before: Any, blocks: Any, numbers: np.ndarray) -> Any:
    blocks = blocks.reshape(len(numbers), *spec.seen)
    count = math.prod(spec.counts)
    rank = len(spec.shape)
    if len(numbers) < count:
        rest = (
            unwritten((count, *spec.seen), spec.dtype) if before is None else _stacked(spec, before)
        )
        blocks = rest.at[numbers].set(blocks)
    elif (numbers != np.arange(count)).any():
        blocks = blocks[np.argsort(numbers)]
    order = [axis + rank * part for axis in range(rank) for part in (0, 1)]
    shape = list(map(operator.mul, spec.counts, spec.block))
    return blocks.reshape((*spec.counts, *spec.block)).transpose(order).reshape(shape)


def _check_aliases(
    aliases: Mapping[int, int], inputs: Sequence[Any], outputs: Sequence[Any]
) -> None:
    for source, target in aliases.items():
        if source not in range(len(inputs)) or target not in range(len(outputs)):
            problem = f"there are {len(inputs)} inputs and {len(outputs)} outputs"
        elif (inputs[source].shape, inputs[source].dtype) != (
            tuple(outputs[target].shape),
            outputs[target].dtype,
        ):
            problem = "those two have different types"
        elif list(aliases.values()).count(target) > 1:
            problem = "another input has that output too"
        else:
            continue
        raise ValueError(
            at_user_line(f"input_output_aliases has '{source}:{target}', but {problem}.")
        )


def pallas_call(
    kernel: Callable[..., Any],
    out_shape: Any,
    *,
    grid_spec: GridSpec | None = None,
    grid: Any = (),
    in_specs: Any = no_block_spec,
    out_specs: Any = no_block_spec,
    scratch_shapes: Any = (),
    input_output_aliases: Mapping[int, int] | None = None,
    debug: bool = False,
    interpret: Any = False,
    name: str | None = None,
    compiler_params: Any = None,
    cost_estimate: Any = None,
    metadata: Any = None,
) -> Callable[..., Any]:
    """A function of arrays that runs `kernel` once for each step of a grid.

    Args:
        kernel: It takes a reference to a block of each input, each output, and then the scratch.
        out_shape: A tree of `ShapeDtypeStruct`s.
        grid: The number of steps along each axis. The last axis is the fastest.
        in_specs: A `BlockSpec` for each input. By default a block is the whole array.
        out_specs: The same for the outputs.
        scratch_shapes: Arrays that keep their contents from one step to the next.
        grid_spec: Those four as one value.
        input_output_aliases: From an input's number to that of the output that starts as it.
        debug: Whether to print the kernel's jaxpr.
        name: For profiles. `interpret`, `compiler_params`, `cost_estimate` and `metadata` are
            hints that change no result.

    The result is that of running the steps in order. Threads share the leading axes along which
    steps write different blocks, and fill the scratch before they read it.

    >>> from wengert.experimental import pallas as pl
    >>> def kernel(x_ref, out_ref):
    ...     out_ref[...] = x_ref[...] + pl.program_id(0)
    >>> x, pairs = jnp.zeros(6), pl.BlockSpec((2,), lambda i: i)
    >>> print(pl.pallas_call(kernel, x, grid=3, in_specs=[pairs], out_specs=pairs)(x))
    [0. 0. 1. 1. 2. 2.]
    """
    spec = GridSpec(grid, in_specs, out_specs, scratch_shapes)
    if grid_spec is not None and spec != GridSpec():
        raise ValueError("If `grid_spec` is given, then the grid and its specs must not be.")
    spec, aliases = grid_spec or spec, dict(input_output_aliases or {})
    results = wengert.tree.map(lambda x: ShapedArray(x.shape, jnp.result_type(x.dtype)), out_shape)
    given = spec.grid if isinstance(spec.grid, tuple | list) else [spec.grid]
    sizes = tuple(x if isinstance(x, wengert.core.Tracer) else operator.index(x) for x in given)
    if any(isinstance(x, int) and x < 0 for x in sizes):
        raise ValueError(f"The sizes of a grid can't be negative, got {sizes}.")
    (result_types, out_tree), label = tree_flatten(results), name or function_name(kernel)

    def staged(
        args: Sequence[Any], blocks: Sequence[Blocks], scratch: Sequence[Any]
    ) -> tuple[Jaxpr, list[Any]]:
        listed = tuple(results) if type(results) in (tuple, list) else (results,)
        tree = wengert.tree.structure((*args, *listed, spec.scratch_shapes))

        def flat(*values: Any) -> list[Any]:
            arrays, indices = split_list(values, [tree.num_leaves])
            *positional, extra = tree.unflatten(refs := list(map(wengert.new_ref, arrays)))
            named = extra if isinstance(extra, dict) else {}
            token = current_step.set((indices, sizes))
            try:
                returned = kernel(*positional, *(() if named else extra), **named)
            finally:
                current_step.reset(token)
            if returned is not None:
                raise ValueError(f"The kernel {label} must write its results, and return None.")
            return [ref[...] for ref in refs]

        types = [*(ShapedArray(x.seen, x.dtype) for x in blocks), *(x.aval for x in scratch)]
        return stage_open(
            flat, types + [ShapedArray((), np.int32)] * len(sizes), f"the kernel {label}"
        )

    def call(*args: Any) -> Any:
        arrays = [jnp.asarray(x, x.dtype) for x in wengert.tree.leaves(args)]
        _check_aliases(aliases, arrays, result_types)
        inputs = _blocks(spec.in_specs, args, "in")
        outputs = _blocks(spec.out_specs, results, "out")
        scratch = [unwritten(x.shape, x.dtype) for x in wengert.tree.leaves(spec.scratch_shapes)]
        steps = _Grid(sizes, inputs, outputs, *staged(args, inputs + outputs, scratch))
        if debug:
            print(steps.kernel)
        before: list[Any] = [None] * len(outputs)
        for source, target in aliases.items():
            before[target] = outputs[target].padded(arrays[source])
        padded, outer, tables = list(map(Blocks.padded, inputs, arrays)), 0, None
        if not (_is_traced(sizes) or any(steps.written_inputs())):
            outer, tables = independent_steps(
                steps.kernel, list(map(int, sizes)), outputs, len(scratch)
            )
        if outer:
            made = steps.as_tasks(padded, before, scratch, outer, tables)
        else:
            first = [
                y.padded(unwritten(y.shape, y.dtype)) if x is None else x
                for x, y in zip(before, outputs)
            ]
            made = steps.in_order(padded, first, scratch)
        return out_tree.unflatten(map(Blocks.trimmed, outputs, made))

    call.__name__ = label
    return wengert.jit(wengert.named_call(call, name=label))
