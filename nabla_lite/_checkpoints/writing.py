"""Writing a checkpoint, so that the path holds the old file or the new one at every moment."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .._array.dtypes import as_dtype
from .._tracing import Tensor, here, lazy, require_untraced
from ..runtime.system import flush, replace
from . import structure
from .metadata import Metadata, checksum, to_header


def save(state: Any, path: str | os.PathLike[str]) -> None:
    """Write tensors, arrays, numbers, strings and None, in nested dicts, lists and tuples, as a safetensors file.

    If this fails or is interrupted, a file that was at `path` is left as it was.

    >>> nb.save({"step": 3, "weight": nb.ones(2)}, "state.safetensors")
    >>> nb.load("state.safetensors")["weight"].tolist()
    [1.0, 1.0]
    """
    require_untraced("nb.save()")
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save(state, path): path must be a str or a Path, not {type(path).__name__}")
    description, named = structure.split(state)
    nodes = {name: here(value)._node for name, value in named.items() if isinstance(value, Tensor)}
    lazy.realize(list(nodes.values()))  # while `nodes` lives, the buffers under the arrays below are not reused
    named |= {name: node.value.peek(node.type) for name, node in nodes.items()}
    arrays = {name: np.asarray(value, as_dtype(value.dtype), order="C") for name, value in named.items()}
    pairs = {name: array[..., None].view(np.float64) for name, array in arrays.items() if array.dtype == np.complex128}
    header = to_header(Metadata(description, {name: checksum(array) for name, array in arrays.items()}, list(pairs)))

    with _replacing(Path(os.path.realpath(path))) as draft:
        try:
            safetensors.numpy.save_file(arrays | pairs, draft, header)
        except safetensors.SafetensorError as error:
            raise OSError(f"save: cannot write {os.fspath(path)}, which is left as it was. {error}") from None


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """A path to write to. Once that file is whole and on the disk, it is renamed to `target`."""
    if not target.parent.is_dir():
        raise FileNotFoundError(
            errno.ENOENT, f"save: cannot write {target.name} in a missing folder", str(target.parent)
        )
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "save: will not replace a folder or a device with a file", str(target))

    with tempfile.TemporaryDirectory(prefix=f".{target.name:.40}.", suffix=".partial", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch()  # shows what the umask allows, for safetensors makes files that only their owner can read
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        flush(draft)
        draft.chmod(mode)
        replace(draft, target)
    flush(target.parent)
