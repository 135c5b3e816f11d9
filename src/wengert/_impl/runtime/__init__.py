"""Loading and calling native code: executables, threads, memory and caches."""
