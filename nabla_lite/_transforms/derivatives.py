"""Derivatives as functions, which leave every `.grad` alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _tree
from .._tracing import Tensor, lazy
from .._tracing.backward import history
from .._tracing.hooks import hooked, hooks_in
from .._tracing.modes import enable_grad, modes
from .._tracing.recording import detached, leaf, new_tensor, read
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Graph, Node, ancestry, substitute
from ..compiler.regions.bodies import frozen
from ..compiler.transforms.autodiff import pull_back, push_forward
from .region import Pytree, recorded


def _beside(derivative: Node | None, primal: Node) -> Node:
    return lazy.with_mark(lazy.counted_as_on(p.or_zeros(derivative, primal), primal.devices), primal.batch_mark)


class _Evaluation:
    """One call of a function. Each argument is behind a new node, where history starts as far as this call goes."""

    def __init__(self, name: str, function: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        self.name, self.inputs = name, Pytree.of(tuple(primals))
        for node in self.inputs.nodes:
            if node.dtype.kind not in INEXACT:
                raise TypeError(
                    f"{name}: cannot differentiate with respect to {node.dtype} of shape {node.shape}. "
                    "Pass floats, as in 3.0 or x.astype(nb.float32), or choose other arguments with argnums."
                )
        if modes.trace is None:  # as in `backward()`, to cut loops evenly
            lazy.realize([node for node in self.inputs.nodes if not node.tracked])
        self._first_serial = p.offset(0).serial
        sources = [node if node.tracked else leaf(node, None) for node in self.inputs.nodes]
        self.starts = [lazy.alias(p.identity, source) for source in sources]

        with enable_grad():
            outer = modes.derivatives
            try:
                modes.derivatives += 1
                returned = function(*self.inputs.holding(list(map(new_tensor, self.starts))))
            finally:
                modes.derivatives = outer
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(
                    f"{name}: with has_aux=True the function must return a pair, not {type(returned).__name__}"
                )
            self.outputs = Pytree.of(returned[0] if has_aux else returned)
            self._aux, self._aux_structure = _tree.flatten(tuple(returned[1:]) if has_aux else ())
            self._aux_nodes = [read(item) for item in self._aux if isinstance(item, Tensor)]
        starts = set(self.starts)
        self.graph = history(self.outputs.nodes, lambda node: node in starts or self._is_outside(node))

    def _is_outside(self, node: Node) -> bool:
        return node.serial < self._first_serial or node.op is p.parameter

    def _is_own_leaf(self, node: Node) -> bool:
        """Made by this call, or by a derivative inside it. No tensor's `grad` is behind those."""
        return bool(node.serial > self._first_serial and node.is_leaf and node.owner is None)

    def pull_back(self, seeds: Sequence[Node]) -> list[Node]:
        found = pull_back(self.graph, self.starts, seeds, hooks=hooks_in(self.graph, keeps_history=True))
        found = [g and hooked(start, g) for start, g in zip(self.starts, found, strict=True)]
        return list(map(_beside, found, self.starts))

    def push_forward(self, tangents: Sequence[Node]) -> list[Node]:
        found = push_forward(self.graph, dict(zip(self.starts, tangents, strict=True)))
        return list(map(_beside, found, self.outputs.nodes))

    def finish(self, derived: Sequence[Node]) -> tuple[Any, list[Any], tuple[Any, ...]]:
        """The value, `derived`, and (aux,) or (), as tensors. Only history that leads beyond this call is kept."""
        nodes = [*self.outputs.nodes, *self._aux_nodes, *derived]
        inner, boundary = ancestry(nodes, lambda node: self._is_outside(node) or not lazy.has_history(node))
        outward = {node for node in boundary if node.tracked and not self._is_own_leaf(node) and modes.grad_enabled}
        for node in inner:
            if not outward.isdisjoint(node.inputs):
                outward.add(node)
        tensors = iter(recorded([node if node in outward else detached(node) for node in nodes]))
        value = self.outputs.holding([next(tensors) for _ in self.outputs.nodes])
        aux = _tree.unflatten(self._aux_structure, [next(tensors) if isinstance(x, Tensor) else x for x in self._aux])
        return value, list(tensors), aux

    def as_function(
        self, rule: Callable[[Sequence[Node]], list[Node]], takes: Pytree, gives: Pytree
    ) -> tuple[Any, ...]:
        """(value, `rule` as a function of tensors, aux if any). The values that it needs are held as tensors too."""
        formals = [p.parameter(type=node.type) for node in takes.nodes]
        first = p.offset(0).serial
        outputs = rule(formals)

        def is_residual(node: Node) -> bool:
            return node.serial < first or node.op is p.outer or (node.op is p.result and node.inputs[0].serial < first)

        _, boundary = ancestry(outputs, is_residual)
        residuals = [node for node in boundary if node not in formals]
        linear = frozen(Graph((*formals, *residuals), tuple(outputs)))
        value, held, aux = self.finish(residuals)
        marks = [node.batch_mark for node in gives.nodes]
        name, takes, gives = self.name, takes.like(formals), gives.like([])

        def function(given: Any) -> Any:
            copies = substitute(linear, [*_matching(name, given, takes), *map(read, held)])
            return gives.results(list(map(lazy.with_mark, map(copies.__getitem__, linear.outputs), marks)))

        return value, function, *aux


def _matching(name: str, given: Any, model: Pytree) -> list[Node]:
    """Tangents or cotangents, which must be like `model`. Python numbers take its dtypes."""
    found = Pytree.of(model.ordered(given))
    found.adapt_numbers(model.nodes)
    model.require_like(found, f"{name}: a value and its tangent or cotangent must have the same types")
    return found.nodes


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `fun(*primals)` and its pullback, which takes a cotangent of that and gives one for each primal.

    With `has_aux`, `fun` returns (value, anything), and the second comes third here.

    >>> value, pullback = nb.vjp(nb.square, nb.tensor([1.0, 2.0]))
    >>> pullback(nb.tensor([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    call = _Evaluation("vjp", fun, primals, has_aux)
    return call.as_function(call.pull_back, call.outputs, call.inputs)


def linearized(fun: Callable[[Any], Any], primal: Any, has_aux: bool) -> tuple[Any, ...]:
    """Like `vjp`, in forward mode and for one argument."""
    call = _Evaluation("jacfwd", fun, [primal], has_aux)
    value, function, *aux = call.as_function(call.push_forward, call.inputs, call.outputs)
    return value, lambda tangent: function((tangent,)), *aux


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Returns `fun(*primals)`, and its derivative in the direction of `tangents`; with `has_aux`, then the aux.

    >>> [x.item() for x in nb.jvp(nb.square, (nb.tensor(3.0),), (nb.tensor(1.0),))]
    [9.0, 6.0]
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp: primals and tangents must be tuples, with an entry for each argument")
    directions = _matching("jvp", tuple(tangents), Pytree.of(tuple(primals)))
    call = _Evaluation("jvp", fun, primals, has_aux)
    value, derivatives, aux = call.finish(call.push_forward(directions))
    return value, call.outputs.holding(derivatives), *aux


def of_chosen_arguments(
    name: str, fun: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`fun` as a function of one argument, and that argument: the one at `argnums`, or the tuple of those."""
    asked, count = [argnums] if isinstance(argnums, int) else list(argnums), len(args)
    if not all(-count <= n < count for n in asked) or len({n % count for n in asked}) < len(asked):
        raise TypeError(f"{name}: argnums={argnums} must name different ones of the {count} positional arguments")

    def function(chosen: Any) -> Any:
        replaced = dict(zip((n % count for n in asked), [chosen] if isinstance(argnums, int) else chosen, strict=True))
        return fun(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    return function, args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in asked)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that gives `fun`'s scalar result, and its gradient with respect to the arguments at `argnums`.

    Those arguments may be pytrees of tensors. With `has_aux`, `fun` returns (scalar, anything), which is the value.
    """
    if not callable(fun):
        raise TypeError(
            f"grad takes a function, as in nb.grad(f)(x), and not a {type(fun).__name__}. For a result that is already "
            "computed, call its backward()."
        )

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, chosen = of_chosen_arguments("grad", fun, argnums, args, kwargs)
        call = _Evaluation("grad", function, [chosen], has_aux)
        if (
            call.outputs.layout != (None, (True,))
            or call.outputs.nodes[0].shape
            or call.outputs.nodes[0].dtype.kind != "f"
        ):
            raise TypeError(
                f"grad: the function must return a real floating-point scalar, not {call.outputs}. "
                "Reduce it, as with sum(); use has_aux=True to return more, or nb.jacrev for a Jacobian."
            )
        value, found, aux = call.finish(call.pull_back([p.full_like(call.outputs.nodes[0], 1)]))
        return (value, *aux) if has_aux else value, call.inputs.holding(found)[0]

    return differentiated


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `value_and_grad`, for the gradient alone; with `has_aux`, for (gradient, the second result of `fun`).

    >>> nb.grad(lambda x: (x**2).sum())(nb.tensor([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def stop_gradient(x: Any) -> Any:
    """The same tensor, or pytree of tensors, as a constant to every derivative."""
    pytree = Pytree.of(x)
    return pytree.results(list(map(detached, pytree.nodes)))
