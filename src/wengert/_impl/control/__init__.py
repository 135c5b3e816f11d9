"""Primitives that hold jaxprs: calls, branches, loops, checkpoints and custom derivatives."""
