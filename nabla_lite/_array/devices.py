"""Devices, as users name them."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from .._tracing import lazy, placement
from ..compiler.ir import Node
from ..runtime.cuda import driver
from ..runtime.cuda.errors import GPUDisabledException
from ..runtime.cuda.executable import settings
from ..runtime.cuda.failures import failures
from ..runtime.cuda.memory import pool


@dataclass(frozen=True)
class Device:
    """Where a tensor lives: `Device("cuda", 1)`, `Device("cuda:1")` or `Device("cpu")`."""

    type: str
    id: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.type, str) and (numbered := re.fullmatch(r"(\w+):(\d+)", self.type)):
            vars(self).update(type=numbered[1], id=int(numbered[2]))

    def __str__(self) -> str:
        return f"{self.type}:{self.id}"


DeviceLike: TypeAlias = Device | str | None

ANYWHERE = Device("any")  # for the library's own masks and constants, which go with whatever they meet


def cpu() -> Device:
    """The CPU, as a device."""
    return Device("cpu", 0)


class _Cuda:
    """`cuda(i)` is the GPU of that number."""

    def __call__(self, id: int = 0) -> Device:
        return Device("cuda", id)

    def device_count(self) -> int:
        """How many GPUs the driver finds, or 0 if there is no driver."""
        try:
            return driver.device_count()
        except GPUDisabledException:
            return 0

    def is_available(self) -> bool:
        """Whether there is a GPU to use."""
        return self.device_count() > 0

    def synchronize(self, device: DeviceLike = "cuda") -> None:
        """Wait for the work that has been queued, and raise if an index in it was bad."""
        if (gpu := placement.gpu_in(check_device("synchronize", device))) is not None:
            driver.device(gpu).synchronize()
            failures(gpu).raise_any()

    def empty_cache(self, device: DeviceLike = "cuda") -> None:
        """Give the memory that no tensor is using back to the driver."""
        if (gpu := placement.gpu_in(check_device("empty_cache", device))) is not None:
            pool(gpu).empty()


cuda = _Cuda()


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU's matmuls round their float32 operands to TF32. The default is "highest"."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f'the precision must be "highest", "high" or "medium", not {precision!r}')
    settings.tf32 = precision != "highest"


def check_device(name: str, device: DeviceLike) -> int:
    """Its bit in `Node.devices`. None stands for the CPU."""
    if device is None or device is ANYWHERE:
        return placement.CPU if device is None else placement.ANYWHERE
    if not isinstance(device, Device | str):
        raise TypeError(f"{name}: a device is a Device, a string or None, not {device!r}")
    named = Device(device) if isinstance(device, str) else device
    if named.type == "cuda":
        return placement.bit_of(driver.device(named.id).ordinal)
    if named != cpu():
        raise ValueError(f'{name}: device {device} is not supported: use "cpu", "cuda" or "cuda:1"')
    return placement.CPU


def device_of(node: Node) -> Device:
    """For making a tensor that goes where `node` does."""
    gpu = placement.gpu_in(node.devices)
    return cuda(gpu) if gpu is not None else cpu() if node.devices else ANYWHERE


def placed(name: str, node: Node, device: DeviceLike) -> Node:
    """A new tensor's node, on `device`. By default it stays where it is, or else is on the CPU.

    As in PyTorch, a scalar on the CPU may meet a tensor on a GPU.
    """
    wanted = node.devices or placement.CPU if device is None else check_device(name, device)
    if wanted == placement.CPU and not node.devices and node.tensor is None:
        node.devices = placement.CPU if node.shape else placement.ANYWHERE
    return lazy.moved(node, wanted)
