"""Loops over a grid of positions, and the blocks of arrays that they read and write."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.callers import for_caller, for_user
from wengert._impl.control.loops import fori_loop
from wengert._impl.core.array import Array
from wengert._impl.core.avals import canonicalize_shape
from wengert._impl.ops.convert import convert
from wengert._impl.ops.dynamic_slice import dynamic_slice, dynamic_update_slice


@dataclasses.dataclass(frozen=True)
class TpuPipelineParams:
    """Hints on how a TPU should overlap the steps of `nd_loop`. They change no result."""

    pipelined: bool = True
    buffering_level: int = 2
    async_pipeliner: bool = True
    pipeline_loop_carried_dus: bool = False
    immediate_revisiting: bool | None = None
    post_fusion_pipelined: bool = False
    scoped_vmem_limit_kib: int | None = None


@for_user
def nd_loop(
    grid: int | Sequence[int],
    body_fun: Callable[..., Any] | None = None,
    init: Any = None,
    *,
    compiler_params: TpuPipelineParams | None = None,
) -> Any:
    """Run `carry = body_fun(*position, carry)` over a grid of this shape, in row-major order.

    Without `init` there is no carry, and the body acts on references. Without `body_fun`, this is
    a decorator. `compiler_params` is a hint.
    """
    if body_fun is None:
        return functools.partial(nd_loop, grid, init=init)
    sizes = canonicalize_shape(grid if isinstance(grid, Sequence) else (grid,))

    def run(position: tuple[Any, ...], carry: Any) -> Any:
        if len(position) == len(sizes):
            return body_fun(*position) if init is None else body_fun(*position, carry)

        def step(i: Any, carry: Any) -> Any:
            return run((*position, convert(i, i.dtype)), carry)

        return fori_loop(0, sizes[len(position)], step, carry)

    return run((), init)


@for_caller
def block_slice(
    src: Any, block_shape: Sequence[int], index: Sequence[Any], *, revisits_tile: bool = True
) -> Array:
    """The block that starts at the element `index`. `revisits_tile` is a hint."""
    return dynamic_slice(src, index, block_shape)


@for_caller
def block_update(dst: Any, tile: Any, index: Sequence[Any], *, disjoint: bool = True) -> Array:
    """A copy of `dst` with `tile` at the element `index`. `disjoint` is a hint."""
    return dynamic_update_slice(dst, tile, index)
