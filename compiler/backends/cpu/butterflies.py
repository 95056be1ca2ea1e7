"""Complex vectors in registers, and the short DFTs of which an FFT is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir import Array
from ...llvm.values import Operand, Value


def roots(turns: Array, of: int) -> Array:
    """exp(-2 pi i turns / of). Whole quarter turns are taken out first, which makes those exact."""
    quarters = np.rint(4 * turns / of).astype(np.int64)
    rest = np.exp(-0.5j * np.pi * ((4 * turns - quarters * of) / of))
    return np.asarray(rest * np.array([1, -1j, -1, 1j])[quarters % 4])


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, real: Operand, imag: Operand) -> Complex:
        return Complex(
            self.real.intrinsic("fmuladd", real, -(self.imag * imag)),
            self.real.intrinsic("fmuladd", imag, self.imag * real),
        )

    def scaled(self, factor: float, onto: Complex | None = None) -> Complex:
        if onto is None:
            return Complex(self.real * factor, self.imag * factor)
        return Complex(*(x.intrinsic("fmuladd", factor, total) for x, total in zip(self, onto, strict=True)))

    @property
    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    @property
    def turned(self) -> Complex:
        """Times -i."""
        return Complex(self.imag, -self.real)

    @property
    def swapped(self) -> Complex:
        """With this on both sides, a transform goes backwards."""
        return Complex(self.imag, self.real)


def dft(x: Sequence[Complex]) -> list[Complex]:
    n = len(x)
    if n == 1:
        return list(x)
    unit = roots(np.arange(n), n).tolist()
    if n % 2:
        return _odd_dft(x, unit)
    even, odd = dft(x[::2]), dft(x[1::2])
    odd = [y if k == 0 else y.turned if 4 * k == n else y.times(unit[k].real, unit[k].imag) for k, y in enumerate(odd)]
    return [*map(Complex.plus, even, odd), *map(Complex.minus, even, odd)]


def _odd_dft(x: Sequence[Complex], unit: Sequence[complex]) -> list[Complex]:
    """Terms j and -j have the same cosine and opposite sines, and so do results k and -k."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = ({j: combine(x[j], x[-j]) for j in half} for combine in (Complex.plus, Complex.minus))
    y = [x[0]] * n
    for k in half:
        y[0], cosines, sines = y[0].plus(sums[k]), x[0], None
        for j in half:
            cosines = sums[j].scaled(unit[j * k % n].real, cosines)
            sines = differences[j].scaled(-unit[j * k % n].imag, sines)
        assert sines
        y[k], y[-k] = cosines.plus(sines.turned), cosines.minus(sines.turned)
    return y
