"""What the compiler needs to know about a processor. It is always an argument."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    """`triple`, `cpu` and `features` are as LLVM spells them."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool

    @classmethod
    def of(cls, triple: str, cpu: str, features: str = "") -> Target:
        """The target whose vectors are as wide as its features allow."""
        enabled = features.split(",")
        if not triple.startswith("x86_64"):
            return cls(triple, cpu, features, 16, 32, True)
        if "+avx512vl" in enabled:
            return cls(triple, cpu, features, 64, 32, True)
        return cls(triple, cpu, features, 32 if "+avx2" in enabled else 16, 16, "+fma" in enabled)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether one instruction adds two products of bfloat16 to each float32 lane."""
        return self.vector_bytes == 64 and self.has("avx512bf16")

    @property
    def multiplies_int8(self) -> bool:
        """Whether one instruction adds four products of bytes to each int32 lane."""
        return self.has({64: "avx512vnni", 32: "avxvnni", 16: "dotprod"}[self.vector_bytes])

    @property
    def needs_unsigned_factor(self) -> bool:
        """Whether that instruction takes one of its factors as unsigned."""
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    def can_run(self, other: Target) -> bool:
        """Whether this processor runs code for `other`."""
        needed = (x[1:] for x in other.features.split(",") if x.startswith("+"))
        return self.triple == other.triple and all(map(self.has, needed))

    @property
    def register_elements(self) -> int:
        """The most elements that an array may have and live in registers: 4 vectors of float32."""
        return self.vector_bytes

    def is_small(self, size: int) -> bool:
        """Whether an array of so many elements lives in registers."""
        return type(size) is int and size <= self.vector_bytes
