"""Batches from a data set, in an order that can be repeated and resumed."""

import dataclasses
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from . import _random
from ._array.devices import placed
from ._array.operands import from_array
from ._collate import as_array, collate
from ._tracing import new_tensor, record, require_untraced
from .compiler.ir import UINT64, Array
from .compiler.ir.dtypes import kind_of
from .compiler.primitives.random import threefry
from .runtime.mpi.world import World, world

__all__ = ["DataLoader", "Dataset", "TensorDataset"]

_Item = TypeVar("_Item", covariant=True)


class Dataset(Generic[_Item]):
    """A subclass defines `__len__` and `__getitem__`. A `DataLoader` takes any other object that has both, too."""

    def __getitem__(self, index: int) -> _Item:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Tensors or arrays of one length. An item is a tuple with a row of each."""

    def __init__(self, *tensors: Any) -> None:
        _length(tensors)
        self.tensors = tensors

    def __len__(self) -> int:
        return _length(self.tensors)

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


@dataclasses.dataclass
class _Epoch:
    key: int | None  # fixes the order; None without shuffling
    position: int = 0  # how many items have been given out


class DataLoader:
    """Each loop over it is one epoch of batches.

    `dataset` is an array, a tensor, anything else with a length and integer indices, or a tuple or dict of those.
    `collate_fn` makes a batch from a list of items, instead of stacking them. Without a `seed`, the order comes from
    the stream that `nb.manual_seed` starts. Under `mpiexec` each rank gets its share, in batches of `batch_size`,
    unless `shard` is False. The remaining arguments are PyTorch's, and do nothing.

    >>> [batch.tolist() for batch in nb.data.DataLoader(nb.arange(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int | None = None,
        shard: bool = True,
        num_workers: int = 0,
        pin_memory: bool = False,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or isinstance(batch_size, bool) or batch_size < 1:
            raise ValueError(f"DataLoader: batch_size must be a positive integer, not {batch_size!r}")
        _length(dataset)
        self.dataset, self.batch_size, self.shuffle = dataset, int(batch_size), bool(shuffle)
        self.drop_last, self.collate_fn = drop_last, collate_fn
        self.shard = shard
        self._has_own_seed = seed is not None
        self._next_key = None if seed is None else operator.index(seed) % 2**64
        self._restarts = _random.restarts  # of the random stream, when `_next_key` was set
        self._epoch: _Epoch | None = None  # the latest, until it ends
        self._resumes = False

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return self._count_batches(_length(self.dataset))

    def __iter__(self) -> Iterator[Any]:
        require_untraced("A loop over a DataLoader")
        if self._epoch is None or not self._resumes:
            self._epoch = _Epoch(self._take_key() if self.shuffle else None)
        self._agree(f"a loop from item {self._epoch.position} with order {self._epoch.key}")
        self._resumes = False
        return _Batches(self, self._epoch)

    @property
    def _world(self) -> World | None:
        return world() if self.shard else None

    @property
    def _stride(self) -> int:
        """The items in one step, over all ranks."""
        return self.batch_size * (joined.size if (joined := self._world) else 1)

    def _agree(self, doing: str, value: Any = None) -> Any:
        """Rank 0's `value`, once all have come here with the same kind of loader."""
        if (joined := self._world) is None:
            return value
        if threading.current_thread() is not threading.main_thread():  # its turn would differ from rank to rank
            if self.shuffle and not self._has_own_seed:
                raise RuntimeError("DataLoader: to shuffle in a background thread, give it one seed= on every rank")
            return value
        settings = f"{_length(self.dataset)} items, batch_size={self.batch_size}, drop_last={self.drop_last}"
        with joined.meeting(
            f"{doing}, in a DataLoader with {settings} (use shard=False if it is for one rank)"
        ) as ranks:
            return ranks.bcast(value)

    def _next_batch(self, epoch: _Epoch, order: Array) -> Any:
        require_untraced("Taking a batch from a DataLoader")
        if self._count_batches(len(order) - epoch.position) < 1:
            self._epoch = None if self._epoch is epoch else self._epoch
            raise StopIteration
        indices = taken = order[epoch.position : epoch.position + self._stride]
        if joined := self._world:  # the last step is filled up from the first items, so that shares are equal
            indices = np.append(taken, np.resize(order[: joined.size], -len(taken) % joined.size))
            indices = indices.reshape(joined.size, -1)[joined.rank]
        try:
            if self.collate_fn is None:
                batch = _batch(self.dataset, indices)
            else:
                batch = self.collate_fn([_item(self.dataset, index) for index in indices.tolist()])
        except StopIteration as error:
            raise RuntimeError(
                "DataLoader: the data set raised StopIteration, which would cut the epoch short"
            ) from error
        epoch.position += len(taken)
        return batch

    def _count_batches(self, items: int) -> int:
        return items // self._stride if self.drop_last else -(-items // self._stride)

    def _order(self, epoch: _Epoch) -> Array:
        """The epoch's indices. No two hashes are equal, so every sorting algorithm gives the same order."""
        indices = np.arange(_length(self.dataset))
        return indices if epoch.key is None else np.argsort(_hashes(epoch.key, indices))

    def _upcoming_key(self) -> int | None:
        """None if it is to be drawn from the random stream: at first, and after each `manual_seed`."""
        return self._next_key if self._has_own_seed or self._restarts == _random.restarts else None

    def _take_key(self) -> int:
        """Each epoch's key leads to the next, so the loader's state alone fixes all later epochs."""
        key = self._upcoming_key()
        if key is None:
            key = int(record(_random.bits(())))
        key = int(self._agree("a new shuffled epoch", key))
        self._next_key, self._restarts = _hashes(key, np.array([-1])).item(), _random.restarts
        return key

    def state_dict(self) -> dict[str, Any]:
        """Where the latest loop stands, and what fixes the order of later ones."""
        epoch = self._epoch and dataclasses.asdict(self._epoch)
        return {"items": _length(self.dataset), "shuffle": self.shuffle, "epoch": epoch, "next": self._upcoming_key()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from where `state_dict` was called."""
        own = self.state_dict()
        if state.keys() != own.keys():
            raise ValueError(f"DataLoader: a loader's state has the keys {list(own)}, and this has {list(state)}")
        for name in ("items", "shuffle"):
            if state[name] != own[name]:
                raise ValueError(f"DataLoader: the state has {name}={state[name]}, and this loader {name}={own[name]}")
        self._epoch = state["epoch"] and _Epoch(**state["epoch"])
        self._next_key, self._restarts, self._resumes = state["next"], _random.restarts, True


class _Batches(Iterator[Any]):
    """Unlike a generator, it outlives an error or a Ctrl-C, and then tries the same batch again."""

    def __init__(self, loader: DataLoader, epoch: _Epoch) -> None:
        self._loader, self._epoch, self._order = loader, epoch, loader._order(epoch)

    def __next__(self) -> Any:
        return self._loader._next_batch(self._epoch, self._order)


def _hashes(key: int, counters: Array) -> Array:
    hashes: Array = threefry.numpy(np.array([key], UINT64), counters.astype(UINT64))
    return hashes


def _each_column(function: Callable[[Any, Any], Any], source: Any, index: Any) -> Any:
    if isinstance(source, dict):
        return {name: function(column, index) for name, column in source.items()}
    return getattr(source, "_make", tuple)(function(column, index) for column in source)


def _length(source: Any) -> int:
    if isinstance(source, str):
        raise TypeError("a data set holds items, and is not a str. Read the file, encode the text, or use a list.")
    if not isinstance(source, tuple | dict):
        if getattr(source, "shape", None) == () or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise TypeError(f"a data set needs a length and integer indices, which this {type(source).__name__} lacks")
        return len(source)
    lengths = list(map(_length, source.values() if isinstance(source, dict) else source))
    if len(set(lengths)) != 1:
        raise ValueError(f"the parts of a data set are indexed together, so they need one length, and have {lengths}")
    return lengths[0]


def _item(source: Any, index: int) -> Any:
    return _each_column(_item, source, index) if isinstance(source, tuple | dict) else source[index]


def _batch(source: Any, indices: Array) -> Any:
    """What `collate` makes of these items, with one index for each whole array."""
    if type(source).__getitem__ is TensorDataset.__getitem__:
        source = source.tensors
    if isinstance(source, tuple | dict):
        return _each_column(_batch, source, indices)
    if hasattr(source, "__dlpack__") and kind_of((array := as_array(source)).dtype) in "biufc":
        return new_tensor(placed("DataLoader", from_array(array[indices]), None))
    return collate([source[index] for index in indices.tolist()])
