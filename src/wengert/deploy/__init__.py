"""Compiled functions for C: as an object file that needs no Python, or as a pointer."""

from wengert.deploy._library import write_library
from wengert.deploy._pointer import FunctionPointer, function_pointer

__all__ = ["FunctionPointer", "function_pointer", "write_library"]
