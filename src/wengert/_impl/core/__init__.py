"""Abstract values, arrays, primitives, traces and jaxprs."""
