"""`pmap` and `soft_pmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from wengert._impl.api.arguments import StaticSplit, as_indices, check_callable
from wengert._impl.api.jit import Jitted, jit
from wengert._impl.api.mapping import grid_of, on_one_device
from wengert._impl.api.unsupported import refuse
from wengert._impl.api.vmap import axes_by_leaf, mapped_size
from wengert._impl.base import config, naming
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import at_user_line, wraps
from wengert._impl.base.tree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from wengert._impl.control.bodies import (
    Body,
    argument_names,
    flatten_arrays,
    leaf_paths,
    trace_body,
)
from wengert._impl.control.spmd.primitive import spmd
from wengert._impl.control.spmd.scope import changed_scope, current_scope
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import AbstractRef, ShapedArray, mapped_aval
from wengert._impl.core.trace import named_axis
from wengert._impl.devices import devices as backend
from wengert._impl.devices.devices import Device, check_backend
from wengert._impl.devices.mesh import Mesh
from wengert._impl.devices.placement import label
from wengert._impl.devices.sharding import NamedSharding, PartitionSpec
from wengert._impl.ops import axis_primitives, collectives
from wengert._impl.ops.axis_primitives import Span
from wengert._impl.ops.dynamic_slice import dynamic_index_in_dim
from wengert._impl.ops.reshard import unsharded
from wengert._impl.ops.shape import collapse, reshape
from wengert._impl.transforms.batching import BatchAxis, batch_flat, move_axis, place_batch

_UNNAMED = "<pmap>"


class Pmapped(Jitted):
    """A function that `pmap` has wrapped. It is called, cached and lowered as one from `jit`."""

    __slots__ = ()

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not config.disable_jit.value:
            return super()._call(args, kwargs)
        split = self._split(args, kwargs)
        arrays = split.converted(as_array)
        body = self._trace(split, [x.aval for x in arrays])
        return body.apply(body.jaxpr, arrays)

    def _by_argument(self, option: str, split: StaticSplit) -> Any:
        """An option that may have an entry for each argument, without those of static ones."""
        value, count = self._options[option], len(split.positions) + len(split.static_args)
        if not isinstance(value, tuple | list):
            return value
        if len(value) != count:
            raise ValueError(
                at_user_line(
                    f"pmap {option} must have an entry for each positional argument, but got "
                    f"len({option})={len(value)}, len(args)={count}."
                )
            )
        return tuple(value[i] for i in split.positions)

    def _trace(self, split: StaticSplit, avals: Sequence[ShapedArray]) -> Body:
        split.check_hashable()
        options, count = self._options, len(split.positions) + len(split.static_args)
        if any(i >= count for i in options["static_argnums"]):
            raise ValueError(
                at_user_line(
                    f"pmapped function has static_broadcasted_argnums={options['static_argnums']} "
                    f"but was called with only {count} positional arguments."
                )
            )
        if any(type(aval) is AbstractRef for aval in avals):
            refuse("references as arguments of pmap", "Use `shard_map`.")
        in_axes = axes_by_leaf("pmap in_axes", split.tree, (self._by_argument("in_axes", split), 0))
        out_axes, out_structure = tree_flatten(options["out_axes"], lambda x: x is None)
        variant = (
            *(options[key] for key in ("axis_name", "axis_size", "devices", "backend")),
            repr(options["global_arg_shapes"]),
            *(tuple(in_axes), tuple(out_axes), out_structure, backend.device_count()),
        )
        mapped = functools.partial(self._map, split, in_axes)
        return trace_body(
            mapped, split.tree, avals, "pmap", self._owner(), variant, split.statics(), split.names
        )

    def _map(self, split: StaticSplit, in_axes: Sequence[int | None], *arguments: Any) -> Any:
        options, scope = self._options, current_scope()
        leaves = list(map(unsharded, tree_leaves(arguments)))
        given = options["axis_size"]
        if any(axis is not None for axis in in_axes) or given is None:
            size = mapped_size("pmap", split.names, leaves, in_axes, None)
        else:
            size = given // backend.process_count()
        name = _UNNAMED if options["axis_name"] is None else options["axis_name"]
        mesh = Mesh(_choose_devices(size, options["devices"], options["backend"]), (name,))
        if given not in (None, mesh.size):
            raise ValueError(
                at_user_line(
                    f"pmap got axis_size={given}, but its arguments are mapped over {mesh.size} "
                    "devices in all."
                )
            )
        operands = [x if i is None else move_axis(x, i, 0) for x, i in zip(leaves, in_axes)]
        avals = [
            x.aval if i is None else mapped_aval(size, 0, x.aval) for x, i in zip(operands, in_axes)
        ]
        self._check_global_shapes(split, avals)
        grid = grid_of(mesh, [name], holds_all=False)
        with grid.bound(), changed_scope(devices=max(scope.devices, 1) * size):
            function = on_one_device(grid, split.call, self._fun)
            jaxpr, consts, tree, _ = trace_body(
                function, split.tree, avals, "pmap", names=split.names
            )
        out_axes = axes_by_leaf("pmap out_axes", tree, options["out_axes"])
        in_names, out_names = (
            [() if axis is None else (name,) for axis in axes]
            for axes in ([None] * len(consts) + list(in_axes), out_axes)
        )
        results = spmd(jaxpr, grid, [*consts, *operands], in_names, out_names)
        local = Mesh(mesh.local_devices, (name,))
        for i, (x, axis) in enumerate(zip(results, out_axes)):
            spec = PartitionSpec()
            if axis is not None:
                if not -x.ndim <= axis < x.ndim:
                    raise ValueError(
                        at_user_line(
                            f"Under pmap, output{leaf_paths(tree)[i]} has rank {x.ndim} once "
                            f"mapped, so out_axes {axis} is out of bounds."
                        )
                    )
                x, spec = move_axis(x, 0, axis), PartitionSpec(*[None] * (axis % x.ndim), name)
            results[i] = x if scope.devices else label(x, NamedSharding(local, spec))
        return tree.unflatten(results)

    def _check_global_shapes(self, split: StaticSplit, avals: Sequence[ShapedArray]) -> None:
        if self._options["global_arg_shapes"] is None:
            return
        is_shape = lambda x: x is None or (type(x) is tuple and all(type(n) is int for n in x))
        arguments = split.tree.unflatten(avals)[0]
        for argument, shapes in zip(arguments, self._by_argument("global_arg_shapes", split)):
            stated = broadcast_prefix(shapes, argument, is_shape)
            for aval, shape in zip(tree_leaves(argument), stated):
                if shape not in (None, aval.shape):
                    raise ValueError(
                        at_user_line(
                            f"global_arg_shapes has {shape} for an argument whose shape on one "
                            f"device is {aval.shape}. A replica is not partitioned, so they must "
                            "be equal."
                        )
                    )

    def __reduce__(self) -> tuple[Any, ...]:
        options = dict(self._options)
        options["static_broadcasted_argnums"] = options.pop("static_argnums")
        for name in ("static_argnames", "donate_argnames", "keep_unused", "inline"):
            del options[name]  # `pmap` fixes these
        return functools.partial(naming.exported("", "pmap"), **options), (self._fun,)

    def __repr__(self) -> str:
        return f"<PmapFunction of {self._fun!r}>"


def _choose_devices(size: int, chosen: Sequence[Device] | None, name: Any) -> Sequence[Device]:
    """The devices of all processes, for an axis that has `size` elements in this one."""
    outer = current_scope().devices
    if chosen is not None:
        local = [x for x in chosen if x.process_index == backend.process_index()]
        if len(local) != size:
            raise ValueError(
                at_user_line(
                    "Leading axis size of input to pmapped function must equal the number of local "
                    f"devices passed to pmap. Got axis_size={size}, num_local_devices={len(local)}."
                )
            )
        return chosen
    needed, available = max(outer, 1) * size, backend.local_device_count(name)
    if not 0 < needed <= available:
        raise ValueError(
            at_user_line(
                f"This pmap requires {needed} logical devices, but only {available} are available. "
                "Set `jax_num_cpu_devices`, or use `vmap` or `soft_pmap` for the rest."
                if needed
                else "pmap can't map over an axis of size 0."
            )
        )
    devices = backend.local_devices(backend=name) if outer else backend.devices(name)
    return [device for device in devices if device.local_hardware_id < size]


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
    global_arg_shapes: Any = None,
) -> Pmapped:
    """Compile `fun`, and run it on one device for each entry along an axis of its arguments.

    `jit` already uses every core. Devices are for programs that are written with collectives;
    `jax_num_cpu_devices` says how many there are.

    Args:
        fun: A function of one device's entry.
        axis_name: The name by which collectives refer to the axis.
        in_axes: The axis to map in each argument, as for `vmap`.
        out_axes: Where the mapped axis goes in each result.
        static_broadcasted_argnums: Positions of arguments that stay Python values, and are not
            mapped.
        devices: The devices to use, by default the first ones.
        backend: Their platform, such as "cpu".
        axis_size: The number of entries in all processes. Each passes and gets those of its own
            devices.
        donate_argnums: Positions of arguments whose memory may be reused. They are deleted.
        global_arg_shapes: Each argument's shape on one device.

    Returns:
        The compiled, mapped function.

    Examples:
        >>> share = jax.pmap(lambda x: x / jax.lax.psum(x, "i"), "i")
        >>> float(share(jnp.ones(jax.local_device_count())).sum().round(3))
        1.0
    """
    check_callable(fun)
    check_backend(backend)
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(type(axis) is int for axis in tree_leaves(axes)):
            raise TypeError(
                at_user_line(
                    f"pmap {option} must be an int, None, or (nested) container with those types "
                    f"as leaves, but got {axes}."
                )
            )
    if devices is not None and not len(devices):
        raise ValueError("'devices' argument to pmap must be non-empty, or None.")
    options = {
        "static_argnums": as_indices(static_broadcasted_argnums),
        "static_argnames": (),
        "donate_argnums": donate_argnums,
        "donate_argnames": (),
        "keep_unused": False,
        "inline": False,
        "axis_name": axis_name,
        "in_axes": in_axes,
        "out_axes": out_axes,
        "devices": None if devices is None else tuple(devices),
        "backend": backend,
        "axis_size": axis_size,
        "global_arg_shapes": global_arg_shapes,
    }
    return Pmapped(fun, options)


@dataclass(frozen=True)
class _Chunk(Span):
    """The elements that one device has, of an axis that the devices along `name` share."""

    name: Hashable

    def own(self, whole: Any) -> Any:
        chunks = reshape(whole, (self.total // self.count, self.count, *whole.shape[1:]))
        return dynamic_index_in_dim(chunks, collectives.axis_index(self.name), keepdims=False)

    def gather(self, part: Any) -> Any:
        return collectives.all_gather(part, self.name, tiled=True)

    def combine(self, partial: Any, operation: str) -> Any:
        return getattr(axis_primitives, f"p{operation}_p").bind(partial, axis_name=self.name)

    def exchange(self, part: Any) -> Any:
        return move_axis(collectives.all_to_all(part, self.name, 1, 0, tiled=True), 1, 0)

    def fetch(self, part: Any, sources: Sequence[int]) -> Any:
        return self.own(super().fetch(self.gather(part), sources))


@for_user
def soft_pmap(
    fun: Callable[..., Any], axis_name: Hashable = None, in_axes: Any = 0
) -> Callable[..., Any]:
    """`pmap` over an axis of any multiple of the device count. Collectives span all of it."""
    check_callable(fun)
    outer, in_axes = "<soft_pmap>", tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = flatten_arrays((args, kwargs))
        axes = axes_by_leaf("soft_pmap in_axes", tree, (in_axes, 0))
        size = mapped_size("soft_pmap", lambda: argument_names(fun, tree), leaves, axes, None)
        count = backend.local_device_count()
        if size % count or not size:
            raise ValueError(
                at_user_line(
                    f"soft_pmap's axis has size {size}, which is not a positive multiple of the "
                    f"number of local devices, {count}."
                )
            )
        span = _Chunk(0, size // count, size * backend.process_count(), outer)
        positions = [None if axis is None else 0 for axis in axes]

        def on_chunk(*chunks: Any) -> Any:
            avals = [mapped_aval(span.count, i, x.aval) for x, i in zip(chunks, positions)]
            with named_axis(axis_name, span.total):
                body = trace_body(lambda a, k: fun(*a, **k), tree, avals, "soft_pmap")
            axis = BatchAxis(axis_name, span.count, span)
            given = [None] * len(body.consts) + positions
            results = zip(*batch_flat(body.jaxpr, axis, [*body.consts, *chunks], given))
            return body.out_tree.unflatten(place_batch(x, i, span.count) for x, i in results)

        for i, axis in enumerate(axes):
            if axis is not None:
                x = move_axis(leaves[i], axis, 0)
                leaves[i] = reshape(x, (count, span.count, *x.shape[1:]))
        results = pmap(on_chunk, outer, in_axes=tuple(positions))(*leaves)
        return tree_map(lambda x: collapse(x, 0, 2), results)

    return jit(mapped)
