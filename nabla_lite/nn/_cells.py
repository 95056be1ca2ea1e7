"""One step of a recurrent network, and the layers that take one step.

A step gets its input already projected, so that a whole sequence can be projected by one matmul outside the loop.
"""

from collections.abc import Sequence
from typing import Any

from .._array.creation import zeros
from .._array.devices import ANYWHERE, DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ..compiler.ir import Lengths
from ._layer import init_by_fan_in, listed, new_parameter, settings
from ._linear import linear
from ._module import Module
from ._operands import as_tensor, require_choice, shaped

State = tuple[Tensor, ...]  # (h,) or (h, c)


class Recurrence(Module):
    """A kind of step. A cell and a layer for whole sequences each inherit one."""

    _gates: int
    _state_parts = 1

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        """The next state, from the projections of the input and of `h`."""
        raise NotImplementedError


class PlainRecurrence(Recurrence):
    _gates = 1
    nonlinearity: str

    def _choose(self, nonlinearity: str) -> None:
        require_choice(type(self).__name__, "nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        total = from_input + from_hidden
        return (total.tanh() if self.nonlinearity == "tanh" else total.relu(),)


class GRURecurrence(Recurrence):
    _gates = 3

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        (reset_x, keep_x, new_x), (reset_h, keep_h, new_h) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
        candidate = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh()
        return (candidate + (keep_x + keep_h).sigmoid() * (state[0] - candidate),)


class LSTMRecurrence(Recurrence):
    _gates = 4
    _state_parts = 2

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        write, keep, candidate, read = (from_input + from_hidden).chunk(4, -1)
        c = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
        return read.sigmoid() * c.tanh(), c


def first_state(name: str, given: Any, shapes: Sequence[Lengths], dtype: DTypeLike) -> State:
    """From what the user passes: None for zeros, `h`, or for an LSTM the pair `(h, c)`."""
    if given is None:
        return tuple(zeros(shape, dtype=dtype, device=ANYWHERE) for shape in shapes)
    if len(shapes) == 2 and not (isinstance(given, tuple | list) and len(given) == 2):
        raise TypeError(f"{name}: the state must be a pair (h, c), not a {type(given).__name__}")
    parts = zip("hc", given if len(shapes) == 2 else [given], shapes, strict=False)
    return tuple(shaped(name, f"the state {letter}", part, shape).astype(dtype) for letter, part, shape in parts)


class _Cell(Recurrence):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = self._gates * hidden_size
        self.weight_ih, self.weight_hh = (new_parameter((rows, n), device, dtype) for n in (input_size, hidden_size))
        self.bias_ih, self.bias_hh = (new_parameter(rows, device, dtype) if bias else None for _ in range(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters anew, uniformly within `1 / sqrt(hidden_size)` of 0."""
        init_by_fan_in(self.hidden_size, *self.parameters())

    def forward(self, input: TensorLike, hx: Any = None) -> Any:
        """The next state, from an `input` of shape (N, input_size) and the state `hx`, which is zeros by default."""
        name, x = type(self).__name__, as_tensor(input)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{name}: the input must have shape (N, {self.input_size}), or that without N, not {x.shape}"
            )
        projected = linear(x, self.weight_ih, self.bias_ih)
        state = first_state(name, hx, [(*x.shape[:-1], self.hidden_size)] * self._state_parts, projected.dtype)
        state = self._step(projected, linear(state[0], self.weight_hh, self.bias_hh), state)
        return state if len(state) > 1 else state[0]

    def extra_repr(self) -> str:
        return listed(self.input_size, self.hidden_size, settings(self, bias=True))


class RNNCell(PlainRecurrence, _Cell):
    """One step of a plain recurrent network: `h = cell(x, h)`. `nonlinearity` is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._choose(nonlinearity)

    def extra_repr(self) -> str:
        return listed(super().extra_repr(), "" if self.nonlinearity == "tanh" else f"nonlinearity={self.nonlinearity}")


class GRUCell(GRURecurrence, _Cell):
    """One step of a gated recurrent unit: `h = cell(x, h)`."""


class LSTMCell(LSTMRecurrence, _Cell):
    """One step of a long short-term memory: `h, c = cell(x, (h, c))`."""
