"""The Threefry-2x32 hash, on vectors of words. `ops/threefry.py` has the reference."""

from wengert._impl.backends.llvm.values import Value
from wengert._impl.ops.threefry import PARITY, ROTATIONS


def threefry(k0: Value, k1: Value, x0: Value, x1: Value) -> tuple[Value, Value]:
    function, k2 = x0.function, k0 ^ k1 ^ PARITY
    x0, x1 = x0 + k0, x1 + k1
    for group, rotations in enumerate(ROTATIONS, 1):
        for distance in rotations:
            x0 += x1
            x1 = function.intrinsic("fshl", x1, x1, distance) ^ x0
        k0, k1, k2 = k1, k2, k0
        x0, x1 = x0 + k0, x1 + (k1 + group)
    return x0, x1
