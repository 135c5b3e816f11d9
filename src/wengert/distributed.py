"""Running across processes, which MPI connects."""

from wengert._impl.api.distributed import initialize, is_initialized, shutdown

__all__ = ["initialize", "is_initialized", "shutdown"]
