"""Instructions that threads execute together: barriers, shuffles and votes.

Each gives two functions: which of the lanes at the instruction have all their partners there, and what it then does.
This is stricter than a GPU, which does not wait for a thread that has exited.
"""

import re

import numpy as np

from .faults import Fault, UnsupportedPtxError
from .integers import LOGIC, PRED, U32
from .parser import TYPES
from .races import BLOCK_SHIFT, WARP_SHIFT, describe
from .registers import BLOCK, BLOCK_MET, THREAD, WARP_MET


def _own_bits(registers):
    return np.uint32(1) << (registers[THREAD] & 31).astype(U32)


def _ballot(registers, votes=True):
    """For each lane, the set of its warp's lanes that are here and vote yes."""
    warps = registers[THREAD] >> WARP_SHIFT
    starts = np.flatnonzero(np.diff(warps, prepend=-1))
    return np.bitwise_or.reduceat(_own_bits(registers) * votes, starts).repeat(np.diff(starts, append=len(warps)))


def _warp_is_here(read_mask):
    def ready(registers):
        mask, threads = read_mask(registers), registers[THREAD]
        if not (named := mask & _own_bits(registers)).all():
            raise Fault(f"{describe(threads[named.argmin()])} is not in its own member mask")
        if registers.count == registers.launch.lanes:
            return np.ones(registers.count, bool)
        existing = np.minimum(registers.launch.block_size - (threads % 2**BLOCK_SHIFT & ~31), 32).astype(U32)
        return mask & ((np.uint32(1) << existing) - 1) & ~_ballot(registers) == 0

    return ready


def _block_is_here(registers):
    return np.bincount(registers[BLOCK])[registers[BLOCK]] == registers.launch.block_size


def _meet(registers, level):
    registers.launch.time += 1
    registers[level] = np.array([registers.launch.time], np.int32)


def barrier(instruction, operands):
    if instruction.opcode == "bar.warp.sync":
        return _warp_is_here(operands.reader(instruction.operands[0], U32)), lambda each: _meet(each, WARP_MET)
    match = re.fullmatch(
        r"bar(?:rier)?(?:\.cta)?\.(?:sync|red\.(popc|and|or))(?:\.aligned)?(?:\.u32|\.pred)?", instruction.opcode
    )
    if not match or len(instruction.operands) != (3 if match[1] else 1):
        raise UnsupportedPtxError("unknown instruction")
    if not match[1]:
        return _block_is_here, lambda registers: _meet(registers, BLOCK_MET)
    read = operands.reader(instruction.operands[2], PRED)
    write = operands.writer(instruction.operands[0], U32 if match[1] == "popc" else PRED)

    def reduce(registers):
        size = registers.launch.block_size
        votes = registers.spread(read(registers)).reshape(-1, size).sum(axis=1, dtype=U32).repeat(size)
        write(registers, {"popc": votes, "and": votes == size, "or": votes > 0}[match[1]])
        _meet(registers, BLOCK_MET)

    return _block_is_here, reduce


def shuffle(instruction, operands):
    if not (match := re.fullmatch(r"shfl\.sync\.(up|down|bfly|idx)\.b32", instruction.opcode)):
        raise UnsupportedPtxError("unknown instruction")
    mode, (targets, *sources) = match[1], instruction.operands
    read_value, read_step, read_limits, read_mask = (operands.reader(text, U32) for text in sources)
    target, _, flag = targets.partition("|")
    write, write_flag = operands.writer(target.strip(), U32), operands.writer(flag.strip() or "_", PRED)

    def run(registers):
        threads, step, limits = (
            registers[THREAD],
            read_step(registers).view("i4") & 31,
            read_limits(registers).view("i4"),
        )
        own, segment = threads & 31, limits >> 8 & 31
        bound = own & segment | limits & 31 & ~segment
        if mode == "idx":
            source = own & segment | step & ~segment
        else:
            source = {"up": np.subtract, "down": np.add, "bfly": np.bitwise_xor}[mode](own, step)
        in_range = source >= bound if mode == "up" else source <= bound
        source = np.where(in_range, source, own)
        wanted = threads - own + source
        lanes = np.arange(registers.count) - own + source  # right if the whole warp is here
        if (threads.take(lanes, mode="clip") != wanted).any():
            lanes = np.searchsorted(threads, wanted)
        valid = (threads.take(lanes, mode="clip") == wanted) & (read_mask(registers) >> source.view(U32) & 1 == 1)
        if not valid.all():
            raise Fault(f"{describe(threads[valid.argmin()])} shuffles from a lane that takes no part")
        write(registers, registers.spread(read_value(registers)).take(lanes, mode="clip"))
        write_flag(registers, in_range)

    return _warp_is_here(read_mask), run


def vote(instruction, operands):
    if not (match := re.fullmatch(r"vote\.sync\.(?:(all|any|uni)\.pred|ballot\.b32)", instruction.opcode)):
        raise UnsupportedPtxError("unknown instruction")
    target, source, members = instruction.operands
    read, read_mask = operands.reader(source, PRED), operands.reader(members, U32)
    write = operands.writer(target, PRED if match[1] else U32)

    def run(registers):
        yes, no = (_ballot(registers, votes) & read_mask(registers) for votes in (read(registers), ~read(registers)))
        write(registers, {None: yes, "all": no == 0, "any": yes != 0, "uni": (yes == 0) | (no == 0)}[match[1]])

    return _warp_is_here(read_mask), run


def reduce_warp(instruction, operands):
    if not (match := re.fullmatch(r"redux\.sync\.(add|min|max|and|or|xor)\.([bsu]32)", instruction.opcode)):
        raise UnsupportedPtxError("unknown instruction")
    combine, dtype = {"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC}[match[1]], TYPES[match[2]]
    target, source, members = instruction.operands
    read, read_mask = operands.reader(source, dtype), operands.reader(members, U32)
    write = operands.writer(target, dtype)

    def run(registers):
        keys = (registers[THREAD] >> WARP_SHIFT).astype(np.int64) << 32 | read_mask(registers)
        teams = np.unique(keys, return_inverse=True)[1]
        order = np.argsort(teams)
        starts = np.flatnonzero(np.diff(teams[order], prepend=-1))
        write(registers, combine.reduceat(registers.spread(read(registers))[order], starts, dtype=dtype)[teams])

    return _warp_is_here(read_mask), run
