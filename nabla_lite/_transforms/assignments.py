"""Turns what a region's function assigns to entries, such as a module's attributes, into state of the region.

Each assigned tensor gets a carrier: a new tensor, made outside the region, that the region updates and that the entry
holds afterwards. The tensor that the entry held before keeps its value.
"""

import enum
from typing import Any, NamedTuple

from .. import _tree
from .._array.creation import zeros
from .._guards.guards import ABSENT, same
from .._guards.logged import keys_of, read_entry, write_entry
from .._guards.side_effects import Entry, Holder, IsInput, SideEffectLog, is_plain_tensor
from .._tracing import Tensor, Trace, here, read, record, users_line
from .._tracing.modes import within
from ..compiler.ir import Origin


class Runs(enum.Enum):
    """How often a region's function runs."""

    ONCE = enum.auto()
    PERHAPS = enum.auto()
    REPEATEDLY = enum.auto()


class _Write(NamedTuple):
    holder: Holder
    key: Any
    value: Any
    default: Any
    origin: Origin


class _Carrier(NamedTuple):
    cell: Tensor
    replaces: Tensor | None
    write: _Write


class Assignments(SideEffectLog):
    def __init__(self, name: str, trace: Trace, runs: Runs) -> None:
        super().__init__()
        self._name, self._trace, self._runs = name, trace, runs
        self.carriers: dict[int, _Carrier] = {}
        self._written: dict[Entry, _Write] = {}  # by the body that is being traced
        self._settled: dict[Entry, _Write] = {}  # with carriers for tensors

    def read(self, holder: Holder, key: Any, is_input: IsInput) -> Any:
        if write := self._written.get((id(holder), key)) or self._settled.get((id(holder), key)):
            return write.value
        with within(self._trace.parent):
            return read_entry(holder, key, is_input)

    def write(self, holder: Holder, key: Any, value: Any, default: Any) -> None:
        self._written[id(holder), key] = _Write(holder, key, value, default, users_line())

    def keys(self, holder: Holder) -> list[Any]:
        with within(self._trace.parent):
            before = keys_of(holder)
        return self._keys_after(before, {x.key: x.value for x in self._written.values() if x.holder is holder})

    def settle(self) -> list[tuple[Tensor, Tensor]]:
        """Call this outside the region, after each body. Gives the carriers that it assigned to, with their values."""
        written, self._written = self._written, {}
        assigned: list[tuple[Tensor, Tensor]] = []
        for entry_id, write in written.items():
            leaves, structure = _tree.flatten(write.value)
            carried = self._for_any_value(write, leaves) if self._runs is Runs.ONCE else self._like_old(write, leaves)
            pairs = [pair for pair in zip(carried, leaves, strict=True) if id(pair[0]) in self.carriers]
            assigned += [(carrier, leaf) for carrier, leaf in pairs if carrier is not leaf]
            if pairs:
                self._settled[entry_id] = write._replace(value=_tree.unflatten(structure, carried))
            elif self._runs is Runs.ONCE:
                self._settled[entry_id] = write
        return assigned

    def _for_any_value(self, write: _Write, leaves: list[Any]) -> list[Any]:
        """The old value cannot outlast a function that is sure to run, so it may be anything."""

        def carried(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or leaf._trace is not self._trace:
                return leaf
            if not is_plain_tensor(leaf):
                raise self._refusal(write, "makes a parameter", "Make it before the call.")
            with within(self._trace):
                shape, dtype, device = leaf.shape, leaf.dtype, leaf.device
            return self._carrier(zeros(shape, dtype=dtype, device=device), None, write)

        return list(map(carried, leaves))

    def _like_old(self, write: _Write, leaves: list[Any]) -> list[Any]:
        """The old value may stay, so the two can differ only in the contents of their tensors."""
        before = self.read(write.holder, write.key, is_plain_tensor)
        if before is ABSENT:
            before = write.default
        olds, structure = _tree.flatten(before)
        if structure != _tree.flatten(write.value)[1] or not all(map(self._can_replace, leaves, olds)):
            raise self._refusal(
                write,
                "would happen however often the function runs, if at all",
                "Only a tensor can be assigned here, over one of the same shape and dtype, and neither may be a "
                "parameter. Give it such a first value, or return the new value and assign it outside.",
            )
        return [
            old if same(new, old) or id(old) in self.carriers else self._carrier(record(read(old)), old, write)
            for new, old in zip(leaves, olds, strict=True)
        ]

    def _can_replace(self, new: Any, old: Any) -> bool:
        if same(new, old):
            return True
        if not all(isinstance(x, Tensor) and not x._is_parameter for x in (new, old)):
            return False
        with within(self._trace):
            return read(new).type == read(old).type and (is_plain_tensor(new) or new._trace is not self._trace)

    def _carrier(self, cell: Tensor, replaces: Tensor | None, write: _Write) -> Tensor:
        self.carriers[id(cell)] = _Carrier(cell, replaces, write)
        return cell

    def require_not_updated(self, updated: set[int]) -> None:
        """`updated` has the ids of the tensors that were updated in place. A carrier and its original would part."""
        for cell, replaces, write in self.carriers.values():
            if id(cell) in updated or (replaces is not None and id(here(replaces)) in updated):
                raise self._refusal(write, "replaces a tensor that is also updated in place", "Do one or the other.")

    def require_unassigned(self, cell: Tensor, fault: str) -> None:
        if id(cell) in self.carriers:
            raise self._refusal(self.carriers[id(cell)].write, fault, "Return the value, and assign it outside.")

    def hand_over(self) -> None:
        """Make the assignments, outside the region."""
        for holder, key, value, default, _ in self._settled.values():
            write_entry(holder, key, value, default)

    def _refusal(self, write: _Write, fault: str, way_out: str) -> RuntimeError:
        return RuntimeError(f"{self._name}: the assignment to {write.key!r} at {write.origin} {fault}. {way_out}")
