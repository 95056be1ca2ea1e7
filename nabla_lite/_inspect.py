"""Looking inside: the program behind a tensor or a function, and counts of the work done."""

import copy
from typing import Any

from . import _tree
from ._jit.jitted import Jitted, jit
from ._program_text import describe
from ._recording import lazy
from ._recording.cell import Cell, here
from ._recording.modes import modes
from .compiler.graph import Graph, ancestry
from .runtime.stats import Stats, counts


def xpr(target: Any, /, *args: Any, stage: str = "traced", **kwargs: Any) -> str:
    """The text that `show_graph` prints, by default of the graph as it was recorded."""
    if callable(target) and not isinstance(target, Cell):
        replay = (target if isinstance(target, Jitted) else jit(target))._replay(*args, **kwargs)
        return describe(replay.graph, stage, replay.updates)
    return describe(_graph(target, args, kwargs), stage)


def show_graph(target: Any, /, *args: Any, stage: str = "kernels", **kwargs: Any) -> None:
    """Print, without running it, the program that computes a tensor (or a nest of them), or `target(*args, **kwargs)`.

    `stage` is "traced", "optimized", "kernels", "loops", "llvm", "asm" or "ptx", which needs no GPU.
    """
    print(xpr(target, *args, stage=stage, **kwargs))


def _graph(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    tensors, _ = _tree.flatten(target)
    if args or kwargs or not all(isinstance(tensor, Cell) for tensor in tensors):
        raise TypeError("show_graph and xpr take a tensor, a nest of tensors, or a function and its arguments")
    nodes = tuple(here(tensor)._node for tensor in tensors)
    if modes.trace is not None:
        return Graph(tuple(ancestry(nodes, modes.trace.is_input)[1]), nodes)
    pending = lazy.pending_graph(nodes)
    return Graph(pending.inputs, tuple(dict.fromkeys((*nodes, *pending.outputs))))


def stats() -> Stats:
    """Counts since the process began: `traces`, and kernels `compiled`, `loaded` from disk and `launched`."""
    return copy.copy(counts)
