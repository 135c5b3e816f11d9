"""Making, splitting and inspecting keys, which are typed arrays or raw uint32 ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array, as_array, is_array_like
from wengert._impl.core.avals import Shape, canonicalize_shape
from wengert._impl.core.trace import compose
from wengert._impl.library.random.keys import (
    BUILT_IN,
    default_prng_impl,
    fold_into_key,
    generator_of,
    split_key,
)
from wengert._impl.numpy.promotion import NDArray
from wengert._impl.ops.convert import convert
from wengert._impl.ops.keys import U32, KeyDType, PRNGImpl, key_dtype_of, unwrap, wrap
from wengert._impl.ops.philox import RBG, UNSAFE_RBG
from wengert._impl.ops.scalars import to_array
from wengert._impl.ops.threefry import THREEFRY


def define_prng_impl(
    *,
    key_shape: Sequence[int],
    seed: Callable[[Any], Any],
    split: Callable[[Any, Shape], Any],
    random_bits: Callable[[Any, int, Shape], Any],
    fold_in: Callable[[Any, Any], Any],
    name: str = "<unnamed>",
    tag: str = "?",
) -> PRNGImpl:
    """A generator to pass as `impl`, from four functions of uint32 arrays of shape `key_shape`."""
    return PRNGImpl(tuple(key_shape), seed, split, random_bits, fold_in, name, tag)


def _resolve(impl: Any, dtype: Any = None) -> PRNGImpl:
    if dtype is not None:
        if impl is not None:
            raise ValueError(at_user_line("Pass either `impl` or `dtype`, not both."))
        impl = dtype
    if impl is None:
        return default_prng_impl()
    if isinstance(impl, PRNGImpl):
        return impl
    if isinstance(impl, KeyDType):
        return impl._impl
    if not isinstance(impl, str):
        raise TypeError(at_user_line(f"Unrecognized type {type(impl)} for a PRNG implementation."))
    if impl not in BUILT_IN:
        raise ValueError(
            at_user_line(f"Unrecognized PRNG implementation {impl!r}: use one of {[*BUILT_IN]}.")
        )
    return BUILT_IN[impl]


def key_dtype(impl_spec: Any = None) -> KeyDType:
    """The dtype of a generator's typed keys."""
    return key_dtype_of(_resolve(impl_spec))


def _check_keys(name: str, keys: Any) -> NDArray:
    if not isinstance(keys, Array):
        if not is_array_like(keys) or isinstance(keys, int | float):
            raise TypeError(
                at_user_line(
                    f"{name} got the unexpected PRNG key type {type(keys)}. "
                    "Make a key with `random.key(seed)`."
                )
            )
        keys = as_array(keys)
    if keys.aval.kind == "k":
        return keys
    key_shape = default_prng_impl().key_shape
    if keys.dtype != U32 or keys.shape[-len(key_shape) :] != key_shape:
        raise TypeError(
            at_user_line(
                f"{name} needs a typed key, or uint32 data whose shape ends in {key_shape}, got "
                f"{keys.aval.str_short()}. Make a key with `random.key(seed)`."
            )
        )
    policy = config.legacy_prng_key.value
    if policy != "allow":
        message = f"Legacy uint32 key array passed to {name}, with jax_legacy_prng_key={policy!r}."
        if policy == "error":
            raise ValueError(at_user_line(message))
        warnings.warn(message, stacklevel=3)
    return keys


def check_key(name: str, key: Any) -> NDArray:
    """The argument of the function `name` as an Array that holds one key, typed or raw."""
    key = _check_keys(name, key)
    rank = key.ndim if key.aval.kind == "k" else key.ndim - 1
    if rank:
        raise ValueError(
            at_user_line(
                f"{name} accepts a single key, but was given a key array of shape "
                f"{key.shape[:rank]} != (). Use `vmap` for batching."
            )
        )
    return key


def _seeded(name: str, seed: Any, impl: PRNGImpl, raw: bool) -> NDArray:
    if type(seed) is int:
        seed = convert(np.int64(seed), dtypes.default_int())
    if np.ndim(seed):
        raise TypeError(
            at_user_line(
                f"{name} accepts a scalar seed, but was given an array of shape "
                f"{np.shape(seed)} != (). Use `vmap` for batching."
            )
        )
    seed = as_array(seed)
    if seed.aval.kind not in "iu":
        raise TypeError(at_user_line(f"PRNG key seed must be an integer; got {seed.aval}."))
    if config.random_seed_offset.value:
        seed = seed + config.random_seed_offset.value

    def make() -> NDArray:
        words = as_array(impl.seed(seed))
        return words if raw else wrap(words, key_dtype_of(impl))

    return compose("random_seed", make, seed, impl=impl, raw=raw)


def key(seed: Any, *, impl: Any = None, dtype: Any = None) -> NDArray:
    """A typed key from an integer seed. `impl` or `dtype` chooses the generator.

    There is no hidden state: a key gives the same numbers whenever it is used, and they are JAX's.
    Use each key once, and get more from `split` or `fold_in`.

    Args:
        seed: An integer scalar, which may be traced.
        impl: The generator's name. The default is "threefry2x32".
        dtype: The dtype of a key of the wanted generator.

    Examples:
        >>> key = jax.random.key(0)
        >>> bool(jax.random.normal(key) == jax.random.normal(key))
        True
    """
    return _seeded("key", seed, _resolve(impl, dtype), raw=False)


def PRNGKey(seed: Any, *, impl: Any = None) -> NDArray:
    """A raw uint32 key from an integer seed, or a typed one under `enable_custom_prng`."""
    if config.enable_custom_prng.value:
        return key(seed, impl=impl)
    return _seeded("PRNGKey", seed, _resolve(impl), raw=True)


def threefry2x32_key(seed: Any) -> NDArray:
    """`PRNGKey` for the "threefry2x32" generator."""
    return PRNGKey(seed, impl=THREEFRY)


def rbg_key(seed: Any) -> NDArray:
    """A typed key of the "rbg" generator."""
    return key(seed, impl=RBG)


def unsafe_rbg_key(seed: Any) -> NDArray:
    """A typed key of the "unsafe_rbg" generator."""
    return key(seed, impl=UNSAFE_RBG)


def key_data(keys: Any) -> NDArray:
    """The uint32 words of keys, along one or more new last axes.

    `wrap_key_data` makes keys of them again.

    Examples:
        >>> jax.random.key_data(jax.random.key(7))
        Array([0, 7], dtype=uint32)
    """
    keys = _check_keys("key_data", keys)
    return unwrap(keys) if keys.aval.kind == "k" else keys


def wrap_key_data(key_bits_array: Any, *, impl: Any = None, dtype: Any = None) -> NDArray:
    """The typed keys that have these words: the inverse of `key_data`."""
    return wrap(key_bits_array, key_dtype_of(_resolve(impl, dtype)))


def key_impl(keys: Any) -> str | PRNGImpl:
    """The keys' generator, by name if it is built in."""
    impl = generator_of(_check_keys("key_impl", keys))
    return impl.name if BUILT_IN.get(impl.name) is impl else impl


def clone(key: Any) -> NDArray:
    """The same keys, marked for a reader as reused on purpose."""
    return _check_keys("clone", key)


def typed(key: NDArray) -> NDArray:
    """Checked keys in their typed form."""
    return key if key.aval.kind == "k" else wrap(key, key_dtype())


def check_shape(name: str, shape: Any) -> Shape:
    """A `shape` argument as a tuple. A lone integer is a length."""
    if not isinstance(shape, tuple | list) and np.ndim(shape) == 0:
        shape = (shape,)
    shape = canonicalize_shape(shape)
    if any(size < 0 for size in shape):
        raise TypeError(at_user_line(f"{name} needs a shape without negative sizes, got {shape}."))
    return shape


def split(key: Any, num: int | Sequence[int] = 2) -> NDArray:
    """An array of `num` new independent keys. `num` may be a shape.

    Args:
        key: One key, which should not be used again.
        num: How many to make, or their shape.

    Examples:
        >>> key, *others = jax.random.split(jax.random.key(0), 3)
        >>> jax.vmap(jax.random.uniform)(jax.random.split(key, 5)).shape
        (5,)
    """
    shape = check_shape("split", (num,) if type(num) is int else num)
    return split_key(check_key("split", key), shape)


def fold_in(key: Any, data: Any) -> NDArray:
    """A new key that depends on `key` and on a 32-bit integer.

    Args:
        key: One key, which may be folded with many integers.
        data: The integer, such as the number of a step.

    Examples:
        >>> first, second = (jax.random.fold_in(jax.random.key(0), step) for step in range(2))
        >>> bool(first == second)
        False
    """
    key = check_key("fold_in", key)
    if type(data) is int:
        if not 0 <= data < 2**32:
            raise OverflowError(at_user_line(f"fold_in needs 0 <= data < 2**32, got {data}."))
        data = np.uint32(data)
    data = to_array(data)
    if data.ndim:
        raise TypeError(
            at_user_line(
                f"fold_in accepts a scalar, but was given an array of shape {data.shape} != (). "
                "Use `vmap` for batching."
            )
        )
    return fold_into_key(key, convert(data, U32))
