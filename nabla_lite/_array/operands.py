"""Turns what users pass (tensors, arrays, lists and numbers) into nodes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._tracing import Tensor, lazy, read, record, settled
from .._tracing.floats import TracedFloat
from .._tracing.modes import modes
from .._tracing.precision import defaulted, note_conversion
from .._tracing.sizes import TracedSize
from ..compiler import primitives as p
from ..compiler.ir import INEXACT, Lengths, Node, Type, is_symbolic, typical
from ..compiler.ir.dtypes import FLOAT32, FLOAT64, Array, DType, extremes, scalar_of
from ..runtime.buffers import copy_of
from .axes import distinct_lengths
from .dtypes import DTypeLike, as_dtype, common_dtype, default_dtype
from .gpu_arrays import is_gpu_array, shared_node

TensorLike: TypeAlias = Any  # a tensor, a NumPy array, a number, or nested lists of numbers


def python_type(operand: object) -> type | None:
    """The type of `operand` if it is a Python number, which takes the dtype of the tensor that it meets."""
    if isinstance(operand, Tensor | np.generic) or not isinstance(operand, int | float | complex):
        return None
    return next(kind for kind in (float, bool, int, complex) if isinstance(operand, kind))


def is_tensor_like(operand: object) -> bool:
    return isinstance(operand, Tensor | int | float | complex | np.ndarray | np.generic | list | tuple)


def number(value: Any, dtype: DType) -> Node:
    """Outside `jit` a number is an input of the program, so that the next one does not need a new program."""
    if type(value) is TracedFloat:
        node = value.node(dtype)
    elif isinstance(value, complex) and dtype.kind not in "bc":
        raise TypeError(f"the complex number {value} cannot become {dtype}: take its real, imag or abs first")
    elif is_symbolic(value):
        fits = (
            value.log.is_open
            and dtype.kind != "b"
            and (dtype.kind in INEXACT or extremes(dtype)[0] <= value <= extremes(dtype)[1])
        )
        node = p.full((), value, dtype) if fits else number(int(value), dtype)
    elif modes.trace is not None and modes.trace.is_jitted:
        node = p.full((), value, dtype)
    else:
        node = from_array(scalar_of(value, dtype))
    node.precision = 0  # it goes with whatever it meets
    return node


def _in_default_dtype(value: Any, dtype: DType) -> Node:
    with np.errstate(over="ignore"):
        seen = typical(value)
        is_exact = type(value) is not TracedFloat and (seen != seen or scalar_of(seen, dtype).item() == seen)
    node = number(value, dtype)
    return defaulted(p.identity(node) if type(value) is TracedFloat else node, is_exact)  # whose node other uses share


def converted(node: Node, dtype: DType) -> Node:
    note_conversion(node, dtype)
    return p.convert(node, dtype)


def from_array(array: Array) -> Node:
    dtype = as_dtype(array.dtype)
    return lazy.computed(copy_of(array), Type(array.shape, dtype))


def as_node(operand: TensorLike, wanted: DTypeLike = None) -> Node:
    dtype = None if wanted is None else DType.of(wanted)
    if isinstance(operand, Tensor):
        node = read(operand)
    elif kind := python_type(operand):
        if dtype is None and kind in (float, complex):
            return _in_default_dtype(operand, default_dtype(kind))
        return number(operand, default_dtype(kind) if dtype is None else dtype)
    elif isinstance(operand, list | tuple):
        return _from_sequence(operand, dtype)
    elif is_gpu_array(operand):
        node = settled(shared_node(operand))
    elif hasattr(operand, "__array__") or isinstance(operand, range):
        array = np.asarray(operand)
        if as_dtype(array.dtype).kind == "c":  # NumPy would drop the imaginary part
            return from_array(array) if dtype is None else p.convert(from_array(array), dtype)
        with np.errstate(all="ignore"):
            return from_array(array if dtype is None else array.astype(dtype, copy=False))
    else:
        of_module = ". For a module's gradients, call loss.backward() and read each parameter's grad."
        raise TypeError(
            f"expected a tensor, an array, a list or a number, not {type(operand).__name__}"
            + of_module * hasattr(operand, "named_parameters")
        )
    return node if dtype is None else converted(node, dtype)


def _from_sequence(items: Sequence[Any], dtype: DType | None) -> Node:
    kinds: set[type] = set()
    level = [items]
    while level:
        kinds.update(type(item) for sequence in level for item in sequence)
        level = [item for sequence in level for item in sequence if isinstance(item, list | tuple)]
    if any(kind in (TracedFloat, TracedSize) or issubclass(kind, Tensor) for kind in kinds):
        from .manipulation import stack  # noqa: PLC0415 - it imports this module

        return as_node(stack(items if dtype is None else [record(as_node(item, dtype)) for item in items]))

    array = np.array(items)
    is_python = not any(issubclass(kind, np.ndarray | np.inexact) for kind in kinds)
    if dtype is None and array.dtype.kind in INEXACT and is_python:
        with np.errstate(over="ignore"):
            rounded = array.astype(default_dtype(complex if array.dtype.kind == "c" else float))
        return defaulted(from_array(rounded), is_exact=np.array_equal(rounded, array, equal_nan=True))
    if array.dtype.kind == "c":
        return as_node(array, dtype)
    with np.errstate(over="ignore"):
        return from_array(array if dtype is None else np.array(items, dtype))


def promoted(operands: Sequence[TensorLike], adjust: Callable[[DType], DType] | None = None) -> list[Node]:
    """The operands in their common dtype, or in what `adjust` makes of that."""
    kinds = list(map(python_type, operands))
    nodes = [None if kind else as_node(operand) for operand, kind in zip(operands, kinds, strict=True)]
    dtype = common_dtype([node.dtype for node in nodes if node], list(filter(None, kinds)))
    dtype = adjust(dtype) if adjust else dtype
    is_default = dtype.real == FLOAT32 and not any(node.dtype.kind in INEXACT for node in nodes if node)

    def in_dtype(operand: TensorLike, node: Node | None) -> Node:
        if node is None:
            return _in_default_dtype(operand, dtype) if is_default else number(operand, dtype)
        if node.dtype == dtype:
            return node
        if dtype.real == FLOAT64 and isinstance(operand, list | tuple):  # from its numbers, and not from their float32
            return as_node(operand, dtype)
        return defaulted(p.convert(node, dtype), is_exact=True) if is_default else converted(node, dtype)

    return list(map(in_dtype, operands, nodes))


def common_shape(name: str, shapes: Sequence[Lengths], shown: Sequence[Lengths] = ()) -> Lengths:
    """The shape that `shapes` broadcast to. An error gives `shown`, if they are parts of those."""
    if len(set(shapes)) == 1:
        return shapes[0]
    lengths = []
    for axis in range(-max(map(len, shapes)), 0):
        found = distinct_lengths(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1)
        if len(found) > 1:
            listed = " and ".join(map(str, shown or shapes))
            raise ValueError(
                f"{name}: shapes {listed} do not broadcast, because {sorted(found)[0]} meets {sorted(found)[1]}"
            )
        lengths.append(found[0] if found else 1)
    return tuple(lengths)


def broadcast_together(name: str, nodes: Sequence[Node]) -> list[Node]:
    shape = common_shape(name, [node.shape for node in nodes])
    return [_broadcast(node, shape) for node in nodes]


def stretched(name: str, node: Node, shape: Lengths) -> Node:
    fits = node.ndim <= len(shape) and all(n in (1, m) for n, m in zip(node.shape[::-1], shape[::-1], strict=False))
    if not fits:
        raise ValueError(f"{name}: shape {node.shape} does not broadcast to {shape}")
    return _broadcast(node, shape)


def _broadcast(node: Node, shape: Lengths) -> Node:
    wide = p.broadcast_to(node, shape)
    wide.precision = node.precision  # a literal is made anew
    return wide
