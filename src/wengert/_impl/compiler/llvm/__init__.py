"""Emission of LLVM IR."""
