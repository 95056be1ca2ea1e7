"""Training on several processes, started with `mpiexec -n 4 python train.py`. Without that, the world has size 1.

Every rank must make the same calls, in the same order, with the same shapes and dtypes. If they do not, all raise.
"""

import itertools
from typing import Any, Literal

import numpy as np

from . import _random, _tree, tree
from ._tracing import Tensor, no_grad, require_untraced
from ._tracing.backward import REPLICA
from ._tracing.exchanges import averaged, exchanged
from ._transforms.region import Pytree
from .compiler import primitives as p
from .compiler.ir import BOOL, INT64, require_real
from .nn import Module
from .optim import Optimizer
from .runtime.mpi.world import world

__all__ = ["all_gather", "all_reduce", "barrier", "broadcast", "data_parallel", "local_rank", "rank", "world_size"]

_models = itertools.count(1)  # two may have parameters of one name


def rank() -> int:
    """This process's number, from 0."""
    return joined.rank if (joined := world()) else 0


def local_rank() -> int:
    """This process's number among the ranks on the same host, which can choose its GPU."""
    return joined.local_rank if (joined := world()) else 0


def world_size() -> int:
    """How many ranks there are, which is 1 without `mpiexec`."""
    return joined.size if (joined := world()) else 1


def barrier() -> None:
    """Wait until every rank has come here."""
    exchanged("sum", "barrier", [])


def broadcast(x: Any, src: int = 0) -> Any:
    """The value that rank `src` has for this pytree of tensors. Its gradient is the sum of all the ranks'."""
    if not isinstance(src, int | np.integer) or not 0 <= src < world_size():
        raise ValueError(f"broadcast: src must be a rank from 0 to {world_size() - 1}, not {src!r}")
    nest = Pytree.of(x)
    return nest.results(exchanged("broadcast", _purpose(f"broadcast(src={src})", nest), nest.nodes, int(src)))


def all_reduce(x: Any, op: Literal["sum", "mean", "max"] = "sum") -> Any:
    """Combine a tensor, or a pytree of tensors, over the ranks, element by element. `x` itself is not changed."""
    if op not in ("sum", "mean", "max"):
        raise ValueError(f'all_reduce: op must be "sum", "mean" or "max", not {op!r}')
    nest = Pytree.of(x)
    for node in nest.nodes if op == "max" else ():
        require_real("all_reduce", node)
    purpose = _purpose(f"all_reduce(op={op!r})", nest)
    if op == "mean":
        return nest.results(averaged(purpose, nest.nodes))
    nodes = [p.convert(node, INT64) if node.dtype == BOOL and op == "sum" else node for node in nest.nodes]
    return nest.results(exchanged(op, purpose, nodes))


def all_gather(x: Any) -> Any:
    """Every rank's value of a tensor, or of each in a pytree, stacked along a new first axis."""
    nest = Pytree.of(x)
    return nest.results(exchanged("gather", _purpose("all_gather", nest), nest.nodes))


def _purpose(call: str, nest: Pytree) -> str:
    """With the keys of any dicts, so that ranks which order them differently do not add one tensor to another."""
    structure, _ = nest.layout
    return f"{call} of {', '.join(_tree.paths(structure, 'x'))}," if structure else call


def data_parallel(model: Module, optimizer: Optimizer | None = None) -> None:
    """Make every rank train the same model, in place.

    All take rank 0's weights, buffers, optimiser state and random state. From here on, `backward()` averages the
    parameters' gradients over the ranks, and each rank draws random numbers of its own.
    """
    require_untraced("data_parallel()")
    if not isinstance(model, Module) or not isinstance(optimizer, Optimizer | None):
        given = f"{type(model).__name__} and {type(optimizer).__name__}"
        raise TypeError(f"data_parallel: expected an nn.Module and an optimiser, not {given}")
    if world_size() == 1:
        return
    tensors = dict([*model.named_parameters(), *model.named_buffers()])
    known = set(map(id, tensors.values()))
    others = [x for x in optimizer._parameters() if id(x) not in known] if optimizer else []
    tensors |= {f"another parameter {n}": x for n, x in enumerate(others)}
    with no_grad():
        values, random_state = broadcast((tensors, _random.get_rng_state()))
    model_number = next(_models)
    for name, own in tensors.items():
        own.data = values[name]
        vars(own)[REPLICA] = f"{name} of model {model_number}" if model_number > 1 else name
    if optimizer:
        state = _broadcast_object(_on_the_host(optimizer.state_dict()) if rank() == 0 else None)
        optimizer.load_state_dict(state)
    _random.set_rng_state(random_state)
    _random.set_stream(rank())


def _on_the_host(state: Any) -> Any:
    return tree.map(lambda leaf: leaf.to("cpu") if isinstance(leaf, Tensor) else leaf, state)


def _broadcast_object(thing: Any) -> Any:
    """Only rank 0 may have loaded a checkpoint, so the others cannot know the shapes."""
    joined = world()
    assert joined
    with joined.meeting("broadcast of an optimiser's state") as ranks:
        return ranks.bcast(thing)
