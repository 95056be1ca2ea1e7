"""Random numbers, computed inside the kernel that uses them.

Each element is a hash (Threefry-2x32) of the seed, the number of the draw, and its own position. So the stream does not
depend on threads, fusion or `jit`, and the only state is two scalars, which traces capture like any other tensor.
"""

import functools
import math
import operator
import secrets
from collections.abc import Callable

import numpy as np

from ._array.axes import ShapeLike, checked_shape
from ._array.creation import created
from ._array.devices import DeviceLike, device_of
from ._array.dtypes import DTypeLike, as_dtype, or_default_float
from ._array.manipulation import joined
from ._array.operands import TensorLike, as_node, from_array, number
from ._array.shifting import sliced
from ._tracing import lazy, read, record, update
from ._tracing.modes import modes
from ._tracing.placement import ANYWHERE
from ._tracing.sizes import integer
from ._tracing.tensor import Tensor, adopt
from ._tracing.turns import updates_in_place
from .compiler import primitives as p
from .compiler.ir import Lengths, Node
from .compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, extremes, float_info
from .compiler.primitives.random import high_product, threefry
from .runtime.system import at_fork


def _state(initial: int) -> Tensor:
    cell = object.__new__(Tensor)
    adopt(cell, from_array(np.array(initial, UINT64)), None)
    return cell


_seed, _counter = _state(secrets.randbits(64)), _state(0)
STATE = {"random.seed": _seed, "random.count": _counter}
_stream = 0  # flips these bits of the seed. It is no part of the state, so one rank's checkpoint restores every rank.
restarts = 0  # of the stream, for whatever keeps a seed that it drew from it
_is_seeded = False  # by the user


def _reseed_child() -> None:
    """A forked process would otherwise repeat its parent's numbers."""
    global restarts
    if not _is_seeded:
        _seed._node = _state(secrets.randbits(64))._node
        restarts += 1


at_fork(after_in_child=_reseed_child)


def is_counter(cell: Tensor | None) -> bool:
    """Whether this is the count of draws, or a trace's tracer for it."""
    return cell is _counter or (
        cell is not None and cell._trace is not None and is_counter(cell._trace.outside_of(cell))
    )


def manual_seed(seed: int) -> None:
    """Restart the random stream. Without a call to this, each process has a stream of its own."""
    global restarts, _is_seeded
    for cell, value in ((_seed, (operator.index(seed) % 2**64) ^ _stream), (_counter, 0)):
        update(cell, number(value, UINT64), by_tracked=False)
    restarts, _is_seeded = restarts + 1, True


def get_rng_state() -> Tensor:
    """Where the random stream stands: its seed and its count of draws, as two uint64."""
    return record(joined([p.reshape(x, shape=(1,)) for x in (_flipped(read(_seed)), read(_counter))], 0))


def set_rng_state(state: TensorLike) -> None:
    """Put the random stream back where `get_rng_state` found it."""
    global _is_seeded
    _restore(state)
    _is_seeded = True


def _restore(state: TensorLike) -> None:
    node = lazy.alias(p.to, as_node(state), devices=ANYWHERE, source=ANYWHERE)  # one stream serves every device
    if node.type != ((2,), UINT64):
        raise ValueError(
            f"set_rng_state: needs the two uint64 from nb.get_rng_state(), not {node.dtype} of shape {node.shape}"
        )
    seed, counter = (p.reshape(sliced(node, 0, slice(n, n + 1)), shape=()) for n in range(2))
    update(_seed, _flipped(seed), by_tracked=False)
    update(_counter, counter, by_tracked=False)


def set_stream(rank: int) -> None:
    """Draw other numbers from the same state. Stream 0 is that of a process on its own."""
    global _stream
    state = get_rng_state()
    _stream = rank * 0x9E3779B97F4A7C15 % 2**64  # 2**64 over the golden ratio, whose multiples lie far apart
    _restore(state)


def _flipped(seed: Node) -> Node:
    return p.bitwise_xor(seed, number(_stream, UINT64)) if _stream else seed


@updates_in_place
def _next_key(counter: Tensor) -> Node:
    key = threefry(read(_seed), read(counter))
    update(counter, p.add(read(counter), 1), by_tracked=False)
    return key


def bits(shape: Lengths) -> Node:
    """The next draw: 64 random bits for each element."""
    key, trace = _next_key(_counter), modes.trace
    while trace:
        if trace.lane is not None:
            key = threefry(key, as_node(trace.lane, UINT64))
        trace = trace.parent
    positions = p.convert(p.reshape_to(p.iota(shape=(math.prod(shape),)), shape), UINT64)
    return threefry(p.broadcast_to(key, shape), positions)


def _fraction(random: Node, dtype: DType) -> Node:
    """From 0 up to but not including 1, from the lowest bits: as many as `dtype` holds exactly."""
    steps = 2 ** (float_info(dtype).nmant + 1)
    whole = p.bitwise_and(p.convert(random, INT64 if dtype == FLOAT64 else INT32), steps - 1)
    return p.multiply(p.convert(whole, dtype), 1 / steps)


def streams(shape: Lengths) -> Callable[[TensorLike], Tensor]:
    """A stream for each element, from one draw. The function gives their `n`th numbers: float64, between 0 and 1."""
    keys = record(bits(shape))

    def uniform(n: TensorLike) -> Tensor:
        fraction = _fraction(threefry(read(keys), p.broadcast_to(as_node(n, UINT64), shape)), FLOAT64)
        return record(p.maximum(fraction, 2.0**-54))

    return uniform


def _request(name: str, shape: tuple[ShapeLike, ...], dtype: DTypeLike) -> tuple[Lengths, DType]:
    wanted = or_default_float(dtype)
    if wanted.kind not in "fc":
        raise TypeError(f"{name}: needs a floating-point dtype, not {wanted}")
    return checked_shape(name, shape), wanted


def rand(*shape: ShapeLike, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """Uniform random numbers of `shape`, from 0 up to but not including 1."""
    lengths, wanted = _request("rand", shape, dtype)
    return created("rand", _drawn(lambda dtype: _fraction(bits(lengths), dtype), wanted), device, requires_grad)


def _drawn(draw: Callable[[DType], Node], dtype: DType) -> Node:
    return p.from_parts(draw(dtype.real), draw(dtype.real)) if dtype.kind == "c" else draw(dtype)


def _normal(lengths: Lengths, variance: float, dtype: DType) -> Node:
    """By the Box-Muller transform."""
    working, first = FLOAT64 if dtype == FLOAT64 else FLOAT32, bits(lengths)
    second = bits(lengths) if dtype == FLOAT64 else high_product(first, 2**32)
    radius = p.sqrt(p.multiply(p.log(p.subtract(1, _fraction(first, working))), -2 * variance))
    angle = p.multiply(_fraction(second, working), 2 * math.pi)
    return p.convert(p.multiply(radius, p.cos(angle)), dtype)


def randn(*shape: ShapeLike, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """Standard normal random numbers of `shape`. The parts of a complex one have a variance of a half each."""
    lengths, wanted = _request("randn", shape, dtype)
    draw = functools.partial(_normal, lengths, 0.5 if wanted.kind == "c" else 1)
    return created("randn", _drawn(draw, wanted), device, requires_grad)


def rand_like(
    x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`rand` in the shape of `x`. The dtype and the device are those of `x`, unless they are given."""
    shape, own = as_node(x).type
    return rand(
        shape,
        dtype=own if dtype is None else dtype,
        device=device or device_of(as_node(x)),
        requires_grad=requires_grad,
    )


def randn_like(
    x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`randn` in the shape of `x`. The dtype and the device are those of `x`, unless they are given."""
    shape, own = as_node(x).type
    return randn(
        shape,
        dtype=own if dtype is None else dtype,
        device=device or device_of(as_node(x)),
        requires_grad=requires_grad,
    )


def randint(
    low: int,
    high: int | ShapeLike | None = None,
    size: ShapeLike | None = None,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> Tensor:
    """Uniform integers from `low` up to but not including `high`. `randint(high, size)` starts from 0."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, high
    start, stop = map(integer, (0, low) if high is None else (low, high))
    wanted, lengths = (
        INT64 if dtype is None else as_dtype(dtype),
        checked_shape("randint", () if size is None else size),
    )
    least, greatest = extremes(wanted.real)
    if wanted.kind in "fc" or not least <= start < stop <= greatest + 1 or stop - start >= 2**64:
        raise ValueError(f"randint: cannot draw {wanted} values from {start} up to {stop}")
    first, span = (
        p.broadcast_to(number(bound + 2**64 * (bound < 0), UINT64), lengths) for bound in (start, stop - start)
    )
    return created("randint", p.convert(p.add(high_product(bits(lengths), span), first), wanted), device, False)


def randperm(n: int, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """The integers from 0 up to `n`, in random order."""
    order = p.argsort(bits(checked_shape("randperm", integer(n))), axis=0, descending=False)
    return created("randperm", p.convert(order, INT64 if dtype is None else as_dtype(dtype)), device, False)
