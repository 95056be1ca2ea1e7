"""Operations as objects: the base classes that users extend, and the tuple that such an operation may give."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from .. import _tree, tree
from .._array.axes import checked_shape
from .._array.dtypes import as_dtype
from .._array.elementwise import add
from .._array.operands import as_node
from .._guards.guards import exactly
from .._tracing import Tensor, new_tensor, record
from .._tracing.floats import TracedFloat
from .._tracing.modes import modes, untraced
from .._transforms.custom import as_tensors, with_rule
from .._transforms.derivatives import vjp
from .._transforms.region import Pytree
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Array, Node, Type, is_symbolic
from ..compiler.ir.dtypes import kind_of
from ..compiler.regions.callback import callback


class TensorTuple(tuple[Any, ...]):
    """The several results of one operation. `+` adds element by element."""

    op: Op | None = None
    inputs: tuple[Any, ...] = ()
    _fields = ()  # with `_make`, this lets transforms take it apart as they do a named tuple

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    def tuple(self) -> Sequence[Any]:
        """The tensors, as a plain tuple."""
        return (*self,)

    def detach(self) -> TensorTuple:
        """The same values, with no history."""
        return TensorTuple(item.detach() for item in self)

    def __add__(self, other: Any) -> TensorTuple:
        return TensorTuple(add(*pair) for pair in zip(self, other, strict=True))


def _labelled(result: Any, op: Op, args: Sequence[Any]) -> Any:
    """The result, knowing its `op` and `inputs`."""
    if isinstance(result, Tensor):
        layout = Pytree.of(tuple(args))
        return record(p.spelled(as_node(result), *layout.nodes, op=op, arrange=layout.like([]).holding))
    packed = TensorTuple(_labelled(item, op, args) for item in result)
    packed.op, packed.inputs = op, tuple(args)
    return packed


def _as_operands(args: Sequence[Any]) -> list[Any]:
    return list(as_tensors([record(as_node(arg)) if type(arg) in (list, tuple) else arg for arg in args]))


def _attributes(op: Op) -> dict[str, Any]:
    """Those in its `__dict__` and those in slots."""
    state: Any = object.__getstate__(op)
    return {name: x for part in (state if isinstance(state, tuple) else [state]) for name, x in (part or {}).items()}


def _snapshot(op: Op) -> Op:
    """A copy that later changes to the instance, or to the arrays and containers that it holds, do not reach."""

    def fixed(leaf: Any) -> Any:
        if type(leaf) is TracedFloat:
            return float(leaf)
        if is_symbolic(type(leaf)):
            return int(leaf)
        if isinstance(leaf, Tensor) and modes.trace is None:
            return record(as_node(leaf))
        return copy.copy(leaf) if isinstance(leaf, np.ndarray | list | dict | set) else leaf

    twin = copy.copy(op)
    for name, value in _attributes(op).items():
        object.__setattr__(twin, name, tree.map(fixed, value))
    return twin


class _Compute:
    """An op's `compute`, on flat arrays. Those of ops with equal, plain attributes are equal, and share a program."""

    def __init__(self, op: Op, arguments: Pytree, types: tuple[Type, ...], several: bool) -> None:
        self.op, self.arguments, self.dtypes, self.several = op, arguments, [x.dtype for x in types], several
        self.name = type(op).__name__
        leaves, structure = _tree.flatten(_attributes(op))
        is_plain = all(isinstance(leaf, int | float | str | None) for leaf in leaves)
        is_plain &= type(op).__new__ is object.__new__  # a built-in base, such as `list`, holds state of its own
        self._key = (type(op), structure, exactly(tuple(leaves)), arguments.layout, several) if is_plain else object()

    def __call__(self, *arrays: Array) -> list[Array]:
        found = _snapshot(self.op).compute(*self.arguments.holding(arrays))
        results = list(map(np.asarray, found if self.several else [found]))
        if len(results) != len(self.dtypes):
            return results  # the callback complains of their shapes
        return [x.astype(dtype, casting="same_kind") for x, dtype in zip(results, self.dtypes, strict=True)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Compute) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Op:
    """Subclass this with `compute` and `gradient`, and call an instance on tensors.

    It then works lazily, under `jit` and in every transform: the program calls back into Python for `compute`. Both
    methods run on copies of the instance, made at the call, so they can pass nothing to each other through `self`.
    """

    def compute(self, *args: Any) -> Any:
        """The result, or a tuple of them, from NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} has no compute()")

    def gradient(self, out_grad: Any, out_node: Any) -> Any:
        """The gradient of the one input, or a tuple of one for each, as tensors. The inputs are `out_node.inputs`."""
        raise NotImplementedError(f"{type(self).__name__} has no gradient()")

    def result_type(self, *args: Any) -> Any:
        """(shape, dtype), or a list of those, for inputs like these. By default, from a trial on random data."""
        pytree, rng = Pytree.of(args), np.random.default_rng(0)
        arrays = pytree.holding([rng.random(x.shape).astype(x.dtype) for x in pytree.nodes])
        twin = _snapshot(self)
        try:
            with np.errstate(all="ignore"), untraced():  # `compute` may itself use tensors
                trial = twin.compute(*arrays)
        except Exception as error:
            error.add_note("This was a trial on random data, to find the result's shape. result_type() avoids it.")
            raise
        types = [(np.shape(x), np.asarray(x).dtype) for x in (trial if isinstance(trial, tuple) else [trial])]
        return types if isinstance(trial, tuple) else types[0]

    def __call__(self, *args: Any) -> Any:
        name, op, operands = type(self).__name__, _snapshot(self), _as_operands(args)
        declared = op.result_type(*operands)
        several, arguments = isinstance(declared, list), Pytree.of(tuple(operands)).like([])
        types = tuple(Type(checked_shape(name, s), as_dtype(d)) for s, d in (declared if several else [declared]))

        compute = _Compute(op, arguments, types, several)

        def call(*tensors: Any) -> Any:
            results = map(new_tensor, p.results(callback(*Pytree.of(tensors).nodes, function=compute, types=types)))
            return TensorTuple(results) if several else next(results)

        def rule(inputs: Any, result: Any, cotangent: Any) -> Any:
            found = op.gradient(cotangent, _labelled(result, op, inputs))
            return (found,) if isinstance(found, Tensor | TensorTuple) and len(inputs) == 1 else tuple(found)

        return _labelled(with_rule(name, call, operands, rule), self, operands)


class TensorOp(Op):
    """An `Op` with one result."""


class TensorTupleOp(Op):
    """An `Op` whose `compute` returns a tuple, and whose result is a `TensorTuple`."""


class Composed(Op):
    """An `Op` that is written in array functions, so it compiles and fuses. Its other methods follow from those."""

    def _apply(self, *args: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *args: Any) -> Any:
        if (type(self).compute, type(self).gradient) != (Composed.compute, Composed.gradient):
            return super().__call__(*args)  # a subclass has its own ideas
        operands = _as_operands(args)
        return _labelled(self._apply(*operands), self, operands)

    def compute(self, *args: Any, **named: Any) -> Any:
        args = (*args, *named.values())
        pytree = Pytree.of(
            self._apply(*_as_operands([TensorTuple(arg) if type(arg) is tuple else arg for arg in args]))
        )
        arrays = pytree.holding([record(node).numpy(force=True) for node in pytree.nodes])
        return arrays if isinstance(arrays, np.ndarray) else tuple(arrays)

    def gradient(self, out_grad: Any, out_node: Any = None, node: Any = None) -> Any:
        leaves, structure = _tree.flatten(tuple((node if out_node is None else out_node).inputs))
        floats = [position for position, leaf in enumerate(leaves) if kind_of(leaf.dtype) in INEXACT]

        def replaced(values: Sequence[Any], others: Sequence[Any]) -> Any:
            chosen = dict(zip(floats, values, strict=True))
            return _tree.unflatten(structure, [chosen.get(position, other) for position, other in enumerate(others)])

        value, pullback = vjp(lambda *values: self._apply(*replaced(values, leaves)), *(leaves[n] for n in floats))
        results, seeds = Pytree.of(value), _tree.flatten(out_grad)[0]
        seed = results.results([as_node(x, like.dtype) for x, like in zip(seeds, results.nodes, strict=True)])
        found = replaced(pullback(seed), [None] * len(leaves))
        return found[0] if len(found) == 1 else found


class Recorded(Composed):
    """The `op` of a tensor that an array function made: one primitive of the graph."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.name = self.source(node).op.name

    @staticmethod
    def source(node: Node) -> Node:
        return node.inputs[0] if node.op is p.result and node.inputs else node

    def _apply(self, *args: Any) -> Any:
        source = self.source(self._node)
        again = source.op(*map(as_node, args), **source.params)
        return record(again if source is self._node else self._node.with_inputs([again]))

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class _Given(Op):
    def __init__(self, back_fns: Sequence[Callable[[Any], Any]]) -> None:
        self._back_fns = back_fns

    def gradient(self, out_grad: Any, out_node: Any) -> Any:
        found = tuple(function(out_grad) for function in self._back_fns)
        return found[0] if len(found) == 1 else found


def from_back_fns(value: Node, args: Sequence[Any] | None, back_fns: Sequence[Callable[[Any], Any]] | None) -> Node:
    """`value`, with a history in which each of `back_fns` gives the gradient of one of `args`."""
    if not args or not back_fns or len(args) != len(back_fns):
        raise ValueError("Tensor: needs one function in back_fns for each tensor in args")
    functions, given = tuple(back_fns), new_tensor(value)
    result = with_rule("back_fns", lambda *_: given, args, lambda _, __, g: [function(g) for function in functions])
    return as_node(_labelled(result, _Given(functions), args))
