"""Pytrees, dtypes, configuration and errors: what needs no notion of tracing."""
