"""Where a tensor lives."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Device:
    type: str
    id: int = 0

    def __str__(self) -> str:
        return f"{self.type}:{self.id}"


DeviceLike: TypeAlias = Device | str | None


def cpu() -> Device:
    return Device("cpu", 0)


def check_device(name: str, device: DeviceLike) -> None:
    if device is not None and not isinstance(device, Device | str):
        raise TypeError(f"{name}: a device is a Device, a string or None, not {device!r}")
    if device is not None and str(device) not in ("cpu", str(cpu())):
        raise ValueError(f'{name}: device {device} is not supported: use "cpu" or nb.cpu()')
