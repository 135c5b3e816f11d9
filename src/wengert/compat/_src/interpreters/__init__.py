"""The private paths of the `interpreters` modules."""
