"""`shard_map`, with the parameters that it had before it became `jax.shard_map`."""

from collections.abc import Callable, Hashable, Set
from typing import Any

import wengert

__all__ = ["shard_map"]


def shard_map(
    f: Callable[..., Any],
    mesh: Any,
    in_specs: Any,
    out_specs: Any,
    check_rep: bool = True,
    auto: Set[Hashable] = frozenset(),
) -> Callable[..., Any]:
    """`jax.shard_map` over the mesh's axes that are not in `auto`. `check_rep` is `check_vma`."""
    names = set(mesh.axis_names) - set(auto) if auto else set()
    return wengert.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, axis_names=names, check_vma=check_rep
    )
