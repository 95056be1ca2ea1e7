"""A PyTorch model as one of our modules: its weights in a tree of the same shape, and its graph run on our tensors."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from .._array.creation import tensor
from .._array.interchange import asarray
from .._tracing import Tensor, no_grad
from .._tracing.modes import untraced
from ..nn import Module, Parameter
from ..runtime import dlpack
from .exporting import exported
from .layouts import DTYPES
from .translation import translated


def _copied(name: str, value: torch.Tensor) -> Tensor:
    if value.dtype not in DTYPES:
        raise TypeError(f"from_torch: {name} has dtype {value.dtype}, which is not supported. Convert it with float().")
    return tensor(dlpack.to_array(value.detach().cpu().resolve_neg().__dlpack__))


class Part(Module):
    """Holds the weights of one of the model's layers. Only the whole model can be called."""

    def _mirror(self, layer: torch.nn.Module, made: dict[int, Any]) -> "Part":
        """What the model shares, `made` keeps shared."""
        self.training, self._kind = layer.training, type(layer).__name__
        for name, weight in layer.named_parameters(recurse=False, remove_duplicate=False):
            if id(weight) not in made:
                made[id(weight)] = Parameter(_copied(name, weight), weight.requires_grad)
            self.register_parameter(name, made[id(weight)])
        for name, buffer in layer.named_buffers(recurse=False, remove_duplicate=False):
            is_saved = name not in layer._non_persistent_buffers_set
            self.register_buffer(name, made.setdefault(id(buffer), _copied(name, buffer)), is_saved)
        for name, child in layer._modules.items():
            if child is not None and id(child) not in made:
                made[id(child)] = Part()._mirror(child, made)
            self.add_module(name, made.get(id(child)))
        return self

    def __getitem__(self, key: int | str) -> Any:
        """As in a container."""
        return list(self.children())[key] if isinstance(key, int) else self.get_submodule(key)

    def extra_repr(self) -> str:
        return self._kind


class _Exports:
    """The model without its weights, and its graph for each kind of call."""

    def __init__(self, model: torch.nn.Module) -> None:
        # Memory that is never touched costs nothing.
        blank: dict[int, Any] = {id(x): torch.empty_like(x, device="cpu") for x in model.buffers()}
        blank |= {
            id(x): torch.nn.Parameter(torch.empty_like(x, device="cpu"), x.is_floating_point())
            for x in model.parameters()
        }
        self._model, self._programs = copy.deepcopy(model, blank), dict[Hashable, Any]()
        self.layers = [name for name, _ in model.named_modules()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Exports, (self._model,)

    def program(
        self, leaves: Sequence[Any], structure: Any, modes: tuple[bool, ...], weights: dict[str, Tensor]
    ) -> Any:
        kinds = tuple((tuple(map(int, x.shape)), x.dtype.name) if isinstance(x, Tensor) else _plain(x) for x in leaves)
        key = repr(kinds), repr(structure), modes, tuple(weight.dtype for weight in weights.values())
        if key not in self._programs:
            for name, is_training in zip(self.layers, modes, strict=True):
                self._model.get_submodule(name).training = is_training
            for name, blank in (*self._model.named_parameters(), *self._model.named_buffers()):
                blank.data = torch.empty_like(blank, dtype=getattr(torch, weights[name].dtype.name))
            pairs = zip(leaves, kinds, strict=True)
            examples = [
                torch.zeros(x[0], dtype=getattr(torch, x[1])) if isinstance(leaf, Tensor) else x for leaf, x in pairs
            ]
            with untraced():
                self._programs[key] = exported(self._model, *_pytree.tree_unflatten(examples, structure))
        return self._programs[key]


def _plain(leaf: Any) -> Any:
    """Under `jit`, a number may be a traced one."""
    return next((kind(leaf) for kind in (bool, int, float) if isinstance(leaf, kind)), leaf)


class Converted(Part):
    """What `from_torch` gives."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"from_torch: needs a torch.nn.Module, not {type(model).__name__}")
        self._mirror(model, {})
        self._exports = _Exports(model)
        if args or kwargs:
            self._captured(args, kwargs)

    def _captured(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any], dict[str, Tensor]]:
        leaves, structure = _pytree.tree_flatten((args, kwargs))
        leaves = [_copied("an argument", x) if isinstance(x, torch.Tensor) else x for x in leaves]
        leaves = [asarray(x) if isinstance(x, np.ndarray) else x for x in leaves]
        weights = dict((*self.named_parameters(remove_duplicate=False), *self.named_buffers(remove_duplicate=False)))
        modes = tuple(self.get_submodule(name).training for name in self._exports.layers)
        return self._exports.program(leaves, structure, modes, weights), leaves, weights

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        program, leaves, weights = self._captured(args, kwargs)
        signature, given = program.graph_signature, iter(leaves)
        values = {}
        for node, spec in zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            if spec.kind is InputKind.CONSTANT_TENSOR:
                values[node] = _copied(spec.target, program.constants[spec.target])
            else:
                values[node] = next(given) if spec.kind is InputKind.USER_INPUT else weights[spec.target]
        named = weights | {node.name: value for node, value in values.items()}
        values = {node: value.clone() if isinstance(value, Tensor) else value for node, value in values.items()}
        for node in program.graph.nodes:
            if node.op == "call_function":
                values[node] = translated(node, values.__getitem__)

        results = []
        outputs = torch.fx.node.map_arg(program.graph.output_node().args[0], values.__getitem__)
        for spec, value in zip(signature.output_specs, outputs, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                results.append(value)
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                named[spec.target].copy_(value)
            else:
                with no_grad():
                    weights[spec.target].copy_(value)
        return _pytree.tree_unflatten(results, program.call_spec.out_spec)
