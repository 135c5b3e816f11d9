"""Defining generators of random numbers, and the parts of the built-in ones."""

from __future__ import annotations

from typing import Any

from wengert._impl.api.vmap import vmap
from wengert._impl.core.array import as_array
from wengert._impl.ops.philox import RBG as rbg_prng_impl, UNSAFE_RBG as unsafe_rbg_prng_impl
from wengert._impl.ops.threefry import THREEFRY as threefry_prng_impl, threefry2x32_p, threefry_2x32
from wengert.random._keys import define_prng_impl, key

__all__ = [
    "define_prng_impl",
    "random_seed",
    "rbg_prng_impl",
    "seed_with_impl",
    "threefry2x32_p",
    "threefry_2x32",
    "threefry_prng_impl",
    "unsafe_rbg_prng_impl",
]


def random_seed(seeds: Any, impl: Any) -> Any:
    """A typed key of the generator `impl` for each integer in `seeds`."""
    if not getattr(seeds, "ndim", 0):
        return key(seeds, impl=impl)
    return vmap(lambda row: random_seed(row, impl))(as_array(seeds))


def seed_with_impl(impl: Any, seed: Any) -> Any:
    """`random_seed`, with the generator first."""
    return random_seed(seed, impl)
