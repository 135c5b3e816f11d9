"""The private layers. Nothing here is part of the public interface."""
