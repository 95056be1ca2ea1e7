"""Bounds the memory that unread results keep alive.

A pending tensor holds its inputs, so a list of unread predictions would hold every batch. As in a generational garbage
collector, allocation sets off a scan, and only what has been waiting since the scan before is dealt with. Work that is
still being recorded is thus left whole.
"""

import contextlib
import threading
import weakref
from collections import Counter
from typing import Any

from ..compiler.ir.graph import Node, ancestry, serials
from ..runtime.cuda.failures import failures
from ..runtime.stats import allocated
from . import lazy
from .modes import modes
from .placement import gpu_in

_BYTES_BETWEEN_SCANS = _MOST_BYTES_HELD = 2**24
_FEWEST_TO_PRUNE = 4096

_tensors: list[weakref.ref[Any]] = []  # that were pending when last seen
_scanning = threading.Lock()
_next_scan, _next_prune, _last_scan_serial = _BYTES_BETWEEN_SCANS, _FEWEST_TO_PRUNE, 0


def add(tensor: weakref.ref[Any]) -> None:
    """Call this for each tensor that comes to point at a pending node."""
    global _next_scan, _next_prune, _last_scan_serial
    if (allocated.bytes >= _next_scan or len(_tensors) >= _next_prune) and not (_scanning.locked() or modes.unchecked):
        with _scanning:
            count = len(_tensors)
            _tensors[:count] = {
                id(reference): reference for reference in _tensors[:count] if _waiting(reference)
            }.values()
            _next_prune = 2 * len(_tensors) + _FEWEST_TO_PRUNE
            if allocated.bytes >= _next_scan:
                _run_the_overdue(list(filter(None, map(_waiting, _tensors))), _last_scan_serial)
                _next_scan, _last_scan_serial = allocated.bytes + _BYTES_BETWEEN_SCANS, next(serials)
    _tensors.append(tensor)


def _waiting(reference: weakref.ref[Any]) -> Node | None:
    tensor = reference()
    return None if tensor is None or tensor._node.value is not None else tensor._node


def _run_the_overdue(nodes: list[Node], old: int) -> None:
    """One at a time, as reading them would, so that a loop's results share one program."""
    nodes = [node for node in nodes if not lazy.has_history(node)]  # a history would hold its inputs all the same
    with lazy.lock:
        pending, sources = ancestry(nodes, lambda node: node.value is not None)
        held = _held_only_by(pending, sources, old)
        if sum(held.values()) < _MOST_BYTES_HELD:
            return
        for node in pending:
            held[node] = max(map(held.__getitem__, node.inputs), default=0)
    overdue = [node for node in nodes if held[node] and node.nbytes <= 2 * held[node]]
    del pending, sources, held  # or the programs would store every value on the way
    for node in overdue:
        if (gpu := gpu_in(node.devices)) is not None:
            failures(gpu).raise_any()  # of earlier work, which has nobody else to report it
        with contextlib.suppress(Exception):  # it stays pending, and raises when it is read
            lazy.realize([node])


def _held_only_by(pending: list[Node], sources: list[Node], old: int) -> Counter[Node]:
    """The bytes of each source from before `old` whose memory would be free if `pending` had run."""
    uses = Counter(id(operand) for node in pending for operand in node.inputs)
    counts = lazy.references(sources)
    unseen = [
        node for node, count in zip(sources, counts, strict=True) if count <= uses[id(node)] and node.serial < old
    ]
    sharers = Counter(id(node.value) for node in unseen)
    holders = {id(node.value): node for node in unseen}
    counts = lazy.references([node.value for node in holders.values()])
    return Counter(
        {node: node.nbytes for (key, node), count in zip(holders.items(), counts, strict=True) if count <= sharers[key]}
    )
