"""Small helpers for lists and functions, under their old path."""

from wengert.compat._src.util import curry, safe_map, safe_zip, split_list, unzip2, unzip3

__all__ = ["curry", "safe_map", "safe_zip", "split_list", "unzip2", "unzip3"]
