"""Reading a checkpoint, or any other safetensors file.

The safetensors library parses and checks the header. The bytes are read here, straight into the tensors' buffers: the
library's own arrays would be a second copy.
"""

import math
import os
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from .._array.devices import placed
from .._tracing import Tensor, lazy, new_tensor, require_untraced
from ..compiler.ir import Lengths, Type
from ..compiler.ir.dtypes import FLOAT32, SUPPORTED, Array, short_name
from ..runtime.buffers import Slabs
from . import shards, structure
from .metadata import checksum, from_header

_DTYPES = {short_name(dtype).upper(): dtype for dtype in SUPPORTED}

_PICKLE = (
    "it is a pickle, as from torch.save, which could run any code. Write it again with safetensors.torch.save_file"
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive, as from torch.save or numpy.savez. Write it again as a safetensors file",
    b"\x93NUMPY": "it is a NumPy file. Read it with numpy.load",
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Fetch that with `git lfs pull`",
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
}


def load(path: str | os.PathLike[str], *, widen: bool = True) -> Any:
    """The state that `save` wrote, or a dict of the tensors in any other safetensors file. It never runs code.

    `path` may also be the index of a sharded checkpoint, or the folder that holds a checkpoint. bfloat16 becomes
    float32, which is exact, unless `widen` is False.
    """
    require_untraced("nb.load()")
    path = os.fspath(path)
    if os.path.isdir(path):
        path = os.fspath(shards.checkpoint_in(Path(path)))
    load_file = partial(_load_file, widen=widen)
    return shards.load(Path(path), load_file) if shards.is_index(path) else load_file(path)


def _load_file(path: str, widen: bool) -> Any:
    while True:
        with open(path, "rb") as file:
            try:
                header, entries = _index(path, file)
                if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # else a save came between the two opens
                    return _Reader(file, header, entries, widen).state()
            except ValueError as error:
                raise ValueError(f"load: cannot read {path}: {error}.") from None


class _Entry(NamedTuple):
    code: str  # safetensors' name for the dtype
    shape: Lengths
    start: int  # where its bytes are, counted back from the end of the file


def _index(path: str, file: BufferedReader) -> tuple[dict[str, str], dict[str, _Entry]]:
    try:
        opened: Any = safetensors.safe_open(path, "numpy", backend="pread")
    except safetensors.SafetensorError as error:
        raise ValueError(_diagnosis(file.read(32), error)) from None
    entries, start = {}, 0
    with opened:
        for name in reversed(opened.offset_keys()):  # the library has checked that they fill the file without gaps
            stored = opened.get_slice(name)
            code, shape = stored.get_dtype(), tuple(stored.get_shape())
            if code not in _DTYPES:
                raise ValueError(f"the tensor {name!r} has dtype {code}, which is not supported")
            start -= math.prod(shape) * _DTYPES[code].itemsize
            entries[name] = _Entry(code, shape, start)
        return opened.metadata() or {}, entries


def _diagnosis(beginning: bytes, error: Exception) -> str:
    if not beginning:
        return "it is empty"
    if beginning[8:10] == b'{"':  # the header follows its length
        return f"it is cut short or damaged ({error})"
    known = (cause for signature, cause in _OTHER_FORMATS.items() if beginning.startswith(signature))
    return next(known, f"it is not a safetensors file, or its beginning is damaged ({error})")


class _Reader:
    def __init__(self, file: BufferedReader, header: dict[str, str], entries: dict[str, _Entry], widen: bool) -> None:
        self._file, self._entries, self._metadata = file, entries, from_header(header)
        self._unread, self._dtypes = set(entries), _DTYPES | ({"BF16": FLOAT32} if widen else {})
        self._slabs = Slabs(sum(self._type(name).nbytes for name in entries))

    def state(self) -> Any:
        if self._metadata is None:
            return {name: self._tensor(name) for name in sorted(self._entries)}
        state = structure.join(self._metadata.structure, self._tensor, self._array)
        if self._unread:
            raise ValueError(f"it is damaged: the tensor {min(self._unread)!r} has no place in its structure")
        return state

    def _type(self, name: str) -> Type:
        if name not in self._entries:
            raise ValueError(f"it is damaged: the tensor {name!r} is missing")
        code, shape, _ = self._entries[name]
        is_paired = self._metadata and name in self._metadata.pairs and (code, shape[-1:]) == ("F64", (2,))
        return Type(shape[:-1], _DTYPES[code].complex) if is_paired else Type(shape, self._dtypes[code])

    def _tensor(self, name: str) -> Tensor:
        type = self._type(name)
        buffer = self._slabs.allocate(type.nbytes)
        self._fill(buffer.peek(type), name)
        return new_tensor(placed("load", lazy.computed(buffer, type), None))

    def _array(self, name: str) -> Array:
        array = np.empty(*self._type(name))
        self._fill(array, name)
        return array

    def _fill(self, array: Array, name: str) -> None:
        entry = self._entries[name]
        is_widened = self._dtypes[entry.code] != _DTYPES[entry.code]
        stored = np.empty(array.shape, _DTYPES[entry.code]) if is_widened else array
        self._file.seek(entry.start, os.SEEK_END)
        if self._file.readinto(stored.reshape(-1).view(np.uint8).data) != stored.nbytes:
            raise ValueError(f"it was cut short while the tensor {name!r} was read")
        if is_widened:
            array[...] = stored
        if self._metadata is not None and self._metadata.checksums.get(name) != checksum(stored):
            raise ValueError(f"it is damaged: the tensor {name!r} does not match its checksum")
        self._unread.discard(name)
