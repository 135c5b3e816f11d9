"""Algorithms that need only the products of a matrix with vectors."""

from wengert.scipy.sparse import linalg

__all__ = ["linalg"]
