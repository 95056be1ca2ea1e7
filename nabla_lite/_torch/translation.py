"""Runs the nodes of an FX graph on our tensors, which records them."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from .._array.creation import zeros
from .._array.devices import ANYWHERE
from .._tracing import Tensor
from .._tracing.modes import modes
from ..compiler.ir import FLOAT32, DType, Origin, is_symbolic, require
from ..compiler.ir.dtypes import HALVES, extremes
from .aten import TABLE, Operands
from .layouts import DTYPES

_OF_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_sum: sum,
    torch.sym_int: int,
    torch.sym_not: operator.not_,
    torch.sym_float: lambda size: size * 1.0,
}
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_IN_TORCH = torch.__path__[0]


def value_of(node: Node) -> Any:
    """What PyTorch knows of it ahead of time: a fake tensor, a symbolic number, or a tuple of those."""
    return node.meta.get("val")


def _tensors_in(values: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_aggregate(values, lambda value: found.append(value) if isinstance(value, torch.Tensor) else None)
    return found


def is_arithmetic(node: Node) -> bool:
    """On sizes and other Python numbers."""
    is_python = node.op == "call_function" and not isinstance(node.target, torch._ops.OperatorBase)
    return (
        is_python
        and node.target is not operator.getitem
        and not _tensors_in([value_of(x) for x in (node, *node.all_input_nodes)])
    )


def obstacle(node: Node) -> str | None:
    """What we lack to run an operator, if anything."""
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    for tensor in _tensors_in((args, kwargs, value_of(node))):
        if tensor.dtype not in DTYPES:
            return f"tensors of dtype {tensor.dtype}"
        if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_neg():
            return (
                "sparse tensors"
                if tensor.layout != torch.strided
                else f"{'negated views' * tensor.is_neg() or 'tensors'} on {tensor.device.type}"
            )
    if node.target not in TABLE:
        return str(node.target)
    accepts = TABLE[node.target].accepts
    return None if accepts is None or accepts(*args, **kwargs) else f"{node.target} with such arguments"


def translated(node: Node, value: Callable[[Node], Any]) -> Any:
    """The result of `node`, given the `value` of each node that it reads."""
    args, kwargs = map_arg((node.args, node.kwargs), value)
    if node.target not in TABLE:
        return _ON_SIZES.get(node.target, node.target)(*args, **kwargs)
    entry, wanted = TABLE[node.target], value_of(node)
    dtype = DTYPES[_tensors_in(wanted)[0].dtype] if _tensors_in(wanted) else FLOAT32
    kwargs = {name: given for name, given in kwargs.items() if name not in _OF_STORAGE}
    before, modes.origin = (
        modes.origin,
        _origin(node.meta.get("stack_trace") or "", node.target.overloadpacket.__name__),
    )
    try:
        if entry.operands is Operands.COMPARED:
            dtype = DTYPES[torch.result_type(*map_arg(node.args[:2], lambda x: _like(value_of(x))))]
        if entry.operands is not Operands.UNCHANGED:
            convert = _widened if entry.operands is Operands.WIDENED else functools.partial(_converted, dtype)
            args, kwargs = [_each(convert, x) for x in args], {name: _each(convert, x) for name, x in kwargs.items()}
        values, wrap = _value_parameters(node.target), functools.partial(_wrapped, dtype, entry.operands)
        args = [wrap(x) if position in values else x for position, x in enumerate(args)]
        kwargs = {name: wrap(x) if name in values else x for name, x in kwargs.items()}
        args = [list(x) if isinstance(x, list) else x for x in args]
        return _fitted(entry.function(*args, **kwargs, **{"dtype": dtype.dtype} if entry.takes_dtype else {}), wanted)
    except Exception as error:
        error.add_note(f"This was {node.target}, from {modes.origin}.")
        raise
    finally:
        modes.origin = before


@functools.lru_cache(maxsize=1024)
def _origin(stack_trace: str, call: str) -> Origin:
    """The innermost line that is the model's own."""
    frames = [("<graph>", "0"), *(frame for frame in _FRAME.findall(stack_trace) if not frame[0].startswith(_IN_TORCH))]
    return Origin(frames[-1][0], int(frames[-1][1]), 0, call.strip("_"))


def _like(value: Any) -> Any:
    """A value that promotes in the same way."""
    if isinstance(value, torch.Tensor):
        return torch.empty((0,) * min(value.ndim, 1), dtype=value.dtype)
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)


def _each(convert: Callable[[Tensor], Tensor], argument: Any) -> Any:
    return convert(argument) if isinstance(argument, Tensor) else argument


def _widened(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if x.dtype in HALVES else x


def _converted(dtype: DType, x: Tensor) -> Tensor:
    return _widened(x.astype(dtype, copy=False))


@functools.cache
def _value_parameters(op: Any) -> set[int | str]:
    """The positions and names of those that, given as Python numbers, are converted to the result's dtype."""
    kinds = (torch.NumberType, torch.TensorType)
    found = [(n, x.name) for n, x in enumerate(op._schema.arguments) if isinstance(x.type, kinds)]
    return {key for pair in found if pair[1] not in ("exponent", "start", "end", "step") for key in pair}


def _wrapped(dtype: DType, operands: Operands, operand: Any) -> Any:
    """A Python number as PyTorch takes it. An integer wraps round, and only a comparison rounds to a half."""
    if not isinstance(operand, int | float) or is_symbolic(operand):
        return operand
    if dtype.kind == "f":
        is_rounded = dtype in HALVES and operands is Operands.COMPARED
        return float(torch.tensor(operand).to(getattr(torch, dtype.name))) if is_rounded else operand
    low, high = map(int, extremes(dtype))
    return bool(operand) if dtype.kind == "b" else (int(operand) - low) % (high - low + 1) + low


def _fitted(result: Any, wanted: Any) -> Any:
    """In PyTorch's dtype. Where it leaves a result out, or empty, or takes a scalar for a vector, so do we."""
    if isinstance(wanted, tuple | list):
        return [_fitted(*pair) for pair in zip(result, wanted, strict=True)]
    if wanted is None:
        return None
    dtype, is_fixed = DTYPES[wanted.dtype], all(type(length) is int for length in wanted.shape)
    if is_fixed and wanted.numel() == 0:
        return zeros(tuple(wanted.shape), dtype=dtype, device=ANYWHERE)
    if is_fixed and result.shape != tuple(wanted.shape):
        result = result.view(tuple(wanted.shape))
    require(result.ndim == wanted.ndim, "a translation gave another rank than PyTorch does")
    return result.astype(dtype, copy=False)
