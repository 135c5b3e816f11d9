"""Wengert."""
