"""Not supported. Orbax imports this module."""
