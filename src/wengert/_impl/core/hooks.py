"""The only calls from lower layers to higher ones.

Each is filled in by the module that `_PROVIDERS` names, which is imported when the hook is first
needed. So nothing depends on what a program happens to have imported.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

is_transforming: Callable[[], bool]  # whether any transformation is in force

add: Callable[[Any, Any], Any]
zeros: Callable[[Any], Any]  # of an abstract value
broadcast_in_dim: Callable[[Any, Sequence[int], Sequence[int]], Any]
transpose: Callable[[Any, Sequence[int]], Any]
reduce_sum: Callable[[Any, Sequence[int]], Any]
size_as_array: Callable[[Any], Any]  # of a symbolic size
without_padding: Callable[..., Any]  # the part of a convolution that needs a loop

# What a backward pass of a jaxpr that is linear in these inputs knows of discarded elements
follow_discards: Callable[[Any, Sequence[bool]], Any]

# Partial evaluation of control flow, by a trace that has a memory budget
within_budget: Callable[[Any, Any, Sequence[Any], dict[str, Any]], Any]
# The results of `while_backward`, from plain loops and this many snapshots
while_backward_by_snapshots: Callable[[Sequence[Any], dict[str, Any], int], list[Any]]

# Compile a jaxpr without constants, once, and run it on concrete arrays
run_compiled: Callable[[Any, Sequence[Any]], Sequence[Any]]
executable_of: Callable[[Any, Sequence[Any]], Any]  # what `run_compiled` would run

# The native code of such a jaxpr, as a function of arrays of exactly its types
compile_for_host: Callable[[Any], Callable[..., Any]]

# Call each function on a thread of its own, all at the same time
run_together: Callable[[Sequence[Callable[[], Any]]], list[Any]]

# An eager operation, or an array without a device, where arguments or defaults are not the host's
apply_off_host: Callable[[Any, Sequence[Any], dict[str, Any]], Any]
on_default_device: Callable[[Any], Any]
put_on_plugin: Callable[[Any, Any], Any]  # an array, with a sharding over a plugin's devices
plugin_client: Callable[[str], Any]  # of a back end's name

# The definitions of the methods that arrays declare, by name
numpy_members: dict[str, Any]
placement_members: dict[str, Any]
reference_members: dict[str, Any]

# The sharding of an array, or of an abstract value
sharding_of: Callable[[Any], Any]
# `function(*args, **kwargs)` on unsharded arrays, with the first argument as its sharding
out_sharded: Callable[..., Any]

# Whether there has been a mutable reference yet. Until then, nothing looks for one.
has_references = False

# Whether any type has had a partition yet. Until then, nothing looks for one, or calls these.
has_partitions = False
partitioned_result: Callable[[Any, Sequence[Any], dict[str, Any]], Any]
conform: Callable[[Any, Any], Any]
conform_tangent: Callable[[Any, Any], tuple[Any, Any]]
conform_cotangent: Callable[[Any, Any], Any]
around: Callable[[Any, str], Any]  # a primitive's rule of that name
process_fitted: Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_PROVIDERS = {
    "core.eager": "is_transforming",
    "ops.elementwise": "add",
    "ops.broadcasting": "zeros broadcast_in_dim",
    "ops.shape": "transpose",
    "ops.reduce": "reduce_sum",
    "ops.scalars": "size_as_array",
    "ops.partition_rules": "partitioned_result",
    "ops.partition_casts": "conform conform_tangent conform_cotangent",
    "ops.partition_guards": "around",
    "control.discards": "follow_discards",
    "control.budget": "within_budget",
    "control.reversal": "while_backward_by_snapshots",
    "control.spmd.fitting": "process_fitted",
    "library.convolution_edges": "without_padding",
    "devices.placement": "sharding_of out_sharded placement_members",
    "backends.cpu.threads": "run_together",
    "backends.xla.arrays": "put_on_plugin",
    "backends.xla.discovery": "plugin_client",
    "runtime.executable": "run_compiled executable_of compile_for_host",
    "runtime.routing": "apply_off_host on_default_device",
    "numpy.methods": "numpy_members",
    "numpy.references": "reference_members",
}


def __getattr__(name: str) -> Any:
    for module, names in _PROVIDERS.items():
        if name in names.split():
            importlib.import_module(f"wengert._impl.{module}")
            return globals()[name]
    raise AttributeError(f"There is no hook {name!r}.")
