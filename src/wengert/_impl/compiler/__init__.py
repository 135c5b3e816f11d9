"""From a jaxpr to LLVM IR."""
