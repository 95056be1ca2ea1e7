"""The recorded graph, as tensors. A tensor's inputs are in sight until it is computed, or while it has a history."""

from collections.abc import Iterable
from typing import Any

from .. import _tree
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, lazy
from .._tracing.backward import history
from .._tracing.recording import here, new_tensor, record, unexported
from ..compiler import primitives as p
from ..compiler.ir import Node
from ..compiler.transforms.autodiff import gradients
from .op import Op, Recorded


def _tensor_at(node: Node) -> Tensor:
    """The one that points at `node`, if there is one still."""
    for reference in (node.tensor, node.owner):
        tensor: Tensor | None = reference and reference()
        if tensor is not None and tensor._node is node:
            return tensor
    return new_tensor(node)


def _visible(cell: Tensor) -> Node | None:
    """The node that stands for the operation behind `cell`, if that is in sight."""
    node = unexported(here(cell)._node)
    return node if Recorded.source(node).inputs and not node.is_leaf and node.op is not p.stop_gradient else None


def op_of(cell: Tensor) -> Op | None:
    """The operation that made this tensor, or None for a leaf."""
    node = _visible(cell)
    return None if node is None else node.params["op"] if node.op is p.spelled else Recorded(node)


def inputs_of(cell: Tensor) -> tuple[Any, ...]:
    """The tensors from which `op` made this one."""
    node = _visible(cell)
    if node is not None and node.op is p.spelled:
        return tuple(node.params["arrange"](list(map(_tensor_at, node.inputs[1:]))))
    return tuple(map(_tensor_at, Recorded.source(node).inputs if node else ()))


def find_topo_sort(node_list: Iterable[Tensor]) -> list[Tensor]:
    """These tensors and all that they were computed from, each after its inputs."""
    found = {id(tensor): tensor for tensor in node_list}
    pending = list(found.values())
    while pending:
        for tensor in _tree.flatten(inputs_of(pending.pop()))[0]:
            if id(tensor) not in found:
                found[id(tensor)] = tensor
                pending.append(tensor)
    return sorted(found.values(), key=lambda tensor: here(tensor)._node.serial)


def compute_gradients(out_tensor: Tensor, out_grad: TensorLike) -> None:
    """Overwrite `grad` on every tensor in the history of `out_tensor`. The gradients are differentiable."""
    root = here(out_tensor)._node
    seed = as_node(out_grad, root.dtype)
    if seed.shape != root.shape:
        raise ValueError(f"compute_gradients: out_grad has shape {seed.shape}, and the tensor has shape {root.shape}")
    tensors = {here(tensor)._node: tensor for tensor in find_topo_sort([out_tensor]) if tensor.requires_grad}
    reached, derivative = gradients(history([root]), list(tensors), [seed])
    for node, gradient in zip(reached, derivative.outputs, strict=True):
        tensors[node].grad = record(lazy.with_mark(p.identity(gradient), node.batch_mark))
    if out_tensor.grad is not None:  # so that `inputs` finds the gradients of tensors that have no other owner
        vars(out_tensor.grad)["_flows_to"] = [tensor for tensor in tensors.values() if tensor is not out_tensor]
