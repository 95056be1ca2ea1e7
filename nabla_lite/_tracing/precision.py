"""Warns when a float64 program takes in a value that was rounded to float32 only because it began as Python numbers.

Each float32 node has some bits of `Precision`, and a result has all those of its float32 operands.
"""

from ..compiler.ir import FLOAT32, FLOAT64, DType, Node
from .modes import modes
from .origins import warn
from .tape import Precision

WIDENED = (
    "a value that was made only from Python numbers was rounded to float32, and is now widened to float64, which does "
    "not bring its digits back. Call nb.set_default_dtype(nb.float64), or give it a dtype where it is made, as in "
    "nb.tensor(t, dtype=nb.float64). With dtype=nb.float32 it stays as it is, quietly."
)


def defaulted(node: Node, is_exact: bool = False) -> Node:
    """Notes that nobody chose the dtype of this new node."""
    if node.dtype.real == FLOAT32:
        node.precision = Precision.DEFAULTED | (0 if is_exact else Precision.ROUNDED)
    return node


def note_conversion(node: Node, dtype: DType) -> None:
    if node.precision & ~Precision.FROM_OUTSIDE == Precision.DEFAULTED | Precision.ROUNDED and dtype.real == FLOAT64:
        warn_of_widening()


def warn_of_widening() -> None:
    """A loop's body may be traced again with a wider carry, so its warning waits until the trace is kept."""
    if modes.trace and modes.trace.is_region:
        modes.trace.has_widened = True
    else:
        warn(WIDENED)
