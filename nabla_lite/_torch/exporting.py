"""Captures a model with `torch.export`, as a graph of our table's operators that has the model's gradients."""

import operator
import warnings
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from .._tracing import warn_once
from .decompositions import decompositions
from .translation import is_arithmetic, obstacle, value_of

aten = torch.ops.aten


def exported(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with model.register_forward_hook(_warn_of_custom_rules), torch.enable_grad():
        program = torch.export.export(model, args, kwargs, strict=False)
    _detach_what_has_no_gradient(program.graph_module)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
        program = program.run_decompositions(dict(decompositions()))
    for node in list(program.graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
        elif _is_an_operator(node) and (lacking := obstacle(node)):
            raise NotImplementedError(
                f"from_torch: {lacking} is not supported. torch.compile would leave it to PyTorch."
            )
    return program


def _is_an_operator(node: Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and not is_arithmetic(node)


def _detach_what_has_no_gradient(module: GraphModule) -> None:
    """A `no_grad` block is about to be inlined, after which nothing would mark it."""
    for node in list(module.graph.nodes):
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            for result in [user for user in node.users if isinstance(value_of(user), torch.Tensor)]:
                with module.graph.inserting_after(result):
                    detached = module.graph.call_function(aten.detach.default, (result,))
                detached.meta.update(result.meta)
                result.replace_all_uses_with(detached, lambda user: user is not detached)  # noqa: B023
    module.recompile()


def _warn_of_custom_rules(model: torch.nn.Module, args: Any, result: Any) -> None:
    pending = [x.grad_fn for x in _pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
    seen = set(pending)
    for step in filter(None, pending):  # grows on the way
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            warn_once(f"from_torch: gradients go through the forward code of {step.name()}, and not by its own rule.")
        earlier = {following for following, _ in step.next_functions} - seen
        seen |= earlier
        pending += earlier
