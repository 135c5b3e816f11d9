"""Interfaces for libraries that extend the system."""

from wengert.extend import core, linear_util, source_info_util

__all__ = ["core", "linear_util", "source_info_util"]
