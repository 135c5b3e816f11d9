"""`shard_map` and `smap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any

from wengert._impl.api.arguments import check_callable
from wengert._impl.api.blocks import Blocks
from wengert._impl.api.jit import jit
from wengert._impl.api.mapping import grid_of, on_one_device
from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name, wraps
from wengert._impl.base.tree import (
    PyTreeDef,
    broadcast_prefix,
    skeleton,
    tree_flatten,
    tree_leaves,
    tree_map,
)
from wengert._impl.control.bodies import leaf_paths, trace_body
from wengert._impl.control.spmd.primitive import Names, spmd
from wengert._impl.control.spmd.scope import changed_scope, current_scope
from wengert._impl.core.array import Array, aval_of
from wengert._impl.core.eager import EAGER
from wengert._impl.core.partition import NO_AXES, WHOLE
from wengert._impl.core.references import Ref, as_operand, value_of
from wengert._impl.core.trace import state
from wengert._impl.devices.mesh import AbstractMesh, Mesh, with_devices
from wengert._impl.devices.sharding import NamedSharding, PartitionSpec, names_by_axis
from wengert._impl.ops.reshard import unsharded

_INFER: Any = object()


def _is_spec(x: Any) -> bool:
    return x is None or isinstance(x, PartitionSpec)


def _specs_by_leaf(option: str, specs: Any, tree: PyTreeDef) -> list[Any]:
    try:
        return broadcast_prefix(specs, skeleton(tree), _is_spec)
    except ValueError as error:
        raise ValueError(
            at_user_line(
                f"shard_map {option} must be a tree prefix of the corresponding value, got "
                f"{specs} for {tree}. {error}"
            )
        ) from None


def _own_spec(x: Any, names: Names, is_hidden: bool = False) -> PartitionSpec:
    """How the Explicit axes among `names` split an argument. A type may hide that."""
    partition = aval_of(x).partition
    if partition is not None and partition.mesh is not None:
        by_axis, marks = partition.explicit_spec(), (partition.unreduced, partition.reduced)
    elif is_hidden:
        by_axis, marks = tuple(names_by_axis(x.sharding.spec)), (NO_AXES, NO_AXES)
    else:
        return PartitionSpec()
    unreduced, reduced = (axes.intersection(names) for axes in marks)
    entries = ([name for name in axis if name in names] for axis in by_axis)
    return PartitionSpec(*entries, unreduced=unreduced, reduced=reduced)


def _inferred_spec(x: Any, mesh: Mesh | AbstractMesh, names: Names) -> PartitionSpec:
    partition = aval_of(x).partition or WHOLE
    is_hidden = NamedSharding(mesh, PartitionSpec()).partition_of(()) is None  # as on a plugin
    if not set(names) <= set(mesh.explicit_axes):
        problem = f"not all of {names} are Explicit axes"
    elif partition.mesh is not None and partition.mesh.abstract_mesh != mesh.abstract_mesh:
        problem = f"an argument is on another mesh, {partition.mesh}"
    elif is_hidden and not isinstance(getattr(x, "_sharding", None), NamedSharding):
        problem = "an argument on a plugin's devices has no sharding that is known"
    else:
        return _own_spec(x, names, is_hidden)
    raise TypeError(
        at_user_line(
            "shard_map in_specs argument must be a pytree of `jax.sharding.PartitionSpec` "
            f"instances, but it was left out, and {problem}."
        )
    )


def _check_given_spec(x: Any, spec: PartitionSpec, mesh: Mesh | AbstractMesh, names: Names) -> None:
    """An argument that Explicit axes split must be split as its spec says."""
    if (x.aval.partition or WHOLE).mesh is None:
        return
    explicit = tuple(name for name in names if name in mesh.explicit_axes)
    own = names_by_axis(_own_spec(x, explicit))
    given = [tuple(n for n in axis if n in explicit) for axis in names_by_axis(spec, x.ndim)]
    if any(own) and own != given:
        raise ValueError(
            at_user_line(
                f"in_specs passed to shard_map: {spec} does not match the specs of the input, "
                f"{x.aval.str_short()}. Leave `in_specs` out, or apply `reshard` to the argument."
            )
        )


def _on_devices(mesh: Mesh | AbstractMesh, leaves: Sequence[Any]) -> Mesh | AbstractMesh:
    """An abstract mesh gets the devices of the current one, or else those of an argument."""
    if isinstance(mesh := with_devices(mesh), Mesh):
        return mesh
    meshes = ((x.aval.partition or WHOLE).mesh for x in leaves if isinstance(x, Array))
    return next((x for x in meshes if isinstance(x, Mesh) and x.abstract_mesh == mesh), mesh)


def _apply(
    f: Callable[..., Any],
    out_specs: Any,
    check_vma: bool,
    mesh: Mesh | AbstractMesh,
    names: Names,
    tree: PyTreeDef,
    specs: Sequence[Any],
    *leaves: Any,
) -> Any:
    grid, scope = grid_of(mesh, names)._replace(checked=check_vma), current_scope()
    whole = [spec is None for spec in specs]  # these are closed over, and need not be arrays
    given = list(map(as_operand, where_not(leaves, whole)))
    arrays = list(map(value_of, given))
    blocks = [
        Blocks(grid, spec, x.ndim, f"in_specs entry for args{path}")
        for x, spec, path in zip(
            arrays, where_not(specs, whole), where_not(leaf_paths(tree), whole)
        )
    ]
    for block, x in zip(blocks, arrays):
        _check_given_spec(x, block.spec, mesh, names)
    operands = [block.split(x) for block, x in zip(blocks, arrays)]
    avals: list[Any] = [grid.block_type(x.aval, block.names) for block, x in zip(blocks, operands)]
    for i, x in enumerate(given):
        avals[i] = x.aval.update(inner_aval=avals[i]) if isinstance(x, Ref) else avals[i]

    def call(*parts: Any) -> Any:
        marked = map(Blocks.marked, blocks, parts)
        return f(*tree.unflatten(merge(whole, where(leaves, whole), marked)))

    with grid.bound():
        with changed_scope(mesh=mesh, manual=scope.manual | set(names)):
            jaxpr, consts, out_tree, used = trace_body(
                on_one_device(grid, call, f),
                tree_flatten(tuple(avals))[1],
                avals,
                "shard_map",
                threads_state=True,
            )
        in_names = [()] * len(consts) + [block.names for block in blocks]
        wanted = _specs_by_leaf("out_specs", out_specs, out_tree)
        wanted = [PartitionSpec() if x is None else x for x in wanted]
        paths = leaf_paths(out_tree)
        for i in used.written if used else ():  # a reference is put together as it was split
            wanted.append(blocks[i - len(consts)].spec if i >= len(consts) else PartitionSpec())
            paths.append(" (the new value of a reference)")
        out_blocks = [
            Blocks(grid, spec, aval.ndim, f"out_specs entry for output{path}")
            for spec, aval, path in zip(wanted, jaxpr.out_avals, paths)
        ]
        for name in names:
            for block, spec, path, aval in zip(out_blocks, wanted, paths, jaxpr.out_avals):
                if check_vma and name in aval.varying and name not in block.names:
                    raise ValueError(
                        at_user_line(
                            f"shard_map's out_specs entry for output{path} of {function_name(f)}, "
                            f"{spec}, requires replication over the axis {name!r}, which can't be "
                            "statically inferred. Name the axis in the spec, reduce over it with a "
                            "collective, or pass check_vma=False."
                        )
                    )
    if used is not None:
        used.check([*consts, *given])
    shared = [unsharded(value_of(x)) for x in consts]
    stacked = spmd(jaxpr, grid, [*shared, *operands], in_names, [x.names for x in out_blocks])
    results = [block.join(x, mesh) for block, x in zip(out_blocks, stacked)]
    return out_tree.unflatten(used.write([*consts, *given], results) if used else results)


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = _INFER,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Callable[..., Any]:
    """Run `f` on each device of a mesh, on that device's block of each argument.

    Args:
        f: A function of one device's blocks.
        out_specs: How the results are joined: `PartitionSpec`s, as a prefix of their tree.
        in_specs: Likewise, how the arguments are split. One whose spec is None is passed as it is.
            Along Explicit axes this can be left out, since the arguments' types give it.
        mesh: The devices, by default those of `set_mesh`.
        axis_names: The axes of the mesh to map over, by default all.
        check_vma: Whether a result must be provably the same along the axes that its spec leaves
            out. The gradient of a value that devices share is then summed over them.

    Returns:
        A function of whole arrays.

    Examples:
        >>> mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
        >>> total = lambda block: jax.lax.psum(block.sum(), "i")
        >>> mapped = jax.shard_map(total, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
        >>> float(mapped(jnp.ones(8)))
        8.0
    """
    if f is None:
        options = {name: value for name, value in locals().items() if name != "f"}
        return functools.partial(shard_map, **options)
    check_callable(f)
    if not (mesh is None or isinstance(mesh, Mesh | AbstractMesh)):
        raise TypeError(f"shard_map requires a `Mesh` or an `AbstractMesh`, got {type(mesh)}.")
    for option, specs in (("in_specs", in_specs), ("out_specs", out_specs)):
        if specs is not _INFER and not all(map(_is_spec, tree_leaves(specs))):
            raise TypeError(
                f"shard_map {option} argument must be a pytree of `jax.sharding.PartitionSpec` "
                f"instances, but got {specs}."
            )
    in_specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
    apply = functools.partial(_apply, f, out_specs, check_vma)

    @wraps(f)
    @api_boundary
    def mapped(*args: Any) -> Any:
        scope = current_scope()
        chosen = scope.mesh if mesh is None else mesh
        if chosen is None or chosen.empty:
            raise ValueError(
                at_user_line("shard_map needs a mesh: pass one, or use `jax.set_mesh(mesh)`.")
            )
        leaves, tree = tree_flatten(args)
        chosen = _on_devices(chosen, leaves)
        free = [name for name in chosen.axis_names if name not in scope.manual]
        if not set(axis_names) <= set(free):
            raise ValueError(
                at_user_line(f"shard_map's axis_names, {axis_names}, must be among {free}.")
            )
        names = tuple(name for name in free if name in axis_names or not axis_names)
        if in_specs is _INFER:
            specs = tuple(_inferred_spec(value_of(x), chosen, names) for x in leaves)
        else:
            specs = tuple(_specs_by_leaf("in_specs", in_specs, tree))
        if state.trace is not EAGER:
            return apply(chosen, names, tree, specs, *leaves)
        # The function is traced at each call, as it may read variables that have changed.
        whole = [spec is None for spec in specs]
        run = lambda *parts: apply(
            chosen, names, tree, specs, *merge(whole, where(leaves, whole), parts)
        )
        return jit(run)(*where_not(leaves, whole))

    return mapped


def smap(
    f: Callable[..., Any] | None = None,
    /,
    *,
    in_axes: Any = _INFER,
    out_axes: Any,
    axis_name: Hashable,
) -> Callable[..., Any]:
    """`shard_map` over one axis of the current mesh, which splits the array axes that are given.

    `in_axes` and `out_axes` are tree prefixes of ints, or None for what is whole on each device.
    """
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)
    if isinstance(axis_name, tuple | list):
        raise TypeError(f"smap axis_name should be one name, but got {axis_name}.")

    def spec(axis: Any) -> PartitionSpec:
        if axis is None:
            return PartitionSpec()
        if type(axis) is not int or axis < 0:
            raise TypeError(f"smap's axes must be None or ints from 0 up, but got {axis!r}.")
        return PartitionSpec(*[None] * axis, axis_name)

    specs = lambda axes: tree_map(spec, axes, is_leaf=lambda x: x is None)
    in_specs = _INFER if in_axes is _INFER else specs(in_axes)
    return shard_map(f, in_specs=in_specs, out_specs=specs(out_axes), axis_names={axis_name})
