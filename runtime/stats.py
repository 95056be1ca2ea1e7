"""Running counts of what the compiler and the runtime have done."""

from dataclasses import dataclass


@dataclass(slots=True)
class Stats:
    traces: int = 0  # of jitted functions
    compiled: int = 0  # kernels built
    loaded: int = 0  # kernels read from the disk cache
    launched: int = 0  # kernels run

    def __getitem__(self, name: str) -> int:
        if name not in self.__dataclass_fields__:
            raise KeyError(name)
        return int(getattr(self, name))


counts = Stats()


@dataclass(slots=True)
class _Allocated:
    bytes: int = 0  # ever, on any device


allocated = _Allocated()
