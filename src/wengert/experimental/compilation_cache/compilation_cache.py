"""Choosing the compile cache's folder by a call, instead of by `jax_compilation_cache_dir`."""

from wengert._impl.base import config

__all__ = ["set_cache_dir"]


def set_cache_dir(path: str) -> None:
    """Keep compiled code under `path`, unless `WENGERT_CACHE_DIR` is set."""
    config.compilation_cache_dir.set_global(path)
