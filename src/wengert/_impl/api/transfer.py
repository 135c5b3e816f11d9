"""Moving data between NumPy and arrays, and waiting for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.base.source import api_boundary
from wengert._impl.base.tree import tree_leaves, tree_map
from wengert._impl.core.array import Array, as_array


def block_until_ready(x: Any) -> Any:
    """Wait until every array in the pytree `x` is computed, and return `x`."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x


@api_boundary
def device_put(x: Any) -> Any:
    """The pytree `x`, with its leaves as arrays."""
    return tree_map(as_array, x)


def _to_host(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Array) and x.aval.kind != "k" else x


@api_boundary
def device_get(x: Any) -> Any:
    """The pytree `x`, with NumPy arrays in place of ours. Typed keys stay as they are."""
    return tree_map(_to_host, x)
