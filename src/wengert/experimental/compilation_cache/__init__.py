"""The older interface to the compile cache."""
