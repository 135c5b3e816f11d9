"""The interpreters that differentiate, split, transpose, batch and prune jaxprs."""
