"""The first pass: inline, decompose, split complex numbers, fold constants, share repeated work."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.primitives import HASH_WORDS, is_native, native_call_p, parallel_map_p
from wengert._impl.compiler.simplify.complex_numbers import Pair, split_rule
from wengert._impl.compiler.simplify.control_flow import CONTROL_FLOW
from wengert._impl.compiler.simplify.loop_sums import continue_sums
from wengert._impl.compiler.simplify.ragged_products import by_groups
from wengert._impl.compiler.simplify.rewrites import rewrite
from wengert._impl.compiler.simplify.small_matrices import across_the_batch, one_at_a_time
from wengert._impl.compiler.simplify.sorting import select_natively, sort_natively, suits_a_heap
from wengert._impl.compiler.simplify.sparse_updates import Recipe
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.jaxpr import Equation, Jaxpr, Var
from wengert._impl.core.primitive import Family, Primitive
from wengert._impl.core.sizes import assume_positive, is_static, need_static
from wengert._impl.core.staging import StagedTracer, StagingTrace, abstract_result, embed_constants
from wengert._impl.core.trace import Tracer, use_trace
from wengert._impl.ops import shape
from wengert._impl.ops.barrier import optimization_barrier_p
from wengert._impl.ops.broadcasting import broadcast_in_dim_p
from wengert._impl.ops.foreign import foreign_call_p
from wengert._impl.ops.linalg.lapack import LapackCall
from wengert._impl.ops.ragged import ragged_product_p
from wengert._impl.ops.scalars import scalar
from wengert._impl.ops.sort import sort_p, top_positions_p
from wengert._impl.ops.threefry import threefry2x32_p
from wengert._impl.transforms.dce import prune


class _NoLapack(NotImplementedError):
    pass


class ComplexTracer(Tracer):
    """A complex array as two real ones."""

    __slots__ = ("pair",)

    def __init__(self, trace: SimplifyTrace, real: Any, imag: Any) -> None:
        self._trace, self.pair = trace, Pair(real, imag)
        self.aval = shaped(real.shape, np.result_type(real.dtype, np.complex64))


def stored_aval(aval: ShapedArray) -> ShapedArray:
    """The real array that has the same bytes."""
    return shaped((*aval.shape, 2), dtypes.real_dtype(aval.dtype)) if aval.kind == "c" else aval


class SimplifyTrace(StagingTrace):
    """Records native primitives on real arrays alone. Constants stay concrete arrays."""

    def __init__(self, options: Options) -> None:
        super().__init__("compilation")
        self.options, self.is_small = options, options.target.is_small
        self._definitions: dict[Var, tuple[Equation, Sequence[Any]]] = {}
        self._computed: dict[Any, Any] = {}
        self.recipes: dict[Any, Recipe] = {}  # for sums and branches' results that are mostly zero
        self.read: set[Any] = set()  # the variables that some native operation has read
        self.sums: set[Var] = set()  # the results of loops that only add a few updates to them
        self.updated_sums: dict[Any, tuple[Any, Recipe]] = {}  # such a result, and what was added

    def definition(self, x: Any, name: str) -> tuple[Sequence[Any], dict[str, Any]] | None:
        """The operands and parameters that gave `x`, if it came from the primitive `name`."""
        found = self._definitions.get(x.atom) if type(x) is StagedTracer else None  # type: ignore[arg-type]
        if found is None or found[0].primitive.name != name:
            return None
        return found[1], found[0].params

    def elementwise_definition(self, x: Any) -> tuple[Equation, Sequence[Any]] | None:
        found = self._definitions.get(x.atom) if type(x) is StagedTracer else None  # type: ignore[arg-type]
        return found if found and found[0].primitive.family is Family.ELEMENTWISE else None

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        name = primitive.name if primitive.is_builtin else None
        if name in CONTROL_FLOW:
            return CONTROL_FLOW[name](self, args, **params)
        if primitive in (native_call_p, parallel_map_p):  # from a loop that is simplified already
            return self.stage(primitive, args, **params)
        if primitive is foreign_call_p:
            return self._foreign_call(args, params)
        if primitive is optimization_barrier_p:
            parts = self.split_all(args)
            return self.join_all(
                super().process_primitive(primitive, parts, params), [x.aval for x in args]
            )
        if primitive is threefry2x32_p:
            return [word.bind(*args) for word in HASH_WORDS]
        if primitive is top_positions_p and suits_a_heap(*args, **params):
            return select_natively(*args, **params)
        if primitive is ragged_product_p:
            if (product := by_groups(args, params["kind"], self.options.target)) is not None:
                return product
        if primitive.family is Family.MATRICES:
            if (batched := across_the_batch(primitive, args, params)) is not None:
                return batched
            if (results := one_at_a_time(primitive, args)) is not None:
                return results
        if not is_native(primitive) and name not in ("real", "imag", "conj", "complex", "sort"):
            return self._decompose(primitive, args, params)
        result, _ = abstract_result(primitive, avals := [x.aval for x in args], params)
        if name == "size" and result.kind == "c":
            real = scalar(params["size"], dtypes.real_dtype(result.dtype))
            return ComplexTracer(self, real, scalar(0, real.dtype))
        if "c" in [x.kind for x in avals] or getattr(result, "kind", None) == "c":
            return self._split_complex(primitive, args, params)
        if primitive is sort_p:
            return sort_natively(*args, **params)
        nbytes = result.nbytes
        if not nbytes and is_static(*result.shape):
            return ConcreteArray(result, np.zeros(result.shape, dtypes.storage_dtype(result.dtype)))
        if not nbytes:  # but some of its sizes are symbolic
            zero = scalar(0, result.dtype)
            return self.stage(
                broadcast_in_dim_p, [zero], shape=result.shape, broadcast_dimensions=()
            )
        for size in () if type(nbytes) is int else result.shape:
            assume_positive(size)
        if self.is_small(result.size) and primitive.numpy_rule and is_static(params.get("size")):
            if all(type(x) is ConcreteArray and self.is_small(x.size) for x in args):
                with use_trace(REFERENCE):
                    return REFERENCE.process_primitive(primitive, args, params)
        key = (primitive, *map(_identity, args), *params.items())
        known = self._computed.get(key)
        if known is None:
            value = rewrite(self, primitive, args, params, result)
            if value is None:
                value = super().process_primitive(primitive, args, params)
                self._definitions[value.atom] = self.eqns[-1], args
                self.read.update(self.eqns[-1].invars)
            known = self._computed[key] = value, args  # the operands keep their ids in use
        return self.with_type(known[0], result)

    def with_type(self, x: Any, aval: ShapedArray) -> Any:
        """Rewrites ignore weak types, but a decomposition that promotes must still see them."""
        if x.aval is aval:
            return x
        if type(x) is ConcreteArray:
            return ConcreteArray(aval, x.storage)
        retyped = StagedTracer(self, x.atom)
        retyped.aval = aval
        return retyped

    def stage(self, primitive: Primitive, args: Sequence[Any], **params: Any) -> Any:
        """Record an equation as it is."""
        return super().process_primitive(primitive, args, params)

    def _decompose(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if primitive.decomposition is None:
            raise NotImplementedError(
                f"MLIR translation rule for primitive '{primitive}' not found for platform cpu: "
                "it can't be compiled. Give it one with "
                "`mlir.register_lowering(p, mlir.lower_fun(f))`."
            )
        try:
            result = primitive.decomposition(*args, **params)
        except _NoLapack:
            formulas = importlib.import_module("wengert._impl.library.without_lapack")
            if (formula := formulas.FORMULAS.get(primitive.name)) is None:
                raise
            types = primitive.abstract_eval(*(x.aval for x in args), **params)[0]
            result = formulas.in_32_bits(formula, types, *args, **params)
        return list(map(as_array, result)) if primitive.multiple_results else as_array(result)

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        return call.function(*args)

    # Complex numbers

    def _pair(self, x: Any) -> Any:
        if x.aval.kind != "c":
            return x
        if type(x) is ComplexTracer:
            return x.pair
        aval = shaped(x.shape, dtypes.real_dtype(x.dtype))
        return Pair(
            *(
                ConcreteArray(aval, np.array(part, order="C"))
                for part in (x.storage.real, x.storage.imag)
            )
        )

    def _unpair(self, x: Any) -> Any:
        return ComplexTracer(self, *x) if type(x) is Pair else x

    def _split_complex(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        rule = split_rule(primitive)
        if rule is None:
            raise NotImplementedError(f"{primitive} cannot be compiled for complex numbers")
        result = rule(*map(self._pair, args), **params)
        return (
            list(map(self._unpair, result)) if primitive.multiple_results else self._unpair(result)
        )

    def split_all(self, values: Sequence[Any]) -> list[Any]:
        """The values, with two real arrays in place of each complex one."""
        return [part for x in values for part in (self._pair(x) if x.aval.kind == "c" else (x,))]

    def join_all(self, parts: Sequence[Any], avals: Sequence[ShapedArray]) -> list[Any]:
        """The inverse of `split_all`."""
        rest = iter(parts)
        return [
            ComplexTracer(self, next(rest), next(rest)) if x.kind == "c" else next(rest)
            for x in avals
        ]

    def from_stored(self, x: Any, aval: ShapedArray) -> Any:
        if aval.kind != "c":
            return x
        return ComplexTracer(
            self, *(shape.index_in_dim(x, i, aval.ndim, keepdims=False) for i in (0, 1))
        )

    def to_stored(self, x: Any) -> Any:
        return shape.stack(self._pair(x), x.ndim) if x.aval.kind == "c" else x

    def _foreign_call(self, args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
        if not self.options.has_lapack and isinstance(params["target"], LapackCall):
            raise _NoLapack(
                f"The function needs LAPACK's {params['target']}, for which there is no loop of "
                "our own. Pass lapack=True, and link with your LAPACK."
            )
        avals = tuple(x.aval for x in args)
        results, effects = foreign_call_p.abstract_eval(*avals, **params)
        need_static("To call Python, LAPACK or MPI", *(x.size for x in (*avals, *results)))
        operands = list(map(self.to_stored, args))
        key = (native_call_p, *map(_identity, operands), avals, *params.items())
        if effects or key not in self._computed:
            stored = self.stage(
                native_call_p,
                operands,
                **params,
                operand_avals=avals,
                stored_avals=tuple(map(stored_aval, results)),
                effects=effects,
            )
            self._computed[key] = stored, operands
        return list(map(self.from_stored, self._computed[key][0], results))

    def simplified(
        self, function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray]
    ) -> Jaxpr:
        """The program of `function(trace, *real arrays)`, which returns real arrays."""
        with SimplifyTrace(self.options) as trace:
            jaxpr, consts = trace.finish(function(trace, *map(trace.new_input, avals)))
        jaxpr = prune(embed_constants(jaxpr, consts))[0]
        return prune(continue_sums(jaxpr, trace.sums))[0] if trace.sums else jaxpr


def _identity(x: Any) -> Any:
    if type(x) is StagedTracer:
        return x.atom
    value = x.storage
    return (x.shape, x.dtype, value.tobytes() if value.size <= 64 else id(value))


def simplify(jaxpr: Jaxpr, options: Options) -> Jaxpr:
    """An equivalent program of native primitives. Complex inputs and outputs are interleaved."""

    def run(trace: SimplifyTrace, *args: Any) -> list[Any]:
        results = prune(jaxpr)[0](*map(trace.from_stored, args, jaxpr.in_avals))
        return list(map(trace.to_stored, results))

    return SimplifyTrace(options).simplified(run, list(map(stored_aval, jaxpr.in_avals)))
