"""The table of workloads, and the two that measure the machine."""

from collections.abc import Callable
from dataclasses import dataclass

SIZES = ("tiny", "standard", "large")  # for tests, for a CPU, and to fill an H100


@dataclass(frozen=True)
class Workload:
    group: str
    build: Callable
    sizes: dict[str, tuple]

    def __call__(self, xp, make, size):
        return self.build(xp, make, **{name: values[SIZES.index(size)] for name, values in self.sizes.items()})


WORKLOADS: dict[str, Workload] = {}
CEILINGS: dict[str, Workload] = {}  # these measure the machine


def workload(group, **sizes):
    """Each keyword has a value for each of `SIZES`."""

    def register(build):
        (CEILINGS if group == "ceiling" else WORKLOADS)[build.__name__] = Workload(group, build, sizes)
        return build

    return register


@workload("ceiling", count=(64, 2**22, 2**27))
def copy(xp, make, count):
    return lambda x: [-x], [make.normal(count)], 0  # a compiler would skip a true copy


@workload("ceiling", side=(8, 1024, 8192))
def matmul(xp, make, side):
    return lambda a, b: [a @ b], [make.normal(side, side), make.normal(side, side)], 2 * side**3
