"""Accelerators, through vendors' plugins for OpenXLA's PJRT interface."""
