"""Whole Jacobians: a derivative mapped over every basis vector at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._array.operands import as_node
from .._tracing import record
from ..compiler import primitives as p
from ..compiler.ir import Node
from .derivatives import linearized, of_chosen_arguments, vjp
from .region import Pytree
from .vmap import vmap


def _along_basis(linear: Callable[[Any], Any], space: Pytree) -> list[Any]:
    """For each leaf of `space`, what `linear` gives for each of its basis vectors, stacked on a leading axis."""
    if any(x.dtype.kind == "c" for x in space.nodes):
        raise TypeError(
            "jacfwd needs real arguments, and jacrev real results, since a complex number has two directions. "
            "Use the other of the two, or nb.view_as_real and nb.view_as_complex."
        )

    def one_hot(position: int, element: Any) -> Any:
        leaves = [p.full_like(x, 0) for x in space.nodes]
        x = space.nodes[position]
        hot = p.equal(p.iota(shape=(x.size,)), p.broadcast_to(as_node(element), (x.size,)))
        leaves[position] = p.reshape_to(p.convert(hot, x.dtype), x.shape)
        return linear(space.results(leaves))

    return [vmap(functools.partial(one_hot, n))(record(p.iota(shape=(x.size,)))) for n, x in enumerate(space.nodes)]


def _assembled(outputs: Pytree, inputs: Pytree, block: Callable[[int, int], Node]) -> Any:
    """A pytree like the outputs, of pytrees like the inputs. `block` has one pair's elements, the output's first."""
    rows = [
        inputs.results([p.reshape_to(block(row, column), y.shape + x.shape) for column, x in enumerate(inputs.nodes)])
        for row, y in enumerate(outputs.nodes)
    ]
    return outputs.holding(rows)


def jacrev(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that gives the Jacobian of `fun`, in reverse mode, which suits few outputs and many inputs."""

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, chosen = of_chosen_arguments("jacrev", fun, argnums, args, kwargs)
        value, pullback, *aux = vjp(function, chosen, has_aux=has_aux)
        outputs = Pytree.of(value)
        rows = [Pytree.of(row).nodes for row in _along_basis(pullback, outputs)]
        found = _assembled(outputs, Pytree.of(chosen), lambda row, column: rows[row][column])
        return (found, *aux) if has_aux else found

    return jacobian


def jacfwd(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that gives the Jacobian of `fun`, in forward mode, which suits many outputs and few inputs."""

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, chosen = of_chosen_arguments("jacfwd", fun, argnums, args, kwargs)
        value, pushforward, *aux = linearized(function, chosen, has_aux=has_aux)
        inputs = Pytree.of(chosen)
        columns = [Pytree.of(column).nodes for column in _along_basis(pushforward, inputs)]

        def block(row: int, column: int) -> Node:
            found = columns[column][row]
            return p.permute(found, axes=(*range(1, found.ndim), 0))

        found = _assembled(Pytree.of(value), inputs, block)
        return (found, *aux) if has_aux else found

    return jacobian


def hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Make a function that gives the second derivatives of `fun`: forward mode over reverse.

    >>> nb.hessian(lambda x: x[0] ** 2 * x[1])(nb.tensor([1.0, 3.0])).tolist()
    [[6.0, 2.0], [2.0, 0.0]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux)
