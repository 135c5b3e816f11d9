"""Where arrays are. A placement is a label: the data of an array is always one block of memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from wengert._impl.base import errors
from wengert._impl.base.source import at_user_line
from wengert._impl.control.spmd.scope import current_scope
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.core.trace import Tracer
from wengert._impl.runtime.devices import Device, default_device
from wengert._impl.runtime.layout import Format
from wengert._impl.runtime.mesh import Mesh, get_abstract_mesh
from wengert._impl.runtime.sharding import (
    Index,
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
)


def _placed(x: ConcreteArray, *, sharding: Sharding) -> ConcreteArray:
    result = ConcreteArray(x.aval, x.storage)
    result._sharding = sharding
    return result


sharding_constraint_p: Primitive = builtin(
    "sharding_constraint",
    lambda x, sharding: x,
    eager_rule=_placed,
    decomposition=lambda x, sharding: x,
    jvp=lambda primals, tangents, **params: (
        sharding_constraint_p.bind(*primals, **params),
        tangents[0],
    ),
    transpose=lambda t, x, sharding: [t],
    batch=lambda args, axes, sharding: (args[0], axes[0]),
)


def as_sharding(place: Any) -> Sharding:
    """The sharding that a device, a sharding or a spec on the current mesh stands for."""
    if isinstance(place, Format):
        return as_sharding(place.sharding)
    if isinstance(place, Device):
        return SingleDeviceSharding(place)
    if isinstance(place, PartitionSpec):
        mesh = current_scope().mesh
        if mesh is None or mesh.empty:
            raise RuntimeError(
                at_user_line(
                    f"{place} requires a non-empty mesh in context: use `jax.set_mesh(mesh)`, or "
                    "pass a NamedSharding."
                )
            )
        return NamedSharding(mesh, place)
    if not isinstance(place, Sharding):
        raise ValueError(
            at_user_line(f"Expected a Device, a Sharding or a PartitionSpec, got {place!r}.")
        )
    return place


def commit(x: Any, place: Any) -> Any:
    """`x`, labelled with a device or a sharding that fits its shape."""
    x, sharding = as_array(x), as_sharding(place)
    sharding.shard_shape(x.shape)
    if isinstance(sharding, NamedSharding) and not isinstance(sharding.mesh, Mesh):
        mesh = current_scope().mesh
        if not isinstance(mesh, Mesh) or mesh.abstract_mesh != sharding.mesh:
            return x
        sharding = NamedSharding(mesh, sharding.spec)
    return sharding_constraint_p.bind(x, sharding=sharding)


def output_shardings(jaxpr: Jaxpr) -> dict[int, Sharding]:
    """The sharding of each output that has been given one."""
    if sharding_constraint_p not in jaxpr.primitives:
        return {}
    known = {}
    for eqn in jaxpr.eqns:
        if eqn.primitive is sharding_constraint_p:
            known[eqn.outvars[0]] = eqn.params["sharding"]
        elif eqn.primitive.is_transparent_call:
            known |= {eqn.outvars[i]: x for i, x in output_shardings(eqn.params["jaxpr"]).items()}
    return {i: known[atom] for i, atom in enumerate(jaxpr.outvars) if atom in known}


class PlacedExecutable:
    """An executable that labels some of its results, which are always new objects."""

    def __init__(self, executable: Any, shardings: dict[int, Sharding]) -> None:
        self._executable, self._shardings = executable, tuple(shardings.items())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)

    def _labelled(self, results: Any) -> Any:
        if results is not None:
            for i, sharding in self._shardings:
                results[i]._sharding = sharding
        return results

    @property
    def call(self) -> Callable[..., Any]:
        call, labelled = self._executable.call, self._labelled
        return lambda *args: labelled(call(*args))

    def run(self, args: Sequence[Any]) -> Sequence[Any]:
        return self._labelled(self._executable.run(args))


def with_placement(executable: Any, jaxpr: Jaxpr) -> Any:
    """The executable of `jaxpr`, made to label its results if the program places any."""
    shardings = output_shardings(jaxpr)
    return PlacedExecutable(executable, shardings) if shardings else executable


def sharding_of(x: ConcreteArray | ShapedArray) -> Sharding:
    if isinstance(x, ShapedArray):
        return NamedSharding(get_abstract_mesh(), PartitionSpec(*[None] * x.ndim))
    return getattr(x, "_sharding", None) or SingleDeviceSharding(default_device())


@dataclass(frozen=True, eq=False)
class Shard:
    """The part of an array that one device has. Equal parts are numbered by `replica_id`."""

    device: Device
    index: Index
    replica_id: int
    data: Any


def _shards(x: ConcreteArray) -> list[Shard]:
    shards: list[Shard] = []
    for device, index in sharding_of(x).devices_indices_map(x.shape).items():
        region: Any = (*index, ...)
        value = np.asarray(x.storage[region], order="C")
        data = ConcreteArray(x.aval.with_shape(value.shape), value)
        data._sharding = SingleDeviceSharding(device)
        shards.append(Shard(device, index, sum(other.index == index for other in shards), data))
    return shards


def _addressable_shards(x: ConcreteArray) -> list[Shard]:
    local = sharding_of(x).addressable_devices
    return [shard for shard in _shards(x) if shard.device in local]


def _device(x: ConcreteArray) -> Device | Sharding:
    sharding = sharding_of(x)
    return sharding.device_set.pop() if sharding.num_devices == 1 else sharding


def _devices_of_tracer(x: Tracer) -> NoReturn:
    cure = "Ask for the devices outside the transformed function."
    x._refuse(errors.ConcretizationTypeError, "The devices() method was called", cure)


_MEMBERS = {
    "device": property(_device, doc="The array's only device, or else its sharding."),
    "format": property(lambda x: Format(None, sharding_of(x))),
    "devices": lambda x: sharding_of(x).device_set,
    "committed": property(lambda x: hasattr(x, "_sharding")),
    "addressable_shards": property(_addressable_shards),
    "addressable_data": lambda x, index: _addressable_shards(x)[index].data,
    "global_shards": property(_shards),
    "is_fully_addressable": property(lambda x: sharding_of(x).is_fully_addressable),
    "is_fully_replicated": property(lambda x: x.sharding.is_fully_replicated),
    "on_device_size_in_bytes": lambda x: sum(shard.data.nbytes for shard in _shards(x)),
    "copy_to_host_async": lambda x: None,  # the data is on the host already
}
for _name, _member in _MEMBERS.items():
    setattr(ConcreteArray, _name, _member)
Tracer.devices = _devices_of_tracer  # type: ignore[attr-defined]
hooks.sharding_of = sharding_of
