"""The private paths of the `interpreters` modules."""

from wengert.compat._src.interpreters import ad  # noqa: F401
