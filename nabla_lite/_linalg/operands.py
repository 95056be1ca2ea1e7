"""Turns users' arguments into batches of matrices."""

from collections.abc import Sequence

from .._array.dtypes import at_least_float32, floating
from .._array.operands import TensorLike, common_shape, promoted
from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import DType, Lengths, Node
from ..compiler.ir.dtypes import HALVES
from ..compiler.primitives.formulas import Formula

_MOST_ELEMENTS = 2**28  # LAPACK counts its workspace, of several matrices' worth, in 32 bits


class Matrices:
    """Operands in a dtype that LAPACK has. The first is a batch of matrices."""

    def __init__(self, name: str, *operands: TensorLike, is_square: bool = True) -> None:
        nodes = promoted(operands, floating)
        self.name, self.dtype, shape = name, nodes[0].dtype, nodes[0].shape
        if len(shape) < 2 or (is_square and shape[-1] != shape[-2]):
            raise ValueError(f"{name}: needs {'square ' * is_square}matrices on the last two axes, not shape {shape}")
        if max(shape[-2] * shape[-1], min(shape[-2:]) ** 2) > _MOST_ELEMENTS:
            raise ValueError(f"{name}: shape {shape} is past the limit of 2**28 elements in one matrix")
        self.a, *self.others = (Formula(p.convert(node, at_least_float32(self.dtype))) for node in nodes)
        self.batch = shape[:-2]

    def result(self, x: Formula | Node) -> Tensor:
        """Back in a half, if the operands were."""
        node = x.node if isinstance(x, Formula) else x
        return record(p.convert(node, self.dtype) if self.dtype in HALVES and node.dtype.kind == "f" else node)

    def results(self, xs: Sequence[Formula]) -> list[Tensor]:
        return list(map(self.result, xs))

    def batch_with(self, b: Formula, rows: int) -> Lengths:
        """For a right-hand side, which must have so many rows."""
        if len(b.shape) < 2 or b.shape[-2] != rows:
            raise ValueError(f"{self.name}: matrices of shape {self.a.shape} do not fit a right-hand side of {b.shape}")
        return common_shape(self.name, [self.batch, b.shape[:-2]], [self.a.shape, b.shape])


def precision(dtype: DType) -> float:
    return 2.0**-52 if dtype.real.itemsize == 8 else 2.0**-23
