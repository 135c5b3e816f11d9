"""Native routines that all programs share, each compiled once."""
