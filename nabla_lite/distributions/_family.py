"""Distributions that have parameters, and the constraints on those.

A parameter is kept as it was given, and converted at each use. So an update of it is seen, and a Python number takes
the dtype of the value that it meets.
"""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from .. import _tree, tree
from .._array import namespace as xp
from .._array.devices import ANYWHERE
from .._array.dtypes import common_dtype, floating
from .._array.operands import TensorLike, as_node, common_shape, python_type
from .._random import rand, randn
from .._tracing import Tensor, record
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, DType, Lengths, require_real
from ._distribution import Distribution


class Constraint(NamedTuple):
    words: str
    holds: Callable[[Tensor], Tensor]  # for each distribution of the batch
    axes: int = 0  # that one distribution's parameter has


REAL = Constraint("a number", lambda x: x == x)
POSITIVE = Constraint("above 0", lambda x: x > 0)
NONNEGATIVE = Constraint("at least 0", lambda x: x >= 0)
FRACTION = Constraint("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
COUNT = Constraint("a whole number, and at least 0", lambda x: (x >= 0) & (xp.floor(x) == x))


def parameter(name: str) -> Any:
    return property(lambda self: self._parameter(name), doc=f"The parameter `{name}`, for the whole batch.")


def one_of(owner: object, **given: TensorLike) -> tuple[str, TensorLike]:
    chosen = [(name, value) for name, value in given.items() if value is not None]
    if len(chosen) != 1:
        raise ValueError(f"{type(owner).__name__}: needs exactly one of {' or '.join(given)}")
    return chosen[0]


def _kept(given: TensorLike) -> TensorLike:
    """Python's numbers, and lists of them, have no dtype yet."""
    is_python = all(map(python_type, _tree.flatten(given)[0]))
    return tree.map(lambda x: x, given) if is_python else given if isinstance(given, Tensor) else record(as_node(given))


def in_float64(x: Tensor) -> Tensor:
    """For steps that need the range or the digits. Its own digits are not in question, so this does not warn."""
    return record(p.convert(as_node(x), FLOAT64))


class Family(Distribution):
    """A subclass gives `_log_prob` for the values that are `_possible`. Its defaults are for all numbers."""

    has_rsample = True
    _constraints: ClassVar[dict[str, Constraint]]
    _harmless: Any = 1  # a value to work on in place of an impossible one, whose gradient could be NaN

    def __init__(self, validate_args: bool | None, event_axes: int = 0, **given: TensorLike) -> None:
        self._given = {name: _kept(x) for name, x in given.items()}
        self._also: list[DType] = []  # of the values that it is meeting
        name, shapes = type(self).__name__, {name: as_node(x).shape for name, x in self._given.items()}
        for key, shape in shapes.items():
            require_real(name, as_node(self._given[key]))
            if len(shape) < self._constraints[key].axes:
                raise ValueError(f"{name}: {key} needs at least {self._constraints[key].axes} axes, not shape {shape}")
        batches = [shape[: len(shape) - self._constraints[key].axes] for key, shape in shapes.items()]
        first = next(iter(shapes.values()))
        super().__init__(
            common_shape(name, batches, list(shapes.values())), first[len(first) - event_axes :], validate_args
        )
        for complaint, holds in self._requirements() if self._validates and modes.trace is None else ():
            if not holds.all():
                raise ValueError(f"{name}: {complaint}")

    @property
    def _dtype(self) -> DType:
        return floating(common_dtype([*(x.dtype for x in self._given.values() if isinstance(x, Tensor)), *self._also]))

    def _parameter(self, name: str) -> Tensor:
        given = xp.astype(self._given[name], self._dtype, copy=False)
        shape = (*self.batch_shape, *given.shape[given.ndim - self._constraints[name].axes :])
        return given if given.shape == shape else xp.broadcast_to(given, shape)

    def _requirements(self) -> list[tuple[str, Tensor]]:
        constraints = ((name, self._constraints[name]) for name in self._given)
        return [(f"{name} must be {x.words}", x.holds(self._parameter(name))) for name, x in constraints]

    def _if_valid(self, x: Tensor) -> Tensor:
        """A traced function cannot raise, so there a bad parameter gives NaN."""
        is_valid = functools.reduce(operator.and_, (holds for _, holds in self._requirements()))
        return xp.where(is_valid, x, math.nan) if self._validates else x

    def _beside(self, *dtypes: DType) -> Self:
        other = copy.copy(self)
        other._also = list(dtypes)
        return other

    def _meeting(self, value: TensorLike) -> tuple[Self, Tensor]:
        """Both in one dtype."""
        given = value if python_type(value) else record(as_node(value))
        own = self._beside(DType.of(given.dtype)) if isinstance(given, Tensor) else self
        x = xp.astype(given, own._dtype, copy=False)
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"{type(self).__name__}: a value of shape {x.shape} does not end in {self.event_shape}")
        common_shape(type(self).__name__, [x.shape, self.batch_shape + self.event_shape])
        return own, x

    def _possible(self, x: Tensor) -> Tensor | None:
        return None

    def _log_prob(self, x: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _cdf(self, x: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _icdf(self, p: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def log_prob(self, value: TensorLike) -> Tensor:
        own, x = self._meeting(value)
        if (possible := own._possible(x)) is None:
            return own._if_valid(own._log_prob(x))
        kept = possible | xp.isnan(x).any(tuple(range(-len(self.event_shape), 0)))
        harmless = xp.where(kept.reshape(*kept.shape, *[1] * len(self.event_shape)), x, own._harmless)
        return own._if_valid(xp.where(kept, own._log_prob(harmless), -math.inf))

    def cdf(self, value: TensorLike) -> Tensor:
        own, x = self._meeting(value)
        return own._if_valid(own._cdf(x))

    def icdf(self, value: TensorLike) -> Tensor:
        own, level = self._meeting(value)
        return own._if_valid(own._icdf(level))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """By default, through `icdf`. The draw is kept off 0, where that may be infinite."""
        half_step = xp.finfo(self._dtype).eps / 4
        return self._icdf(
            xp.clip(rand(self._extended_shape(sample_shape), dtype=self._dtype, device=ANYWHERE), half_step)
        )

    def _standard_normal(self, shape: Lengths) -> Tensor:
        return randn(shape, dtype=self._dtype, device=ANYWHERE)

    def _everywhere(self, number: float) -> Tensor:
        device = self._parameter(next(iter(self._given))).device
        return xp.full(self.batch_shape, number, dtype=self._dtype, device=device)
