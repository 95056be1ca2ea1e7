"""`NABLA_LITE_CHECK_JIT=1`: trace at every call, and compare with the trace that would have been used."""

import difflib
import os
from typing import Any

from ..compiler.graph import Primitive
from ..compiler.graph_text import format_graph
from .replay import Replay


def is_checking() -> bool:
    return os.environ.get("NABLA_LITE_CHECK_JIT", "") not in ("", "0")


def require_same(name: str, kept: Replay, fresh: Replay) -> None:
    if not _alike(kept.graph.structure, fresh.graph.structure):
        old, new = (format_graph(replay.graph).splitlines() for replay in (kept, fresh))
        lines = difflib.unified_diff(old, new, n=0, lineterm="")
        difference = "\n".join([line for line in list(lines)[2:] if not line.startswith("@")][:10])
    elif kept.constant_bytes != fresh.constant_bytes:
        difference = "The contents of an array or a list differ."
    else:
        return
    raise RuntimeError(
        f"NABLA_LITE_CHECK_JIT: {name} now traces to another graph, so it depends on Python state that jit has frozen, "
        f"such as np.random, a NumPy array or a number inside an object. Pass that as an argument.\n{difference}"
    )


def _alike(a: Any, b: Any) -> bool:
    """The Python functions that a graph calls back are made anew by each trace."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return bool(a == b) or all(callable(x) and not isinstance(x, Primitive) for x in (a, b))
