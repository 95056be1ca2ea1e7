"""Registers, as arrays with a lane for each thread, and the operands that name them.

An array of one element stands for a value that all lanes share. No array is changed once a register holds it.
Instructions never see a mask: when only some threads run, they get a `Subset` that holds just those lanes.
"""

import numpy as np

from .faults import UnsupportedPtxError
from .parser import TYPES, literal

_GEOMETRY = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
SPECIAL = dict.fromkeys([*_GEOMETRY, "%laneid"], TYPES["u32"])
# The simulation's own state for each thread travels with the registers.
THREAD, LANE, BLOCK = "thread number", "lane in the batch", "block in the batch"
BLOCK_MET, WARP_MET, CARRY = "time of the block's last barrier", "time of the warp's last barrier", "carry"
_INHERITED = {*SPECIAL, THREAD, LANE, BLOCK, BLOCK_MET, WARP_MET}
_UNDEFINED = 0xDEADBEEFDEADBEEF  # LLVM may read a register that it never set, if the value cannot matter


class Registers(dict):
    """Those of one call of a function. `inherit` gives the special ones."""

    def __init__(self, launch, count, declared, inherit):
        self.launch, self.count, self._declared, self._inherit = launch, count, declared, inherit

    def __missing__(self, name):
        if name in _INHERITED:
            value = self[name] = self._inherit(name)
            return value
        return literal(str(_UNDEFINED), self._declared.get(name, TYPES["u64"]))

    def spread(self, value):
        """The value with a lane for each thread, even if they all share it."""
        return value if len(value) == self.count else value.repeat(self.count, axis=0)


class Subset(Registers):
    def __init__(self, whole, lanes):
        self.launch, self.count, self._whole, self._lanes = whole.launch, len(lanes), whole, lanes
        self._fetched = {}

    def __missing__(self, name):
        value = self._whole[name]
        value = self[name] = self._fetched[name] = value if len(value) == 1 else value[self._lanes]
        return value

    def write_back(self, wanted):
        for name, value in self.items():
            if name in wanted and value is not self._fetched.get(name):
                before = self._whole[name]
                if before.shape[1:] != value.shape[1:]:  # the bytes of a parameter, set for the first time
                    before = np.zeros_like(value[:1])
                merged = np.array(self._whole.spread(before)).view(value.dtype)
                merged[self._lanes] = value
                self._whole[name] = merged


class Operands:
    """Turns one function's operands into closures, and notes which registers outlive a basic block."""

    def __init__(self, function, addresses):
        self.addresses = addresses
        self.parameters = {
            variable.name: variable
            for variable in (*function.results, *function.parameters, *function.variables.values())
            if variable.space == "param"
        }
        self._declared = function.registers | SPECIAL
        self.long_lived = {BLOCK_MET, WARP_MET, CARRY, *self.parameters}
        self.set_in_block = set()

    def width(self, name):
        return self._declared[name].itemsize if name in self._declared else 8

    def reader(self, text, dtype):
        """A function from the registers to the operand's value. A wider register gives its low bits."""
        if text not in self._declared:
            if text.startswith("!"):
                plain = self.reader(text[1:], dtype)
                return lambda registers: ~plain(registers)
            constant = literal(str(self.addresses.get(text, 32 if text == "WARP_SZ" else text)), dtype)
            return lambda registers: constant
        if text not in self.set_in_block:
            self.long_lived.add(text)
        held = self._holding(text, dtype)
        if held.itemsize > dtype.itemsize:
            wide, narrow = np.dtype(f"u{held.itemsize}"), np.dtype(f"u{dtype.itemsize}")
            return lambda registers: registers[text].view(wide).astype(narrow).view(dtype)

        def read(registers):
            value = registers[text]
            return value if value.dtype is dtype else value.view(dtype)

        return read

    def writer(self, text, dtype):
        """A function that sets a register. A wider register gets the value extended, by its sign if it has one."""
        if text == "_":
            return lambda registers, value: None
        held = self._holding(text, dtype)
        self.set_in_block.add(text)
        if held.itemsize == dtype.itemsize:
            return lambda registers, value: registers.__setitem__(text, value)
        narrow, wide = (np.dtype(f"{'i' if dtype.kind == 'i' else 'u'}{each.itemsize}") for each in (dtype, held))
        return lambda registers, value: registers.__setitem__(text, value.view(narrow).astype(wide))

    def _holding(self, name, dtype):
        held = self._declared.get(name)
        if held is None or held.itemsize < dtype.itemsize or (held.kind == "b") != (dtype.kind == "b"):
            raise UnsupportedPtxError(f"{name} is not a register that can hold a {dtype}")
        return held
