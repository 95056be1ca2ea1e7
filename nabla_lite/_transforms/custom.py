"""Functions whose derivative is computed another way: again from scratch, or by the user's own rule."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _tree
from .._array.operands import as_node
from .._recording.cell import Cell, new_tensor
from .._recording.modes import enable_grad
from ..compiler import primitives as p
from ..compiler.primitives.tuples import MaybeNodes, Nodes
from ..compiler.regions import calls
from ..compiler.rewrite import substitute
from .region import Nest, RegionTracer


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function whose backward pass keeps nothing, and runs `fun` again with the same random draws."""

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        tracer = RegionTracer("checkpoint")
        leaves, structure = _tree.flatten((args, kwargs))
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Cell | np.ndarray)]

        def on_tensors(*tensors: Any) -> Any:
            replaced = dict(zip(places, tensors, strict=True))
            args, kwargs = _tree.unflatten(structure, [replaced.get(n, leaf) for n, leaf in enumerate(leaves)])
            return fun(*args, **kwargs)

        arguments = Nest.of(tuple(leaves[n] for n in places))
        returned = tracer.run(on_tensors, arguments)
        tracer.close()
        node = calls.checkpoint(*tracer.state, *arguments.nodes, *tracer.constants, body=tracer.body())
        return returned.results(tracer.finish(p.results(node)))

    return checkpointed


# (arguments, result, the result's cotangent), all as nests of tensors -> a cotangent or None for each argument
Rule = Callable[[Any, Any, Any], Sequence[Any]]


def with_rule(name: str, function: Callable[..., Any], args: Sequence[Any], rule: Rule) -> Any:
    """`function(*args)`, to be differentiated by `rule`."""
    tracer, arguments = RegionTracer(name), Nest.of(tuple(args))
    returned = tracer.run(function, arguments)
    tracer.close()
    takes, gives = (nest.like([p.parameter(type=x.type) for x in nest.nodes]) for nest in (arguments, returned))

    def pullback(operands: Nodes, results: Nodes, cotangents: Nodes) -> MaybeNodes:
        """The nodes may belong to a region's body, so the rule is traced on its own, and then built on top of them."""
        given = [*operands[: len(takes.nodes)], *results, *cotangents]
        inner = RegionTracer(f"{name}: the derivative rule")
        with enable_grad():
            inner.run(
                lambda *nests: _checked(name, nests[0], rule(*nests)), takes.followed_by(gives, gives).like(given)
            )
        inner.close()
        body = inner.body(gives_state=False)
        copies = substitute(body, [*given, *map(p.outer, inner.constants)])
        return [copies[node] if node.dtype.kind == "f" else None for node in body.outputs]

    node = calls.custom(*arguments.nodes, *tracer.constants, body=tracer.body(gives_state=False), pullback=pullback)
    return returned.results(tracer.finish(p.results(node)))


def _checked(name: str, args: tuple[Any, ...], cotangents: Sequence[Any]) -> list[Any]:
    """One cotangent for each tensor in `args`, of its type. A None stands for zeros, at any depth."""
    leaves, structure = _tree.flatten(tuple(cotangents) if isinstance(cotangents, list) else cotangents)
    try:
        primals = _tree.flatten_up_to(structure, args)
    except ValueError as error:
        raise TypeError(
            f"{name}: the rule must return a tuple with a gradient for each of {len(args)} arguments"
        ) from error
    found = []
    for cotangent, primal in zip(leaves, primals, strict=True):
        for x in Nest.of(primal).nodes:
            node = p.full_like(x, 0) if cotangent is None else as_node(cotangent, x.dtype)
            if node.shape != x.shape or (cotangent is not None and not isinstance(primal, Cell)):
                raise ValueError(f"{name}: the rule gave a gradient of shape {node.shape} for {Nest.of(primal)}")
            found.append(new_tensor(node))
    return found


class custom_vjp:  # noqa: N801 - JAX's name
    """Decorates a function whose reverse derivative `defvjp` gives. Forward mode is derived from that.

    The arguments at `nondiff_argnums` may be anything. The others are tensors, or nests of them.
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function, self._nondiff = fun, sorted(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns (value, residuals). `bwd(*nondiff_args, residuals, cotangent)` returns a tuple, with a
        gradient or None for each other argument."""
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._rules is None:
            raise AttributeError("custom_vjp: call defvjp(fwd, bwd) before the function itself")
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(
                f"custom_vjp: {', '.join(bound.kwargs)} cannot be passed by position, so the rule cannot get it"
            )
        fixed, (fwd, bwd) = {n: bound.args[n] for n in self._nondiff}, self._rules

        def every_argument(others: Sequence[Any]) -> list[Any]:
            remaining = iter(others)
            return [fixed[n] if n in fixed else next(remaining) for n in range(len(others) + len(fixed))]

        return with_rule(
            "custom_vjp",
            lambda *others: self._function(*every_argument(others)),
            [arg for n, arg in enumerate(bound.args) if n not in fixed],
            lambda others, _, cotangent: bwd(*fixed.values(), fwd(*every_argument(others))[1], cotangent),
        )
