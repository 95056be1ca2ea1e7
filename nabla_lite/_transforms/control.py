"""Loops and branches that run inside the compiled program. A function is traced, and not called at each step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import tree
from .._array.axes import checked_integer, distinct_lengths
from .._array.operands import as_node, promoted
from .._tracing import Tensor, record
from .._tracing.sizes import integer
from ..compiler import primitives as p
from ..compiler.ir import BOOL, Node
from ..compiler.regions import branches as regions
from ..compiler.regions import scan as scans
from .assignments import Runs
from .region import Pytree, RegionBuilder, placeholder


def _carry(initial: Any, trace: Callable[[Pytree], Pytree], complaint: str) -> Pytree:
    """The first carry. A Python number in it takes the dtype that the body gives back, at the cost of another trace."""
    carry = Pytree.of(initial)
    following = trace(carry)
    while carry.layout == following.layout:
        before = list(carry.nodes)
        if not carry.adapt_numbers(following.nodes):
            break
        carry = carry._replace(numbers=tuple(x for x in carry.numbers if carry.nodes[x[0]] is before[x[0]]))
        following = trace(carry)
    carry.require_like(following, complaint)
    return carry


def _length(xs: Pytree, length: int | None) -> int:
    asked = [] if length is None else [integer(length)]
    lengths = distinct_lengths([*(x.shape[0] if x.shape else -1 for x in xs.nodes), *asked])
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(f"scan: needs one length, from the leading axes of xs ({xs}) or from length ({length})")
    return lengths.pop()


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the leading axis of `xs`. Returns (last carry, stacked ys).

    All three may be pytrees. The carry keeps its shapes and dtypes. With `reverse`, the steps run from last to first.
    `unroll` is accepted for JAX's sake, and changes nothing.

    >>> total, before = nb.scan(lambda total, x: (total + x, total), 0, nb.arange(4))
    >>> total.item(), before.tolist()
    (6, [0, 0, 1, 3])
    """
    sequence = Pytree.of(xs)
    steps = _length(sequence, length)
    one_step = sequence.like([placeholder(x, x.shape[1:]) for x in sequence.nodes])
    traced: list[tuple[RegionBuilder, Pytree]] = []

    def trace(carry: Pytree) -> Pytree:
        builder = RegionBuilder("scan", Runs.REPEATEDLY)
        returned: list[Pytree] = []

        def step(value: Any, x: Any) -> Any:
            pair = f(value, x)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"scan: the function must return a pair (carry, y), not {type(pair).__name__}")
            pair = carry.ordered(pair[0]), pair[1]
            returned[:] = map(Pytree.of, pair)
            return pair

        both = builder.run(step, carry.followed_by(one_step))
        both.adapt_numbers(carry.nodes)
        traced.append((builder, returned[1]))
        return returned[0].like(both.nodes[: len(returned[0].nodes)])

    carry = _carry(init, trace, "scan: the carry that goes in and the one that comes out must have the same types")
    builder, ys = traced[-1]
    if steps == 0:
        builder.close()
        return carry.results(carry.nodes), ys.results([p.full((0, *y.shape), 0, y.dtype) for y in ys.nodes])

    def build() -> list[Node]:
        carried = [*builder.state, *carry.nodes]
        params = {"carries": len(carried), "xs": len(sequence.nodes), "length": steps, "reverse": bool(reverse)}
        return p.results(scans.scan(*carried, *sequence.nodes, *builder.constants, body=builder.body(), **params))

    results = builder.apply(build)
    return carry.results(results[: len(carry.nodes)]), ys.results(results[len(carry.nodes) :])


def _truth(name: str, value: Any) -> Node:
    node = as_node(value, BOOL)
    if node.size != 1:
        raise TypeError(
            f"{name}: the condition must have one element, not shape {node.shape}; nb.where picks by element"
        )
    return p.reshape_to(node, ())


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Both must return the same shapes and dtypes.

    Only the chosen one runs, unless `vmap` has given `pred` several lanes.

    >>> nb.cond(nb.tensor(False), nb.square, nb.negative, nb.tensor(3.0)).item()
    -3.0
    """
    return _branch("cond", pred, true_fun, false_fun, operands)


def _branch(name: str, pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], operands: Any) -> Any:
    predicate, builder = _truth(name, pred), RegionBuilder(name, Runs.PERHAPS)
    given = tree.map(lambda x: record(as_node(x)) if isinstance(x, np.ndarray | np.generic) else x, operands)
    if_true = builder.run(lambda: true_fun(*given), Pytree.of(()))
    if_false = builder.run(lambda: if_true.ordered(false_fun(*given)), Pytree.of(()))
    if_true.adapt_numbers(if_false.nodes)
    if_false.adapt_numbers(if_true.nodes)
    if_true.require_like(if_false, f"{name}: the two functions must return the same types")

    def build() -> list[Node]:
        inputs = [predicate, *builder.state, *builder.constants]
        return p.results(regions.cond(*inputs, if_true=builder.body(0), if_false=builder.body(1)))

    return if_true.results(builder.apply(build))


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`, with `index` clamped into range. It is `cond` for any number of functions."""
    number, functions = record(as_node(index)), list(branches)
    if number.dtype.kind not in "iu" or number.shape:
        raise TypeError(f"switch: the index must be one integer, not {number.dtype} of shape {number.shape}")
    if not functions:
        raise ValueError("switch: needs at least one branch")

    def among(start: int, stop: int) -> Callable[..., Any]:
        if stop - start == 1:
            return functions[start]
        middle = (start + stop) // 2
        return lambda *given: _branch("switch", number < middle, among(start, middle), among(middle, stop), given)

    return among(0, len(functions))(*operands)


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any, *, unroll: int | bool = 1
) -> Any:
    """Repeat `value = body_fun(i, value)` for `i` from `lower` up to but not including `upper`.

    If a bound is a tensor it is a `while_loop`, which has no reverse mode. Otherwise it is a `scan`.
    """
    first, last = map(record, promoted([lower, upper]))
    if first.dtype.kind not in "iu" or first.shape or last.shape:
        raise TypeError(
            f"fori_loop: the bounds must be integers, not {first.dtype} of shapes {first.shape} and {last.shape}"
        )

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, body_fun(*state)

    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        return while_loop(lambda state: state[0] < last, step, (first, init_val))[1]
    steps = max(0, integer(upper) - integer(lower))
    return scan(lambda state, _: (step(state), None), (first, init_val), length=steps)[0][1]


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, max_steps: int | None = None
) -> Any:
    """Repeat `value = body_fun(value)` while `cond_fun(value)` holds, and at most `max_steps` times.

    Only with `max_steps` has it a reverse mode, which takes time and memory for that many values.

    >>> nb.while_loop(lambda x: x < 100, lambda x: x * 2, nb.tensor(3)).item()
    192
    """
    if max_steps is None:
        return _while(cond_fun, body_fun, init_val)
    most = checked_integer("while_loop", "max_steps", max_steps, least=0)

    def test(state: tuple[Any, Any]) -> Tensor:
        return record(_truth("while_loop", cond_fun(state[1]))) & (state[0] < most)  # type: ignore[no-any-return]

    return _while(test, lambda state: (state[0] + 1, body_fun(state[1])), (0, init_val), max_steps=max(most, 1))[1]


def _while(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, **bound: int) -> Any:
    builders = []

    def trace(carry: Pytree) -> Pytree:
        builders.append(RegionBuilder("while_loop", Runs.REPEATEDLY))
        following = builders[-1].run(lambda value: carry.ordered(body_fun(value)), carry.followed_by())
        following.adapt_numbers(carry.nodes)
        return following

    carry = _carry(
        init_val, trace, "while_loop: the value that goes in and the one that comes out must have the same types"
    )
    builder = builders[-1]
    builder.run(lambda value: record(_truth("while_loop", cond_fun(value))), carry.followed_by())

    def build() -> list[Node]:
        inputs = [*builder.state, *carry.nodes, *builder.constants]
        test = builder.body(1, gives_state=False)
        return p.results(regions.while_loop(*inputs, test=test, body=builder.body(0), **bound))

    return carry.results(builder.apply(build))
