"""Which device a node is on.

`Node.devices` has one bit for the CPU and one for each GPU, and a result has all the bits of its operands. Numbers and
NumPy arrays have none, so they go with whatever they meet. A program runs on one device, a GPU if any of its nodes is
on one, and fetches the inputs that lie elsewhere.
"""

from collections.abc import Iterable
from functools import reduce
from operator import attrgetter, or_

from ..compiler.ir import Node

ANYWHERE, CPU = 0, 1


def bit_of(gpu: int | None) -> int:
    return CPU if gpu is None else 2 << gpu


def gpu_in(devices: int) -> int | None:
    return devices.bit_length() - 2 if devices > CPU else None


def gpu_of(nodes: Iterable[Node]) -> int | None:
    return gpu_in(reduce(or_, map(attrgetter("devices"), nodes), ANYWHERE))


def require_one_device(node: Node) -> None:
    if (devices := node.devices) & (devices - 1):
        names = ["cpu" if bit == 0 else f"cuda:{bit - 1}" for bit in range(devices.bit_length()) if devices >> bit & 1]
        raise RuntimeError(
            f"this operation has tensors on {' and on '.join(names)}. Move them to one, as in x.to({names[-1]!r})."
        )
