"""Printing from inside a compiled program."""

from typing import Any

import numpy as np

from . import _tree
from ._array.operands import as_node
from ._tracing import Tensor, detached, peek, users_line
from ._tracing.floats import TracedFloat
from ._tracing.modes import modes
from ._tracing.sizes import TracedSize
from .compiler import primitives as p
from .compiler.ir import FLOAT64, INT64, Array, Type, stamp, typical
from .compiler.regions.callback import callback


def debug_print(fmt: str, *args: Any, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` with the tensors' values. Under `jit`, that happens each time it runs."""
    if not isinstance(fmt, str):
        raise TypeError(f"debug_print: expected a format, as in debug_print('{{}}', x), not {type(fmt).__name__}")
    leaves, structure = _tree.flatten((args, kwargs))
    values: dict[int, Any] = {
        n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor) or type(leaf) in (TracedFloat, TracedSize)
    }
    others, positions = [None if n in values else leaf for n, leaf in enumerate(leaves)], list(values)

    def text(arrays: Any) -> str:
        found = dict(zip(positions, (array[()] for array in arrays), strict=False))
        args, kwargs = _tree.unflatten(structure, [found.get(n, other) for n, other in enumerate(others)])
        return fmt.format(*args, **kwargs)

    def show(*arrays: Array) -> list[Array]:
        print(text(arrays), flush=True)
        return [np.zeros((), INT64)]

    trace = modes.trace
    if trace is None:
        show(*(peek(value, "debug_print") for value in values.values()))
        return
    operands = [detached(as_node(x, FLOAT64 if type(x) is TracedFloat else None)) for x in values.values()]
    text(
        np.broadcast_to(np.zeros((), x.dtype), tuple(map(typical, x.shape))) for x in operands
    )  # a wrong format fails at its own line
    earlier = trace.effects[-1:]  # as an operand, it keeps the prints in order
    (zero,) = p.results(callback(*operands, *earlier, function=show, types=(Type((), INT64),)))
    trace.wait_for(stamp(zero, users_line()))
