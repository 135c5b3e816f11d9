"""Clustering."""

from wengert.scipy.cluster import vq

__all__ = ["vq"]
