"""Emits one pass of an FFT, for as many transforms as a vector has lanes.

    bring them into scratch, each in a lane of its own
    for each radix: butterflies from one half of the scratch to the other      Stockham's order, which needs no reversal
    write them out

Every lane does the same arithmetic, so no butterfly shuffles anything. A real signal of even length goes through as a
complex one of half that length, and one more step separates the spectra of its even and odd samples.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...ir import INT64, Array, DType, divides
from ...llvm.builder import Function
from ...llvm.memory import Pointer
from ...llvm.scope import Scope
from ...llvm.values import Value, constant, count, lane_numbers
from ...loops.ir import Call
from ...primitives.fourier import radices
from .butterflies import Complex, dft, roots
from .transposes import transposed


def _table(code: Function, numbers: Array, dtype: DType) -> Pointer:
    """Complex constants, with the two parts along the second axis."""
    held = np.stack([numbers.real, numbers.imag], axis=1).astype(dtype.dtype).tobytes()
    name, text = f"table{len(code.module.globals)}", "\\" + held.hex("\\")
    code.module.globals[name] = f'@{name} = private constant [{len(held)} x i8] c"{text}", align 64'
    return Pointer(code, f"@{name}", dtype)


def _entry(table: Pointer, position: Value, lanes: int = 1) -> Complex:
    place = table + position * (2 * lanes)
    return Complex(place.load(lanes), (place + lanes).load(lanes))


class FftEmitter:
    def __init__(self, call: Call, scope: Scope, lanes: int) -> None:
        (source,), (target,), (space,), params = call.operands, call.results, call.spaces, call.params
        assert source
        self.code, self.lanes, self.dtype, self.params = scope.code, lanes, source.dtype, params
        self.length, self.transforms = params["length"], params["transforms"]
        self.source, self.target = scope.pointers[source], scope.pointers[target]
        self.here, self.there = scope.pointers[space], scope.pointers[space] + space.size // 2
        self.roots = _table(self.code, roots(np.arange(self.length), self.length), self.dtype)

        number, groups = scope.first_lane(call.number), -(-self.transforms // lanes)
        self.matrix = number / groups
        self.first = (number - self.matrix * groups) * lanes
        self.present = None if divides(lanes, self.transforms) else self.transforms - self.first

    def emit(self) -> None:
        kind, length = self.params["kind"], self.length
        terms = length if kind == "complex" else length // 2
        read, written = (2 * terms + 2 * (kind == half) for half in ("to_real", "from_real"))
        if self.params["reads_rows"]:
            self.move_rows(self.source, read, is_read=True)
        else:
            self.read_columns()
        if kind == "to_real":
            for term in (0, terms):  # a real signal has no imaginary part there
                (self.here + (2 * term + 1) * self.lanes).store(constant(self.code, 0, self.dtype, self.lanes))
            self.mirror(terms)
        done = 1
        for radix in radices(terms) or ():
            self.butterflies(radix, done, terms // (done * radix))
            done *= radix
        if kind == "from_real":
            self.put(self.here, constant(self.code, terms, INT64), _entry(self.here, self.first.like(0), self.lanes))
            self.mirror(terms + 1)
        if self.params["writes_rows"]:
            self.move_rows(self.target, written, is_read=False)
        else:
            self.write_columns()

    def put(self, half: Pointer, term: Value, z: Complex) -> None:
        for part, value in enumerate(z):
            (half + (term * 2 + part) * self.lanes).store(value)

    def oriented(self, z: Complex) -> Complex:
        return z.swapped if self.params["inverse"] else z

    def butterflies(self, radix: int, done: int, left: int) -> None:
        """`done` is the product of the earlier radices, and `left` of the later ones."""
        with count(self.code, left) as group:
            step = group * (self.length // (radix * left))
            twiddles = [_entry(self.roots, step * n) for n in range(1, radix) if left > 1]
            with count(self.code, done) as offset:
                source, target = group * done + offset, group * (done * radix) + offset
                terms = dft(
                    [self.oriented(_entry(self.here, source + n * left * done, self.lanes)) for n in range(radix)]
                )
                for n, z in enumerate(terms):
                    self.put(
                        self.there, target + n * done, self.oriented(z.times(*twiddles[n - 1]) if n and twiddles else z)
                    )
        self.here, self.there = self.there, self.here

    def mirror(self, terms: int) -> None:
        """Between a real signal's spectrum and that of its pairs of samples. Term k needs term length / 2 - k."""
        with count(self.code, terms) as k:
            z, image = _entry(self.here, k, self.lanes), _entry(self.here, self.length // 2 - k, self.lanes).conj
            even, odd, root = z.plus(image), z.minus(image).turned, _entry(self.roots, k)
            found = (
                even.minus(odd.times(*root.conj)) if self.params["inverse"] else even.plus(odd.times(*root)).scaled(0.5)
            )
            self.put(self.there, k, found)
        self.here, self.there = self.there, self.here

    def blocks(self, width: int) -> Iterator[tuple[Value, Value | None]]:
        """The start of each vector along a row, and its mask, inside the loop that goes over them."""
        whole = width - width % self.lanes
        if whole:
            with count(self.code, whole, self.lanes) as start:
                yield start, None
        if whole < width:
            yield self.first.like(whole), lane_numbers(self.code, self.lanes) < width - whole

    def move_rows(self, memory: Pointer, width: int, is_read: bool) -> None:
        """A square at a time, transposed in registers. The last row stands in for those past the edge."""
        rows = [self.first + n for n in range(self.lanes)]
        rows = [row.at_most(self.transforms - 1) for row in rows] if self.present is not None else rows
        starts = [memory + (self.matrix * self.transforms + row) * width for row in rows]
        for column, mask in self.blocks(width):
            places = [self.here + (column + n) * self.lanes for n in range(self.lanes)]
            if is_read:
                for place, vector in zip(
                    places, transposed([(x + column).load(self.lanes, mask) for x in starts]), strict=True
                ):
                    place.store(vector)
            else:
                for start, vector in zip(starts, transposed([x.load(self.lanes) for x in places]), strict=True):
                    (start + column).store(vector, mask)

    def columns(self, memory: Pointer) -> Iterator[tuple[Value, Pointer, Value | None]]:
        """Each term, with the place of its pairs and their mask, inside the loop that goes over them."""

        def terms(mask: Value | None) -> Iterator[tuple[Value, Pointer, Value | None]]:
            with count(self.code, self.length) as k:
                yield k, memory + ((self.matrix * self.length + k) * self.transforms + self.first) * 2, mask

        if self.present is None:
            yield from terms(None)
            return
        with self.code.when(self.present >= self.lanes):
            yield from terms(None)
        with self.code.when(self.present < self.lanes):
            yield from terms(lane_numbers(self.code, 2 * self.lanes, INT64) < self.present * 2)

    def read_columns(self) -> None:
        for k, place, mask in self.columns(self.source):
            pairs = place.load(2 * self.lanes, mask)
            self.put(self.here, k, Complex(*(pairs.shuffle(range(part, 2 * self.lanes, 2)) for part in range(2))))

    def write_columns(self) -> None:
        tables = self.twiddle_tables() if self.params["twiddles"] else None
        for k, place, mask in self.columns(self.target):
            z = _entry(self.here, k, self.lanes)
            if tables:
                coarse, fine, across, bits = tables
                turns = k * self.first
                common = _entry(coarse, turns >> bits).times(*_entry(fine, turns & (2**bits - 1)))
                z = self.oriented(self.oriented(z).times(*_entry(across, k, self.lanes).times(*common)))
            place.store(
                z.real.shuffle([n + part * self.lanes for n in range(self.lanes) for part in range(2)], z.imag), mask
            )

    def twiddle_tables(self) -> tuple[Pointer, Pointer, Pointer, int]:
        """One for every term of every column would be as large as the data. Each is a product of three from these."""
        whole = self.length * self.transforms
        bits = math.isqrt(whole).bit_length()
        turns = np.arange(0, whole, 2**bits), np.arange(2**bits), np.outer(range(self.length), range(self.lanes))
        coarse, fine, across = (_table(self.code, roots(x, whole), self.dtype) for x in turns)
        return coarse, fine, across, bits
