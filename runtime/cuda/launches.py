"""Queues a program's steps on a GPU. Loops and cursors are followed here, on the host."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...compiler.backends.cuda import checks
from ...compiler.backends.cuda.backend import Cuda
from ...compiler.backends.cuda.kernel import ENTRY, SLOT_BITS
from ...compiler.ir import BOOL, INT64, Array, Type
from ...compiler.loops import program as steps
from ...compiler.loops.ir import Buffer, Kernel, aligned
from ...compiler.loops.summary import summarize
from ...compiler.primitives import result_types
from .. import profiling
from ..progress import Progress
from . import code, cublas, driver
from .failures import failures

_FAILED = 0  # the word of the table that says whether a check has failed in this run


class _Launch(NamedTuple):
    function: driver.Function
    blocks: int
    threads: int
    more: tuple[int, ...]  # the parameters after the places


class Launches:
    """`slots` has the word of the table for each input and output. The arena has the word after the last."""

    def __init__(
        self, program: steps.Program, slots: Mapping[Buffer, int], device: driver.Device, table: int, progress: Progress
    ) -> None:
        self._program, self._slots, self._device, self._table = program, slots, device, table
        self._arena_slot, scratch = len(slots) + 1, aligned(program.arena_bytes)
        self.arena_bytes = scratch
        self._modules: list[code.Module] = []
        self._launches: dict[steps.Step, _Launch] = {}
        self._arguments: dict[steps.Step, driver.Arguments] = {}  # of the launches that use no cursor
        self._timed = {x: profiling.Launch(progress.program, n, summarize(x)) for x, n in program.numbers.items()}
        progress.count_kernels(len(program.kernels))
        everything = list(steps.every_step(program.steps))
        for step in everything:
            if isinstance(step, Kernel):
                kernel = Cuda().generate(step)
                self._modules.append(code.load(device, kernel.key, kernel.llvm_ir))
                more = (scratch << SLOT_BITS | self._arena_slot,) * bool(kernel.scratch_bytes)
                self._launches[step] = _Launch(self._modules[-1].function(ENTRY), step.tiles, kernel.threads, more)
                self.arena_bytes = max(self.arena_bytes, scratch + kernel.scratch_bytes)
                progress.advance()
            elif isinstance(step, steps.Check | steps.Verdict):
                self._launches[step] = self._check(step)
            elif isinstance(step, steps.Gemm):
                cublas.blas(device)
        self.has_checks = any(isinstance(step, steps.Check) for step in everything)
        self.needs_host = any(
            isinstance(step, steps.Branch | steps.Callback) or (isinstance(step, steps.Loop) and step.flag)
            for step in everything
        )
        self.fixed_slots: set[int] = set()  # whose addresses go to cuBLAS, and so into a graph. Known after one run.
        self.count = 0  # of the launches in the last run
        self._cursors: dict[Buffer, int] = {}
        self._addresses: Sequence[int] = ()
        self._tf32 = self._is_timed = False

    def _check(self, step: steps.Check | steps.Verdict) -> _Launch:
        self._modules.append(code.load(self._device, "checks", checks.checks_ir))
        if isinstance(step, steps.Verdict):
            return _Launch(self._modules[-1].function(checks.VERDICT), 1, 1, ())
        noted = failures(self._device.ordinal)
        return _Launch(self._modules[-1].function(checks.CHECK), 1, 1, (noted.record, noted.number_of(step.node)))

    def queue(self, addresses: Sequence[int], tf32: bool, is_timed: bool = False) -> None:
        """`addresses` is what the table holds."""
        self._addresses, self._tf32, self._is_timed, self.count = addresses, tf32, is_timed, 0
        self._run(self._program.steps)

    def _place(self, buffer: Buffer) -> int:
        home = self._program.home(buffer)
        if home.is_cursor:
            start = self._cursors[home]
        else:
            start = self._slots.get(home) or self._program.arena[home] << SLOT_BITS | self._arena_slot
        return start + (buffer.start * buffer.dtype.itemsize << SLOT_BITS)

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

    def _run(self, sequence: Sequence[steps.Step]) -> None:
        for step in sequence:
            match step:
                case Kernel() | steps.Gemm() if self._is_timed:
                    self._time(step)
                case Kernel() | steps.Check() | steps.Verdict():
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

    def _time(self, step: Kernel | steps.Gemm) -> None:
        start, launch = profiling.now(), self._timed[step]
        seconds = self._device.time(lambda: self._launch(step) if isinstance(step, Kernel) else self._multiply(step))
        profiling.note([(launch, 1, seconds)], [(launch, start, seconds)])

    def _launch(self, step: Kernel | steps.Check | steps.Verdict) -> None:
        function, blocks, threads, more = self._launches[step]
        arguments = self._arguments.get(step)
        if arguments is None:
            arguments = driver.Arguments([self._table, *map(self._place, step.arguments), *more])
            if not any(buffer.whole.is_cursor for buffer in step.arguments):
                self._arguments[step] = arguments
        self._device.launch(function, blocks, threads, arguments)
        self.count += isinstance(step, Kernel)

    def _multiply(self, step: steps.Gemm) -> None:
        *batch, rows, columns = step.node.shape
        left, right = (cublas.Matrix(self._address(x.buffer), *x[1:]) for x in (step.left, step.right))
        result = cublas.Matrix(self._address(step.result), columns, rows * columns)
        lengths = rows, columns, step.node.inputs[0].shape[-1], math.prod(batch)
        cublas.blas(self._device).matmul(step.node.dtype, result, left, right, *lengths, tf32=self._tf32)
        self.count += 1

    def _loop(self, step: steps.Loop) -> None:
        self._run([step.start])
        for _ in range(step.times):
            self._run(step.body)
        while step.flag:
            self._run(step.test)
            if not self._holds(step.flag) or self._has_failed():  # with a stand-in index, it might never end
                break
            self._run(step.body)
        self._run(step.finish)

    def _call_python(self, step: steps.Callback) -> None:
        operands = zip(step.inputs, step.node.inputs, strict=True)
        results = step.function(*(self._read(self._address(x), node.type) for x, node in operands))
        for buffer, type, value in zip(step.outputs, result_types(step.node), results, strict=True):
            self._device.upload(self._address(buffer), np.broadcast_to(np.asarray(value, type.dtype), type.shape))
