"""Powers of a matrix, and their sum, the exponential."""

import math

from .._array import namespace as xp
from .._array.axes import checked_integer
from .._array.mixed_precision import full_precision
from .._array.operands import TensorLike
from .._tracing import Tensor, record
from .._transforms.control import while_loop
from .norms import matrix_norm
from .operands import Matrices, precision
from .solving import inv

_BLOCK = 4  # terms of the series
_BLOCKS = {2.0**-23: 3, 2.0**-52: 5}  # that reach each precision, for a norm up to 1
_MOST_SQUARINGS = 64


def _identity_like(a: Tensor) -> Tensor:
    return xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape)


@full_precision
def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Each matrix to the power `n`, by repeated squaring. A negative `n` gives a power of the inverse."""
    Matrices("matrix_power", x)
    count = checked_integer("matrix_power", "n", n)
    base = inv(x) if count < 0 else xp.asarray(x, copy=True)
    total = base if count else _identity_like(base)
    for bit in f"{abs(count):b}"[1:]:
        total = total @ total @ base if bit == "1" else total @ total
    return total


def _series_less_one(a: Tensor, blocks: int) -> Tensor:
    """Paterson and Stockmeyer's way: Horner's rule in a**4, with polynomials of degree 3 as its coefficients."""
    square = a @ a
    powers, step, total = [_identity_like(a), a, square, square @ a], square @ square, None
    for first in reversed(range(0, _BLOCK * blocks, _BLOCK)):
        terms = [power * (1 / math.factorial(first + n)) for n, power in enumerate(powers) if first + n]
        total = sum(reversed(terms[:-1]), terms[-1] if total is None else total @ step + terms[-1])
    assert total is not None
    return total


@full_precision
def matrix_exp(x: TensorLike, /) -> Tensor:
    """The matrix exponential, by scaling and squaring. NaN for a matrix whose 1-norm is past 2**64."""
    given = Matrices("matrix_exp", x)
    a = record(given.a.node)
    needed = xp.ceil(xp.log2(xp.clip(matrix_norm(a.detach(), 1, keepdims=True), 1)))
    is_valid = needed <= _MOST_SQUARINGS
    squarings = xp.where(is_valid, needed, 0)

    def square(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        left, power = state
        factor = xp.where(left > 0, power, 0)  # so that one that is done cannot overflow
        return left - 1, xp.where(left > 0, factor @ factor, power)

    start = _series_less_one(a * 0.5**squarings, _BLOCKS[precision(given.a.dtype)]) + _identity_like(a)
    _, power = while_loop(lambda state: (state[0] > 0).any(), square, (squarings, start), max_steps=_MOST_SQUARINGS)
    return given.result(xp.where(is_valid, power, math.nan)._node)
