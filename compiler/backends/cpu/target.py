"""The CPU that code is generated for."""

import functools
from dataclasses import dataclass
from typing import ClassVar

from ...costs import CPU, CostModel
from ...ir import DType, is_symbolic, surely

MATMUL_ROWS = 6


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    has_full_addresses: bool = False  # LLVM's large code model
    costs: ClassVar[CostModel] = CPU

    @functools.cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled

    @property
    def machine_options(self) -> dict[str, object]:
        # SSE4a has no AVX encoding, and one such instruction among AVX ones stalls for a hundred cycles.
        features = self.features.replace("+sse4a", "-sse4a")
        # Or on Intel's CPUs LLVM splits VNNI's instruction in two, for a latency that our independent sums hide anyway.
        features += ",+fast-dpwssd" * (self.has("avxvnni") or self.has("avx512vnni"))
        reloc, model = ("static", "large") if self.has_full_addresses else ("pic", "default")
        return {"cpu": self.cpu, "features": features, "opt": 3, "reloc": reloc, "codemodel": model}

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    def lanes(self, dtype: DType) -> int:
        """Narrow types get no more lanes than float32, since most of their arithmetic is widened."""
        return self.vector_bytes // max(4, dtype.itemsize)

    @property
    def accumulators(self) -> int:
        """The registers for a matmul's sums: 12 of 16, or 24 of 32, the rest being for operands."""
        return 12 if self.is_x86 and self.vector_bytes < 64 else 24

    def register_tile(self, dtype: DType, rows: int, columns: int) -> tuple[int, int]:
        """The block of a matmul's result that is held in registers."""
        vectors = next(
            (n for n in (1, 2) if surely(n * self.lanes(dtype) >= columns)), self.accumulators // MATMUL_ROWS
        )
        if is_symbolic(rows):
            return MATMUL_ROWS, vectors * self.lanes(dtype)
        heights = range(MATMUL_ROWS, 3, -1)  # a lower one wastes fewer rows at the edge, and loads more for its work
        best = min(heights, key=lambda height: (rows + -rows % height) * (1 + self.costs.rows_to_load_a_panel / height))
        return min(rows, best), vectors * self.lanes(dtype)
