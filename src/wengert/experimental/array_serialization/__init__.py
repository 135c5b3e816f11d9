"""Checkpoints of arrays that span several hosts."""
