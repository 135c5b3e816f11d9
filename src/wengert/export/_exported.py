"""`export`, and the `Exported` function that it gives."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import wengert
from wengert._impl.api.symbolic_shapes import SymbolicScope
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.base.tree import PyTreeDef, tree_flatten, tree_structure
from wengert._impl.control.bodies import cast_like, leaf_paths
from wengert._impl.control.call import jit_p
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.sizes import Size, same
from wengert._impl.core.staging import stage_closed
from wengert._impl.devices.devices import default_device, platform_of
from wengert._impl.ops.ffi import ffi_call_p
from wengert.export._container import expect, pack, reporting_damage, unpack
from wengert.export._operations import reduced
from wengert.export._programs import Reader, Writer, decode_type, read_arrays
from wengert.export._sizes import encode_size, size_at, solve
from wengert.export._trees import decode_tree, encode_tree

_MOST_SIZES, _MOST_INSTANCES = 64, 256


@dataclasses.dataclass(frozen=True)
class DisabledSafetyCheck:
    """A check that `export` or `call` is to leave out."""

    _name: str

    @classmethod
    def platform(cls) -> DisabledSafetyCheck:
        """Allow a call on a platform that the function wasn't exported for."""
        return cls("platform")

    @classmethod
    def custom_call(cls, target_name: str) -> DisabledSafetyCheck:
        """Allow a call of this FFI target, which the process that loads it must register."""
        return cls(f"custom_call:{target_name}")

    def is_custom_call(self) -> str | None:
        """The target that it allows, if it is of that kind."""
        return self._name.partition("custom_call:")[2] or None

    def __str__(self) -> str:
        return self._name


def default_export_platform() -> str:
    """The platform that `export` assumes: that of the default device."""
    return platform_of(default_device())


def _vjp_of(jaxpr: Jaxpr) -> Jaxpr:
    def pull_back(*args: Any) -> Sequence[Any]:
        count = len(jaxpr.invars)
        return wengert.vjp(jaxpr, *args[:count])[1](list(args[count:]))

    return stage_closed(pull_back, jaxpr.in_avals + [x.to_tangent_aval() for x in jaxpr.out_avals])


class _Program:
    """A flat function as data. One that wasn't loaded also has its `source`, to differentiate."""

    def __init__(self, encoded: dict[str, Any], arrays: list[ConcreteArray]) -> None:
        self.encoded, self.arrays = encoded, arrays
        self.source: Jaxpr | None = None
        self.derivative: _Program | None = None
        self.inputs = encoded["functions"][-1]["inputs"]
        self.instance = functools.lru_cache(_MOST_INSTANCES)(self._instance)

    def _instance(self, sizes: tuple[tuple[str, Any], ...]) -> Jaxpr:
        return Reader(self.arrays, dict(sizes)).read(self.encoded["functions"])

    @classmethod
    def of(cls, source: Jaxpr, checks: Sequence[DisabledSafetyCheck]) -> _Program:
        (writer := Writer()).function(jaxpr := reduced(source, {}))
        for target in _targets(jaxpr):
            if DisabledSafetyCheck.custom_call(target) not in checks:
                raise ValueError(
                    f"Cannot serialize code with custom calls whose targets have no compatibility "
                    f"guarantees: {target}. Allow it with `disabled_checks="
                    f"[DisabledSafetyCheck.custom_call({target!r})]`."
                )
        encoded = {"functions": writer.functions, "arrays": writer.arrays}
        program = cls(encoded, read_arrays(writer.arrays, writer.data))  # type: ignore[arg-type]
        program.source = source
        return program


def _targets(jaxpr: Jaxpr) -> Iterator[str]:
    for eqn in jaxpr.eqns if ffi_call_p in jaxpr.primitives else ():
        yield from [eqn.params["target"]] if eqn.primitive is ffi_call_p else []
        yield from (target for inner in eqn.inner_jaxprs() for target in _targets(inner))


@dataclasses.dataclass(frozen=True, eq=False)
class Exported:
    """A function's program, which `call` runs and `serialize` saves.

    `in_tree` is the structure of `(args, kwargs)`. `in_avals` and `out_avals` are the types of the
    leaves, whose sizes may be symbolic.
    """

    fun_name: str
    in_tree: PyTreeDef
    in_avals: tuple[ShapedArray, ...]
    out_tree: PyTreeDef
    out_avals: tuple[ShapedArray, ...]
    platforms: tuple[str, ...]
    disabled_safety_checks: tuple[DisabledSafetyCheck, ...]
    _program: _Program = dataclasses.field(repr=False)
    _sizes: dict[str, Any] = dataclasses.field(repr=False)  # their names and constraints

    nr_devices = 1  # shardings are not kept

    def has_vjp(self) -> bool:
        """Whether `call` can be differentiated in reverse mode."""
        return self._program.source is not None or self._program.derivative is not None

    def vjp(self) -> Exported:
        """The function from the leaves of the arguments and the results' cotangents to theirs."""
        program = self._program
        if program.derivative is None:
            if program.source is None:
                message = "No VJP is available: save the function with `serialize(vjp_order=1)`."
                raise ValueError(at_user_line(message))
            program.derivative = _Program.of(_vjp_of(program.source), self.disabled_safety_checks)
        in_avals = (*self.in_avals, *(x.to_tangent_aval() for x in self.out_avals))
        return dataclasses.replace(
            self,
            in_tree=tree_structure(((0,) * len(in_avals), {})),
            in_avals=in_avals,
            out_tree=tree_structure((0,) * len(self.in_avals)),
            out_avals=tuple(x.to_tangent_aval() for x in self.in_avals),
            _program=program.derivative,
        )

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """The bytes that `deserialize` reads, with reverse derivatives up to `vjp_order`."""
        if operator.index(vjp_order) < 0:
            raise ValueError(f"vjp_order can't be negative, but is {vjp_order}.")
        chain, programs, data = [self], [], bytearray()
        chain += (chain[-1].vjp() for _ in range(vjp_order))
        for program in (x._program for x in chain):
            entries = []
            for entry, array in zip(program.encoded["arrays"], program.arrays):
                data += bytes(-len(data) % (64 if array.ndim else 1))
                entries.append(entry | {"offset": len(data)})
                data += array.storage.tobytes()
            programs.append(program.encoded | {"arrays": entries})
        document = {
            "name": self.fun_name,
            "arguments": encode_tree(self.in_tree),
            "results": encode_tree(self.out_tree),
            "platforms": self.platforms,
            "disabled_checks": list(map(str, self.disabled_safety_checks)),
            "sizes": self._sizes,
            "programs": programs,
        }
        return pack(document, data)  # type: ignore[arg-type]

    def _jaxpr_for(self, avals: Sequence[ShapedArray]) -> Jaxpr:
        dimensions = []
        paths = ("kwargs" * int(x[1]) or "args" for x in leaf_paths(self.in_tree))
        names = [root + path[3:] for root, path in zip(paths, leaf_paths(self.in_tree))]
        for name, encoded, wanted, given in zip(names, self._program.inputs, self.in_avals, avals):
            if wanted.ndim != given.ndim or wanted.dtype != given.dtype:
                raise ValueError(
                    f"{'Dtype' if wanted.ndim == given.ndim else 'Rank'} mismatch for {name}: "
                    f"expected {wanted.str_short()} and called with {given.str_short()}."
                )
            pairs = enumerate(zip(encoded["shape"], given.shape))
            dimensions += [(*pair, f"{name}.shape[{axis}]") for axis, pair in pairs]
        values = solve(dimensions, self._sizes["names"], self._sizes["not_negative"])
        return self._program.instance(tuple(values.items()))

    def _apply(self, *leaves: Any) -> list[Any]:
        jaxpr = self._jaxpr_for([x.aval for x in leaves])
        return jit_p.bind(*map(cast_like, leaves, jaxpr.in_avals), jaxpr=jaxpr, name=self.fun_name)

    @functools.cached_property
    def _jitted(self) -> Callable[..., list[Any]]:
        flat: Any = wengert.custom_vjp(lambda *leaves: self._apply(*leaves))
        flat.defvjp(
            lambda *leaves: (flat(*leaves), leaves),
            lambda leaves, cotangents: tuple(self._derivative._jitted(*leaves, *cotangents)),
        )
        flat.__name__ = self.fun_name
        return wengert.jit(flat, inline=True)

    @functools.cached_property
    def _derivative(self) -> Exported:
        return self.vjp()

    @api_boundary
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Apply the function, to arguments of the exported types. It can be transformed."""
        leaves, tree = tree_flatten((args, kwargs))
        if tree != self.in_tree:
            raise ValueError(
                at_user_line(
                    "The invocation args and kwargs must have the same pytree structure as when "
                    f"{self.fun_name} was exported: got {tree}, expected {self.in_tree}."
                )
            )
        platform = default_export_platform()
        if platform not in self.platforms and "platform" not in map(
            str, self.disabled_safety_checks
        ):
            raise ValueError(
                f"Function '{self.fun_name}' was exported for platforms {self.platforms} but it is "
                f"used on {platform!r}. Export it with that among its `platforms`."
            )
        return self.out_tree.unflatten(self._jitted(*map(as_array, leaves)))


def _described_sizes(avals: Sequence[ShapedArray]) -> dict[str, Any]:
    sizes: list[Any] = [x for aval in avals for x in aval.shape]
    scopes = {x.scope for x in sizes if type(x) is Size}
    if len(scopes) > 1:
        raise ValueError("Invalid mixing of symbolic scopes: make all shapes with one `scope`.")
    if not scopes:
        return {"names": [], "not_negative": []}
    (scope,) = scopes
    text = str(list(map(encode_size, sizes)))
    names = [name for name in scope.names if repr(name) in text]
    absent = [repr(name) for name in scope.names if name not in names]
    constraints = list(map(encode_size, scope.not_negative))
    kept = [x for x in constraints if not any(name in str(x) for name in absent)]
    return {"names": names, "not_negative": kept}


def _symbolic(sizes: dict[str, Any]) -> dict[str, Any]:
    """Sizes of a new scope, by name."""
    scope, names, constraints = SymbolicScope(), sizes["names"], sizes["not_negative"]
    if max(len(expect(list, names)), len(expect(list, constraints)) // 2) > _MOST_SIZES:
        raise ValueError(f"An export may have at most {_MOST_SIZES} symbolic sizes.")
    values = {name: scope.named(expect(str, name)) for name in names}
    for margin in [*(x - 1 for x in values.values()), *(size_at(x, values) for x in constraints)]:
        if type(margin) is Size and not any(same(margin, x) for x in scope.not_negative):
            scope.state_not_negative(margin)
    return values


def export(
    fun_jit: Any,
    *,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """A function from example arguments to the `Exported` program of a jitted function.

    Args:
        fun_jit: What `jit` returned.
        platforms: Where it may be called, such as `["cpu", "cuda"]`. The program is the same.
        disabled_checks: See `DisabledSafetyCheck`.

    The arguments may be arrays or `ShapeDtypeStruct`s, with sizes from `symbolic_shape`. Arrays
    that the function closes over are saved with it. A Python callback is refused.

    >>> shape = jax.export.symbolic_shape("n, 3")
    >>> lengths = jax.jit(lambda x: jnp.linalg.norm(x, axis=1))
    >>> data = jax.export.export(lengths)(jax.ShapeDtypeStruct(shape, "float32")).serialize()
    >>> print(jax.export.deserialize(data).call(jnp.array([[0.0, 3, 4], [2, 0, 0]])))
    [5. 2.]
    """
    if not hasattr(fun_jit, "trace"):
        raise ValueError(f"Function to be exported must be the result of `jit` but is: {fun_jit}")
    if isinstance(platforms, str):
        raise TypeError(f"platforms must be a sequence of names, such as [{platforms!r}].")
    checks = tuple(disabled_checks)

    @api_boundary
    def exported(*args: Any, **kwargs: Any) -> Exported:
        traced = fun_jit.trace(*args, **kwargs)
        jaxpr, consts, out_tree, used = traced._program.body
        if consts or used is not None:
            message = "A function can't be exported if it uses references or closes over tracers."
            raise ValueError(at_user_line(message))
        in_avals, out_avals = (
            tuple(x.with_partition(None) for x in avals)
            for avals in (jaxpr.in_avals, jaxpr.out_avals)
        )
        program, sizes = _Program.of(jaxpr, checks), _described_sizes(in_avals)
        where = tuple(platforms or [default_export_platform()])
        types = traced.in_tree, in_avals, out_tree, out_avals
        result = Exported(traced.fun_name, *types, where, checks, program, sizes)
        values = _symbolic(sizes)
        try:
            result._jaxpr_for([decode_type(x, values) for x in program.inputs])
        except KeyError as error:
            raise ValueError(f"The size {error} is in the shape of no argument.") from None
        return result

    return exported


def deserialize(blob: bytes | bytearray | memoryview) -> Exported:
    """Read what `Exported.serialize` wrote, in this or an earlier release. No code in it is run.

    Raises a ValueError for a file that is damaged, too large, newer, or from JAX.
    """
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise TypeError(f"deserialize takes the bytes of a file, not a {type(blob).__name__}.")
    document, data = unpack(bytes(blob))
    with reporting_damage():
        sizes = tuple(_symbolic(document["sizes"]).items())
        programs = [_Program(x, read_arrays(x["arrays"], data)) for x in document["programs"][:1]]
        for x in document["programs"][1:]:
            end = sum(array.nbytes for program in programs for array in program.arrays)
            if x["arrays"] and x["arrays"][0]["offset"] < end:
                raise ValueError("two programs share data")
            programs.append(_Program(x, read_arrays(x["arrays"], data)))
            programs[-2].derivative = programs[-1]
        first, *derivatives = jaxprs = [program.instance(sizes) for program in programs]
        for jaxpr, derivative in zip(jaxprs, derivatives):
            expected = [x.to_tangent_aval() for x in jaxpr.in_avals]
            pairs = zip(derivative.out_avals, expected, strict=True)
            if not all(x.matches(y) for x, y in pairs):
                raise TypeError("a derivative has the wrong type")
        in_tree, out_tree = decode_tree(document["arguments"]), decode_tree(document["results"])
        is_call = [x.node_data()[0] for x in in_tree.children()] == [tuple, dict]  # type: ignore[index]
        counts = len(first.invars), len(first.outvars)
        if not is_call or (in_tree.num_leaves, out_tree.num_leaves) != counts:
            raise ValueError("its trees don't match its program")
        texts = lambda key: [expect(str, x) for x in expect(list, document[key])]
        types = in_tree, tuple(first.in_avals), out_tree, tuple(first.out_avals)
        checks = tuple(map(DisabledSafetyCheck, texts("disabled_checks")))
        name, platforms = expect(str, document["name"]), tuple(texts("platforms"))
        return Exported(name, *types, platforms, checks, programs[0], document["sizes"])
