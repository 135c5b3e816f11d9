"""First-order primitives by family, each with all of its rules."""
