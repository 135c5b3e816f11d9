"""Sharing values between processes."""

from wengert._impl.api.assembling import (
    broadcast_one_to_all,
    process_allgather,
    sync_global_devices,
)

__all__ = ["broadcast_one_to_all", "process_allgather", "sync_global_devices"]
