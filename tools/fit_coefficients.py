"""Fit the polynomials of the vector math. Needs mpmath.

    python tools/fit_coefficients.py > compiler/llvm/coefficients.py && ruff format compiler

Each is a weighted least-squares fit at Chebyshev points, which comes close to the least maximum error.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.prec = 1400
Curve = Callable[[Any], Any]
ERF_SATURATES = {4: 4.0, 8: 6.0}
TWO_OVER_PI_BITS = 1216  # the largest float64 exponent, and 192 more, in whole words


def fit(curve: Curve, weight: Curve, low: Any, high: Any, terms: int) -> list[float]:
    samples = 8 * terms
    points = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (n + 0.5) / samples) for n in range(samples)]
    powers = mp.matrix([[weight(x) * x**power for power in range(terms)] for x in points])
    wanted = mp.matrix([weight(x) * curve(x) for x in points])
    return [float(coefficient) for coefficient in mp.lu_solve(powers.T * powers, powers.T * wanted)]


def show(name: str, meaning: str, curve: Curve, weight: Curve, span: Curve, terms: dict[int, int]) -> None:
    tables = {size: tuple(fit(curve, weight, *map(mp.mpf, span(size)), count)) for size, count in terms.items()}
    print(f"\n# {meaning}\n{name} = {tables}")


def main() -> None:
    print('"""Written by tools/fit_coefficients.py. Tables are by width in bytes, and start with the constant term."""')
    eighth_turn_squared = (mp.pi / 4 + 0.01) ** 2
    show(
        "EXP",
        "exp(r) = 1 + r + r**2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r,
        lambda size: (-0.347, 0.347),
        {4: 5, 8: 11},
    )
    show(
        "ATANH",
        "2 atanh(s) = 2s + 2/3 s**3 + s**5 P(s**2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2,
        lambda size: (0, 0.0295),
        {4: 3, 8: 7},
    )
    show(
        "SIN",
        "sin(r) = r + r**3 P(r**2)",
        lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        lambda size: (0, eighth_turn_squared),
        {4: 3, 8: 6},
    )
    show(
        "COS",
        "cos(r) = 1 + r**2 P(r**2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        lambda size: (0, eighth_turn_squared),
        {4: 4, 8: 7},
    )
    show(
        "TAN",
        "tan(r) = r + r**3 P(r**2)",
        lambda z: (mp.tan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        lambda size: (0, eighth_turn_squared),
        {4: 7, 8: 14},
    )
    show(
        "ATAN",
        "atan(q) = q + q**3 P(q**2), up to 1",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        lambda size: (0, 1),
        {4: 8, 8: 20},
    )
    show(
        "SINH",
        "sinh(x) = x + x**3 P(x**2), up to 1",
        lambda z: (mp.sinh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        lambda size: (0, 1),
        {4: 3, 8: 7},
    )
    show(
        "ERF_NEAR_ZERO",
        "erf(x) = x + x P(x**2), up to 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: 1,
        lambda size: (0, 1),
        {4: 7, 8: 12},
    )
    show(
        "LOG_ERFC",
        "erf(x) = 1 - exp(P(x - 1)), from 1 to where it rounds to 1",
        lambda t: mp.log(mp.erfc(t + 1)),
        lambda t: mp.erfc(t + 1),
        lambda size: (0, ERF_SATURATES[size] - 1),
        {4: 7, 8: 16},
    )
    print(f"{ERF_SATURATES = }")
    show("EXP2", "2**r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: r, lambda size: (-0.5, 0.5), {4: 6})
    show(
        "LOG2_NORMAL_TAIL",
        "normal_cdf(-x) = 2**(x P(x) - 1). Past 6, P goes on falling.",
        lambda x: (mp.log(mp.ncdf(-x), 2) + 1) / x,
        lambda x: x * mp.ncdf(-x),
        lambda size: (0, 6),
        {4: 8},
    )
    print(f"\n{TWO_OVER_PI_BITS = }")
    digits = f"{int(2 / mp.pi * 2**TWO_OVER_PI_BITS):x}"
    lines = " ".join(repr(digits[start : start + 80]) for start in range(0, len(digits), 80))
    print(f"TWO_OVER_PI = int({lines}, 16)")


if __name__ == "__main__":
    main()
