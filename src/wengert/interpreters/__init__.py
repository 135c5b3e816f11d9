"""The rules that give a primitive its meaning under each transformation."""

from wengert.interpreters import ad, batching, mlir, partial_eval, xla

__all__ = ["ad", "batching", "mlir", "partial_eval", "xla"]
