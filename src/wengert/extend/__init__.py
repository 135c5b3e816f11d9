"""Interfaces for libraries that extend the system."""

from wengert.extend import backend, core, linear_util, source_info_util

__all__ = ["backend", "core", "linear_util", "source_info_util"]
