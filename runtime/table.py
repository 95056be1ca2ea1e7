"""Writes a program as the flat table of words that the launcher runs."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compiler.backends.cpu.backend import Cpu
from ..compiler.backends.cpu.kernel import ENTRY
from ..compiler.ir import Array, Node, Origin, Type
from ..compiler.loops import program as steps
from ..compiler.loops.ir import Buffer, Kernel
from ..compiler.loops.summary import summarize
from ..compiler.primitives import index_error, result_types
from .code_cache import Code, fetch
from .launcher import Action, Step
from .profiling import Launch
from .progress import Progress

Place = tuple[int, int]  # a slot and a byte offset

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_raised = threading.local()  # an exception cannot pass through native code, so it waits here


class Table:
    def __init__(self, program: steps.Program, target: Cpu, progress: Progress) -> None:
        progress.count_kernels(len(program.kernels))
        writer = _Writer(program, target, progress)
        for step in program.steps:
            writer.may_stop &= program.overwrites.keys().isdisjoint(map(program.home, step.arguments))
            writer.write([step])
        self.words = np.array(writer.words, np.int64)
        self.header = self.words.ctypes.data, len(self.words), writer.most_arguments, writer.registers
        self.scratch_bytes, self.failures, self._code = writer.scratch_bytes, writer.failures, writer.code
        self.launches = writer.launches


class _Writer:
    def __init__(self, program: steps.Program, target: Cpu, progress: Progress) -> None:
        self.progress, self.numbers = progress, program.numbers
        self.launches: dict[int, Launch] = {}  # by position
        self.arena, self.home, self.slots, self.target = program.arena, program.home, dict(program.slots), target
        self.arena_slot, self.zero_slot = len(self.slots), len(self.slots) + 1
        self.words: list[int] = []
        self.code: list[object] = []  # must live as long as the words that point at it
        self.failures: dict[int, Callable[[Array], BaseException]] = {}  # by position; each takes the arena
        self.most_arguments = self.registers = self.scratch_bytes = self.work = 0
        self.may_stop = True  # no input has been overwritten yet

    def place(self, buffer: Buffer) -> Place:
        home = self.home(buffer)
        return self.slots.get(home, self.arena_slot), self.arena.get(home, 0) + buffer.start * buffer.dtype.itemsize

    def add(self, action: Action, arguments: Sequence[Buffer | Place] = (), a: int = 0, b: int = 0) -> int:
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

    def write(self, sequence: Sequence[steps.Step]) -> None:
        for step in sequence:
            match step:
                case Kernel():
                    self.kernel(step)
                case steps.Check():
                    error = functools.partial(_failed_check, self.arena[step.offender], step.node)
                    self.failures[self.add(Action.CHECK, step.arguments)] = error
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

    def kernel(self, step: Kernel) -> None:
        kernel = self.target.generate(step)
        code = fetch(kernel.key, self.target, kernel.llvm_ir, functools.partial(Code, [ENTRY]))
        self.code.append(code)
        self.work += step.work + steps.WORK_OF_A_STEP
        self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)
        self.launches[len(self.words)] = Launch(self.progress.program, self.numbers[step], summarize(step))
        self.progress.advance()
        self.add(Action.SHARE if kernel.is_parallel else Action.RUN, step.arguments, code.addresses[ENTRY], step.tiles)

    def loop(self, step: steps.Loop) -> None:
        self.slots.update((cursor, ~self.new_register()) for cursor in step.start.cursors)
        self.write([step.start])
        before = self.work
        if step.flag is None:
            counter = self.new_register()
            self.add(Action.POINT, [(self.zero_slot, step.times)], counter)
            top = len(self.words)
            self.write(step.body)
            self.poll(self.work - before)
            self.add(Action.REPEAT, [(~counter, -1)], counter, top)
        else:
            top = len(self.words)
            self.write(step.test)
            leave = self.add(Action.JUMP_UNLESS, [step.flag])
            self.write(step.body)
            self.poll(self.work - before)
            self.add(Action.JUMP, b=top)
            self.land(leave)
        self.write(step.finish)

    def poll(self, work: int) -> None:
        if self.may_stop:
            self.add(Action.POLL, b=min(work + steps.WORK_OF_A_STEP, 2**60))

    def callback(self, step: steps.Callback) -> None:
        inputs = [operand.type for operand in step.node.inputs]
        function = _KERNEL(functools.partial(_call_python, step.function, inputs, result_types(step.node)))
        self.code.append(function)
        self.work += 200 * steps.WORK_OF_A_STEP
        self.add(Action.RUN, step.arguments, ctypes.cast(function, ctypes.c_void_p).value or 0, 1)
        self.failures[self.add(Action.CHECK, [step.failed])] = lambda arena: vars(_raised).pop("error")


def _failed_check(offset: int, check: Node, arena: Array) -> IndexError:
    return bad_index(int(arena[offset : offset + 8].view(np.int64)[0]), **check.params, origin=check.origin)


def bad_index(index: int, axis: int, length: int, origin: Origin | None) -> IndexError:
    error = index_error(index, axis, length)
    if origin:
        error.add_note(f"The index was used{f' by {origin.call}' * bool(origin.call)} at {origin}.")
    return error


def _array_at(address: int, type: Type) -> Array:
    memory = (ctypes.c_char * (type.nbytes)).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))


def _call_python(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Type], outputs: Sequence[Type], addresses: Any, *_: int
) -> None:
    failed = ctypes.c_int64.from_address(addresses[0])
    try:
        arrays = [_array_at(addresses[1 + n], type) for n, type in enumerate([*inputs, *outputs])]
        for place, value in zip(arrays[len(inputs) :], function(*arrays[: len(inputs)]), strict=True):
            place[...] = value
        failed.value = 0
    except BaseException as error:
        _raised.error, failed.value = error, 1
