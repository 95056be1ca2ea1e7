"""Loads a PTX module, and launches its kernels."""

import math
import re

import numpy as np

from . import parser
from .control import Routine
from .faults import Fault, UnsupportedPtxError
from .memory import GLOBAL_BITS, WINDOW_BITS, WINDOWS, Region
from .races import History, thread_numbers
from .registers import BLOCK, BLOCK_MET, LANE, THREAD, WARP_MET, Registers

MOST_PARAMETER_BYTES, MOST_SHARED_BYTES = 4 << 10, 48 << 10
LANES_AT_ONCE = 1 << 15  # more would fall out of the CPU's cache
MOST_BLOCKS_RUN = 2_000_000  # basic blocks, before a launch is taken for an endless loop


class Module:
    def __init__(self, ptx, memory):
        functions, variables = parser.parse(ptx)
        self.memory, self.loaded = memory, True
        is_old = float(re.search(r"\.version (\S+)", ptx)[1]) < 8.1
        self._most_parameter_bytes = MOST_PARAMETER_BYTES if is_old else 32764
        self._allocations, self._windowed, self._routines = [], {}, {}
        try:
            outer = self._place(variables)
            for name, function in functions.items():
                self._routines[name] = Routine(function, outer | self._place(function.variables), self._routines)
            self.kernels = {name: self._kernel(name, variables) for name in functions if functions[name].is_kernel}
        except UnsupportedPtxError:
            self.unload()
            raise

    def unload(self):
        self.loaded = False
        for region in self._allocations:
            self.memory.free(region.address)

    def _place(self, variables):
        """Gives each variable an address in its own space."""
        addresses = {}
        for name, variable in variables.items():
            if variable.space == "global":
                self._allocations.append(region := self.memory.allocate(variable.size, name))
                region.fill(variable.initial)
                region.alignment, addresses[name] = variable.alignment, region.address
            elif variable.space in WINDOWS:
                addresses[name] = (len(self._windowed) + 1 << WINDOW_BITS) + (1 << WINDOW_BITS - 2)
                self._windowed[(WINDOWS[variable.space] << GLOBAL_BITS) + addresses[name]] = variable
        return addresses

    def _kernel(self, name, variables):
        reached = [name]
        for caller in reached:
            if caller not in self._routines:
                raise UnsupportedPtxError(f"unresolved extern function '{caller}'")
            reached += self._routines[caller].callees.difference(reached)
        functions = [self._routines[each].function for each in reached]
        used = [variable for function in functions for variable in function.variables.values()]
        if outer := [variable for variable in variables.values() if variable.space == "shared"]:
            text = " ".join(str(statement) for function in functions for statement in function.body)
            used += [variable for variable in outer if variable.name in text]
        if (shared := sum(variable.size for variable in used if variable.space == "shared")) > MOST_SHARED_BYTES:
            raise UnsupportedPtxError(f"{name} uses too much shared memory: {shared} bytes")
        if (size := sum(parameter.size for parameter in functions[0].parameters)) > self._most_parameter_bytes:
            raise UnsupportedPtxError(f"{name} uses too much parameter space: {size} bytes")
        return Kernel(self, self._routines[name], self._windowed)


class Kernel:
    def __init__(self, module, routine, windowed):
        self.module, self.routine, self.function = module, routine, routine.function
        self.windowed = {address >> WINDOW_BITS: (address, variable) for address, variable in windowed.items()}

    def accepts(self, grid, block):
        """Whether a GPU would launch it in this shape."""
        limits = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
        directives = self.function.directives
        return (
            all(1 <= extent <= limit for extent, limit in zip((*grid, *block), limits, strict=True))
            and math.prod(block) <= min(1024, math.prod(directives.get("maxntid", [1024])))
            and (*directives.get("reqntid", block), 1, 1)[:3] == block
        )

    def run(self, grid, block, arguments):
        """`arguments` has the bytes of each parameter."""
        if not self.module.loaded:
            raise Fault(f"{self.function.name} ran after its module was unloaded")
        with np.errstate(all="ignore"):
            Launch(self, grid, block).run(arguments)


class Launch:
    """What the threads of one launch share. Whole blocks run together, in batches."""

    def __init__(self, kernel, grid, block):
        self._kernel, self._grid, self._block = kernel, grid, block
        self.block_size, self.time = math.prod(block), 0
        self._histories = {}

    def run(self, arguments):
        function, blocks, at_once = self._kernel.function, math.prod(self._grid), LANES_AT_ONCE // self.block_size
        for self._first_block in range(0, blocks, at_once):
            self._blocks = min(at_once, blocks - self._first_block)
            self.lanes, self._windowed, self._blocks_run = self._blocks * self.block_size, {}, 0
            self._histories = {region: kept for region, kept in self._histories.items() if region.space == "global"}
            registers = Registers(self, self.lanes, function.registers, self._special)
            for parameter, argument in zip(function.parameters, arguments, strict=True):
                registers[parameter.name] = np.frombuffer(argument, np.uint8)[None]
            self._kernel.routine.run(registers)

    def count_block(self):
        self._blocks_run += 1
        if self._blocks_run > MOST_BLOCKS_RUN:
            raise Fault(f"{self._kernel.function.name} seems to loop for ever")

    def find(self, address):
        """The region that a generic address lies in or near."""
        number = address >> WINDOW_BITS
        if number not in self._kernel.windowed:
            return self._kernel.module.memory.find(address)
        if number not in self._windowed:
            start, variable = self._kernel.windowed[number]
            copies = {"shared": self._blocks, "local": self.lanes, "const": 1}[variable.space]
            region = Region(variable.name, start, variable.size, variable.alignment, copies, variable.space)
            if variable.space == "const":
                region.fill(variable.initial)
                region.read_only = True
            self._windowed[number] = region
        return self._windowed[number]

    def history(self, region):
        """None for memory that no two threads can race on."""
        if region not in self._histories and region.space in ("global", "shared"):
            self._histories[region] = History(region)
        return self._histories.get(region)

    def _special(self, name):
        if name in (BLOCK_MET, WARP_MET):
            return np.zeros(1, np.int32)
        lanes = np.arange(self.lanes)
        blocks = lanes // self.block_size
        places = lanes - blocks * self.block_size
        if name in (LANE, BLOCK):
            return lanes if name == LANE else blocks
        if name == THREAD:
            return thread_numbers(blocks + self._first_block, places)
        if name == "%laneid":
            return (places & 31).astype(np.uint32)
        axis = "xyz".index(name[-1])
        extents, numbers = (self._grid, blocks + self._first_block) if "cta" in name else (self._block, places)
        if name.startswith("%n"):
            return np.array([extents[axis]], np.uint32)
        return (numbers // math.prod(extents[:axis]) % extents[axis]).astype(np.uint32)
