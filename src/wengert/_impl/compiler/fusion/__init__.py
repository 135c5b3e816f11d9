"""From a simplified jaxpr to the loop IR: what is stored, where, and what runs together."""
