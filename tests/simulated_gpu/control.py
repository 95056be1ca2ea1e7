"""Runs a function for many threads at once, whichever ways they branch.

Threads at the same basic block form a group. The group at the earliest block runs first, so those that went different
ways tend to meet again. Only speed depends on that: at a barrier or a shuffle, threads wait for their partners.
"""

from dataclasses import dataclass, field

import numpy as np

from . import collectives, instructions
from .faults import Fault, UnsupportedPtxError
from .integers import PRED
from .parser import Instruction, elements
from .races import describe
from .registers import BLOCK_MET, THREAD, WARP_MET, Operands, Registers, Subset

_COLLECTIVES = {"bar": collectives.barrier, "barrier": collectives.barrier}
_COLLECTIVES |= {"shfl": collectives.shuffle, "vote": collectives.vote, "redux": collectives.reduce_warp}
_END = "the end"


@dataclass
class Block:
    steps: list = field(default_factory=list)  # each an instruction and its closure
    ready: object = None  # if the first step is collective: which lanes may take it
    target: object = None  # where its branch goes
    condition: object = None  # which lanes take the branch, if not all


class Routine:
    """A function's body as basic blocks of closures."""

    def __init__(self, function, addresses, routines):
        self.function, self.callees, self._routines = function, set(), routines
        self._operands = Operands(function, addresses)
        self._blocks, labels = [Block()], {}
        for statement in _without_guards(function.body):
            if isinstance(statement, str):
                labels[statement] = self._begin_block()
                continue
            try:
                self._add(statement)
            except (UnsupportedPtxError, ValueError, KeyError) as error:
                raise UnsupportedPtxError(f"{error}: '{statement}' in {function.name}") from None
        labels[_END] = len(self._blocks)
        for block in self._blocks:
            if block.target is not None:
                if block.target not in labels:
                    raise UnsupportedPtxError(f"no label {block.target} in {function.name}")
                block.target = labels[block.target]

    def _begin_block(self):
        if self._blocks[-1] != Block():
            self._blocks.append(Block())
        self._operands.set_in_block.clear()
        return len(self._blocks) - 1

    def _add(self, instruction):
        name = instruction.opcode.partition(".")[0]
        if name in ("bra", "ret") or (name == "exit" and self.function.is_kernel):
            self._blocks[-1].target = instruction.operands[0] if name == "bra" else _END
            self._blocks[-1].condition = instruction.guard and self._operands.reader(instruction.guard, PRED)
            self._begin_block()
            return
        if name in _COLLECTIVES or name == "call":
            self._begin_block()
            self._blocks[-1].ready, run = _COLLECTIVES.get(name, self._call)(instruction, self._operands)
        else:
            run = instructions.translate(instruction, self._operands)
        self._blocks[-1].steps.append((instruction, run))

    def _call(self, instruction, operands):
        """Threads gather before a call as well, since the callee may hold a barrier."""
        texts = instruction.operands
        results, name, *arguments = texts if texts[0].startswith("(") else ["()", *texts]
        results, arguments = elements(results), elements("".join(arguments))
        self.callees.add(name)

        def run(registers):
            callee = self._routines[name]
            inner = Registers(registers.launch, registers.count, callee.function.registers, registers.__getitem__)
            for parameter, argument in zip(callee.function.parameters, arguments, strict=True):
                inner[parameter.name] = registers[argument]
            callee.run(inner)
            for result, returned in zip(results, callee.function.results, strict=True):
                registers[result] = inner[returned.name]
            registers[BLOCK_MET], registers[WARP_MET] = inner[BLOCK_MET], inner[WARP_MET]

        return lambda registers: np.ones(registers.count, bool), run

    def run(self, registers):
        groups = {0: np.arange(registers.count)}
        while groups:
            position, lanes = self._take_next(groups, registers)
            active = _only(registers, lanes)
            # Stay with this group, and keep its registers compact, until it splits or may meet another.
            limit = min((other for other in groups if not self._blocks[other].ready), default=len(self._blocks))
            while True:
                ways = self._execute(position, active)
                position = ways[0][0]
                if len(ways) > 1 or position >= limit or self._blocks[position].ready:
                    break
            if active is not registers:
                active.write_back(self._operands.long_lived)
            for position, taken in ways:
                if position < len(self._blocks):
                    arriving = lanes[taken]
                    if position in groups:
                        arriving = np.sort(np.concatenate([groups[position], arriving]), kind="stable")
                    groups[position] = arriving

    def _take_next(self, groups, registers):
        for position in sorted(groups, key=lambda position: (bool(self._blocks[position].ready), position)):
            lanes, ready = groups[position], self._blocks[position].ready
            if not ready or (here := ready(_only(registers, lanes))).all():
                return position, groups.pop(position)
            if here.any():
                groups[position] = lanes[~here]
                return position, lanes[here]
        raise Fault(
            f"divergence: {describe(registers[THREAD][lanes[0]])} waits for threads that never come, "
            f"at '{self._blocks[position].steps[0][0]}' in {self.function.name}"
        )

    def _execute(self, position, registers):
        """Runs a block. Gives the blocks that come next, each with its lanes."""
        block = self._blocks[position]
        registers.launch.count_block()
        for instruction, run in block.steps:
            try:
                run(registers)
            except Fault as fault:
                raise Fault(f"{fault}, at '{instruction}' in {self.function.name}") from None
        if not block.condition:
            return [(position + 1 if block.target is None else block.target, slice(None))]
        taken = block.condition(registers)
        if (count := np.count_nonzero(taken)) in (0, len(taken)):
            return [(block.target if count else position + 1, slice(None))]
        return [(block.target, taken), (position + 1, ~taken)]


def _only(registers, lanes):
    return registers if len(lanes) == registers.count else Subset(registers, lanes)


def _without_guards(body):
    """A guarded instruction becomes a branch around it, so that there is one way for lanes to sit out."""
    for number, statement in enumerate(body):
        if isinstance(statement, str) or not statement.guard or statement.opcode.startswith("bra"):
            yield statement
        else:
            opposite = statement.guard[1:] if statement.guard.startswith("!") else f"!{statement.guard}"
            yield Instruction(opposite, "bra", [f"after {number}"])
            yield Instruction(None, statement.opcode, statement.operands)
            yield f"after {number}"
