"""Functions whose derivative is computed another way: again from scratch, or by the user's own rule."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .. import _tree, tree
from .._array.dtypes import common_dtype
from .._array.operands import as_node, python_type
from .._tracing import Tensor, Trace
from .._tracing.floats import TracedFloat
from .._tracing.modes import enable_grad, modes
from .._tracing.recording import NeedsValueError, new_tensor, record
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Node, ancestry, substitute
from ..compiler.primitives.tuples import MaybeNodes, Nodes
from ..compiler.regions import calls
from .derivatives import stop_gradient
from .region import Pytree, RegionBuilder, recorded


class _Mixed:
    """A pytree of tensors and other things, with its tensors taken out."""

    def __init__(self, pytree: Any) -> None:
        leaves, self._structure = _tree.flatten(pytree)
        self.tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self._others = [() if isinstance(leaf, Tensor) else (leaf,) for leaf in leaves]

    def holding(self, tensors: Sequence[Any]) -> Any:
        remaining = iter(tensors)
        return _tree.unflatten(self._structure, [other[0] if other else next(remaining) for other in self._others])

    def take_tensors(self) -> list[Any]:
        tensors, self.tensors = self.tensors, []
        return tensors


def checkpoint(fun: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()) -> Callable[..., Any]:
    """Make a function whose backward pass keeps nothing, and runs `fun` again with the same random draws.

    Arguments reach `fun` as they are, so `static_argnums` is accepted only for JAX's sake.
    """

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        builder, returned = RegionBuilder("checkpoint"), []

        def body() -> list[Any]:
            returned.append(_Mixed(fun(*args, **kwargs)))
            return returned[0].take_tensors()

        builder.run(body, Pytree.of(()))
        results = builder.apply(
            lambda: p.results(calls.checkpoint(*builder.state, *builder.constants, body=builder.body()))
        )
        return returned[0].holding(recorded(results))

    return checkpointed


# (arguments, result, the result's cotangent), all as pytrees of tensors -> a cotangent or None for each argument
Rule = Callable[[Any, Any, Any], Sequence[Any]]


def as_tensors(pytree: Any) -> Any:
    """Python numbers take the dtype that they would in a sum with the tensors beside them."""
    dtypes = [leaf.dtype for leaf in _tree.flatten(pytree)[0] if hasattr(leaf, "dtype")]

    def converted(leaf: Any) -> Any:
        kind = python_type(leaf)
        dtype = common_dtype(dtypes, [kind]) if kind else None
        return leaf if isinstance(leaf, Tensor) else record(as_node(leaf, dtype))

    return tree.map(converted, pytree)


def _on_nodes(name: str, rule: Callable[..., Any], pytrees: Pytree) -> MaybeNodes:
    """The nodes may belong to a region's body, so the rule is traced on its own, and then built on top of them."""

    def apply(*tensors: Any) -> Any:
        with enable_grad():
            return rule(*tensors)

    inner, given = RegionBuilder(f"{name}: the derivative rule"), pytrees.nodes
    try:
        inner.run(apply, pytrees)
    except NeedsValueError:
        if modes.trace or any(node.value is None for node in ancestry(given, Trace.is_input)[1]):
            raise
        found = Pytree.of(apply(*pytrees.holding(list(map(new_tensor, given))))).nodes  # these do have values
    else:
        inner.close()
        body = inner.body(gives_state=False)
        inner.assignments.hand_over()
        found = list(map(substitute(body, [*given, *map(p.outer, inner.constants)]).__getitem__, body.outputs))
    # A zero is left out, so that it cannot meet an infinity further back.
    return [node if node.dtype.kind in INEXACT and p.constant(node) != 0 else None for node in found]


def with_rule(
    name: str, function: Callable[..., Any], args: Sequence[Any], rule: Rule, forward: Rule | None = None
) -> Any:
    """`function(*args)`, to be differentiated by `rule`. `forward` is its like for tangents."""
    builder, arguments = RegionBuilder(name), Pytree.of(tuple(as_tensors(args)))
    returned = builder.run(function, arguments)
    takes, gives = (pytree.like([p.parameter(type=x.type) for x in pytree.nodes]) for pytree in (arguments, returned))

    def pullback(operands: Nodes, results: Nodes, cotangents: Nodes) -> MaybeNodes:
        given = takes.followed_by(gives, gives).like([*operands[: len(takes.nodes)], *results, *cotangents])
        return _on_nodes(name, lambda *tensors: _checked(name, tensors[0], rule(*tensors)), given)

    def pushforward(operands: Nodes, results: Nodes, tangents: Nodes) -> MaybeNodes:
        assert forward
        given = [*operands[: len(takes.nodes)], *results, *tangents[: len(takes.nodes)]]
        return _on_nodes(name, forward, takes.followed_by(gives, takes).like(given))

    def build() -> list[Node]:
        body, rules = builder.body(gives_state=False), calls.Rules(pullback, forward and pushforward, len(takes.nodes))
        return p.results(calls.custom(*arguments.nodes, *builder.constants, body=body, rules=rules))

    return returned.results(builder.apply(build, keeps_effects=False))


class Arguments:
    """Those of one call, sorted into the `fixed` ones, by position, and the `others`, as tensors."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        nondiff: Sequence[int],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(
                f"{name}: {', '.join(bound.kwargs)} cannot be passed by position, so the rule cannot get it"
            )
        self._function, self.fixed = function, {n: bound.args[n] for n in nondiff}
        self.others = as_tensors([arg for n, arg in enumerate(bound.args) if n not in self.fixed])

    @property
    def need_derivatives(self) -> bool:
        return any(node.tracked for node in Pytree.of(self.others).nodes)

    def take_others(self) -> Any:
        """A rule that the graph keeps may then hold this object, and none of a trace's tensors."""
        others, self.others = self.others, []
        return others

    def every(self, others: Sequence[Any]) -> list[Any]:
        remaining = iter(others)
        return [self.fixed[n] if n in self.fixed else next(remaining) for n in range(len(others) + len(self.fixed))]

    def plain(self, *others: Any) -> Any:
        return self._function(*self.every(others))


def _checked(name: str, args: tuple[Any, ...], cotangents: Sequence[Any]) -> list[Any]:
    """One cotangent for each tensor in `args`, of its type. A None stands for zeros, at any depth."""
    leaves, structure = _tree.flatten(tuple(cotangents) if isinstance(cotangents, list) else cotangents)
    try:
        primals = _tree.flatten_up_to(structure, args)
    except ValueError as error:
        raise TypeError(f"{name}: the rule must return a tuple with a gradient for each argument ({error})") from error
    found = []
    for cotangent, primal in zip(leaves, primals, strict=True):
        for x in Pytree.of(primal).nodes:
            node = p.full_like(x, 0) if cotangent is None else as_node(cotangent, x.dtype)
            if node.shape != x.shape or (cotangent is not None and not isinstance(primal, Tensor)):
                raise ValueError(f"{name}: the rule gave a gradient of shape {node.shape} for {Pytree.of(primal)}")
            found.append(new_tensor(node))
    return found


class _RunningForward(threading.local):
    rules: tuple[object, ...] = ()


_running_forward = _RunningForward()


class custom_vjp:  # noqa: N801 - JAX's name
    """Decorates a function whose reverse derivative `defvjp` gives. Forward mode is derived from that.

    The arguments at `nondiff_argnums` may be anything. The others are tensors, or pytrees of them.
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
        arguments, (fwd, bwd) = Arguments("custom_vjp", self._function, self._nondiff, args, kwargs), self._rules
        fixed, every_argument, plain = arguments.fixed, arguments.every, arguments.plain
        need_derivatives, others = arguments.need_derivatives, arguments.take_others()
        if not need_derivatives:
            return plain(*others)
        if self in _running_forward.rules:  # called from its own `fwd`, which this time must wait until it is needed
            return with_rule(
                "custom_vjp",
                plain,
                others,
                lambda values, _, g: bwd(*fixed.values(), fwd(*every_argument(values))[1], g),
            )

        _running_forward.rules = outer = (*_running_forward.rules, self)
        try:
            value, residuals = fwd(*every_argument(others))
        finally:
            _running_forward.rules = outer[:-1]
        saved = _Mixed(tree.map(lambda x: float(x) if type(x) is TracedFloat else x, (*fixed.values(), residuals)))

        def body(values: Any, _: Any, value: Any) -> Any:
            """The value is `fwd`'s. The function itself is here for the gradients of tensors that it closes over."""
            given, own = Pytree.of(value), Pytree.of(plain(*values))
            own.require_like(given, "custom_vjp: the function and its forward rule must give the same types")
            return given.results(list(map(p.overwrite, given.nodes, own.nodes)))

        def rule(operands: Any, _: Any, cotangent: Any) -> Any:
            found = bwd(*saved.holding(operands[1]), cotangent)
            return tuple(found) if isinstance(found, list) else found, None, None

        operands = tuple(others), saved.take_tensors(), stop_gradient(value)
        return with_rule("custom_vjp", body, operands, rule)
