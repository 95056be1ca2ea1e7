"""Turns an instruction that neither branches nor waits into a closure over the registers."""

import re

import numpy as np

from . import accesses, conversions, floats  # noqa: F401 - the last two add their rules to the table
from .faults import Fault, UnsupportedPtxError
from .integers import PRODUCTS
from .parser import TYPES, elements
from .registers import CARRY
from .rules import rule_for

_WITH_CARRY = re.compile(r"(add|sub|mad)(c)?(?:\.(lo|hi))?(\.cc)?\.([su](?:32|64))")


def translate(instruction, operands):
    name = instruction.opcode.partition(".")[0]
    if name in _SPECIAL:
        return _SPECIAL[name](instruction, operands)
    if name == "mov" and any(text.startswith("{") for text in instruction.operands):
        return _repack(instruction, operands)
    if name in ("addc", "subc", "madc") or ".cc." in instruction.opcode:
        return _with_carry(instruction, operands)
    result, types, compute = rule_for(instruction.opcode)
    target, *sources = instruction.operands
    if len(sources) != len(types):
        raise UnsupportedPtxError(f"{len(types)} operands were expected")
    readers = list(map(operands.reader, sources, types))
    write = operands.writer(target, result)
    if len(readers) == 2:  # the commonest case, without the cost of a list
        first, second = readers
        return lambda registers: write(registers, compute(first(registers), second(registers)))
    return lambda registers: write(registers, compute(*[read(registers) for read in readers]))


def _repack(instruction, operands):
    """`mov` between one register and several narrower ones, the lowest bits first."""
    size = TYPES[instruction.opcode.removeprefix("mov.")].itemsize
    targets, sources = map(elements, instruction.operands)
    source_type, target_type = (np.dtype(f"u{size // len(names)}") for names in (sources, targets))
    readers = [operands.reader(text, source_type) for text in sources]
    writers = [operands.writer(text, target_type) for text in targets]

    def run(registers):
        joined = np.stack(np.broadcast_arrays(*[read(registers) for read in readers]), axis=1)
        for write, part in zip(writers, joined.view(target_type).T.copy(), strict=True):
            write(registers, part)

    return run


def _with_carry(instruction, operands):
    if not (match := _WITH_CARRY.fullmatch(instruction.opcode)):
        raise UnsupportedPtxError("unknown instruction")
    name, takes_carry, part, gives_carry, type = match.groups()
    bits = TYPES[f"u{type[1:]}"]
    readers = [operands.reader(text, TYPES[type]) for text in instruction.operands[1:]]
    write = operands.writer(instruction.operands[0], bits)

    def run(registers):
        *left, right = [read(registers) for read in readers]
        a, b = (PRODUCTS[part](*left) if name == "mad" else left[0]).view(bits), right.view(bits)
        carry = registers[CARRY].astype(bits) if takes_carry else 0
        partial = a - b if name == "sub" else a + b
        total = partial - carry if name == "sub" else partial + carry
        write(registers, total)
        if gives_carry:
            wrapped = (partial > a) | (total > partial) if name == "sub" else (partial < a) | (total < partial)
            registers[CARRY] = wrapped.astype(np.uint64)

    return run


def _trap(instruction, operands):
    def run(registers):
        raise Fault("the kernel trapped")

    return run


def _fence(instruction, operands):
    """Every access here is at once visible to all."""
    return lambda registers: None


_SPECIAL = {
    **{"ld": accesses.load, "ldu": accesses.load, "st": accesses.store, "cvta": accesses.convert_address},
    **{"atom": accesses.atomic, "red": accesses.atomic, "trap": _trap, "membar": _fence, "fence": _fence},
}
