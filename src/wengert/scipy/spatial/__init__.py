"""Spatial transformations."""

from wengert.scipy.spatial import transform

__all__ = ["transform"]
