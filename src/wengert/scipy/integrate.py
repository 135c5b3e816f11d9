"""Integration of sampled values. Differential equations are in `experimental.ode`."""

from wengert.numpy import trapezoid

__all__ = ["trapezoid"]
