"""The graph IR: typed nodes, each a primitive applied to earlier nodes."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .dtypes import DType
from .types import Shape, Type


class IRError(Exception):
    """Malformed IR. This is a bug in the compiler, never a user's mistake."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise IRError(complaint)


def require_real(name: str, x: Node) -> None:
    """For any function of users' that ends in such a primitive, so that none has to check for itself."""
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: not defined for {x.dtype} (shape {x.shape}); take its real, imag or abs first")


class Origin(NamedTuple):
    """The place in the user's code that a node stands for."""

    file: str
    line: int
    instruction: int = 0  # tells the operations on one line apart
    call: str = ""  # the function of ours that the user called, such as "softmax"
    backward: bool = False  # the node is a part of that operation's derivative
    name: str | None = None  # that the user gave to the result

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def site(self) -> tuple[str, int, int]:
        """One call in the user's code."""
        return self.file, self.line, self.instruction

    @property
    def derivative(self) -> Origin:
        return self._replace(backward=True, name=None)


class Kind(enum.Enum):
    """What the passes need to know about a primitive's loops."""

    SOURCE = enum.auto()  # has no operands
    ALIAS = enum.auto()  # has its first operand's value, and matters only to autodiff
    MAP = enum.auto()  # computes each element from the operands' elements at the same index
    VIEW = enum.auto()  # moves elements: index arithmetic, with no work of its own
    SELECT = enum.auto()  # moves elements, with a choice or a look-up for each
    REDUCE = enum.auto()
    ORDERED = enum.auto()  # goes along one axis in order
    MATMUL = enum.auto()
    SCATTER = enum.auto()
    REGION = enum.auto()  # runs a nested graph, or picks one of its results
    EFFECT = enum.auto()  # may fail, so it runs in order whether or not its value is used


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """All that the compiler knows about one operation. Calling it makes a node."""

    name: str
    kind: Kind
    # (*operand nodes, **params) -> Type
    infer: Callable[..., Type]
    # (*operand arrays, **params) -> array
    numpy: Callable[..., Any]
    # (node, *operand tangents) -> tangent, where None stands for zero. Absent if the derivative is always zero.
    jvp: Callable[..., Any] | None = None
    # For linear primitives: (node, cotangent, operand position) -> that operand's cotangent
    transpose: Callable[[Node, Node, int], Node] | None = None
    # The lowering: see `loops/elements.py`
    element: Callable[..., Any] | None = None
    # (node, *operands, some with a new leading axis) -> the result with that axis. See `transforms/batching.py`.
    batch: Callable[..., Any] | None = field(default=None, kw_only=True)
    # Roughly, instructions for one element
    cost: int = 0

    def __call__(self, *inputs: Any, **params: Any) -> Node:
        return new_node(self, inputs, params, self.infer(*inputs, **params))

    def __repr__(self) -> str:
        return self.name


serials = itertools.count()


class Node:
    """One SSA value: a primitive applied to earlier nodes. It never changes, so graphs share nodes freely."""

    __slots__ = ("dtype", "inputs", "op", "origin", "params", "serial", "shape", "type")
    recorded_as: ClassVar[Callable[..., Node]]  # a front end may name a subclass, to keep its own state on the nodes

    def __init__(self, op: Primitive, inputs: tuple[Node, ...], params: dict[str, Any], type: Type) -> None:
        self.op, self.inputs, self.params, self.type = op, inputs, params, type
        self.shape: Shape = type.shape
        self.dtype: DType = type.dtype
        self.serial = next(serials)  # operands are made first, so this sorts a graph into the order it was written
        self.origin: Origin | None = None

    if TYPE_CHECKING:  # the front end reads the subclass's fields from whatever a primitive returns

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    @property
    def size(self) -> int:
        return self.shape.size

    @property
    def nbytes(self) -> int:
        return self.shape.size * self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def bodies(self) -> list[Graph]:
        """The graphs that a region holds."""
        return [value for value in self.params.values() if isinstance(value, Graph)]

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """The same operation on other operands of the same types."""
        clone = new_node(self.op, tuple(inputs), self.params, self.type)
        clone.origin = self.origin
        return clone

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"


Node.recorded_as = Node


def new_node(op: Primitive, inputs: tuple[Node, ...], params: dict[str, Any], type: Type) -> Node:
    """Whatever is made from a plain node is plain, so the passes, which start from such, pay for no front end."""
    for operand in inputs:
        if operand.__class__ is Node:
            return Node(op, inputs, params, type)
    return Node.recorded_as(op, inputs, params, type)


def ancestry(outputs: Iterable[Node], is_boundary: Callable[[Node], object]) -> tuple[list[Node], list[Node]]:
    """The nodes behind `outputs` in running order, and the boundary nodes at which the walk stopped."""
    inner: list[Node] = []
    boundary: list[Node] = []
    pending = list(dict.fromkeys(outputs))
    seen = set(pending)
    while pending:
        node = pending.pop()
        if is_boundary(node):
            boundary.append(node)
            continue
        inner.append(node)
        for operand in node.inputs:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    inner.sort(key=attrgetter("serial"))
    return inner, boundary


def stamp(node: Node, origin: Origin | None) -> Node:
    """Give `origin` to `node` and to the nodes just made on the way to it."""
    pending = [node] if origin else []
    while pending:
        fresh = pending.pop()
        if fresh.origin is None:
            fresh.origin = origin
            pending += fresh.inputs
    return node


@dataclass(frozen=True, eq=False)
class Graph:
    """A function from `inputs` to `outputs`. Any node can be an input: what lies behind it is then out of sight.

    A graph holds only what its outputs and effects reach, so dead code disappears by construction.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    effects: tuple[Node, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node but the inputs, in running order."""
        return ancestry((*self.outputs, *self.effects), set(self.inputs).__contains__)[0]

    def copied_as(self, copies: Mapping[Node, Node]) -> Graph:
        """The graph of these copies of its nodes. An input that has none stays itself."""
        return Graph(*(tuple(copies.get(x, x) for x in nodes) for nodes in (self.inputs, self.outputs, self.effects)))

    @cached_property
    def structure(self) -> Hashable:
        """Equal for graphs that compute the same function in the same way. An effect keeps its line, for its errors."""
        position = {node: number for number, node in enumerate((*self.inputs, *self.nodes))}.__getitem__
        steps = [
            (node.op, *map(position, node.inputs), _parameters(node), node.op.kind is Kind.EFFECT and node.origin)
            for node in self.nodes
        ]
        return tuple(node.type for node in self.inputs), tuple(steps), tuple(map(position, self.outputs))


def _parameters(node: Node) -> Hashable:
    if node.op.kind is not Kind.REGION:
        return () if node.op.kind is Kind.ALIAS else tuple(node.params.items())
    items = ((name, value) for name, value in node.params.items() if name != "rules")  # which no value depends on
    return tuple((name, value.structure if isinstance(value, Graph) else value) for name, value in items)
