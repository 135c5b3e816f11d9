"""Replacing what `vmap` does with a function."""

from wengert._impl.control.custom_vmap import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]
