"""The package metadata of `jax` and `jaxlib` under the alias."""

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from wengert.compat._jaxlib.version import __version__


class AliasDistribution(Distribution):
    """A distribution that has a name and a version, but no files or requirements."""

    def __init__(self, name: str) -> None:
        self._alias = name

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return (
            f"Metadata-Version: 2.1\nName: {self._alias}\nVersion: {__version__}\n"
            "Summary: An alias of wengert\n"
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path
