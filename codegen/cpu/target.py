"""The CPU that code is compiled for."""

from typing import NamedTuple

from warpsimd.ir.dtypes import DType


class Target(NamedTuple):
    """A CPU by LLVM's names. `features` is a list such as "+avx2,-avx512f"."""

    triple: str
    name: str = ""
    features: str = ""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """The elements in a strip: two registers of f32, so that each hides the latency of the other."""
        return 32 if self.has("avx512f") else 16 if self.has("avx") else 8

    def gathers(self, dtype: DType) -> bool:
        """Whether one instruction loads a vector of these from anywhere, under a mask."""
        return self.has("avx2") and dtype.itemsize >= 4

    @property
    def converts_f16(self) -> bool:
        """Whether it has instructions for that. Otherwise LLVM would call functions that libc lacks."""
        return self.has("f16c") or self.is_arm
