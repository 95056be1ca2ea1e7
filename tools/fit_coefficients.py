"""Fit the polynomials of the vector math. Needs mpmath.

    python tools/fit_coefficients.py > compiler/llvm/coefficients.py && ruff format compiler
    python tools/fit_coefficients.py special > compiler/llvm/special_coefficients.py && ruff format compiler

Each is a weighted least-squares fit at Chebyshev points, which comes close to the least maximum error.
"""

import functools
import itertools
import sys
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


def show_special(name: str, meaning: str, curve: Curve, low: Any, high: Any) -> None:
    """With the fewest terms that keep the relative error under a quarter of a rounding."""
    with mp.workprec(300):
        low, high, curve, tables = mp.mpf(low), mp.mpf(high), functools.cache(curve), {}
        checks = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (n + 0.5) / 120) for n in range(120)]
        for size, bound in ((4, 2.0**-25), (8, 2.0**-54)):
            for terms in itertools.count(2):
                powers = mp.matrix([[x**power / curve(x) for power in range(terms)] for x in checks])
                found = mp.lu_solve(powers.T * powers, powers.T * mp.ones(len(checks), 1))
                if max(abs(ratio - 1) for ratio in powers * found) < bound:
                    tables[size] = tuple(map(float, found))
                    break
    print(f"\n# {meaning}\n{name} = {tables}")


def erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_of(w: Any) -> Any:
    """For w = -log(1 - x**2). Near 1, x itself would need hundreds of digits."""
    log_of_tail = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_of_tail, mp.sqrt(w))


def special_functions() -> None:
    print('"""Written by tools/fit_coefficients.py. Tables are by width in bytes, and start with the constant term."""')
    zero = mp.findroot(mp.digamma, 1.46)
    print(f'\nDIGAMMA_ZERO = "{mp.nstr(zero, 40)}"')
    show_special("LGAMMA", "lgamma(2 + t) = t P(t)", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5)
    show_special(
        "DIGAMMA", "digamma(x) = (x - zero) P(x - 1.5)", lambda t: mp.digamma(t + 1.5) / (t + 1.5 - zero), -0.5, 0.5
    )

    def stirling(z: Any) -> Any:
        x = 1 / mp.sqrt(z)
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    show_special("STIRLING", "What Stirling's formula lacks is P(1 / x**2) / x, from 8 on", stirling, 0, 1 / 64)
    show_special(
        "DIGAMMA_TAIL",
        "digamma(x) = log(x) - 1 / 2x - P(1 / x**2) / x**2, from 8 on",
        lambda z: (-mp.log(z) / 2 - mp.sqrt(z) / 2 - mp.digamma(1 / mp.sqrt(z))) / z,
        0,
        1 / 64,
    )

    def over_all(name: str, meaning: str, curve: Curve, middle: int) -> None:
        meaning += f", for t = (x - {middle}) / (x + {middle})"
        show_special(name, meaning, lambda t: curve(middle * (1 + t) / (1 - t)), -1, 1)

    over_all("ERFCX", "erfcx(x) = P(t) / (x + 1/2)", lambda x: erfcx(x) * (x + 0.5), 3)
    over_all("I0E", "i0e(x) = P(t) / sqrt(x + 2)", lambda x: mp.besseli(0, x) / mp.exp(x) * mp.sqrt(x + 2), 6)
    over_all("I1E", "i1e(x) = x P(t) / (x + 2)**1.5", lambda x: mp.besseli(1, x) / mp.exp(x) / x * (x + 2) ** 1.5, 6)
    show_special(
        "ERFINV",
        "erfinv(x) = x P(w - 3.125), for w = -log(1 - x**2) up to 6.25",
        lambda t: erfinv_of(t + 3.125) / mp.sqrt(-mp.expm1(-t - 3.125)),
        -3.125,
        3.125,
    )
    show_special(
        "ERFINV_TAIL",
        "Beyond that it is sqrt(w) P(5 w**-0.25 - 2), as far as the least float64",
        lambda t: erfinv_of(((t + 2) / 5) ** -4) * ((t + 2) / 5) ** 2,
        5 * 745**-0.25 - 2,
        5 * 6.25**-0.25 - 2,
    )


def elementary_functions() -> None:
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
    special_functions() if sys.argv[1:] == ["special"] else elementary_functions()
