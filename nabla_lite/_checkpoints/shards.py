"""Checkpoints as Hugging Face lays them out: a folder, with one safetensors file or an index that names several."""

import errno
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

_INDEX, _WEIGHTS = ".safetensors.index.json", ".safetensors"


def is_index(path: str) -> bool:
    """A safetensors file under such a name is still one: it begins with the eight bytes of a length."""
    if not Path(path).name.endswith(".json"):
        return False
    with open(path, "rb") as file:
        return file.read(9)[5:] != b"\0\0\0{"


def checkpoint_in(folder: Path) -> Path:
    """Its one index, or else its one safetensors file. Among several, `model` is taken, as `transformers` does."""
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    for suffix in (_INDEX, _WEIGHTS):
        if f"model{suffix}" in names:
            return folder / f"model{suffix}"
    for suffix in (_INDEX, _WEIGHTS):
        found = [name for name in names if name.endswith(suffix)]
        if len(found) > 1 or (found and "-of-" in found[0]):
            raise IsADirectoryError(
                errno.EISDIR,
                f"load: pass one file, since no index says which of {found[:8]} belong together",
                str(folder),
            )
        if found:
            return folder / found[0]
    pickled = ", only PyTorch's pickles" * any(name.endswith((".bin", ".pt", ".pth")) for name in names)
    raise IsADirectoryError(errno.EISDIR, f"load: this folder has no safetensors file{pickled}", str(folder))


def load(index: Path, load_file: Callable[[str], Any]) -> dict[str, Any]:
    """The tensors that the index lists, sorted by name."""
    files = _weight_map(index)
    names = sorted(set(files.values()))
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"load: cannot read {index}: its shard {name!r} lies outside its folder.")
        if not (index.parent / name).is_file():
            raise FileNotFoundError(errno.ENOENT, f"load: a shard of {index.name} is missing", str(index.parent / name))
    shards = {name: load_file(str(index.parent / name)) for name in names}
    for tensor, name in files.items():
        if not isinstance(shards[name], dict) or tensor not in shards[name]:
            raise ValueError(f"load: cannot read {index}: it puts the tensor {tensor!r} in {name}, which lacks it.")
    return {tensor: shards[files[tensor]][tensor] for tensor in sorted(files)}


def _weight_map(index: Path) -> dict[str, str]:
    try:
        contents = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"load: cannot read {index}: it is not a safetensors file, nor valid JSON ({error})."
        ) from None
    files = contents.get("weight_map") if isinstance(contents, dict) else None
    if not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise ValueError(f"load: cannot read {index}: it is not a safetensors file, nor an index with a 'weight_map'.")
    return files
