"""Iterative solvers of linear systems."""

from wengert.scipy.sparse._krylov import bicgstab, cg, gmres

__all__ = ["bicgstab", "cg", "gmres"]
