"""What the functions of `nn` do to their arguments before they compute."""

from collections.abc import Collection

from .._array.dtypes import at_least_float32, common_dtype, floating
from .._array.elementwise import where
from .._array.indexing import checked_indices
from .._array.mixed_precision import autocast_dtype
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, record, warn
from ..compiler.ir import FLOAT32, FLOAT64, INT64, DType, Lengths

_has_warned_of_widening = False


def as_tensor(x: TensorLike) -> Tensor:
    return x if isinstance(x, Tensor) else record(as_node(x))


def widened(x: TensorLike) -> Tensor:
    """In float32 or float64, so that a function of several steps rounds to a half only at its end."""
    given = as_tensor(x)
    return given.astype(at_least_float32(given.dtype), copy=False)


def shared_dtype(*operands: TensorLike) -> DType:
    """The float dtype that the operands promote to. None stands for an operand that was left out."""
    return floating(common_dtype([as_tensor(operand).dtype for operand in operands if operand is not None]))


def narrowed(result: Tensor, *operands: TensorLike) -> Tensor:
    dtype = shared_dtype(*operands)
    return result.astype(dtype if result.dtype.kind == "c" else dtype.real, copy=False)


def narrowed_unless_autocast(result: Tensor, *operands: TensorLike) -> Tensor:
    """For norms and losses."""
    return result if autocast_dtype([as_node(result)]) else narrowed(result, *operands)


def biased(product: Tensor, bias: Tensor) -> Tensor:
    """Under `autocast`, it stays as narrow as the product."""
    dtype = autocast_dtype([as_node(product), as_node(bias)])
    total: Tensor = product + (bias if dtype is None else bias.astype(dtype, copy=False))
    return total


def shaped(name: str, what: str, x: TensorLike, *allowed: Lengths) -> Tensor:
    given = as_tensor(x)
    if given.shape not in allowed:
        raise ValueError(f"{name}: {what} must have shape {' or '.join(map(str, allowed))}, not {given.shape}")
    return given


def require_choice(name: str, what: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        raise ValueError(f"{name}: {what} must be one of {', '.join(map(repr, choices))}, not {given!r}")


def require_fraction(name: str, what: str, given: float) -> None:
    if not 0 <= given <= 1:
        raise ValueError(f"{name}: {what} must be from 0 to 1, not {given}")


def updated_if(inplace: bool, x: TensorLike, result: Tensor) -> Tensor:
    """What a function with an `inplace` argument returns."""
    if not inplace:
        return result
    x[...] = result
    return as_tensor(x)


def warn_if_widening(name: str, x: Tensor, weight: Tensor) -> None:
    """Once a process. NumPy's default dtype would otherwise halve a model's speed unnoticed."""
    global _has_warned_of_widening
    if x.dtype == FLOAT64 and weight.dtype == FLOAT32 and not _has_warned_of_widening:
        _has_warned_of_widening = True
        advice = "Convert the input with astype('float32'), or the model with double()."
        warn(f"{name}: float64 input makes this float32 model compute in float64, which is slower. {advice}")


def checked_ids(name: str, what: str, ids: TensorLike, count: int, exempt: int | None = None) -> Tensor:
    """In int64, each from 0 up to `count`, with 0 in place of `exempt`. Unlike an index, a negative id is an error.

    Ids that are computed are checked now, and others when the program runs.
    """
    node = as_node(ids)
    if node.dtype.kind not in "iu":
        raise TypeError(
            f"{name}: each {what} must be an integer, not {node.dtype} (shape {node.shape}). Use astype(nb.int64)."
        )
    index = record(node) if exempt is None else where(record(node) == exempt, 0, record(node))
    if node.value is None:
        return record(checked_indices(as_node(index), 0, count, wraps=False))
    held = node.value.peek(node.type)
    bad = held[((held < 0) | (held >= count)) & (held != exempt)]
    if bad.size:
        raise IndexError(f"{name}: {what} {bad[0]} is out of bounds: each must be from 0 to {count - 1}")
    return index.astype(INT64)
