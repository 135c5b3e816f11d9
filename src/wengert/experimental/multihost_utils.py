"""Sharing values between processes."""

from wengert._impl.api.assembling import (
    assert_equal,
    broadcast_one_to_all,
    process_allgather,
    sync_global_devices,
)

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]


def reached_preemption_sync_point(step_id: int) -> bool:
    """False, since nothing announces a preemption to the processes."""
    return False
