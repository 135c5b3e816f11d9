"""Pytrees as flat vectors."""

from wengert.flatten_util import ravel_pytree

__all__ = ["ravel_pytree"]
