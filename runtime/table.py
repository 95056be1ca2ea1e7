"""Writes a program as the flat table of words that the launcher runs."""

import ctypes
import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..compiler.backends.cpu.kernel import ENTRY
from ..compiler.costs import CostModel
from ..compiler.ir import Array, Origin, Size, Type, greatest, is_symbolic, least, typical
from ..compiler.ir.sizes import evaluator, value_at
from ..compiler.loops import program as steps
from ..compiler.loops.ir import Buffer
from ..compiler.primitives import index_error
from .code_cache import Code
from .launcher import Action, Step
from .profiling import Launch
from .program_cache import Artifact, KernelCall

Place = tuple[int, int]  # a slot and a byte offset

_RECENT_KERNELS = 3
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_raised = threading.local()  # an exception cannot pass through native code, so it waits here


class Table:
    """A layout's words at one set of sizes."""

    def __init__(self, layout: "Layout", sizes: Sequence[int]) -> None:
        self._layout, self._sizes = layout, sizes  # the layout keeps the code alive
        self.words = layout.words_at(sizes)
        self.header = self.words.ctypes.data, len(self.words), layout.most_arguments, layout.registers
        self.scratch_bytes = max(layout.scratch_at(sizes), default=0)
        self._callbacks = []
        for position, step in layout.callbacks.items():
            self._callbacks.append(_KERNEL(functools.partial(_call_python, *step.at(sizes), len(step.inputs))))
            self.words[position + Step.A] = ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    @functools.cached_property
    def launches(self) -> dict[int, Launch]:
        """By position."""
        return {at: x._replace(summary=x.summary.at(self._sizes)) for at, x in self._layout.launches.items()}

    def failure(self, position: int, arena: Array) -> BaseException:
        """Why the run stopped there."""
        if (check := self._layout.checks.get(position)) is None:
            error: BaseException = vars(_raised).pop("error")
            return error
        offset, length = (value_at(x, self._sizes) for x in (self._layout.arena[check.offender], check.length))
        return bad_index(int(arena[offset : offset + 8].view(np.int64)[0]), check.axis, length, check.origin)


class Layout:
    """The table, with whatever depends on symbolic sizes still to be filled in."""

    def __init__(
        self, name: str, artifact: Artifact, code: Mapping[str, Code], symbols: Sequence[Size], costs: CostModel
    ) -> None:
        program = artifact.program
        self.code, self.symbols, self.costs = code, symbols, costs
        self.named = {step: Launch(name, n, summary) for n, (step, summary) in enumerate(artifact.summaries.items())}
        self.arena, self.home, self.slots = program.arena, program.home, dict(program.slots)
        self.arena_slot, self.zero_slot = len(self.slots), len(self.slots) + 1
        self.words: list[int] = []
        self.launches: dict[int, Launch] = {}  # these three are by position
        self.checks: dict[int, steps.Check] = {}
        self.callbacks: dict[int, steps.Callback] = {}
        self.scratch: set[int] = set()
        self.most_arguments = self.registers = 0
        self.work: list[int] = []  # of each step so far
        self.recent: deque[int] = deque(maxlen=_RECENT_KERNELS)  # their work
        self.may_stop = True  # no input has been overwritten yet
        for step in program.steps:
            self.may_stop &= program.overwrites.keys().isdisjoint(map(program.home, step.arguments))
            self.write([step])

        self._symbolic = [position for position, word in enumerate(self.words) if is_symbolic(word)]
        distinct = {word: n for n, word in enumerate(dict.fromkeys(map(self.words.__getitem__, self._symbolic)))}
        self._picks = np.array([distinct[self.words[position]] for position in self._symbolic], np.intp)
        self._known = np.array([0 if is_symbolic(word) else word for word in self.words], np.int64)
        self._values, self.scratch_at = evaluator(distinct), evaluator(self.scratch)

    def words_at(self, sizes: Sequence[int]) -> Array:
        words = self._known.copy()
        words[self._symbolic] = np.array(self._values(sizes), np.int64)[self._picks]
        return words

    def place(self, buffer: Buffer) -> Place:
        home = self.home(buffer)
        return self.slots.get(home, self.arena_slot), self.arena.get(home, 0) + buffer.start * buffer.dtype.itemsize

    def add(self, action: int, arguments: Sequence[Buffer | Place] = (), a: int = 0, b: int = 0) -> int:
        position = len(self.words)
        self.words += [action, a, b, len(arguments)]
        for argument in arguments:
            self.words += self.place(argument) if isinstance(argument, Buffer) else argument
        self.most_arguments = max(self.most_arguments, len(arguments))
        return position

    def land(self, jump: int) -> None:
        """Make an earlier jump come here."""
        self.words[jump + Step.B] = len(self.words)

    def new_register(self) -> int:
        self.registers += 1
        return self.registers - 1

    def write(self, sequence: Sequence[steps.Step | KernelCall]) -> None:
        for step in sequence:
            match step:
                case KernelCall():
                    self.kernel(step)
                case steps.Check():
                    self.checks[self.add(Action.CHECK, step.arguments)] = step
                case steps.Callback():
                    self.callback(step)
                case steps.Point() if step.cursors:
                    self.add(Action.POINT, step.arguments, ~self.slots[step.cursors[0]])
                case steps.Loop():
                    self.loop(step)
                case steps.Branch():
                    skip = self.add(Action.JUMP_UNLESS, [step.flag])
                    self.write(step.if_true)
                    done = self.add(Action.JUMP)
                    self.land(skip)
                    self.write(step.if_false)
                    self.land(done)

    def kernel(self, step: KernelCall, times: int = 1) -> None:
        self.work.append(step.work * times + steps.WORK_OF_A_STEP)
        self.scratch.add(step.scratch_bytes)
        self.launches[len(self.words)] = self.named[step]
        are_busy = max(self.recent, default=0) > self.costs.worth_threads
        enough = self.costs.worth_busy_threads if are_busy else self.costs.worth_threads
        self.recent.append(typical(step.work) * (step.tiles != 1))
        # RUN is 0 and SHARE is 1, so this is arithmetic, and can wait for the sizes.
        action = least(least(greatest(step.work - enough, 0), step.tiles - 1), int(Action.SHARE))
        sizes: list[Any] = [(self.zero_slot, symbol) for symbol in self.symbols]
        self.add(action, [*step.arguments, *sizes], self.code[step.key].addresses[ENTRY], step.tiles * times)

    def loop(self, step: steps.Loop) -> None:
        self.recent.clear()
        self.slots.update((cursor, ~self.new_register()) for cursor in step.start.cursors)
        self.write([step.start])
        if step.flag:
            top, before = len(self.words), len(self.work)
            self.write(step.test)
            leave = self.add(Action.JUMP_UNLESS, [step.flag])
            self.body(step, before)
            self.add(Action.JUMP, b=top)
            self.land(leave)
        elif not step.at_once:
            self.repeat(step, step.times)
        else:
            self.repeat(step, whole := (step.times - 1) // step.at_once)
            self.kernel(cast(KernelCall, step.body[0]), step.times - whole * step.at_once)
        self.write(step.finish)

    def repeat(self, step: steps.Loop, times: int) -> None:
        if times != 0:
            counter = self.new_register()
            self.add(Action.POINT, [(self.zero_slot, times + 1)], counter)
            enter, top = self.add(Action.JUMP), len(self.words)
            self.body(step, len(self.work))
            self.land(enter)
            self.add(Action.REPEAT, [(~counter, -1)], counter, top)

    def body(self, step: steps.Loop, steps_before: int) -> None:
        if step.at_once:
            self.kernel(cast(KernelCall, step.body[0]), step.at_once)
        self.write(step.body[bool(step.at_once) :])
        self.poll(sum(self.work[steps_before:]))

    def poll(self, work: int) -> None:
        if self.may_stop:
            self.add(Action.POLL, b=least(work + steps.WORK_OF_A_STEP, 2**60))

    def callback(self, step: steps.Callback) -> None:
        self.work.append(200 * steps.WORK_OF_A_STEP)
        self.callbacks[self.add(Action.RUN, step.arguments, b=1)] = step
        self.add(Action.CHECK, [step.failed])


def bad_index(index: int, axis: int, length: int, origin: Origin | None) -> IndexError:
    error = index_error(index, axis, length)
    if origin:
        error.add_note(f"The index was used{f' by {origin.call}' * bool(origin.call)} at {origin}.")
    return error


def _array_at(address: int, type: Type) -> Array:
    memory = (ctypes.c_char * (type.nbytes)).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))


def _call_python(
    function: Callable[..., Sequence[Array]], types: Sequence[Type], inputs: int, addresses: Any, *_: int
) -> None:
    failed = ctypes.c_int64.from_address(addresses[0])
    try:
        arrays = [_array_at(addresses[1 + n], type) for n, type in enumerate(types)]
        for place, value in zip(arrays[inputs:], function(*arrays[:inputs]), strict=True):
            place[...] = value
        failed.value = 0
    except BaseException as error:
        _raised.error, failed.value = error, 1
