"""Mutable references, which are not supported."""
