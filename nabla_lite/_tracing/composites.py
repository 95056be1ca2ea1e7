"""Marks a function of several steps that ONNX has one operator for, while a function is being exported to it."""

from typing import Any

from ..compiler.ir import is_symbolic
from ..compiler.primitives.aliases import composite
from .modes import modes
from .recording import read, record
from .tensor import Tensor


def marked(result: Tensor, name: str, *operands: Tensor, **attributes: Any) -> Tensor:
    """`result`, which is what ONNX's operator of that name gives for these. Only float32 is marked."""
    is_wanted = modes.marks_composites and modes.trace is not None
    if not is_wanted or any(x.dtype != "float32" or 0 in x.shape for x in (result, *operands)):
        return result
    if any(is_symbolic(x) for value in attributes.values() for x in (value if isinstance(value, tuple) else [value])):
        return result
    return record(composite(read(result), *map(read, operands), name=name, attributes=tuple(attributes.items())))
