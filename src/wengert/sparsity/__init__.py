"""Jacobians and Hessians as sparse arrays, from a few passes of forward or reverse mode."""

from wengert.sparsity._derivatives import SparseDerivative, sparse_hessian, sparse_jacobian

__all__ = ["SparseDerivative", "sparse_hessian", "sparse_jacobian"]
