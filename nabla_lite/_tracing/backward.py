"""`backward()`: differentiate a tensor's history, and add the gradients to its leaves."""

from collections.abc import Callable, Sequence

from ..compiler import primitives as p
from ..compiler.ir import DType, Graph, Node, ancestry, stamp
from ..compiler.regions.calls import call
from ..compiler.transforms.autodiff import gradients
from . import exchanges, lazy
from .hooks import hooks_in, through_hooks_of
from .modes import modes
from .origins import users_line
from .recording import detached, gradient_of, here, new_tensor, settled
from .tensor import Tensor
from .turns import in_turn
from .updates import commit

FREED = (
    "backward() reached a part of the graph that an earlier backward() freed. "
    "Pass retain_graph=True to the earlier call, or detach() the tensors that are carried from one step to the next."
)
REPLICA = "_replica"  # the attribute that names a parameter of a data-parallel model


def history(roots: Sequence[Node], is_start: Callable[[Node], bool] = lambda node: False) -> Graph:
    """The graph that a gradient flows back through. Its inputs are leaves, constants and the `is_start` nodes."""
    _, boundary = ancestry(roots, lambda node: not lazy.has_history(node) or is_start(node))
    for node in boundary:
        if node.freed and not is_start(node):
            raise RuntimeError(node.freed)
    return Graph(tuple(boundary), tuple(roots))


def backward(
    root: Node, seed: Node, *, retain_graph: bool | None, clip: Callable[[DType], Node] | None, create_graph: bool
) -> list[Node]:
    """Returns the new gradients. `clip` gives the bound on the leaves' gradients, in a dtype."""
    graph = history([root])
    owners: dict[Node, Tensor] = {}
    for node in (*graph.inputs, *graph.nodes):
        owner = node.owner and node.owner()
        if owner is not None and owner._node.type == node.type and owner._node.tracked:
            owners[node] = owner

    def accumulate() -> list[Node]:
        nonlocal graph
        updated = _totals(graph, owners, seed, retain_graph, clip, create_graph)
        del graph  # a program stores every value that something holds
        totals = [total for _, total in updated]
        # Work that may not fit in memory must fail now, before any state depends on it. And a step so deep that it gets
        # cut starts afresh from here, or else each step's cuts would shift those of the next.
        if modes.trace is None and (modes.has_cut or any(map(lazy.may_not_fit, totals))):
            modes.has_cut = False
            lazy.realize(totals)
        commit((owner, "_grad", new_tensor(total)) for owner, total in updated)
        return totals

    return accumulate() if modes.trace else in_turn(owners.values(), accumulate)


def _totals(
    graph: Graph,
    owners: dict[Node, Tensor],
    seed: Node,
    retain_graph: bool | None,
    clip: Callable[[DType], Node] | None,
    create_graph: bool,
) -> list[tuple[Tensor, Node]]:
    """Each owner that the gradient reaches, and what its `grad` is to be."""
    (root,) = graph.outputs
    earlier = {id(owner): gradient_of(owner) for owner in owners.values()}
    totals = {key: settled(here(gradient)._node) for key, gradient in earlier.items() if gradient is not None}
    if modes.trace is None:
        # What the last step left pending runs now, so that a training loop is cut at the same place each time round.
        lazy.realize([*(node for node in graph.inputs if node.is_leaf), *totals.values()])

    reached, derivative = gradients(graph, list(owners), [seed], hooks_in(graph, create_graph))
    found: dict[int, tuple[Tensor, Node]] = {}
    for node, gradient in zip(reached, derivative.outputs, strict=True):
        key = id(owners[node])  # a tensor that was updated or exported has more than one node
        found[key] = owners[node], p.add(found[key][1], gradient) if key in found else gradient

    found = {key: (owner, through_hooks_of(owner, gradient, create_graph)) for key, (owner, gradient) in found.items()}
    found |= _averaged_over_ranks(found)
    exchanges.settle([gradient for _, gradient in found.values()])

    updated = []
    for key, (owner, gradient) in found.items():
        total = gradient
        if clip and owner._node.is_leaf:
            bound = p.broadcast_to(clip(total.dtype), total.shape)
            total = p.minimum(p.maximum(total, p.negative(bound)), bound)
        total = p.add(totals[key], total) if key in totals else total
        if create_graph:
            total = p.identity(total)
        elif modes.trace:
            total = detached(total)
        else:  # a loss that is kept but not read is computed with its gradient, and so lets go of the old weights
            total = p.alongside(total, root)
        total = lazy.with_mark(lazy.counted_as_on(total, owner._node.devices), owner._node.batch_mark)
        updated.append((owner, stamp(total, users_line().derivative)))

    if retain_graph is None and not create_graph and modes.trace is not None:
        modes.trace.spent += graph.nodes
    elif not (create_graph if retain_graph is None else retain_graph):
        lazy.free(graph.nodes, FREED)
    return updated


def _averaged_over_ranks(found: dict[int, tuple[Tensor, Node]]) -> dict[int, tuple[Tensor, Node]]:
    """Those of data-parallel parameters. They go by name, since ranks may have used them in different orders."""
    names = {key: vars(owner)[REPLICA] for key, (owner, _) in found.items() if REPLICA in vars(owner)}
    if not names:
        return {}
    keys = sorted(names, key=names.__getitem__)
    purpose = f"backward(), with gradients for {', '.join(map(names.__getitem__, keys))},"
    means = exchanges.averaged(purpose, [found[key][1] for key in keys])
    return {key: (found[key][0], mean) for key, mean in zip(keys, means, strict=True)}


def require_whole_gradient(name: str, node: Node) -> None:
    """A gradient that flows inside a jitted call does not pass through the tensors that the call returned."""
    if node.op is p.parameter and node.freed and node.value is None:
        raise RuntimeError(f"{name}() on an argument of a jitted function must be called outside the function")
    if node.op is p.result and node.inputs and node.inputs[0].op is call:
        body: Graph = node.inputs[0].params["body"]
        if any(body.outputs[node.params["index"]] in other.inputs for other in body.nodes):
            raise RuntimeError(
                f"{name}() cannot see the gradient of a jitted function's result that its other results depend on. "
                f"Call {name}() and backward() inside the function."
            )
