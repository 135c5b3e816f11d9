"""Arrays made from parts, and values that processes share. Every process holds the whole result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from wengert._impl.api.constraints import places_by_leaf
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.base.tree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import Shape
from wengert._impl.devices import devices as backend
from wengert._impl.devices.mesh import Mesh
from wengert._impl.devices.placement import as_sharding, commit
from wengert._impl.devices.sharding import Index, NamedSharding, PartitionSpec, Sharding
from wengert._impl.ops.convert import convert_element_type
from wengert._impl.ops.messages import RemoteSpan
from wengert._impl.ops.reshard import unsharded
from wengert._impl.ops.shape import collapse, reshape, stack
from wengert._impl.ops.slicing import concatenate, slice_in_dim


def _from_each_process(x: Any, purpose: str) -> Any:
    """Every process's `x`, stacked."""
    x, job = unsharded(as_array(x)), backend.job
    x = reshape(x, (1, *x.shape))
    if job is None:
        return x
    job.agree(f"calls {purpose} with {x.aval.str_short()}")
    return RemoteSpan(job.rank, 1, job.size, job.everyone).gather(x)


@api_boundary
def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """All processes' pytrees, stacked or joined as NumPy arrays. A global array stays whole."""

    def gather(x: Any) -> np.ndarray:
        if not (isinstance(x, ConcreteArray) and not x.sharding.is_fully_addressable):
            x = _from_each_process(x, "process_allgather")
            x = collapse(x, 0, 2) if tiled and x.ndim > 1 else x
        return np.asarray(x)

    return tree_map(gather, in_tree)


@api_boundary
def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise an AssertionError on every process, unless all have passed the same values."""
    for x in tree_leaves(in_tree):
        values = np.asarray(_from_each_process(x, "assert_equal"))
        if (values != values[0]).any():
            raise AssertionError(f"{fail_message} The processes have {values}.".lstrip())


@api_boundary
def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The pytree of the source process, by default the first. All must pass equal shapes."""
    chosen = backend.process_index() == 0 if is_source is None else bool(is_source)
    (sources,) = np.nonzero(np.asarray(_from_each_process(chosen, "broadcast_one_to_all")))
    if len(sources) != 1:
        raise ValueError(f"Exactly one process must be the source, but {sources.tolist()} are.")
    gather = lambda x: np.asarray(_from_each_process(x, "broadcast_one_to_all"))[sources[0], ...]
    return tree_map(gather, in_tree)


def sync_global_devices(name: str) -> None:
    """Wait until every process has reached a barrier of this name."""
    if backend.job is not None:
        backend.job.agree(f"waits at the barrier {name!r}")


def _assemble(shape: Shape, sharding: Sharding, parts: Sequence[Any], dtype: Any) -> Any:
    """The array of which this process's devices, in the sharding's order, have these parts."""
    block, places = sharding.shard_shape(shape), sharding.devices_indices_map(shape)
    parts = [as_array(x) if dtype is None else convert_element_type(x, dtype) for x in parts]
    expected = len(sharding.addressable_devices)
    if len(parts) != expected or any(x.shape != block for x in parts):
        raise ValueError(
            at_user_line(
                f"An array of shape {shape} with {sharding} needs {expected} local parts of shape "
                f"{block}, but got {[x.shape for x in parts]}."
            )
        )
    stacked: Any = stack(list(map(unsharded, parts)))
    if not sharding.is_fully_addressable:
        stacked = collapse(_from_each_process(stacked, "make_array"), 0, 2)
    whole = np.empty(shape, stacked.storage.dtype)
    for device, part in zip(
        sorted(places, key=lambda x: x.process_index), stacked.storage, strict=True
    ):
        whole[places[device]] = part
    return commit(ConcreteArray(stacked.aval.with_shape(shape), whole), sharding)


@api_boundary
def make_array_from_callback(
    shape: Shape, sharding: Sharding, data_callback: Callable[[Index], Any], dtype: Any = None
) -> Any:
    """An array whose part on each local device is `data_callback` of that part's index."""
    sharding = as_sharding(sharding)
    indices = sharding.addressable_devices_indices_map(shape).values()
    return _assemble(tuple(shape), sharding, list(map(data_callback, indices)), dtype)


@api_boundary
def make_array_from_single_device_arrays(
    shape: Shape, sharding: Sharding, arrays: Sequence[Any], *, dtype: Any = None
) -> Any:
    """An array from a part that is committed to each local device."""
    by_device = {x.device: x for x in arrays}
    devices = sharding.addressable_devices_indices_map(shape)
    if by_device.keys() != devices.keys() or len(arrays) != len(devices):
        raise ValueError(
            at_user_line(
                f"Expected one array on each of {list(devices)}, got {[x.device for x in arrays]}."
            )
        )
    return _assemble(tuple(shape), sharding, [by_device[x] for x in devices], dtype)


def _is_shape(x: Any) -> bool:
    return x is None or (isinstance(x, tuple | list) and all(isinstance(n, Integral) for n in x))


@api_boundary
def make_array_from_process_local_data(
    sharding: Any, local_data: Any, global_shape: Any = None
) -> Any:
    """Arrays from the parts that belong to this process, which `local_data` has joined in order.

    `sharding` and `global_shape` are tree prefixes of `local_data`.
    """

    def build(x: Any, place: Any, global_shape: Shape | None) -> Any:
        x, sharding = np.asarray(x), as_sharding(place)
        probe = (sharding.num_devices,) * x.ndim
        indices = sharding.addressable_devices_indices_map(probe).values()
        steps = sharding.shard_shape(probe)
        # Along each axis, the numbers of the blocks that this process has.
        held = [
            sorted({(i[axis].start or 0) // n for i in indices}) for axis, n in enumerate(steps)
        ]
        implied = (
            n * whole // step // len(own)
            for n, whole, step, own in zip(x.shape, probe, steps, held)
        )
        shape = tuple(implied if global_shape is None else global_shape)
        block = sharding.shard_shape(shape)
        if any(
            n not in (whole, size * len(own))
            for n, whole, size, own in zip(x.shape, shape, block, held)
        ):
            raise ValueError(f"Local data of shape {x.shape} does not fit {shape} and {sharding}.")

        def part(index: Index) -> np.ndarray:
            local = list(index)
            for axis, (size, own) in enumerate(zip(block, held)):
                if x.shape[axis] != shape[axis]:
                    start = own.index(index[axis].start // size) * size
                    local[axis] = slice(start, start + size)
            return x[tuple(local)]

        return make_array_from_callback(shape, sharding, part)

    leaves, tree = tree_flatten(local_data)
    shapes = broadcast_prefix(global_shape, local_data, _is_shape)
    return tree.unflatten(
        map(build, leaves, places_by_leaf("sharding", sharding, local_data), shapes)
    )


def _by_spec(
    convert: Callable[[Any, NamedSharding], Any], tree: Any, mesh: Mesh, specs: Any
) -> Any:
    leaves, structure = tree_flatten(tree)
    pairs = zip(leaves, places_by_leaf("pspecs", specs, tree))
    return structure.unflatten(
        convert(x, NamedSharding(mesh, PartitionSpec() if spec is None else spec))
        for x, spec in pairs
    )


@api_boundary
def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Arrays over the whole mesh, from the blocks that this process's devices have of them."""

    def convert(x: Any, sharding: NamedSharding) -> Any:
        if not global_mesh.is_multi_process:
            return commit(x, sharding)
        if isinstance(x, ConcreteArray) and not x.sharding.is_fully_addressable:
            return x
        return make_array_from_process_local_data(sharding, x)

    return _by_spec(convert, local_inputs, global_mesh, pspecs)


@api_boundary
def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """The blocks that this process's devices have of arrays over the whole mesh, joined."""

    def convert(x: Any, sharding: NamedSharding) -> Any:
        x = unsharded(as_array(x))
        indices = sharding.addressable_devices_indices_map(x.shape).values()
        for axis, size in enumerate(sharding.shard_shape(x.shape)):
            starts = sorted({index[axis].start or 0 for index in indices})
            x = concatenate([slice_in_dim(x, i, i + size, axis=axis) for i in starts], axis)
        return commit(x, sharding.update(mesh=global_mesh.local_mesh))

    return _by_spec(convert, global_inputs, global_mesh, pspecs)
