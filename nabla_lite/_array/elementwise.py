"""Functions that work element by element. They broadcast their arguments, and convert them to a common dtype."""

import builtins
import operator
from collections.abc import Callable

from .._tracing import Tensor, here, record
from .._tracing.placement import CPU
from ..compiler import primitives as p
from ..compiler.ir import Node, Primitive
from ..compiler.ir.dtypes import BOOL, INT64, UINT64, DType, extremes
from ..compiler.primitives.formulas import Formula
from .devices import DeviceLike, check_device, placed
from .dtypes import DTypeLike, as_dtype, floating
from .operands import TensorLike, as_node, broadcast_together, promoted, python_type


def aligned(
    name: str, *operands: TensorLike, kinds: str = "biufc", adjust: Callable[[DType], DType] | None = None
) -> list[Node]:
    """The operands in one shape and one dtype, which must be of one of NumPy's `kinds`."""
    nodes = promoted(operands, adjust)
    if nodes[0].dtype.kind not in kinds:
        shapes = " and ".join(str(node.shape) for node in nodes)
        raise TypeError(f"{name}: not defined for {nodes[0].dtype} (shape {shapes}); convert with astype first")
    return broadcast_together(name, nodes)


def on_floats(op: Primitive, *operands: TensorLike) -> Tensor:
    return record(op(*aligned(op.name, *operands, adjust=floating)))


def on_numbers(op: Primitive, *operands: TensorLike) -> Tensor:
    return record(op(*aligned(op.name, *operands, kinds="iufc")))


def _scaled(x: TensorLike, alpha: TensorLike) -> TensorLike:
    return x if alpha is None else x * alpha if python_type(x) else multiply(x, alpha)


def add(x1: TensorLike, x2: TensorLike, /, *, alpha: TensorLike = None) -> Tensor:
    """`x1 + x2`, element by element. With an `alpha`, it is `x1 + alpha * x2`."""
    a, b = aligned("add", x1, _scaled(x2, alpha))
    return record(p.bitwise_or(a, b) if a.dtype == BOOL else p.add(a, b))


def multiply(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 * x2`, element by element. The two broadcast."""
    a, b = aligned("multiply", x1, x2)
    return record(p.bitwise_and(a, b) if a.dtype == BOOL else p.multiply(a, b))


def subtract(x1: TensorLike, x2: TensorLike, /, *, alpha: TensorLike = None) -> Tensor:
    """`x1 - x2`, element by element. With an `alpha`, it is `x1 - alpha * x2`."""
    return on_numbers(p.subtract, x1, _scaled(x2, alpha))


def divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 / x2`, element by element. Integers give floats."""
    return on_floats(p.divide, x1, x2)


def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 // x2`, which rounds down. An integer divided by 0 is 0."""
    return on_numbers(p.floor_divide, x1, x2)


def remainder(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`. An integer modulo 0 is 0."""
    return on_numbers(p.remainder, x1, x2)


def negative(x: TensorLike, /) -> Tensor:
    """`-x`, element by element."""
    return on_numbers(p.negative, x)


def positive(x: TensorLike, /) -> Tensor:
    """`+x`: the same numbers."""
    return record(*aligned("positive", x, kinds="iufc"))


def square(x: TensorLike, /) -> Tensor:
    """`x * x`, element by element."""
    (node,) = aligned("square", x, kinds="iufc")
    return record(p.multiply(node, node))


def reciprocal(x: TensorLike, /) -> Tensor:
    """`1 / x`, element by element."""
    return record(p.divide(1, *aligned("reciprocal", x, adjust=floating)))


def abs(x: TensorLike, /) -> Tensor:
    """The magnitude of each element. That of a complex number is real."""
    node = as_node(x)
    return record(node if node.dtype == BOOL else builtins.abs(Formula(node)).node)


def _by_squaring(z: Node, n: int) -> Node:
    """Exact where the products are, as a way through the logarithm is not."""
    if n <= 1:
        return z if n == 1 else p.divide(1, _by_squaring(z, -n)) if n else p.power(z, 0)
    root = _by_squaring(z, n // 2)
    return p.multiply(p.multiply(root, root), z) if n % 2 else p.multiply(root, root)


def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ** x2`, element by element. The two broadcast."""
    base, exponent = aligned("pow", x1, x2, kinds="iufc")
    if base.dtype.kind == "c" and type(x2) in (int, float) and x2 in range(-100, 101):
        return record(_by_squaring(base, int(x2)))
    if python_type(x2) is int:
        if x2 < 0 and base.dtype.kind in "iu":
            raise ValueError(f"pow: an {base.dtype} tensor of shape {base.shape} cannot be raised to the power {x2}")
        if -1 <= x2 <= 4:  # as a literal, it becomes a few multiplications
            exponent = p.full_like(base, x2)
    return record(p.power(base, exponent))


def maximum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The greater of each pair. NaN if either is NaN. At a tie each gets half of the gradient."""
    return record(p.maximum(*aligned("maximum", x1, x2)))


def minimum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The lesser of each pair. NaN if either is NaN. At a tie each gets half of the gradient."""
    return record(p.minimum(*aligned("minimum", x1, x2)))


def clip(x: TensorLike, /, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """`x`, raised to `min` and lowered to `max`.

    NaN if any of the three is, and `max` where the bounds cross. On a bound, `x` gets all of the gradient.
    """
    x = x if python_type(x) else record(as_node(x))
    if isinstance(x, Tensor) and x.dtype.kind in "iu":  # a Python int past the range bounds nothing
        low, high = extremes(as_dtype(x.dtype))
        min = None if python_type(min) is int and min < low else min
        max = None if python_type(max) is int and max > high else max
    node, *bounds = aligned("clip", x, *(bound for bound in (min, max) if bound is not None))

    def replaced(value: Node, bound: Node, is_past: Node) -> Node:
        return p.where(p.bitwise_or(is_past, p.not_equal(bound, bound)), bound, value)

    if min is not None:
        node = replaced(node, bounds[0], p.less(node, bounds[0]))
    if max is not None:
        node = replaced(node, bounds[-1], p.less(bounds[-1], node))
    return record(node)


def sqrt(x: TensorLike, /) -> Tensor:
    """The square root of each element. That of a negative real number is NaN."""
    return on_floats(p.sqrt, x)


def rsqrt(x: TensorLike, /) -> Tensor:
    """`1 / sqrt(x)`, element by element."""
    return reciprocal(sqrt(x))


def exp(x: TensorLike, /) -> Tensor:
    """e to the power of each element."""
    return on_floats(p.exp, x)


def log(x: TensorLike, /) -> Tensor:
    """The natural logarithm of each element."""
    return on_floats(p.log, x)


def tanh(x: TensorLike, /) -> Tensor:
    """The hyperbolic tangent of each element."""
    return on_floats(p.tanh, x)


def erf(x: TensorLike, /) -> Tensor:
    """The error function of each element."""
    return on_floats(p.erf, x)


def sin(x: TensorLike, /) -> Tensor:
    """The sine of each element, which is in radians."""
    return on_floats(p.sin, x)


def cos(x: TensorLike, /) -> Tensor:
    """The cosine of each element, which is in radians."""
    return on_floats(p.cos, x)


def bitwise_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 & x2`, for integers or booleans."""
    return record(p.bitwise_and(*aligned("bitwise_and", x1, x2, kinds="biu")))


def bitwise_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1

    x2`, for integers or booleans.
    """
    return record(p.bitwise_or(*aligned("bitwise_or", x1, x2, kinds="biu")))


def bitwise_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ^ x2`, for integers or booleans."""
    return record(p.bitwise_xor(*aligned("bitwise_xor", x1, x2, kinds="biu")))


def bitwise_invert(x: TensorLike, /) -> Tensor:
    """`~x`, for integers or booleans."""
    return record(p.bitwise_not(*aligned("bitwise_invert", x, kinds="biu")))


def _compare(name: str, op: Primitive, test: Callable[[int, int], bool], x1: TensorLike, x2: TensorLike) -> Tensor:
    """Integers compare by their true values, even where no dtype holds both."""
    kinds = [python_type(x1), python_type(x2)]
    if kinds.count(None) == 1 and int in kinds:
        tensor, scalar = (x2, x1) if kinds[0] else (x1, x2)
        node = as_node(tensor)
        low, high = extremes(node.dtype.real)
        if node.dtype.kind in "iu" and not low <= scalar <= high:
            return record(p.full(node.shape, test(scalar, 0) if kinds[0] else test(0, scalar), BOOL))
    elif not any(kinds):
        a, b = as_node(x1), as_node(x2)
        if {a.dtype.kind, b.dtype.kind} == {"i", "u"} and UINT64 in (a.dtype, b.dtype):
            a, b = broadcast_together(name, [a, b])
            signed, if_negative = (a, test(-1, 0)) if a.dtype.kind == "i" else (b, test(0, -1))
            unsigned = op(p.convert(a, UINT64), p.convert(b, UINT64))
            return record(p.where(p.less(p.convert(signed, INT64), 0), if_negative, unsigned))
    return record(op(*aligned(name, x1, x2)))


def equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 == x2`, element by element. NaN equals nothing."""
    return _compare("equal", p.equal, operator.eq, x1, x2)


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 != x2`, element by element."""
    return _compare("not_equal", p.not_equal, operator.ne, x1, x2)


def less(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 < x2`, element by element."""
    return _compare("less", p.less, operator.lt, x1, x2)


def less_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 <= x2`, element by element."""
    return _compare("less_equal", p.less_equal, operator.le, x1, x2)


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 > x2`, element by element."""
    return _compare("greater", p.less, operator.lt, x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >= x2`, element by element."""
    return _compare("greater_equal", p.less_equal, operator.le, x2, x1)


def isnan(x: TensorLike, /) -> Tensor:
    """Whether each element is NaN, or has a part that is."""
    return record(Formula(as_node(x)).is_nan().node)


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where `condition` is true or nonzero, and `x2` elsewhere."""
    return record(p.where(*broadcast_together("where", [as_node(condition, BOOL), *promoted([x1, x2])])))


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """`x` converted to `dtype`. With `copy=False`, a tensor that already has the dtype is returned itself."""
    is_same = isinstance(x, Tensor) and x.dtype == as_dtype(dtype)
    if is_same and not copy and (device is None or check_device("astype", device) == (here(x)._node.devices or CPU)):
        return x  # type: ignore[no-any-return]
    return record(placed("astype", as_node(x, as_dtype(dtype)), device) if device else as_node(x, as_dtype(dtype)))
