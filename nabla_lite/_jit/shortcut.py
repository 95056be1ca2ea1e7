"""For a trace that is used again and again: the whole call, written out as one straight Python function.

It does what `Jitted._prepare`, `Replay.run` and `Compiled.__call__` do between them, with their loops unrolled and
their questions answered. It takes only the common kind of call on the CPU. At anything unexpected it returns
MISSED, having changed nothing, and the general path takes over.
"""

from __future__ import annotations

import functools
import itertools
import os
import struct
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _tree
from .._array.dtypes import PYTHON_DEFAULTS
from .._recording import lazy, turns
from .._recording.cell import Cell
from .._recording.modes import modes
from .._recording.tape import TapeNode
from ..compiler.ir.graph import Node, serials
from ..runtime import profiling, threads
from ..runtime.buffers import allocate, block_size, copy_of
from ..runtime.executable import Compiled
from ..runtime.stats import counts
from .arguments import Arguments, as_tensor, fixed_key, static_key
from .bindings import ABSENT, Bindings
from .replay import Replay, precision_after_call, python_result
from .trace import signature

MISSED: Any = object()
Shortcut = Callable[[Any, dict[str, Any], dict[Any, Any]], Any]  # (args, kwargs, the static ones) -> result

_SETTINGS = ("NABLA_LITE_BACKEND", "NABLA_LITE_CHECK_JIT")
_FLOAT_CODES = {"float16": "e6x", "float32": "f4x", "float64": "d"}  # for `struct`, in 8 bytes each


def _references_when_alone() -> int:
    """What `getrefcount` says of an attribute whose value one local variable also holds.

    That variable is counted by hand: a debugger that looks at this frame would hold a real one's value too.
    """
    holder = SimpleNamespace(value=object())
    return sys.getrefcount(holder.value) + 1


def write_shortcut(
    call: Arguments, replay: Replay, bindings: Bindings, recognisable: frozenset[int]
) -> Shortcut | None:
    """For calls like `call`, which `replay` fits. None unless they are of the common kind."""
    executable = replay.executable
    is_plain = replay.is_plain and all(type(holder) is dict for holder, _ in replay.written)
    is_plain &= all(other is not ABSENT for _, other in replay.returned)
    is_plain &= all(dtype.name in _FLOAT_CODES for _, dtype in replay.floats.inputs)
    if not (is_plain and isinstance(executable, Compiled) and executable.table.words.size):
        return None
    writer = _Writer(replay, executable)
    guards = [*writer.arguments(call, recognisable), *writer.surroundings(bindings, len(call.cells))]
    lines = [
        *["seen = turns.finished"] * replay.changes_state,
        "try:",
        *(f"    {line}" for line in guards),
        "except (ValueError, TypeError, AttributeError):",
    ]
    lines += ["    return MISSED", *writer.in_turn([*writer.outputs(), *writer.run()])]
    exec("\n    ".join(["def shortcut(args, kwargs, fixed):", *lines]), writer.names)
    shortcut: Shortcut = writer.names.pop("shortcut")
    return shortcut


def _listed(names: Any) -> str:
    return "".join(f"{name}, " for name in names)


class _Writer:
    """In the code, `c3` is a replay's tensor number 3, `n3` its node, `m3` its new one, and `b3` slot 3's buffer."""

    def __init__(self, replay: Replay, executable: Compiled) -> None:
        self.replay, self.executable = replay, executable
        self.names: dict[str, Any] = {"MISSED": MISSED, "modes": modes, "counts": counts, "references": sys.getrefcount}
        self.names.update(reference=weakref.ref, turns=turns)
        self._numbers = itertools.count()
        self.name(executable)  # its code and its table must outlive any call

    def name(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return repr(value)
        name = f"k{next(self._numbers)}"
        self.names[name] = value
        return name

    def unpacked(self, source: str, structure: _tree.Structure, leaves: list[str]) -> Iterator[str]:
        if structure is None:
            leaves.append(source)
        elif structure[1] is None:  # a tuple or a list
            parts = [f"a{next(self._numbers)}" for _ in structure[2]]
            yield f"if type({source}) is not {self.name(structure[0])}: return MISSED"
            yield f"[{_listed(parts)}] = {source}"
            for part, inner in zip(parts, structure[2], strict=True):
                yield from self.unpacked(part, inner, leaves)
        elif structure[0] is dict and not structure[2]:
            yield f"if type({source}) is not dict or {source}: return MISSED"
        else:
            parts = [f"a{next(self._numbers)}" for _ in range(_tree.count_leaves(structure))]
            leaves += parts
            yield f"[{_listed(parts)}], structure = {self.name(_tree.flatten)}({source})"
            yield f"if structure != {self.name(structure)}: return MISSED"

    def packed(self, structure: _tree.Structure, leaves: Iterator[str]) -> str:
        if structure is None:
            return next(leaves)
        if structure[0] in (tuple, list):
            items = _listed([self.packed(inner, leaves) for inner in structure[2]])
            return f"({items})" if structure[0] is tuple else f"[{items}]"
        own = itertools.islice(leaves, _tree.count_leaves(structure))
        return f"{self.name(_tree.unflatten)}({self.name(structure)}, [{_listed(own)}])"

    def arguments(self, call: Arguments, recognisable: frozenset[int]) -> Iterator[str]:
        # Through `os.environ` itself, these two look-ups would take as long as all the rest.
        get, encode = os.environ._data.get, os.environ.encodekey  # type: ignore[attr-defined]
        for key in map(encode, _SETTINGS):
            yield f"if {self.name(get)}({key!r}) != {get(key)!r}: return MISSED"
        yield f"if {self.name(PYTHON_DEFAULTS)}[float] is not {self.name(PYTHON_DEFAULTS[float])}: return MISSED"
        yield f"if modes.grad_enabled != {modes.grad_enabled}: return MISSED"
        yield f"if {self.name(profiling.recordings)} or modes.unchecked: return MISSED"
        is_other = f"{self.name(fixed_key)}(fixed) != {self.name(fixed_key(call.fixed))}" if call.fixed else "fixed"
        yield f"if {is_other}: return MISSED"

        names: list[str] = []
        assert call.structure
        for source, structure in zip(("args", "kwargs"), call.structure[2], strict=True):
            yield from self.unpacked(source, structure, names)
        cells, floats = itertools.count(), []
        for name, leaf in zip(names, call.leaves, strict=True):
            if isinstance(leaf, Cell):
                yield f"c{next(cells)} = {name}"
            elif isinstance(leaf, np.ndarray | np.generic):
                yield f"if type({name}) is not {self.name(type(leaf))}: return MISSED"
                yield f"c{next(cells)} = {self.name(as_tensor)}({name})"
            elif type(leaf) is float:
                floats.append(name)
                yield f"if type({name}) is not float: return MISSED"
            else:
                yield f"if {self.name(static_key)}({name}) != {self.name(static_key(leaf))}: return MISSED"
        for position, identity in enumerate(call.identities(recognisable) if recognisable else ()):
            is_other = f"!= {identity}" if identity else f"in {self.name(recognisable)}"
            yield f"if id(c{position}) {is_other}: return MISSED"
        self.floats = floats

    def surroundings(self, bindings: Bindings, arguments: int) -> Iterator[str]:
        replay = self.replay
        if bindings.all:
            yield f"if not {self.name(bindings.still_hold)}(): return MISSED"
        for position, (wanted, first) in enumerate(replay.situation):
            cell = f"c{position}"
            if position >= arguments:
                route = replay.routes[position - arguments]
                found = (
                    f"c{route}._grad"
                    if isinstance(route, int)
                    else self.name(route) + "()" * (not isinstance(route, Cell))
                )
                yield f"{cell} = {found}"
            if wanted is None or first != position:
                yield f"if {cell} is not {None if wanted is None else f'c{first}'}: return MISSED"
            else:
                yield f"n{position} = {cell}._node"
                yield f"if {self.differs(position, wanted)} or {cell}._trace: return MISSED"
        if len(replay.read) > 1:
            yield f"if len({{{_listed(f'c{n}' for n in replay.read)}}}) != {len(replay.read)}: return MISSED"
        for position in replay.updated:
            yield f"if c{position}._view: return MISSED"
        if replay.floats.values:
            yield f"floats = {self.name(replay.floats.replay)}([{_listed(self.floats)}])"
            yield "if floats is None: return MISSED"

    def differs(self, position: int, wanted: tuple[Hashable, ...]) -> str:
        """Whether a tensor's `signature` is not the one wanted."""
        type_, tracked, is_leaf, batch_mark, gpu, kind, *notes = wanted
        if notes or gpu:
            return f"{self.name(signature)}(c{position}) != {self.name(wanted)}"
        cell, node = f"c{position}", f"n{position}"
        tests = [f"{node}.type != {self.name(type_)}", f"{node}.batch_mark != {self.name(batch_mark)}"]
        tests += [f"{'not ' * bool(tracked)}{node}.tracked", f"{'not ' * bool(is_leaf)}{node}.is_leaf"]
        return " or ".join(
            [f"type({cell}) is not {self.name(kind)}", f"{cell}.__dict__", *tests, f"{node}.devices > 1"]
        )

    def in_turn(self, work: list[str]) -> list[str]:
        """If another thread has had a turn since the checks began, they may no longer hold."""
        if not self.replay.changes_state:
            return work
        state = _listed([*(f"c{position}" for position in self.replay.changed), *map(self.name, self.replay.holders)])
        body = (f"    {line}" for line in ("if turns.finished != seen: return MISSED", *work))
        return ["def work():", *body, f"return turns.in_turn(({state}), work)"]

    def outputs(self) -> Iterator[str]:
        """Everything that the call leaves behind is made before the program runs."""
        replay, executable = self.replay, self.executable
        if nodes := [f"n{position}" for position in replay.read]:
            yield f"if not ({' and '.join(f'{n}.value' for n in nodes)}): {self.name(lazy.realize)}([{_listed(nodes)}])"
        yield from (f"b{slot} = {node}.value" for slot, node in enumerate(nodes))
        for slot in executable.returned_inputs:
            yield f"if {f'b{slot}.is_exposed' if slot < len(nodes) else True}: return MISSED"

        alone, fresh, inputs = _references_when_alone(), self.name(allocate), len(replay.graph.inputs)
        for slot, (size, old, is_partial) in enumerate(executable.results, inputs):
            made = f"{self.name(copy_of)}(b{old}.memory)" if is_partial else f"{fresh}({size})"
            if old is not None:
                is_alone = f"references(c{replay.read[old]}._node) == references({nodes[old]}.value) == {alone}"
                made = f"b{old} if {is_alone} and b{old}.gpu is None and not b{old}.was_exposed else {made}"
            yield f"b{slot} = {made}"

        for (target, traced), slot in zip(replay.outputs.items(), executable.output_slots, strict=True):
            like = lazy.computed(None, traced.type, traced.devices)  # type: ignore[arg-type]
            like.tracked, like.is_leaf, like.batch_mark = traced.tracked, traced.is_leaf, traced.batch_mark
            like.freed, like.precision = replay.obstacles.get(traced), precision_after_call(traced)
            if target in replay.updated:
                # A plain node whose buffer was overwritten is as good as a new one, since nothing else has it.
                is_reusable = f"b{slot} is n{target}.value and n{target}.op is {self.name(like.op)}"
                is_reusable += f" and n{target}.precision == {like.precision}"
                yield f"if {slot >= inputs and is_reusable}: m{target} = n{target}"
                yield f"else: {self.new_node(target, like, slot, 'None')}"
            else:
                kind = self.name(replay.classes.get(target, Cell._public_class))
                yield f"c{target} = x = {self.name(object.__new__)}({kind})"
                yield "x._trace = x._grad = x._view = None; x._version = 0"
                yield f"{self.new_node(target, like, slot, f'reference(c{target})')}; c{target}._node = x"
        leaves = (f"c{target}" if target is not None else self.constant(other) for target, other in replay.returned)
        values = ["returned", *(f"w{n}" for n in range(len(replay.written)))]
        assert replay.structure
        for name, structure in zip(values, replay.structure[2], strict=True):
            yield f"{name} = {self.packed(structure, leaves)}"

    def new_node(self, target: int, like: Node, slot: int, tensor: str) -> str:
        """A copy of `like`, field by field, which takes half as long as its constructor."""
        own = {"value": f"b{slot}", "serial": f"{self.name(serials.__next__)}()", "tensor": tensor}
        own["owner"] = f"reference(c{target})" if like.is_leaf else "None"
        fields = (
            f"x.{field} = {own.get(field) or self.name(getattr(like, field))}"
            for field in (*Node.__slots__, *TapeNode.__slots__)
        )
        return "; ".join([f"m{target} = x = {self.name(object.__new__)}({self.name(TapeNode)})", *fields])

    def constant(self, value: Any) -> str:
        floats = "floats" if self.replay.floats.values else "[]"
        return "None" if value is None else f"{self.name(python_result)}({self.name(value)}, {floats})"

    def run(self) -> Iterator[str]:
        replay, executable, table = self.replay, self.executable, self.executable.table
        floats = len(replay.floats.inputs)
        # The floats go after the arena, and the threads' scratch memory after those.
        scratch = executable.arena_bytes + block_size(8 * floats) * bool(floats)
        yield f"pool = {self.name(threads.pool)}()"
        if scratch or table.scratch_bytes:
            size = functools.cache(lambda threads: block_size(scratch + table.scratch_bytes * threads))
            yield f"memory = {self.name(allocate)}({self.name(size)}(pool.threads))"
        yield f"arena = {'memory.address' if scratch or table.scratch_bytes else 0}"
        if floats:
            layout = struct.Struct("=" + "".join(_FLOAT_CODES[dtype.name] for _, dtype in replay.floats.inputs))
            values = _listed(f"floats[{position}]" for position, _ in replay.floats.inputs)
            yield f"try: {self.name(layout.pack_into)}(memory.memory, {executable.arena_bytes}, {values})"
            yield "except OverflowError: return MISSED"
        addresses = [
            *(f"b{slot}.address" for slot in range(len(replay.read))),
            *(f"arena + {executable.arena_bytes + 8 * n}" for n in range(floats)),
            *(f"{self.name(node.value)}.address" for node in replay.constants),
            *(f"b{slot}.address" for slot, _ in enumerate(executable.results, len(replay.graph.inputs))),
        ]
        header = [*table.header, "pool.address", f"arena + {scratch}", table.scratch_bytes, 0]
        yield f"call = {self.name(executable.pack)}({_listed([*header, *addresses])}arena, 0)"

        # Python raises a KeyboardInterrupt only at a call or at the end of a loop, and from here on there is neither.
        yield "[launched] = map(pool.run, [call])"
        yield f"if launched < 0: raise {self.name(table.failures)}[~launched](memory.memory)"
        yield from (f"c{target}._node = m{target}; c{target}._version += 1" for target in replay.updated)
        yield from (f"c{holder}._grad = {None if new is None else f'c{new}'}" for holder, new in replay.gradients)
        yield from (f"{self.name(holder)}[{self.name(key)}] = w{n}" for n, (holder, key) in enumerate(replay.written))
        yield "counts.launched += launched"
        yield "return returned"
