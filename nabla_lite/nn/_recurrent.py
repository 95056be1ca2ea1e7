"""Recurrent layers over whole sequences. Each direction of each layer is one `scan`, whatever the length."""

import itertools
from typing import Any

from .._array.axes import checked_integer
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.manipulation import concat, stack
from .._array.operands import TensorLike
from .._tracing import Tensor
from .._transforms.control import scan
from ._cells import GRURecurrence, LSTMRecurrence, PlainRecurrence, Recurrence, State, first_state
from ._dropout import dropout
from ._layer import init_by_fan_in, listed, new_parameter, settings
from ._linear import linear
from ._operands import as_tensor, require_fraction, shared_dtype


def _suffix(layer: int, direction: int) -> str:
    return f"_l{layer}{'_reverse' * direction}"


class _Stack(Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        require_fraction(name, "dropout", dropout)
        self.input_size = input_size
        self.hidden_size = checked_integer(name, "hidden_size", hidden_size, least=1)
        self.num_layers = checked_integer(name, "num_layers", num_layers, least=1)
        if proj_size and not (self._state_parts == 2 and 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: proj_size {proj_size} needs an LSTM whose hidden_size is greater")
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bool(bidirectional), proj_size

        rows, width, directions = self._gates * hidden_size, proj_size or hidden_size, 1 + self.bidirectional
        for layer, direction in itertools.product(range(num_layers), range(directions)):
            shapes: dict[str, Any] = {
                "weight_ih": (rows, width * directions if layer else input_size),
                "weight_hh": (rows, width),
            }
            shapes |= {"bias_ih": rows, "bias_hh": rows} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for kind, shape in shapes.items():
                self.register_parameter(kind + _suffix(layer, direction), new_parameter(shape, device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters anew, uniformly within `1 / sqrt(hidden_size)` of 0."""
        init_by_fan_in(self.hidden_size, *self.parameters())

    def flatten_parameters(self) -> None:
        """Does nothing: PyTorch needs it only to lay the weights out for cuDNN."""

    def forward(self, input: TensorLike, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and every layer's final state.

        `input` is (length, N, input_size), or (N, length, input_size) with `batch_first`. `hx` is zeros by default.
        """
        name, x, directions = type(self).__name__, as_tensor(input), 1 + self.bidirectional
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            layout = f"({'N, L' if self.batch_first else 'L, N'}, {self.input_size})"
            raise ValueError(f"{name}: the input must have shape {layout}, or that without N, not {x.shape}")
        swaps = self.batch_first and x.ndim == 3
        x = x.swapdims(0, 1) if swaps else x
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: self._state_parts]
        shapes = [(self.num_layers * directions, *x.shape[1:-1], width) for width in widths]
        firsts = first_state(name, hx, shapes, shared_dtype(x, self._weight("weight_ih", 0, 0)))

        lasts: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for direction in range(directions):
                last, output = self._sweep(x, tuple(part[len(lasts)] for part in firsts), layer, direction)
                lasts.append(last)
                outputs.append(output)
            x = concat(outputs, -1)
        state = tuple(map(stack, zip(*lasts, strict=True)))
        return x.swapdims(0, 1) if swaps else x, state if len(state) > 1 else state[0]

    def _weight(self, kind: str, layer: int, direction: int) -> Any:
        return getattr(self, kind + _suffix(layer, direction), None)

    def _sweep(self, x: Tensor, first: State, layer: int, direction: int) -> tuple[State, Tensor]:
        weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = (
            self._weight(kind, layer, direction)
            for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        )
        # What a loop is given is stored, so this transposes the weight in memory, once. That halves the time of a
        # training step, but would slow a single sequence or a single step, which read the weight best as it is.
        transposed = weight_hh.t() if x.ndim == 3 and x.shape[0] > 1 and x.shape[1] > 1 else None

        def step(state: State, projected: Tensor) -> tuple[State, Tensor]:
            weight = weight_hh if transposed is None else transposed.t()
            h, *rest = self._step(projected, linear(state[0], weight, bias_hh), state)
            h = h if weight_hr is None else linear(h, weight_hr)
            return (h, *rest), h

        return scan(step, first, linear(x, weight_ih, bias_ih), reverse=direction == 1)

    def extra_repr(self) -> str:
        changed = settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return listed(self.input_size, self.hidden_size, changed)


class RNN(PlainRecurrence, _Stack):
    """`num_layers` plain recurrent layers over a sequence: `output, h = rnn(input, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self._choose(nonlinearity)


class GRU(GRURecurrence, _Stack):
    """`num_layers` gated recurrent units over a sequence: `output, h = gru(input, h)`."""


class LSTM(LSTMRecurrence, _Stack):
    """`num_layers` long short-term memories over a sequence: `output, (h, c) = lstm(input, (h, c))`."""
