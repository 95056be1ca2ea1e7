"""Loads, stores and atomic updates, each with its checks."""

import re

import numpy as np

from .faults import Fault, UnsupportedPtxError
from .floats import flush
from .integers import I64, LOGIC, U32, U64
from .memory import GLOBAL_BITS, WINDOW_BITS, WINDOWS
from .parser import TYPES, elements
from .races import Access
from .registers import BLOCK, BLOCK_MET, LANE, THREAD, WARP_MET

_SPACES = {"global", "shared", "local", "const", "param"}
_ORDERINGS = {"volatile", "relaxed", "acquire", "release", "acq_rel"}
_HINTS = {"weak", "cta", "gpu", "sys", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "noftz", "v2", "v4"}
_UPDATES = {
    **{"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC},
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, bound: np.where(old >= bound, 0, old + 1),
    "dec": lambda old, bound: np.where((old == 0) | (old > bound), bound, old - 1),
}


def _modifiers(instruction, further=()):
    """The state space, the element type and the set of all modifiers."""
    _, *modifiers, type = instruction.opcode.split(".")
    if type not in TYPES or set(modifiers).difference(_SPACES, _ORDERINGS, _HINTS, further):
        raise UnsupportedPtxError("unknown instruction")
    return next((word for word in modifiers if word in _SPACES), None), TYPES[type], set(modifiers)


def _split_address(text):
    if not (match := re.fullmatch(r"\[\s*([%\w$]+)\s*(?:\+\s*(-?\w+))?\s*\]", text)):
        raise UnsupportedPtxError(f"cannot read the address {text}")
    return match[1], int(match[2] or "0", 0)


def _address_reader(operands, text, space):
    """A function from the registers to generic addresses."""
    base, displacement = _split_address(text)
    read = operands.reader(base, I64 if operands.width(base) == 8 else U32)
    if space not in WINDOWS:
        return lambda registers: registers.spread(read(registers) + np.int64(displacement))
    window = WINDOWS[space] << GLOBAL_BITS
    return lambda registers: registers.spread(((read(registers) + np.int64(displacement)) & 0xFFFFFFFF) + window)


def _locate(registers, addresses, width, space, lanes=slice(None)):
    """Yields the lanes that touch each region, with the region, their access, and the bounds of its bytes."""
    launch, low, high = registers.launch, int(addresses.min()), int(addresses.max())
    bits = WINDOW_BITS if low >> GLOBAL_BITS in WINDOWS.values() else GLOBAL_BITS
    if low >> bits != high >> bits:
        lowest, lanes = addresses >> bits == low >> bits, np.arange(registers.count)[lanes]
        for part in (lowest, ~lowest):
            yield from _locate(registers, addresses[part], width, space, lanes[part])
        return
    region = launch.find(low)
    if space not in (None, region.space):
        raise Fault(f"an access to {space} memory was given an address in {region.name}")
    first, end = low - region.address, high - region.address + width
    region.check_bounds(first, end)
    offsets = addresses - region.address
    if width > region.alignment or np.bitwise_or.reduce(offsets) % width:
        offset = offsets[(offsets % width).argmax()]
        raise Fault(
            f"misaligned: {width} bytes at byte {offset} of {region.name}, itself aligned to {region.alignment}"
        )
    if owner := {"shared": BLOCK, "local": LANE}.get(region.space):
        offsets += registers[owner][lanes] * region.stride
    met = (time if len(time) == 1 else time[lanes] for time in (registers[BLOCK_MET], registers[WARP_MET]))
    yield lanes, region, Access(offsets, width, registers[THREAD][lanes], *met, launch.time), (first, end)


def _parameter_bytes(operands, text, width):
    name, first = _split_address(text)
    if name not in operands.parameters or first % width or first + width > operands.parameters[name].size:
        raise UnsupportedPtxError(f"{text} is not an aligned place in a parameter")
    return name, slice(first, first + width)


def load(instruction, operands):
    space, dtype, modifiers = _modifiers(instruction)
    targets, place = instruction.operands
    count = len(elements(targets))
    width, kind = count * dtype.itemsize, "atomic" if modifiers & _ORDERINGS else "read"

    # LLVM reads a fixed place in a shared array without its mask, and then selects. Only the use of that can be wrong.
    may_be_speculative = space == "shared" and "%" not in place

    def from_parameter(registers):
        if registers[name].ndim != 2:
            raise Fault(f"read of the unwritten parameter {name}")
        return registers[name][:, span].copy().view(dtype)

    def from_memory(registers):
        values = np.empty((registers.count, count), dtype)
        for lanes, region, access, bounds in _locate(registers, address(registers), width, space):
            if history := registers.launch.history(region):
                history.add(kind, access, *bounds)
                if "nc" in modifiers and history.was_changed(access):
                    raise Fault(f"a non-coherent read of {region.name}, where this launch has written")
            if may_be_speculative:
                region.spoil_unwritten()
            else:
                region.require_written(access.offsets, width)
            values[lanes] = region.rows(dtype, count).take(access.offsets // width, axis=0)
        return values

    if space == "param":
        fetch, (name, span) = from_parameter, _parameter_bytes(operands, place, width)
    else:
        fetch, address = from_memory, _address_reader(operands, place, space)
    writers = [operands.writer(target, dtype) for target in elements(targets)]

    def run(registers):
        for write, column in zip(writers, np.ascontiguousarray(fetch(registers).T), strict=True):
            write(registers, column)

    return run


def store(instruction, operands):
    space, dtype, modifiers = _modifiers(instruction)
    place, sources = instruction.operands
    bits = np.dtype(f"u{dtype.itemsize}")
    readers = [operands.reader(source, dtype) for source in elements(sources)]
    width, kind = len(readers) * dtype.itemsize, "atomic" if modifiers & _ORDERINGS else "write"

    def gather(registers):
        values = np.empty((registers.count, len(readers)), dtype)
        for column, read in enumerate(readers):
            values[:, column] = read(registers)
        return values.view(bits)

    def to_parameter(registers):
        held = np.zeros((registers.count, operands.parameters[name].size), np.uint8)
        if registers[name].ndim == 2:
            held[:] = registers[name]
        held[:, span] = gather(registers).view(np.uint8)
        registers[name] = held

    def to_memory(registers):
        everything = gather(registers)
        for lanes, region, access, bounds in _locate(registers, address(registers), width, space):
            _require_writeable(region)
            rows, places, values = region.rows(bits, len(readers)), access.offsets // width, everything[lanes]
            if history := registers.launch.history(region):
                history.add(kind, access, *bounds, changes=(rows.take(places, axis=0) != values).any(axis=1))
            rows[places] = values
            region.mark_written(access.offsets, width)
            if kind == "write" and (overwritten := rows.take(places, axis=0) != values).any():
                loser = overwritten.any(axis=1).argmax()
                winner = access.threads[places == places[loser]][-1]
                history.report(kind, access.threads[loser], kind, winner, access.offsets[loser])

    if space == "param":
        name, span = _parameter_bytes(operands, place, width)
        return to_parameter
    address = _address_reader(operands, place, space)
    return to_memory


def atomic(instruction, operands):
    """`atom` and `red`. Lanes that share an address take their turns in the order of their numbers."""
    space, dtype, modifiers = _modifiers(instruction, _UPDATES)
    (name,) = modifiers & _UPDATES.keys()
    target, place, *sources = ["_"] * instruction.opcode.startswith("red") + instruction.operands
    address, readers = _address_reader(operands, place, space), [operands.reader(text, dtype) for text in sources]
    write, width = operands.writer(target, dtype), dtype.itemsize

    def run(registers):
        results, values = np.empty(registers.count, dtype), [registers.spread(read(registers)) for read in readers]
        for lanes, region, access, bounds in _locate(registers, address(registers), width, space):
            _require_writeable(region)
            if history := registers.launch.history(region):
                history.add("swap" if name == "cas" else "atomic", access, *bounds)
            region.require_written(access.offsets, width)
            cells, places, update = region.data.view(dtype), access.offsets // width, _UPDATES[name]
            flushes = name == "add" and dtype == np.float32 and region.space == "global"
            if flushes and _may_sum_to_subnormal(np.concatenate([cells[places], values[0]])):
                update = _add_without_subnormals
            results[lanes] = _in_turns(cells, places, update, [value[lanes] for value in values])
        write(registers, results)

    return run


def _may_sum_to_subnormal(terms):
    return ((terms != 0) & (abs(terms) < 2.0**-100)).any()  # larger ones are all multiples of 2**-123


def _add_without_subnormals(old, value):
    return flush(flush(old) + flush(value))


def _in_turns(cells, places, update, values):
    """Updates the cells, a turn at a time or a place at a time, and gives what each lane found there."""
    order = np.argsort(places, kind="stable")
    turns = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    found = np.empty(len(places), cells.dtype)
    starts = np.flatnonzero(turns == 0)
    if isinstance(update, np.ufunc) and len(starts) < turns.max():
        for lanes in np.split(order, starts[1:]):
            place = places[lanes[0]]
            running = update.accumulate(np.append(cells[place], values[0][lanes]), dtype=cells.dtype)
            found[lanes], cells[place] = running[:-1], running[-1]
        return found
    for lanes in np.split(order[np.argsort(turns, kind="stable")], np.bincount(turns).cumsum()[:-1]):
        old = found[lanes] = cells[places[lanes]]
        cells[places[lanes]] = update(old, *(value[lanes] for value in values))
    return found


def _require_writeable(region):
    if region.read_only:
        raise Fault(f"write to the constant {region.name}")


def convert_address(instruction, operands):
    """`cvta`. A global address is its own generic one."""
    if not (match := re.fullmatch(r"cvta(\.to)?\.(global|shared|local|const)\.u64", instruction.opcode)):
        raise UnsupportedPtxError("unknown instruction")
    window = np.uint64(WINDOWS.get(match[2], 0) << GLOBAL_BITS)
    move = np.subtract if match[1] else np.add
    read, write = operands.reader(instruction.operands[1], U64), operands.writer(instruction.operands[0], U64)
    return lambda registers: write(registers, move(read(registers), window))
