"""What sparse arrays of every format share."""

from __future__ import annotations

import math
from typing import Any


class SparseEfficiencyError(ValueError):
    """An operation would store far more than its operands do."""


class SparseEfficiencyWarning(UserWarning):
    """An operation stores far more than its operands do."""


class CuSparseEfficiencyWarning(SparseEfficiencyWarning):
    """For filters of warnings. It is never given, since cuSPARSE is not used."""


class JAXSparse:
    """A sparse array. Each format converts itself to BCOO, which `_operators` computes with."""

    __array_ufunc__ = None  # so that NumPy's operators defer to ours
    __hash__ = None  # type: ignore[assignment]

    data: Any
    shape: tuple[int, ...]
    nse: Any
    n_batch: Any = 0
    n_dense: Any = 0
    transpose: Any

    dtype = property(lambda self: self.data.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: self.transpose())

    def to_bcoo(self) -> Any:
        """The same array in the BCOO format."""
        raise NotImplementedError(f"{type(self).__name__} has no conversion to BCOO.")

    def todense(self) -> Any:
        """The dense array."""
        return self.to_bcoo().todense()

    def block_until_ready(self) -> Any:
        """Wait until the array is computed."""
        self.data.block_until_ready()
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        try:
            layout = {"nse": self.nse, "n_batch": self.n_batch, "n_dense": self.n_dense}
            counts = "".join(f", {key}={n}" for key, n in layout.items() if n or key == "nse")
            return f"{type(self).__name__}({self.dtype}{list(self.shape)}{counts})"
        except (AttributeError, IndexError, TypeError):  # a tree can have any leaves
            return f"{type(self).__name__}(<invalid>)"
