"""Linear functions whose transposes follow rules of your own."""

from wengert._impl.control.custom_transpose import custom_transpose

__all__ = ["custom_transpose"]
