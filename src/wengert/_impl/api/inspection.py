"""Looking at a function without running it: `make_jaxpr` and `eval_shape`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from wengert._impl.api.abstracted_axes import NamedAxes
from wengert._impl.api.arguments import StaticSplit, as_indices, check_callable
from wengert._impl.api.jaxprs.references import raised_with_references
from wengert._impl.base import dtypes, naming
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import api_boundary, function_name, wraps
from wengert._impl.base.tree import tree_map
from wengert._impl.control.bodies import flatten_results
from wengert._impl.control.spmd.scope import current_scope
from wengert._impl.control.trace_cache import KeepsTraces
from wengert._impl.core.array import abstractify
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import ClosedJaxpr
from wengert._impl.core.references import operand_type
from wengert._impl.core.sizes import Scope
from wengert._impl.core.staging import StagingTrace, stage_with_state
from wengert._impl.core.trace import named_axis, state
from wengert._impl.devices.placement import as_sharding
from wengert._impl.devices.sharding import PartitionSpec
from wengert._impl.transforms.tangents import Zero, instantiate_zeros


class ShapeDtypeStruct:
    """The shape and dtype of an array, with no data. With `is_ref`, it describes a reference."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        named_shape: dict[Hashable, int] | None = None,
        *,
        sharding: Any = None,
        weak_type: bool = False,
        manual_axis_type: Any = None,
        is_ref: bool = False,
    ) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct: dtype must be specified.")
        self.shape, self.dtype = tuple(shape), dtypes.as_dtype(dtype)
        if isinstance(sharding, PartitionSpec):
            sharding = as_sharding(sharding)
        self.manual_axis_type, self.is_ref = manual_axis_type, is_ref
        self.named_shape = dict(named_shape or {})
        self.sharding = sharding
        self.weak_type = weak_type

    @staticmethod
    def like(x: Any) -> ShapeDtypeStruct:
        """The description of an array."""
        return describe(abstractify(x))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return ShapedArray(self.shape, self.dtype).size

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        """A copy with some fields changed."""
        return ShapeDtypeStruct(**vars(self) | changes)

    def __len__(self) -> int:
        return len(ShapedArray(self.shape, self.dtype))

    def _key(self) -> tuple[Any, ...]:
        return (
            self.shape,
            self.dtype,
            frozenset(self.named_shape.items()),
            self.sharding,
            self.weak_type,
            self.is_ref,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not naming.exported("", "ShapeDtypeStruct"):
            return super().__reduce_ex__(protocol)
        given = {name: value for name, value in vars(self).items() if value}
        given |= {"shape": self.shape, "dtype": self.dtype}
        return functools.partial(ShapeDtypeStruct, **given), ()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # JAX's pickles hold slots
            slots = state[1]
            state = {name: slots[name] for name in ("shape", "dtype", "weak_type")}
            state["sharding"] = slots.get("_sharding", slots.get("sharding"))
        ShapeDtypeStruct.__init__(self, state["shape"], state["dtype"])
        vars(self).update(state)

    def __repr__(self) -> str:
        names = ("named_shape", "sharding", "weak_type", "is_ref")
        optional = {name: getattr(self, name) for name in names}
        given = "".join(f", {name}={value}" for name, value in optional.items() if value)
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype.name}{given})"


def describe(aval: ShapedArray) -> ShapeDtypeStruct:
    """Only a mesh with Explicit axes gives the description a sharding."""
    struct = ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
    partition = aval.partition
    mesh = (partition and partition.mesh) or current_scope().mesh
    if mesh is not None and set(mesh.explicit_axes) - current_scope().manual:
        struct.sharding = aval.sharding
    if aval.varying:
        struct.manual_axis_type = aval.manual_axis_type
    return struct


def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
    abstracted_axes: Any = None,
) -> Callable[..., Any]:
    """A function that gives the jaxpr of `fun` for example arguments.

    Args:
        fun: The function to trace.
        static_argnums: Positions of arguments that stay Python values.
        axis_env: Pairs of a name and a size, for collectives.
        return_shape: Whether to give the results' shapes and dtypes too.
        abstracted_axes: Axes that have names for sizes, as for `jit`.

    Examples:
        >>> [eqn.primitive.name for eqn in jax.make_jaxpr(lambda x: jnp.sin(x) * x)(1.0).eqns]
        ['sin', 'mul']
    """
    check_callable(fun)
    numbers = as_indices(static_argnums)

    @wraps(fun)
    @api_boundary
    def traced(*args: Any, **kwargs: Any) -> ClosedJaxpr | tuple[ClosedJaxpr, Any]:
        split, trees = StaticSplit(fun, numbers, (), args, kwargs), []
        description = f"the function {function_name(fun)} for make_jaxpr"

        def flat(*leaves: Any) -> list[Any]:
            results, tree = flatten_results(split.call(*split.tree.unflatten(leaves)), description)
            trees.append(tree)
            return results

        avals = split.converted(operand_type)
        if abstracted_axes is not None:
            named = NamedAxes(abstracted_axes, split, avals)
            avals = named.symbolic(scope := Scope(named.sizes))
        with ExitStack() as axes:
            if abstracted_axes is not None:
                axes.callback(setattr, scope, "is_closed", True)
            for name, size in axis_env or ():
                axes.enter_context(named_axis(name, size))
            jaxpr, consts, used = stage_with_state(flat, avals, description, split.names)
        if used is not None:
            used.check([*consts, *split.leaves])
        closed = raised_with_references(jaxpr, consts, used)
        types = closed.out_avals
        return (closed, trees[0].unflatten(map(describe, types))) if return_shape else closed

    return traced


@api_boundary
@for_user
def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of what `fun` would return, with no arithmetic done.

    Args:
        fun: The function to trace.
        *args: Its arguments: arrays, or anything with a shape and a dtype.
        **kwargs: Likewise.

    Returns:
        The results, with a `ShapeDtypeStruct` for each array.

    Examples:
        >>> huge = jax.ShapeDtypeStruct((10**6, 10**6), jnp.float32)
        >>> jax.eval_shape(lambda x: x.sum(0), huge).shape
        (1000000,)
    """
    if isinstance(fun, KeepsTraces) and hasattr(fun, "eval_shape"):
        return fun.eval_shape(*args, **kwargs)  # a jitted function knows its static arguments
    check_callable(fun)

    def stand_in(x: Any) -> Any:
        return instantiate_zeros(Zero(abstractify(x))) if isinstance(x, ShapeDtypeStruct) else x

    @wraps(fun)
    def with_structs(*args: Any, **kwargs: Any) -> Any:
        assert isinstance(state.trace, StagingTrace)
        state.trace.is_for_types = True
        return tree_map(stand_in, fun(*args, **kwargs))

    return make_jaxpr(with_structs, return_shape=True)(*args, **kwargs)[1]
