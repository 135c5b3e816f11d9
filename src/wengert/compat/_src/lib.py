"""JAX's view of jaxlib."""

from wengert.compat import _jaxlib as jaxlib
from wengert.compat._jaxlib import _jax, xla_client
from wengert.compat._jaxlib.version import __version__ as version_str, __version_info__ as version

__all__ = ["_jax", "jaxlib", "version", "version_str", "xla_client"]
