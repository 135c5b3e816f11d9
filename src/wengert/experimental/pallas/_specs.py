"""How a grid's steps are given blocks of arrays."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.base.source import at_user_line


class MemorySpace(enum.Enum):
    """A hint, since a CPU has one memory. Called with a shape and a dtype, it describes scratch."""

    ANY = "any"
    VMEM = "vmem"
    SMEM = "smem"

    def __call__(self, shape: Sequence[int], dtype: Any) -> Any:
        return wengert.ShapeDtypeStruct(shape, dtype)


ANY = MemorySpace.ANY


@dataclasses.dataclass(frozen=True)
class Blocked:
    """An axis of a block, whose index counts blocks. A plain int means the same."""

    block_size: int


@dataclasses.dataclass(frozen=True)
class Element:
    """An axis of a block, whose index counts elements of the array after `padding` is added."""

    block_size: int
    padding: tuple[int, int] = (0, 0)


@dataclasses.dataclass(frozen=True)
class Squeezed:
    """An axis of size 1 that the kernel doesn't see. None means the same."""


squeezed = Squeezed()


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    """The block of an array that each step of a grid gets.

    Args:
        block_shape: An int, None, `Element` or `Blocked` for each axis. None is the whole array.
        index_map: From the step's indices to the block's. None always gives the first block.
        pipeline_mode: A hint that changes no result, as is `memory_space`.
    """

    block_shape: Sequence[Any] | None = None
    index_map: Callable[..., Any] | None = None
    pipeline_mode: Any = None
    memory_space: Any = None


no_block_spec = BlockSpec()


@dataclasses.dataclass(frozen=True)
class GridSpec:
    """The arguments of `pallas_call` of the same names, as one value."""

    grid: Any = ()
    in_specs: Any = no_block_spec
    out_specs: Any = no_block_spec
    scratch_shapes: Any = ()


@dataclasses.dataclass(frozen=True)
class CostEstimate:
    """A hint that changes no result."""

    flops: int
    transcendentals: int
    bytes_accessed: int
    remote_bytes_transferred: int = 0


def unwritten(shape: Sequence[int], dtype: Any) -> Any:
    """What memory holds before a kernel writes it: NaN or the least integer, as in JAX."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return jnp.full(shape, math.nan, dtype)
    return jnp.full(shape, jnp.issubdtype(dtype, jnp.integer) and jnp.iinfo(dtype).min, dtype)


class Blocks(NamedTuple):
    """A `BlockSpec` for one array. Blocks are cut from that array once it is `padded`."""

    shape: tuple[int, ...]
    dtype: Any
    block: tuple[int, ...]
    seen: tuple[int, ...]  # the shape that the kernel sees
    units: tuple[int, ...]  # what one of an index counts
    padding: tuple[tuple[int, int], ...]
    index_map: Callable[..., Any] | None

    @classmethod
    def of(cls, spec: BlockSpec, array: Any, name: str) -> Blocks:
        shape = tuple(array.shape)
        axes = shape if spec.block_shape is None else tuple(spec.block_shape)
        is_seen = [x is not None and not isinstance(x, Squeezed) for x in axes]
        block = tuple(getattr(x, "block_size", x) if flag else 1 for x, flag in zip(axes, is_seen))
        if len(axes) != len(shape) or spec.block_shape is not None and min(block, default=1) < 1:
            message = f"Block shape for {name} (= {axes}) does not fit its shape, {shape}."
            raise ValueError(at_user_line(message))
        units = tuple(1 if isinstance(x, Element) else size for x, size in zip(axes, block))
        given = [getattr(x, "padding", (0, 0)) for x in axes]
        padding = tuple(
            (low, high + -(low + whole + high) % max(size, 1))
            for (low, high), whole, size in zip(given, shape, block)
        )
        seen = tuple(size for size, flag in zip(block, is_seen) if flag)
        return cls(shape, array.dtype, block, seen, units, padding, spec.index_map)

    @property
    def counts(self) -> tuple[int, ...]:
        """Of the blocks along each axis."""
        parts = zip(self.shape, self.padding, self.block)
        return tuple((whole + sum(ends)) // max(size, 1) for whole, ends, size in parts)

    def padded(self, x: Any) -> Any:
        config = [(low, high, 0) for low, high in self.padding]
        return lax.pad(x, unwritten((), x.dtype), config) if any(map(any, config)) else x

    def trimmed(self, x: Any) -> Any:
        starts = [low for low, _ in self.padding]
        return lax.slice(x, starts, [low + size for low, size in zip(starts, self.shape)])

    def indices(self, step: Sequence[Any]) -> list[Any]:
        found = [0] * len(self.shape) if self.index_map is None else self.index_map(*step)
        found = list(found) if isinstance(found, tuple | list) else [found]
        if len(found) != len(self.shape) or any(jnp.ndim(x) for x in found):
            message = f"An index map must return {len(self.shape)} integers, but gave {found}."
            raise ValueError(at_user_line(message))
        return [
            lax.clamp(0, jnp.asarray(x, jnp.int32), 2**31 // max(n, 1) - 1)
            for x, n in zip(found, self.units)
        ]

    def _starts(self, step: Sequence[Any]) -> list[Any]:
        return [index * unit for index, unit in zip(self.indices(step), self.units)]

    def read(self, x: Any, step: Sequence[Any]) -> Any:
        block = lax.dynamic_slice(x, self._starts(step), self.block, allow_negative_indices=False)
        return block.reshape(self.seen)

    def written(self, x: Any, step: Sequence[Any], block: Any) -> Any:
        block, starts = block.reshape(self.block), self._starts(step)
        return lax.dynamic_update_slice(x, block, starts, allow_negative_indices=False)
