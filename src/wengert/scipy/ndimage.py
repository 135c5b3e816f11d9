"""Interpolation in n-dimensional images."""

from wengert.scipy._coordinates import map_coordinates

__all__ = ["map_coordinates"]
