"""Specialisation: for a trace that is used again and again, the whole call as one straight Python function.

It has the checks of `call.py` and the lists of a `Replay`, with the loops unrolled and the questions answered. It takes
only the common kind of call. At anything unexpected it returns MISSED, having changed nothing, and the general
path takes over.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _tree
from .._guards.guards import ABSENT, Guards
from .._guards.side_effects import HeldTensor
from .._tracing import Tensor, lazy, turns
from .._tracing.trace import Source
from ..compiler.loops.ir import aligned
from ..runtime import profiling, threads
from ..runtime.buffers import allocate, block_size, copy_of
from ..runtime.cuda.executable import GpuCompiled
from ..runtime.executable import Compiled
from ..runtime.stats import counts
from .arguments import Arguments, as_tensor, fixed_key, static_key
from .call import (
    IS_DONATABLE,
    NAMES,
    SETTINGS,
    SIGNATURE,
    defined,
    is_donatable,
    new_node,
    result_node,
    settings,
    signature_with,
    variable,
)
from .replay import Replay, python_result
from .weights import Weights

MISSED: Any = object()
FastPath = Callable[[Any, dict[str, Any], dict[Any, Any]], Any]  # (args, kwargs, the static ones) -> result

_SMALL_ARRAY = 4096  # bytes
_MOST_PASTED = 32  # tensors. For more, the facts are called: Python takes 150 kB to compile them for each.
_FLOAT_CODES = {"float16": "e6x", "float32": "f4x", "float64": "d"}  # for `struct`, in 8 bytes each


def write_fast_path(call: Arguments, replay: Replay, guards: Guards, recognisable: frozenset[int]) -> FastPath | None:
    """For calls like `call`, which `replay` fits. None unless they are of the common kind."""
    executable = replay.executable
    is_plain = replay.is_plain and all(type(holder) is dict for holder, _ in replay.written)
    is_plain &= all(other is not ABSENT for _, other in replay.returned)
    is_plain &= all(dtype.name in _FLOAT_CODES for _, dtype in replay.floats.inputs)
    floats = range(len(replay.read), len(replay.read) + len(replay.floats.inputs))
    writer: _Writer
    if is_plain and isinstance(executable, Compiled) and executable.table.words.size:
        writer = _CpuWriter(replay, executable)
    elif is_plain and isinstance(executable, GpuCompiled) and executable.scalars.keys() >= set(floats):
        writer = _GpuWriter(replay, executable)
    else:
        return None
    checks = [*writer.arguments(call, recognisable), *writer.outside_state(guards, len(call.cells), recognisable)]
    lines = [*["seen = turns.finished"] * replay.changes_state, "try:", *(f"    {line}" for line in checks)]
    lines += ["except Exception:", "    return MISSED"]  # what should be a tensor may be anything
    fast_path: FastPath = defined(
        "args, kwargs, fixed", *lines, *writer.in_turn([*writer.inputs(), *writer.run()]), names=writer.names
    )
    return fast_path


def _listed(names: Any) -> str:
    return "".join(f"{name}, " for name in names)


class _Writer:
    """In the code, `c3` is a replay's tensor number 3, `n3` its node, `m3` its new one, and `b3` slot 3's buffer."""

    def __init__(self, replay: Replay, executable: Compiled | GpuCompiled) -> None:
        self.replay, self.executable = replay, executable
        self.names = NAMES | {"MISSED": MISSED, "counts": counts, "turns": turns}
        self._numbers = itertools.count()
        self._known: dict[int, str] = {}  # names, by id
        self.copied: dict[int, tuple[str, str]] = {}  # for each small array, by position: `struct`'s code, and a value
        self.weights = Weights(replay, executable.returned_inputs if isinstance(executable, Compiled) else ())
        self.pastes = len(replay.situation) - len(self.weights.numbers) <= _MOST_PASTED
        self.name(executable)  # its code and its table must outlive any call

    def name(self, value: Any) -> str:
        return repr(value) if value is None or type(value) in (bool, int) else self.named(value)

    def named(self, value: Any) -> str:
        name = self._known.setdefault(id(value), f"k{len(self._known)}")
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
        yield f"if {self.differs(SETTINGS, settings())}: return MISSED"
        check = variable("NABLA_LITE_CHECK_JIT")
        watchers = self.name(profiling.recordings), "modes.unchecked", f"{check} != {eval(check, NAMES)!r}"
        yield f"if {' or '.join(watchers)}: return MISSED"
        is_other = f"{self.name(fixed_key)}(fixed) != {self.name(fixed_key(call.fixed))}" if call.fixed else "fixed"
        yield f"if {is_other}: return MISSED"

        names: list[str] = []
        assert call.structure
        for source, structure in zip(("args", "kwargs"), call.structure[2], strict=True):
            yield from self.unpacked(source, structure, names)
        cells, floats = itertools.count(), []
        for name, leaf in zip(names, call.leaves, strict=True):
            if isinstance(leaf, Tensor):
                yield f"c{next(cells)} = {name}"
            elif isinstance(leaf, np.ndarray | np.generic):
                yield f"if type({name}) is not {self.name(type(leaf))}: return MISSED"
                yield self.array(name, leaf, next(cells))
            elif type(leaf) is float:
                floats.append(name)
                yield f"if type({name}) is not float: return MISSED"
            else:
                yield f"if {self.name(static_key)}({name}) != {self.name(static_key(leaf))}: return MISSED"
        for position, identity in enumerate(call.identities(recognisable) if recognisable else ()):
            is_other = f"!= {identity}" if identity else f"in {self.name(recognisable)}"
            yield from [f"if id(c{position}) {is_other}: return MISSED"] * (position not in self.copied)
        self.floats = floats

    def array(self, name: str, like: Any, position: int) -> str:
        return f"c{position} = {self.name(as_tensor)}({name})"

    def outside_state(self, guards: Guards, arguments: int, recognisable: frozenset[int]) -> Iterator[str]:
        replay = self.replay
        if guards:
            yield f"if not ({guards.as_source(self.named)}): return MISSED"
        for position, (wanted, first) in enumerate(replay.situation):
            cell = f"c{position}"
            if not self.has_variable(position):
                continue
            if position >= arguments:
                yield f"{cell} = {self.found(replay.sources[position - arguments])}"
            if wanted is None or first != position:
                yield f"if {cell} is not {None if wanted is None else f'c{first}'}: return MISSED"
            else:
                yield f"n{position} = {cell}._node"
                differs = self.differs(SIGNATURE, wanted, tensor=cell, node=f"n{position}")
                if not self.pastes:
                    differs = f"{self.name(signature_with)}({cell}, n{position}) != {self.name(wanted)}"
                yield f"if {differs} or {cell}._trace: return MISSED"
        sources = (pair for pair in enumerate(replay.sources, arguments) if self.has_variable(pair[0]))
        held = [f"c{position}" for position, source in sources if isinstance(source, HeldTensor)]
        if held and recognisable:
            yield f"if not {self.name(recognisable)}.isdisjoint(map(id, ({_listed(held)}))): return MISSED"
        cells = [f"c{position}" for position in filter(self.has_variable, replay.read)]
        if self.weights.numbers:
            yield f"if not (weights := {self.name(self.weights.nodes)}(({_listed(cells)}))): return MISSED"
        elif len(cells) > 1:
            yield f"if len({{{_listed(cells)}}}) != {len(cells)}: return MISSED"
        for position in replay.updated:
            yield f"if c{position}._view: return MISSED"
        if replay.floats.values:
            yield f"floats = {self.name(replay.floats.replay)}([{_listed(self.floats)}])"
            yield "if floats is None: return MISSED"

    def has_variable(self, position: int) -> bool:
        return position not in self.copied and position not in self.weights.numbers

    def each_input(self, one: Callable[[int], str], weights: str) -> Iterator[str]:
        """An item for each tensor that is read: `one` of its slot, or a part of the list that `weights` names."""
        numbers, read = self.weights.numbers, self.replay.read
        for slot, position in enumerate(read):
            if position not in numbers:
                yield one(slot)
            elif slot == 0 or numbers.get(read[slot - 1]) != numbers[position] - 1:
                run = itertools.takewhile(
                    lambda pair: numbers.get(pair[1]) == pair[0], enumerate(read[slot:], numbers[position])
                )
                yield f"*{weights}[{numbers[position]}:{numbers[position] + len(list(run))}]"

    def found(self, source: Source) -> str:
        """What an entry holds may be no tensor now, and then fails the check of its signature."""
        if isinstance(source, HeldTensor):
            return f"{self.name(source.find)}({_listed(map(self.name, source.where))})"
        assert isinstance(source, int | Tensor)
        return f"c{source}._grad" if isinstance(source, int) else self.name(source)

    def differs(self, facts: Sequence[str], wanted: Sequence[Any], **variables: str) -> str:
        tests = (f"{'is not' if x is None or isinstance(x, bool | type) else '!='} {self.name(x)}" for x in wanted)
        return " or ".join(f"{fact.format(**variables)} {test}" for fact, test in zip(facts, tests, strict=True))

    def in_turn(self, work: list[str]) -> list[str]:
        """If another thread has had a turn since the checks began, they may no longer hold."""
        if not self.replay.changes_state:
            return work
        state = _listed([*(f"c{position}" for position in self.replay.changed), *map(self.name, self.replay.holders)])
        body = (f"    {line}" for line in ("if turns.finished != seen: return MISSED", *work))
        return ["def work():", *body, f"return turns.in_turn(({state}), work)"]

    def inputs(self) -> Iterator[str]:
        replay, executable = self.replay, self.executable
        if nodes := {slot: f"n{position}" for slot, position in enumerate(replay.read) if self.has_variable(position)}:
            are_computed = " and ".join(f"{node}.value" for node in nodes.values())
            yield f"if not ({are_computed}): {self.name(lazy.realize)}([{_listed(nodes.values())}])"
        if self.weights.numbers:
            yield f"buffers = {self.name(self.weights.buffers)}(weights)"
        for donor in executable.donatable:
            test = IS_DONATABLE if self.pastes else f"{self.name(is_donatable)}({{tensor}}, {{gpu}})"
            yield f"donates{donor} = {test.format(tensor=f'c{replay.read[donor]}', gpu=replay.gpu)}"
        yield from (f"b{slot} = {node}.value" for slot, node in nodes.items())

    def results(self) -> Iterator[str]:
        """All that the call leaves behind, from the outputs' buffers."""
        replay, executable = self.replay, self.executable
        for target, template, slot in zip(replay.outputs, replay.templates, executable.output_slots, strict=True):
            made = new_node(lambda name, like=template: self.name(getattr(like, name)), f"b{slot}", f"c{target}")  # type: ignore[misc]
            if not self.pastes:
                made = f"x = {self.name(result_node)}({self.name(template)}, b{slot}, c{target})"
            if target in replay.updated:
                # A plain node whose buffer was donated is as good as a new one, since nothing else has it.
                node = f"n{target}"
                is_same = f"b{slot} is {node}.value and {node}.op is {self.name(template.op)}"
                is_same += f" and {node}.precision == {template.precision}"
                yield f"if {slot >= replay.graph.input_count and is_same}: m{target} = {node}"
                yield f"else: {made}; m{target} = x"
            else:
                yield f"c{target} = x = new({self.name(replay.classes[target - len(replay.situation)])})"
                yield f"x._trace = x._grad = x._view = None; x._version = 0; {made}; c{target}._node = x"
        leaves = (f"c{target}" if target is not None else self.constant(other) for target, other in replay.returned)
        values = ["returned", *(f"w{n}" for n in range(len(replay.written)))]
        assert replay.structure
        for name, structure in zip(values, replay.structure[2], strict=True):
            yield f"{name} = {self.packed(structure, leaves)}"

    def constant(self, value: Any) -> str:
        floats = "floats" if self.replay.floats.values else "[]"
        return "None" if value is None else f"{self.name(python_result)}({self.name(value)}, {floats})"

    def assignments(self) -> Iterator[str]:
        replay = self.replay
        yield from (f"c{target}._node = m{target}; c{target}._version += 1" for target in replay.updated)
        yield from (f"c{holder}._grad = {None if new is None else f'c{new}'}" for holder, new in replay.gradients)
        yield from (f"{self.name(holder)}[{self.name(key)}] = w{n}" for n, (holder, key) in enumerate(replay.written))

    def run(self) -> Iterator[str]:
        raise NotImplementedError


class _GpuWriter(_Writer):
    """It leaves the buffers to the executable."""

    def run(self) -> Iterator[str]:
        replay, executable = self.replay, self.executable
        for slot, (n, dtype) in enumerate(replay.floats.inputs, len(replay.read)):
            pack = self.name(struct.Struct("=" + dtype.dtype.char).pack)
            yield f"try: b{slot} = {pack}(floats[{n}])"
            yield "except OverflowError: return MISSED"
        inputs = [
            *self.each_input("b{}".format, "buffers"),
            *(f"b{slot}" for slot, _ in enumerate(replay.floats.inputs, len(replay.read))),
            *(self.name(node.value) for node in replay.constants),
        ]
        donors = _listed(f"*({donor},) * donates{donor}" for donor in executable.donatable)
        yield "def then(outputs):"
        yield f"    [{_listed(f'b{slot}' for slot in executable.output_slots)}] = outputs"
        yield from (f"    {line}" for line in (*self.results(), *self.assignments(), "return returned"))
        yield f"return {self.name(executable)}([{_listed(inputs)}], then, {f'{{{donors}}}' if donors else ()})"


class _CpuWriter(_Writer):
    """It calls the launcher itself, and makes all that the call leaves behind before the program runs."""

    executable: Compiled

    def array(self, name: str, like: Any, position: int) -> str:
        """A small one that is only read goes into the arena, which is cheaper than making a tensor of it."""
        replay = self.replay
        is_used = position in (
            *(x for x in replay.sources if type(x) is int),
            *replay.changed,
            *(target for target, _ in replay.returned),
        )
        is_returned = position in replay.read and replay.read.index(position) in self.executable.returned_inputs
        is_plain = (type(like) is np.ndarray or isinstance(like, np.generic)) and like.dtype.isnative
        if is_used or is_returned or like.nbytes > _SMALL_ARRAY or not is_plain:
            return super().array(name, like, position)
        is_float = type(like) is np.float64
        self.copied[position] = ("d", name) if is_float else (f"{-(-like.nbytes // 8) * 8}s", f"{name}.tobytes()")
        is_other = f"{name}.shape != {self.name(like.shape)} or {name}.dtype != {self.name(like.dtype)}"
        return f"if {is_other}: return MISSED" if isinstance(like, np.ndarray) else "pass"

    def run(self) -> Iterator[str]:
        replay, executable, table = self.replay, self.executable, self.executable.table
        for slot in executable.returned_inputs:
            is_held = slot < len(replay.read) and replay.read[slot] not in self.copied
            yield f"if {f'b{slot}.is_exposed' if is_held else True}: return MISSED"
        for slot, (size, old, is_partial) in enumerate(executable.results, replay.graph.input_count):
            made = f"{self.name(copy_of)}(b{old}.memory)" if is_partial else f"{self.name(allocate)}({size})"
            yield f"b{slot} = {made if old is None else f'b{old} if donates{old} else {made}'}"
        yield from self.results()

        # Small arrays and floats go after the arena, and the threads' scratch memory after those.
        packed = {slot: self.copied[position] for slot, position in enumerate(replay.read) if position in self.copied}
        for slot, (position, dtype) in enumerate(replay.floats.inputs, len(replay.read)):
            packed[slot] = _FLOAT_CODES[dtype.name], f"floats[{position}]"
        sizes = [struct.calcsize(code) for code, _ in packed.values()]
        offsets = dict(zip(packed, itertools.accumulate(sizes, initial=executable.arena_bytes), strict=False))
        scratch = executable.arena_bytes + aligned(sum(sizes))
        yield f"pool = {self.name(threads.pool)}()"
        if scratch or table.scratch_bytes:
            size_for = functools.cache(lambda threads: block_size(scratch + table.scratch_bytes * threads))
            yield f"memory = {self.name(allocate)}({self.name(size_for)}(pool.threads))"
        yield f"arena = {'memory.address' if scratch or table.scratch_bytes else 0}"
        if any(sizes):
            codes, values = zip(*packed.values(), strict=True)
            pack = self.name(struct.Struct("=" + "".join(codes)).pack_into)
            yield f"try: {pack}(memory.memory, {executable.arena_bytes}, {_listed(values)})"
            yield "except OverflowError: return MISSED"
        yield from ["addresses = [buffer.address for buffer in buffers]"] * bool(self.weights.numbers)
        addresses = [
            *self.each_input(
                lambda slot: f"arena + {offsets[slot]}" if slot in packed else f"b{slot}.address", "addresses"
            ),
            *(f"arena + {offsets[slot]}" for slot, _ in enumerate(replay.floats.inputs, len(replay.read))),
            *(f"{self.name(node.value)}.address" for node in replay.constants),
            *(f"b{slot}.address" for slot, _ in enumerate(executable.results, replay.graph.input_count)),
        ]
        header = [*table.header, "pool.address", f"arena + {scratch}", table.scratch_bytes, 0]
        yield f"call = {self.name(executable.pack)}({_listed([*header, *addresses])}arena, 0)"

        # Python raises a KeyboardInterrupt only at a call or at the end of a loop, and from here on there is neither.
        yield "[launched] = map(pool.run, [call])"
        yield f"if launched < 0: raise {self.name(table.failure)}(~launched, memory.memory)"
        yield from self.assignments()
        yield "counts.launched += launched"
        yield "return returned"
