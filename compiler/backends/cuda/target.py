"""The GPU that code is generated for. The driver compiles this PTX for any chip from Ampere on."""

from dataclasses import dataclass
from typing import ClassVar

from ...costs import GPU, CostModel

WARP = 32
VECTOR_BYTES = 16  # the widest load


@dataclass(frozen=True)
class Gpu:
    triple: str = "nvptx64-nvidia-cuda"
    chip: str = "sm_80"
    features: str = "+ptx81"  # the first whose kernels can have more than 512 parameters
    costs: ClassVar[CostModel] = GPU

    @property
    def machine_options(self) -> dict[str, object]:
        return {"cpu": self.chip, "features": self.features, "opt": 2}
