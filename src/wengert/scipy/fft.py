"""SciPy's discrete cosine transforms."""

from wengert.scipy._cosine import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]
