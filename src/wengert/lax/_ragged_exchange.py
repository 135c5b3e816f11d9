"""An exchange of runs of rows, whose lengths are known only when it runs."""

from __future__ import annotations

from typing import Any

import wengert.numpy as jnp
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array
from wengert._impl.numpy.promotion import ensure_arrays
from wengert._impl.ops.collectives import all_gather, all_to_all


def ragged_all_to_all(
    operand: Any,
    output: Any,
    input_offsets: Any,
    send_sizes: Any,
    output_offsets: Any,
    recv_sizes: Any,
    *,
    axis_name: Any,
    axis_index_groups: Any = None,
) -> Array:
    """A copy of `output`, with the runs of rows of `operand` that the devices send to this one.

    The four vectors have an equal number of entries for each device, in the order of the axis.
    Entry `i` sends `send_sizes[i]` rows from `input_offsets[i]` on, and they land at
    `output_offsets[i]` on the receiver, whose `recv_sizes` must match. Every device gathers all
    the operands, so the traffic is that of `all_gather`.
    """
    operand, output, *vectors = ensure_arrays(
        "ragged_all_to_all", operand, output, input_offsets, send_sizes, output_offsets, recv_sizes
    )
    if any(x.ndim != 1 or x.shape != vectors[0].shape or x.aval.kind not in "iu" for x in vectors):
        given = ", ".join(x.aval.str_short() for x in vectors)
        message = f"The offsets and sizes must be integer vectors of one length, got {given}."
        raise ValueError(at_user_line(message))
    rows_of = [(x.shape[1:], x.dtype) for x in (operand, output)]
    if not operand.ndim or not output.ndim or rows_of[0] != rows_of[1]:
        given = f"{operand.aval.str_short()} and {output.aval.str_short()}"
        raise ValueError(at_user_line(f"operand and output need rows of one type, got {given}."))
    groups = {"axis_index_groups": axis_index_groups}
    table = jnp.stack([x.astype(int) for x in vectors], 1)
    sources, sent, starts, _ = all_to_all(table, axis_name, 0, 0, tiled=True, **groups).T
    sizes, gathered = jnp.minimum(sent, table[:, 3]), all_gather(operand, axis_name, **groups)
    if not (sizes.size and operand.size):
        return output
    rows = jnp.arange(len(output))
    # Runs don't overlap, so a row can only be in the last run that starts at or before it.
    keys = jnp.where(sizes > 0, starts, len(output))
    order = jnp.argsort(keys)
    run = order[jnp.maximum(jnp.searchsorted(keys[order], rows, "right") - 1, 0)]
    within = rows - starts[run]
    received = gathered[run // (len(sizes) // len(gathered)), sources[run] + within]
    is_received = (within >= 0) & (within < sizes[run])
    return jnp.where(jnp.expand_dims(is_received, range(1, output.ndim)), received, output)
