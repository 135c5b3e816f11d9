"""Kernels that work on blocks of arrays, through references. They are compiled, not interpreted."""

from wengert._impl.numpy.index_parsing import Slice, dslice
from wengert.experimental.pallas._accelerators import add_empty_modules as _add_empty_modules
from wengert.experimental.pallas._call import pallas_call
from wengert.experimental.pallas._kernel_operations import (
    cdiv,
    debug_print,
    dot,
    load,
    loop,
    multiple_of,
    next_power_of_2,
    num_programs,
    program_id,
    reciprocal,
    run_scoped,
    store,
    when,
)
from wengert.experimental.pallas._specs import (
    ANY,
    Blocked,
    BlockSpec,
    CostEstimate,
    Element,
    GridSpec,
    MemorySpace,
    Squeezed,
    no_block_spec,
    squeezed,
)

ds = dslice
_add_empty_modules(__name__)

__all__ = [
    "ANY",
    "BlockSpec",
    "Blocked",
    "CostEstimate",
    "Element",
    "GridSpec",
    "MemorySpace",
    "Slice",
    "Squeezed",
    "cdiv",
    "debug_print",
    "dot",
    "ds",
    "dslice",
    "load",
    "loop",
    "multiple_of",
    "next_power_of_2",
    "no_block_spec",
    "num_programs",
    "pallas_call",
    "program_id",
    "reciprocal",
    "run_scoped",
    "squeezed",
    "store",
    "when",
]
