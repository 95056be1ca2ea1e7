"""The sum, mean or maximum of each bag of embeddings."""

from typing import Self

from .._array.creation import arange, zeros
from .._array.devices import ANYWHERE, DeviceLike
from .._array.dtypes import DTypeLike
from .._array.elementwise import where
from .._array.operands import TensorLike
from .._array.ordering import cumsum
from .._array.scattering import index_add, scatter_reduce
from .._tracing import Tensor
from ._embedding import Embedding, checked_table, embedding, padding_row, refuse_options
from ._layer import listed, settings
from ._operands import as_tensor, require_choice, shaped

_MODES = ("sum", "mean", "max")


def bag_numbers(offsets: Tensor, count: int) -> Tensor:
    """For each of `count` ids, how many bags have started by then, less one."""
    starts = zeros(count + 1, dtype="int64", device=ANYWHERE)
    return cumsum(index_add(starts, 0, offsets, offsets.new_ones(offsets.shape)), 0)[:count] - 1


def first_greatest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the number of the row that, as in PyTorch, gets all of the maximum's gradient."""
    empty, places = rows.new_zeros(count, rows.shape[1]), bags[:, None].expand(rows.shape)
    peaks = scatter_reduce(empty, 0, places, rows.detach(), "amax", include_self=False)
    candidates = where(
        (rows == peaks[bags]) | rows.isnan(), arange(rows.shape[0], device=ANYWHERE)[:, None], rows.shape[0]
    )
    return scatter_reduce(empty.long(), 0, places, candidates, "amin", include_self=False)


def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max", as `mode` says, of the rows of `weight` in each bag.

    A bag is a row of a matrix of ids, or a vector from one of `offsets` to the next. An empty one gives 0.
    """
    name, ids, table = "embedding_bag", as_tensor(input), checked_table("embedding_bag", weight)
    refuse_options(name, max_norm, scale_grad_by_freq, sparse)
    require_choice(name, "mode", mode, _MODES)
    if ids.ndim != (2 if offsets is None else 1) or (offsets is not None and as_tensor(offsets).ndim != 1):
        raise ValueError(f"{name}: needs a matrix of ids, or a vector and a vector of offsets, not shape {ids.shape}")
    rows, padding = embedding(ids, table), padding_row(name, padding_idx, table.shape[0])
    if per_sample_weights is not None:
        require_choice(name, "with per_sample_weights, mode", mode, ["sum"])
        rows = rows * shaped(name, "per_sample_weights", per_sample_weights, ids.shape)[..., None]
    is_counted = ids != (-1 if padding is None else padding)
    if offsets is None and mode != "max":
        totals, counts = where(is_counted[..., None], rows, 0).sum(1), is_counted.sum(1)
        return totals if mode == "sum" else totals / counts.clip(1)[:, None]

    if offsets is None:
        count, bags = ids.shape[0], arange(ids.shape[0], device=ANYWHERE)[:, None].expand(ids.shape)
    else:
        count, bags = as_tensor(offsets).shape[0] - include_last_offset, bag_numbers(as_tensor(offsets), ids.size)
    # What does not count goes to a spare bag.
    bags, rows = where(is_counted, bags, count).flatten(), rows.view(ids.size, table.shape[1])
    empty, places = rows.new_zeros(count + 1, table.shape[1]), bags[:, None].expand(rows.shape)
    if mode != "max":
        return scatter_reduce(empty, 0, places, rows, mode, include_self=mode == "sum")[:count]
    is_chosen = arange(ids.size, device=ANYWHERE)[:, None] == first_greatest(rows, bags, count + 1)[bags]
    return index_add(empty, 0, bags, where(is_chosen, rows, 0))[:count]


class EmbeddingBag(Embedding):
    """`embedding_bag` with a weight of its own."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: TensorLike = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        require_choice("EmbeddingBag", "mode", mode, _MODES)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        embeddings: TensorLike,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer with the matrix `embeddings` as its weight, which is not trained if `freeze`."""
        table = checked_table("from_pretrained", embeddings)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, table, include_last_offset, padding_idx
        return cls(table.shape[0], table.shape[1], *options).requires_grad_(not freeze)

    def forward(self, input: TensorLike, offsets: TensorLike = None, per_sample_weights: TensorLike = None) -> Tensor:
        """One vector for each bag of ids in `input`. See `embedding_bag`."""
        return embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def extra_repr(self) -> str:
        return listed(self.num_embeddings, self.embedding_dim, settings(self, "mode", padding_idx=None))
