"""Queues a program's steps on a GPU. Loops and cursors are followed here, on the host."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from ...compiler.backends.cuda import checks
from ...compiler.backends.cuda.kernel import ENTRY, FIRST_SIZE, SLOT_BITS
from ...compiler.ir import BOOL, INT64, Array, Type
from ...compiler.ir.sizes import value_at
from ...compiler.loops import program as steps
from ...compiler.loops.ir import Buffer
from .. import profiling
from ..program_cache import Artifact, KernelCall
from . import code, cublas, driver
from .failures import failures

Step = steps.Step | KernelCall

_FAILED = 0  # the word of the table that says whether a check has failed in this run
_MOST_QUEUED = 1000  # launches of a loop that is one kernel


class _Launch(NamedTuple):
    function: driver.Function
    blocks: int
    threads: int
    more: tuple[int, ...]  # the parameters after the places


class Launches:
    """The table has a word for failures, then the sizes, and then the address of each slot and of the arena."""

    def __init__(
        self,
        name: str,
        artifact: Artifact,
        modules: Mapping[str, code.Module],
        sizes: Sequence[int],
        device: driver.Device,
        table: int,
    ) -> None:
        self._program, self._device, self._table, self._sizes = artifact.program, device, table, sizes
        self._slots = {buffer: FIRST_SIZE + len(sizes) + slot for buffer, slot in artifact.program.slots.items()}
        self._arena_slot = FIRST_SIZE + len(sizes) + len(self._slots)
        self.arena_bytes = scratch = self._value(artifact.program.arena_bytes)
        self._modules = list(modules.values())
        self._launches: dict[Step, _Launch] = {}
        self._arguments: dict[Step, driver.Arguments] = {}  # of the launches that use no cursor
        self._timed = {
            x: profiling.Launch(name, n, summary) for n, (x, summary) in enumerate(artifact.summaries.items())
        }
        everything: list[Step] = list(steps.every_step(artifact.program.steps))
        for step in everything:
            if isinstance(step, KernelCall):
                more = (scratch << SLOT_BITS | self._arena_slot,) * bool(step.scratch_bytes)
                function = modules[step.key].function(ENTRY)
                self._launches[step] = _Launch(function, self._value(step.tiles), step.threads, more)
                self.arena_bytes = max(self.arena_bytes, scratch + self._value(step.scratch_bytes))
            elif isinstance(step, steps.Check | steps.Verdict):
                self._launches[step] = self._check(step)
            elif isinstance(step, steps.Gemm):
                cublas.blas(device)
        self.has_checks = any(isinstance(step, steps.Check) for step in everything)
        self.needs_host = any(
            isinstance(step, steps.Branch | steps.Callback)
            or (isinstance(step, steps.Loop) and self._is_waited_for(step))
            for step in everything
        )
        self.fixed_slots: set[int] = set()  # whose addresses go to cuBLAS, and so into a graph. Known after one run.
        self.count = 0  # of the launches in the last run
        self._cursors: dict[Buffer, int] = {}
        self._addresses: Sequence[int] = ()
        self._tf32 = self._is_timed = False

    def _value(self, length: int) -> int:
        return value_at(length, self._sizes)

    def _is_waited_for(self, loop: steps.Loop) -> bool:
        """The host must read a flag. And if it queued all of a very long loop, Ctrl-C could not stop that."""
        return bool(loop.flag or (loop.at_once and self._value(loop.times) > _MOST_QUEUED * loop.at_once))

    def _check(self, step: steps.Check | steps.Verdict) -> _Launch:
        self._modules.append(code.load(self._device, "checks", checks.checks_ir))
        if isinstance(step, steps.Verdict):
            return _Launch(self._modules[-1].function(checks.VERDICT), 1, 1, ())
        noted = failures(self._device.ordinal)
        number = noted.number_of(step.axis, self._value(step.length), step.origin)
        return _Launch(self._modules[-1].function(checks.CHECK), 1, 1, (noted.record, number))

    def queue(self, addresses: Sequence[int], tf32: bool, is_timed: bool = False) -> None:
        """`addresses` is what the table holds."""
        self._addresses, self._tf32, self._is_timed, self.count = addresses, tf32, is_timed, 0
        self._run(self._program.steps)

    def _place(self, buffer: Buffer) -> int:
        home = self._program.home(buffer)
        if home.is_cursor:
            start = self._cursors[home]
        else:
            start = self._slots.get(home) or self._value(self._program.arena[home]) << SLOT_BITS | self._arena_slot
        return start + (self._value(buffer.start) * buffer.dtype.itemsize << SLOT_BITS)

    def _address(self, buffer: Buffer) -> int:
        offset, slot = divmod(self._place(buffer), 2**SLOT_BITS)
        self.fixed_slots.add(slot)
        return int(self._addresses[slot] + offset)

    def _read(self, address: int, type: Type) -> Array:
        self._device.download(array := np.empty(type.shape, type.dtype), address)
        return array

    def _holds(self, flag: Buffer) -> bool:
        return bool(self._read(self._address(flag), Type((), BOOL)))

    def _has_failed(self) -> bool:
        return self.has_checks and bool(self._read(self._table + 8 * _FAILED, Type((), INT64)))

    def _run(self, sequence: Sequence[Step]) -> None:
        for step in sequence:
            match step:
                case KernelCall() | steps.Gemm() if self._is_timed:
                    self._time(step)
                case KernelCall() | steps.Check() | steps.Verdict():
                    self._launch(step)
                case steps.Gemm():
                    self._multiply(step)
                case steps.Point():
                    self._cursors.update(zip(step.cursors, list(map(self._place, step.arguments)), strict=True))
                case steps.Loop():
                    self._loop(step)
                case steps.Branch():
                    self._run(step.if_true if self._holds(step.flag) else step.if_false)
                case steps.Callback():
                    self._call_python(step)

    def _time(self, step: KernelCall | steps.Gemm, *times: int) -> None:
        launch = self._timed[step]._replace(summary=self._timed[step].summary.at(self._sizes))
        start = profiling.now()
        seconds = self._device.time(
            lambda: self._launch(step, *times) if isinstance(step, KernelCall) else self._multiply(step)
        )
        profiling.note([(launch, 1, seconds)], [(launch, start, seconds)])

    def _launch(self, step: KernelCall | steps.Check | steps.Verdict, *times: int) -> None:
        function, blocks, threads, more = self._launches[step]
        arguments = None if times else self._arguments.get(step)
        if arguments is None:
            arguments = driver.Arguments([self._table, *map(self._place, step.arguments), *more, *times])
            if not any(self._program.home(buffer).is_cursor for buffer in step.arguments):
                self._arguments[step] = arguments
        if blocks:
            self._device.launch(function, blocks, threads, arguments)
        self.count += isinstance(step, KernelCall)

    def _multiply(self, step: steps.Gemm) -> None:
        rows, columns, inner, count = map(self._value, step.lengths)
        left, right = (
            cublas.Matrix(self._address(x.buffer), self._value(x.leading), self._value(x.batch_stride), x.transposed)
            for x in (step.left, step.right)
        )
        result = cublas.Matrix(self._address(step.result), columns, rows * columns)
        lengths = rows, columns, inner, count
        cublas.blas(self._device).matmul(step.left.buffer.dtype, result, left, right, *lengths, tf32=self._tf32)
        self.count += 1

    def _loop(self, step: steps.Loop) -> None:
        self._run([step.start])
        times, at_once = self._value(step.times), step.at_once or 1
        for done in range(0, times, at_once):
            self._take_steps(step, min(at_once, times - done))
            if self._is_waited_for(step):
                self._device.synchronize()
        while step.flag:
            self._run(step.test)
            if not self._holds(step.flag) or self._has_failed():  # with a stand-in index, it might never end
                break
            self._take_steps(step, at_once)
        self._run(step.finish)

    def _take_steps(self, loop: steps.Loop, times: int) -> None:
        if loop.at_once:
            (self._time if self._is_timed else self._launch)(cast(KernelCall, loop.body[0]), times)
        self._run(loop.body[bool(loop.at_once) :])

    def _call_python(self, step: steps.Callback) -> None:
        function, types = step.at(self._sizes)
        results = function(*(self._read(self._address(x), type) for x, type in zip(step.inputs, types, strict=False)))
        driver.forget_context()
        for buffer, type, value in zip(step.outputs, types[len(step.inputs) :], results, strict=True):
            self._device.upload(self._address(buffer), np.broadcast_to(np.asarray(value, type.dtype), type.shape))
