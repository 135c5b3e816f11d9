"""The type of NumPy data that remembers being weakly typed. Here, an array does that."""

from wengert._impl.core.array import ConcreteArray as TypedNdArray

__all__ = ["TypedNdArray"]
