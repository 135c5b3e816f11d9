"""The names of a TPU's memories and options, which are hints on a CPU."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from wengert.experimental.pallas._specs import MemorySpace

__all__ = ["ANY", "SMEM", "VMEM", "CompilerParams"]

ANY, SMEM, VMEM = MemorySpace.ANY, MemorySpace.SMEM, MemorySpace.VMEM


@dataclasses.dataclass(frozen=True)
class CompilerParams:
    """Hints that change no result. Which steps are independent is found from the kernel."""

    dimension_semantics: Sequence[Any] | None = None
    vmem_limit_bytes: int | None = None
