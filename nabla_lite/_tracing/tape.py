"""The tape: what the front end knows of each node, beyond what the compiler does. Most follows from the operands."""

import functools
from typing import Any

from ..compiler.ir import FLOAT32, TUPLE, Graph, Kind, Node, Primitive, Type, is_symbolic
from ..compiler.regions.calls import Rules
from .batch_marks import BatchMark, inherited_mark

_STORED = (Kind.REDUCE, Kind.ORDERED, Kind.MATMUL, Kind.REGION)
_FREE = (Kind.SOURCE, Kind.ALIAS, Kind.VIEW)
_SINGLE = (FLOAT32, FLOAT32.complex)
_EXACT = {"where", "negative", "abs", "maximum", "minimum", "max", "min", "sort"}


class Precision:
    """Bits that say why a value is float32. See `precision.py`."""

    CHOSEN, DEFAULTED, ROUNDED, FROM_OUTSIDE = 1, 2, 4, 8


@functools.lru_cache(maxsize=1024)
def _traits(op: Primitive) -> tuple[bool, bool, int]:
    """Whether its result takes memory, whether that is sure to be stored, and what it does to the precision."""
    is_exact = op.kind in (*_FREE, Kind.SELECT) or op.name in _EXACT
    precision = Precision.CHOSEN if op.name in ("parameter", "cast") else 0 if is_exact else Precision.ROUNDED
    return op.kind not in _FREE, op.kind in _STORED, precision


class TapeNode(Node):
    __slots__ = (
        *("value", "is_leaf", "freed", "owner", "tensor", "hooks"),
        *("tracked", "depth", "bulk", "may_fail", "devices", "precision", "batch_mark"),
    )

    def __init__(self, op: Primitive, inputs: tuple[Node, ...], params: dict[str, Any], type: Type) -> None:
        Node.__init__(self, op, inputs, params, type)
        self.value: Any = None  # a buffer, once it is computed
        self.is_leaf = False
        self.freed: str | None = None  # why a gradient can no longer pass
        self.owner: Any = None  # a weak reference to the tensor whose `grad` is for this node
        self.tensor: Any = None  # and one to the tensor that was made for it
        self.hooks: Any = None  # see `hooks.py`

        takes_memory, is_stored, precision = _traits(op)
        tracked, is_marked, depth, devices, bulk, inherited = False, False, 0, 0, 0, 0
        may_fail = op.kind is Kind.EFFECT or (type is TUPLE and any(map(_may_fail, params.values())))
        for operand in inputs:
            may_fail |= operand.may_fail
            tracked |= operand.tracked
            devices |= operand.devices
            inherited |= operand.precision
            is_marked |= operand.batch_mark is not None
            bulk = operand.bulk if operand.bulk > bulk else bulk
            depth = operand.depth + 1 if operand.depth >= depth else depth
        if takes_memory and not is_symbolic(size := type.shape.size):
            bulk = bulk + size * type.dtype.itemsize if is_stored else max(bulk, size * type.dtype.itemsize)
        self.tracked: bool = tracked and op.jvp is not None and type.dtype.kind in "fcO"  # a gradient can flow here
        self.depth: int = depth  # the longest chain of pending operations behind this one
        self.bulk: int = bulk  # roughly, the bytes that computing it takes: those stored along the heaviest chain
        self.may_fail: bool = may_fail  # an index check or a user's op is among those
        self.devices: int = params.get("devices", devices)  # see `placement.py`
        self.precision: int = precision | inherited if type.dtype in _SINGLE or type is TUPLE else 0
        self.batch_mark: BatchMark | None = inherited_mark(self) if is_marked else None


def _may_fail(parameter: object) -> bool:
    """Of a region: its body, or the Python function that it calls."""
    if isinstance(parameter, Graph):
        return any(getattr(node, "may_fail", True) for node in (*parameter.outputs, *parameter.effects))
    return callable(parameter) or isinstance(parameter, Rules)


Node.recorded_as = TapeNode
