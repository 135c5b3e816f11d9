"""The operations of the export format, and reducing a jaxpr to them.

These names, and those of the attributes, are the format: docs/export_format.md lists them. If a
primitive is renamed or changed, its entry here must still read what earlier releases wrote.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import wengert.ffi
import wengert.lax.linalg  # noqa: F401  (these define the primitives)
from wengert._impl.base.source import at_user_line
from wengert._impl.control.spmd.erasure import erased
from wengert._impl.core.array import as_array
from wengert._impl.core.jaxpr import Jaxpr, map_jaxprs
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.staging import StagingTrace, embed_constants
from wengert._impl.core.trace import current_source
from wengert._impl.ops.ffi import ffi_call_p
from wengert._impl.transforms.dce import prune

_PLAIN = """
    abs acos acosh add and asin asinh atan atan2 atanh cbrt ceil clz complex conj copysign cos cosh
    div eq erf erf_inv erfc exp exp2 expm1 floor fma ge gt imag is_finite le log log1p logistic lt
    max min mul mulhi multiply_add ne neg nextafter not or population_count pow real rem rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt sub tan tanh
    xor dynamic_update_slice optimization_barrier threefry2x32
    cholesky geqp3 geqrf hessenberg householder_product lower_inverse lu
"""
_REDUCTIONS = "reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor"
ATTRIBUTES = {
    **dict.fromkeys(_PLAIN.split(), ""),
    **dict.fromkeys(_REDUCTIONS.split(), "axes"),
    **dict.fromkeys(["cummax", "cummin", "cumprod", "cumsum"], "axis reverse"),
    "round": "to_even",
    "convert_element_type": "new_dtype weak_type",
    "bitcast_convert_type": "new_dtype",
    "random_wrap": "dtype",
    "random_unwrap": "key_shape",
    "constant": "value",
    "iota": "dtype shape dimension",
    "size": "size dtype weak_type",
    "platform_index": "platforms",
    "broadcast_in_dim": "shape broadcast_dimensions",
    "reshape": "new_sizes",
    "transpose": "permutation",
    "rev": "dimensions",
    "slice": "start_indices limit_indices strides",
    "pad": "padding_config",
    "concatenate": "dimension",
    "windows": "window strides dilation",
    "dynamic_slice": "slice_sizes",
    "gather": "axes",
    "scatter": "axes op",
    "dot_general": "dimension_numbers preferred_element_type",
    "ragged_product": "kind",
    "sort": "dimension num_keys",
    "top_positions": "k",
    "fft": "fft_type fft_lengths",
    "triangular_solve": "left_side lower transpose_a conjugate_a unit_diagonal",
    "solve": "transpose",
    "lu_pivots_to_permutation": "permutation_size",
    "qr": "pivoting full_matrices",
    "ormqr": "left transpose",
    "svd": "full_matrices compute_uv by_qr",
    "eigh": "lower compute_vectors",
    "eigh_tridiagonal": "compute_vectors",
    "eig": "left right has_vector_derivatives",
    "schur": "compute_vectors",
    "tridiagonal": "lower",
    "tridiagonal_solve": "perturb_singular",
    "jit": "jaxpr name",
    "cond": "branches",
    "scan": "jaxpr length reverse num_consts num_carry",
    "while": "cond_jaxpr body_jaxpr num_consts",
    "while_backward": "cond_jaxpr body_jaxpr backward_jaxpr num_consts",
    "per_element": "jaxpr size mapped",
    "tasks": "jaxpr size mapped",
    "ffi_call": "target attributes result_avals has_side_effect layouts aliases vmap_method",
}


@cache
def primitives() -> dict[str, Primitive]:
    ours = [*(x for x in Primitive.instances if x.is_builtin), ffi_call_p]
    return {x.name: x for x in ours if x.name in ATTRIBUTES}


class _Reduction(StagingTrace):
    def __init__(self, done: dict[Jaxpr, Jaxpr]) -> None:
        super().__init__("export")
        self._done = done

    def process_primitive(
        self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]
    ) -> Any:
        if primitives().get(primitive.name) is primitive and not primitive.has_foreign_lowering:
            params = map_jaxprs(lambda x: reduced(x, self._done), params)
            return super().process_primitive(primitive, args, params)
        if primitive.decomposition is None or primitive.needs_host:
            what = "calls back into Python" if primitive.needs_host else "has no lowering rule"
            raise NotImplementedError(
                at_user_line(
                    f"A function can't be exported if it has `{primitive}`, which {what}. That is "
                    f"at {current_source()}."
                )
            )
        result = primitive.decomposition(*args, **params)
        return list(map(as_array, result)) if primitive.multiple_results else as_array(result)

    def process_custom_call(self, call: Any, args: Sequence[Any]) -> list[Any]:
        return call.function(*args)


def reduced(jaxpr: Jaxpr, done: dict[Jaxpr, Jaxpr]) -> Jaxpr:
    """An equal jaxpr that has the format's operations alone."""
    if jaxpr not in done:
        live = prune(erased(jaxpr))[0]
        with _Reduction(done) as trace:
            staged = trace.finish(live(*map(trace.new_input, live.in_avals)))
        done[jaxpr] = prune(embed_constants(*staged))[0]
    return done[jaxpr]
