"""`jax.version` and `jaxlib.version`: the release of JAX whose behaviour Wengert follows."""

__version__ = _version = _minimum_jaxlib_version = "0.10.2"
__version_info__ = _minimum_jaxlib_version_info = tuple(map(int, __version__.split(".")))
