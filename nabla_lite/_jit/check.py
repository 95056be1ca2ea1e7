"""`NABLA_LITE_CHECK_JIT=1`: trace at every call, and compare with the trace that would have been used."""

import difflib
import operator
import os
from typing import Any

import numpy as np

from .._guards.guards import DATA, same
from ..compiler.ir import Primitive
from ..compiler.ir.text import format_graph
from .replay import Replay

Prepared = tuple[Replay, list[Any], list[Any]]  # with the outside tensors and the floats for one call


def is_checking() -> bool:
    return os.environ.get("NABLA_LITE_CHECK_JIT", "") not in ("", "0")


def require_same(name: str, cached: Prepared, retraced: Prepared) -> None:
    kept, fresh = cached[0], retraced[0]
    (old_tensors, old_floats), (new_tensors, new_floats) = (x.inputs_among(*given) for x, *given in (cached, retraced))
    old_results, new_results = (
        tuple(map(_comparable, x.python_results(floats))) for x, _, floats in (cached, retraced)
    )
    graphs = kept.graph.unpacked(), fresh.graph.unpacked()
    if not _alike(*(graph.structure for graph in graphs)):
        old, new = (format_graph(graph).splitlines() for graph in graphs)
        lines = difflib.unified_diff(old, new, n=0, lineterm="")
        difference = "\n".join([line for line in list(lines)[2:] if not line.startswith("@")][:10])
    elif kept.constant_bytes != fresh.constant_bytes:
        difference = "The contents of an array or a list differ."
    elif any(map(operator.is_not, old_tensors, new_tensors)):
        difference = "It reads other tensors."
    elif not same(tuple(old_floats), tuple(new_floats)):
        difference = f"The floats that it computes with were {old_floats}, and are {new_floats}."
    elif not same(old_results, new_results):
        difference = "The Python values that it returns or assigns differ."
    else:
        return
    raise RuntimeError(
        f"NABLA_LITE_CHECK_JIT: {name} now traces to another graph, so it depends on Python state that jit has frozen, "
        f"such as np.random, a NumPy array or a number inside an object. Pass that as an argument.\n{difference}"
    )


def _comparable(value: Any) -> Any:
    """Of an object that each trace may make anew, only the type can be compared."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return value if isinstance(value, DATA) else type(value).__qualname__


def _alike(a: Any, b: Any) -> bool:
    """The Python functions that a graph calls back are made anew by each trace."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return bool(a == b) or all(callable(x) and not isinstance(x, Primitive) for x in (a, b))
