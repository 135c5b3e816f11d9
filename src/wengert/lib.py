"""The version of the back end that the `jax` alias reports."""

from wengert.compat._jaxlib.version import __version__

__all__ = ["__version__"]
