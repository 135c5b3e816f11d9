"""Passes from jaxpr to jaxpr, which leave only the primitives that fusion knows."""
