"""What the primitives of linear algebra have in common."""

import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import primitives as p
from ..ir import TUPLE, Array, Graph, Kind, Node, Primitive, Type, possibly, require
from ..ir.evaluate import evaluate, watch
from ..primitives.formulas import Formula
from .matrices import identity

Method = Callable[..., list[Formula]]  # (*operands, **params) -> the results


@dataclass(frozen=True, eq=False, repr=False)
class MatrixOp(Primitive):
    large: Method = field(kw_only=True)
    small: Method | None = field(kw_only=True)  # an iterative method has none

    def expanded(self, node: Node, method: Method, **options: Any) -> list[Node]:
        """LAPACK takes no empty matrix. Any orthogonal factor of one will do."""
        types = p.result_types(node) if isinstance(self, p.Region) else [node.type]
        if all(x.size for x in node.inputs):
            return [x.node for x in method(*map(Formula, node.inputs), **node.params, **options)]
        return [identity(*x).node if x.shape.size else p.full(x.shape, 0, x.dtype) for x in types]

    def evaluated(self, *arrays: Array, **params: Any) -> list[Array]:
        """By the same calls that a program makes."""
        inputs = tuple(Node(p.parameter, (), {}, Type(x.shape, x.dtype)) for x in arrays)
        context = contextvars.copy_context()
        context.run(watch.set, None)
        return context.run(evaluate, Graph(inputs, tuple(self.expanded(self(*inputs, **params), self.large))), arrays)


@dataclass(frozen=True, eq=False, repr=False)
class Factorization(MatrixOp, p.Region):
    """One with several results. Its reverse derivative is its `jvp` transposed, as for any primitive.

    Its parameter `size` is the matrix's shorter side, which a pass could not tell if the two are symbolic.
    """

    def of(self, a: Formula, **params: Any) -> list[Formula]:
        return list(map(Formula, p.results(self(a.node, size=min(a.shape[-2:]), **params))))


def matrix_op(name: str, infer: Callable[..., Type], large: Method, small: Method, **rules: Any) -> MatrixOp:
    def numpy(*arrays: Array, **params: Any) -> Array:
        return op.evaluated(*arrays, **params)[0]

    op = MatrixOp(name, Kind.ORDERED, infer, numpy, large=large, small=small, **rules)
    return op


def factorization(
    name: str, types: Callable[..., Sequence[Type]], tangents: Callable[..., Any], large: Method, small: Method | None
) -> Factorization:
    """`types` takes the operand, and `tangents` its tangent and then the results. Both take the parameters."""

    def infer(a: Node, **params: Any) -> Type:
        size, sides = params["size"], a.shape[-2:]
        require(size in sides and all(possibly(size <= side) for side in sides), "that is not the shorter side")
        return TUPLE

    def jvp(node: Node, da: Node) -> list[Node | None]:
        found = tangents(Formula(da), *map(Formula, p.results(node)), **node.params)
        return [x and x.node for x in found]

    op: Factorization = Factorization(
        name,
        Kind.REGION,
        infer=infer,
        numpy=lambda a, **params: op.evaluated(a, **params),
        jvp=jvp,
        batch=lambda node, a: p.results(op(a, **node.params)),
        types=lambda node: types(*node.inputs, **node.params),
        reverse=None,
        is_pure=True,
        large=large,
        small=small,
    )
    return op
