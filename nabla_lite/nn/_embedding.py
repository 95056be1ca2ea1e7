"""From integer ids to vectors."""

from typing import Self

from .._array.creation import arange
from .._array.devices import ANYWHERE, DeviceLike
from .._array.dtypes import DTypeLike
from .._array.elementwise import where
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, record
from ..compiler import primitives as p
from ._initializers import normal_, zeros_
from ._layer import listed, new_parameter, settings
from ._module import Module
from ._operands import as_tensor, checked_ids, shaped
from ._parameter import Parameter


def refuse_options(name: str, max_norm: float | None, scale_grad_by_freq: bool, sparse: bool) -> None:
    asked = {"max_norm": max_norm is not None, "scale_grad_by_freq": scale_grad_by_freq, "sparse": sparse}
    if any(asked.values()):
        raise NotImplementedError(f"{name}: {next(filter(asked.get, asked))} is not supported")


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"{name}: padding_idx {padding_idx} is not one of the {rows} rows")
    return None if padding_idx is None else padding_idx % rows


def checked_table(name: str, weight: TensorLike) -> Tensor:
    table = as_tensor(weight)
    if table.ndim != 2:
        raise ValueError(f"{name}: the weight must have shape (num_embeddings, embedding_dim), not {table.shape}")
    return table


def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each id. Row `padding_idx` gets no gradient."""
    refuse_options("embedding", max_norm, scale_grad_by_freq, sparse)
    table = checked_table("embedding", weight)
    padding = padding_row("embedding", padding_idx, table.shape[0])
    ids = checked_ids("embedding", "id", input, table.shape[0])
    rows = record(p.gather(as_node(table), as_node(ids)))
    return rows if padding is None else where(ids[..., None] == padding, rows.detach(), rows)


def class_numbers(name: str, labels: TensorLike, count: int, exempt: int | None = None) -> Tensor:
    """The labels, checked, and if possible in int32: twice as many of those fit in a vector."""
    return checked_ids(name, "label", labels, count, exempt).astype("int32" if count < 2**31 else "int64")


def one_hot(tensor: TensorLike, num_classes: int = -1) -> Tensor:
    """For each label, a 1 among zeros.

    Adds a last axis of int64. Without `num_classes` it reads the greatest label, and so cannot be traced.
    """
    count = int(as_tensor(tensor).max()) + 1 if num_classes == -1 else num_classes
    labels = class_numbers("one_hot", tensor, count)
    return (labels[..., None] == arange(count, dtype=labels.dtype, device=ANYWHERE)).long()


class Embedding(Module):
    """A table of `num_embeddings` vectors of length `embedding_dim`. Row `padding_idx` gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: TensorLike = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        refuse_options("Embedding", max_norm, scale_grad_by_freq, sparse)
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = padding_row("Embedding", padding_idx, num_embeddings)
        if _weight is None:
            self.weight = new_parameter(shape, device, dtype)
            self.reset_parameters()
        else:
            self.weight = Parameter(shaped("Embedding", "the weight", _weight, shape))
        self.weight.requires_grad = not _freeze

    @classmethod
    def from_pretrained(
        cls,
        embeddings: TensorLike,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer with the matrix `embeddings` as its weight, which is not trained if `freeze`."""
        table = checked_table("from_pretrained", embeddings)
        rows, width = table.shape
        return cls(rows, width, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, table, freeze)

    def reset_parameters(self) -> None:
        """Draw the table anew from a standard normal, with zeros in row `padding_idx`."""
        normal_(self.weight)
        if self.padding_idx is not None:
            zeros_(self.weight.data[self.padding_idx])

    def forward(self, input: TensorLike) -> Tensor:
        """The vector for each id in `input`, along a new last axis."""
        return embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        return listed(self.num_embeddings, self.embedding_dim, settings(self, padding_idx=None))
