"""Lists of entries: the one form in which sparse arrays of every layout are computed with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import wengert.numpy as jnp

Shape = tuple[int, ...]


class Entries(NamedTuple):
    """Values, with a vector of coordinates for each axis. Entries at one place add up.

    An entry that isn't `valid` is padding, whatever its value and coordinates.
    """

    values: Any
    coordinates: Sequence[Any]
    valid: Any
    shape: Shape

    def along(self, axes: Iterable[int]) -> Entries:
        """The entries with only these axes, which sums over the others."""
        axes = list(axes)
        return self._replace(
            coordinates=[self.coordinates[i] for i in axes],
            shape=tuple(self.shape[i] for i in axes),
        )

    def read(self, dense: Any, padding: int = 0) -> Any:
        """What an array whose leading axes have this shape holds at each entry, or `padding`."""
        if not dense.size or not self.shape:
            rest = dense.shape[len(self.shape) :]
            picked = jnp.zeros(rest, dense.dtype) if self.shape else dense
        else:
            picked = dense[tuple(self.coordinates)]
        valid = self.valid.reshape(self.valid.shape + (1,) * (dense.ndim - len(self.shape)))
        return jnp.where(valid, picked, jnp.full((), padding, dense.dtype))

    def todense(self) -> Any:
        """The dense array. The values may have trailing axes, which it keeps."""
        result = jnp.zeros((1, *self.shape, *self.values.shape[1:]), self.values.dtype)
        if not result.size:
            return result[0]
        # Padding is sent past the end of an extra axis.
        places = (jnp.where(self.valid, 0, 1), *self.coordinates)
        return result.at[places].add(self.values, mode="drop")[0]

    def indices(self) -> Any:
        """A row of coordinates for each entry, where padding is just out of bounds."""
        if not self.shape:
            return jnp.zeros((len(self.values), 0), jnp.int32)
        rows = jnp.stack(self.coordinates, -1)
        return jnp.where(self.valid[:, None], rows, jnp.array([self.shape], rows.dtype))

    def reshape(self, shape: Shape) -> Entries:
        """The same entries in an array of the same size."""
        if math.prod(shape) > jnp.iinfo(jnp.result_type(int)).max:
            raise OverflowError(f"Reshaping to {shape} needs 64-bit indices: enable x64.")
        flat = jnp.zeros(len(self.values), int)
        for coordinate, size in zip(self.coordinates, self.shape):
            flat = flat * size + coordinate
        return self._replace(coordinates=jnp.unravel_index(flat, shape), shape=shape)


def entries_of(data: Any, indices: Any, shape: Shape) -> Entries:
    """The entries of BCOO buffers: one for each element of each dense block of each batch."""
    batch, sparse = indices.ndim - 2, indices.shape[-1]
    if max(shape, default=0) > jnp.iinfo(indices.dtype).max:
        indices = indices.astype(int)  # batch and dense axes get coordinates of this dtype too
    grid = (*shape[:batch], indices.shape[-2], *shape[batch + sparse :])
    positions = jnp.indices(grid, indices.dtype, sparse=True)
    stored = [indices[..., i].reshape(indices.shape[:-1] + (1,) * (data.ndim - batch - 1))
              for i in range(sparse)]  # fmt: skip
    values, *coordinates = (
        jnp.broadcast_to(x, grid).ravel()
        for x in (data, *positions[:batch], *stored, *positions[batch + 1 :])
    )
    valid = jnp.ones(values.shape, bool)
    for i in range(batch, batch + sparse):
        valid &= coordinates[i] < shape[i]
    return Entries(values, coordinates, valid, shape)


def pairs(left: Entries, right: Entries, matched: Iterable[tuple[int, int]]) -> Entries:
    """The products of all pairs of entries that agree on the `matched` axes, with both's axes."""
    valid = left.valid[:, None] & right.valid[None, :]
    for i, j in matched:
        valid &= left.coordinates[i][:, None] == right.coordinates[j][None, :]
    coordinates = [jnp.repeat(x, len(right.values)) for x in left.coordinates]
    coordinates += [jnp.tile(x, len(left.values)) for x in right.coordinates]
    values = jnp.outer(left.values, right.values).ravel()
    return Entries(values, coordinates, valid.ravel(), left.shape + right.shape)
