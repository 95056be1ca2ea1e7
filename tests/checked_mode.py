"""Memory in which mistakes show: each buffer starts out as NaNs, and ends at a page that cannot be touched.

Without it, a kernel that reads too soon may well find the right answer, left in the pool by the reference run.
"""

import contextlib
import ctypes
import math
import mmap
import os
from dataclasses import replace
from unittest import mock

import numpy as np

from nabla_lite.compiler import costs, pipeline
from nabla_lite.compiler.loops.program import Check, every_step
from nabla_lite.runtime import buffers, executable, program_cache

POISON = 0xFF  # NaN in every float dtype
_libc = ctypes.CDLL(None) if os.name == "posix" else None


def forbid(address):
    if _libc and _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE), 0):
        raise MemoryError("cannot protect a page")


def guarded(size):
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
    end = mmap.PAGESIZE + usable
    pages[mmap.PAGESIZE : end] = POISON
    forbid(pages.ctypes.data)
    forbid(pages.ctypes.data + end)
    return buffers.Buffer(pages[end - size : end], pages.ctypes.data + end - size)


def with_temporaries_as_outputs(*arguments):
    program = pipeline.build_program(*arguments)
    offenders = {step.offender for step in every_step(program.steps) if isinstance(step, Check)}
    arena = {buffer: offset for buffer, offset in program.arena.items() if buffer in offenders}
    return replace(program, arena=arena, outputs=(*program.outputs, *(x for x in program.arena if x not in arena)))


class CompiledApart(executable.Compiled):
    def __init__(self, graph, *arguments):
        with mock.patch.object(program_cache, "build_program", with_temporaries_as_outputs):
            super().__init__(graph, *arguments)
        del self.output_slots[len(graph.outputs) :]


@contextlib.contextmanager
def checked_memory(apart=False):
    """By default temporaries share an arena as planned, and sizes are rounded up to a cache line.

    With `apart`, each temporary has its own guard pages, and one byte too far fails. That leaves buffers unaligned, so
    streaming stores are off.
    """
    with contextlib.ExitStack() as stack:
        exact = {"ALIGNMENT": 1 if apart else buffers.ALIGNMENT, "_KEPT_BITS": 64}
        stack.enter_context(mock.patch.multiple(buffers, _fresh=guarded, _pool={}, _MOST_BLOCKS_OF_ONE_SIZE=0, **exact))
        if apart:
            stack.enter_context(mock.patch.object(executable, "Compiled", CompiledApart))
            stack.enter_context(mock.patch.object(costs.CPU, "last_cache", math.inf))
        yield
