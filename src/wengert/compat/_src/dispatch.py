"""Running primitives, and waiting for their effects."""

from wengert._impl.control.callbacks import effects_barrier as wait_for_tokens
from wengert.interpreters.xla import apply_primitive

__all__ = ["apply_primitive", "wait_for_tokens"]
