"""Emits `foreign_call`: LAPACK, BLAS and MPI by address, a routine of ours, or Python."""

from __future__ import annotations

from collections.abc import Sequence

from wengert._impl.backends.cpu.cpython.ffi import emit_ffi_call
from wengert._impl.backends.cpu.cpython.host import emit_host_call, raise_pending_error
from wengert._impl.backends.cpu.cpython.mpi import emit_mpi_call
from wengert._impl.backends.cpu.kernels.batched.calls import emit_matrix_call
from wengert._impl.backends.cpu.kernels.fourier import emit_fourier_call
from wengert._impl.backends.cpu.kernels.lapack import emit_lapack_call
from wengert._impl.backends.cpu.kernels.lu import emit_lu
from wengert._impl.backends.cpu.kernels.ragged import emit_ragged_call
from wengert._impl.backends.cpu.kernels.selection import emit_selection
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler.primitives import LuCall, MatrixCall, RaggedCall, Selection
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.ffi import FfiCall
from wengert._impl.ops.fft_lowering import FourierCall
from wengert._impl.ops.foreign import HiddenFunction, HostFunction
from wengert._impl.ops.linalg.lapack import LapackCall
from wengert._impl.ops.messages import MpiCall

__all__ = ["emit_foreign_call", "raise_pending_error"]

_Outside = HostFunction | HiddenFunction | FfiCall | LapackCall | MpiCall
_Own = FourierCall | LuCall | MatrixCall | RaggedCall | Selection


def emit_foreign_call(
    function: Function,
    target: _Outside | _Own,
    operand_pointers: Sequence[Value],
    operand_avals: Sequence[ShapedArray],
    result_pointers: Sequence[Value],
    result_avals: Sequence[ShapedArray],
) -> Value | None:
    """Emit the call. One that can fail gives an i32, which is 0 unless an error is pending."""
    if isinstance(target, HostFunction | HiddenFunction):
        pointers = [*operand_pointers, *result_pointers]
        return emit_host_call(function, target, pointers, operand_avals, result_avals)
    if isinstance(target, FfiCall):
        return emit_ffi_call(function, target, [*operand_pointers, *result_pointers])
    if isinstance(target, MpiCall):
        return emit_mpi_call(function, target, operand_pointers, result_pointers)
    if isinstance(target, FourierCall):
        emit_fourier_call(function, target, operand_pointers, result_pointers)
    elif isinstance(target, MatrixCall):
        emit_matrix_call(function, target, [*operand_pointers, *result_pointers])
    elif isinstance(target, LuCall):
        emit_lu(function, target, [*operand_pointers, *result_pointers])
    elif isinstance(target, RaggedCall):
        emit_ragged_call(function, target, [*operand_pointers, *result_pointers])
    elif isinstance(target, Selection):
        emit_selection(function, target, *operand_pointers, *result_pointers)
    else:
        emit_lapack_call(function, target, operand_pointers, result_pointers, result_avals)
    return None
