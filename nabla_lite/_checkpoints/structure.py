"""Splits a pytree of state into named arrays and a JSON description of the rest, and joins them again."""

import itertools
import json
import math
import struct
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._array.dtypes import as_dtype
from .._tracing import Tensor
from ..compiler.ir import Array

Keys: TypeAlias = tuple[str | int, ...]  # the way from the top of a pytree to one of its parts

_DICTS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict}
_DICT_TAGS = {kind: tag for tag, kind in _DICTS.items()}


def split(state: Any) -> tuple[str, dict[str, Any]]:
    """The description, and the tensors and NumPy values that it names."""
    splitter = _Splitter()
    return json.dumps(splitter.describe(state, ()), separators=(",", ":")), splitter.named


class _Splitter:
    def __init__(self) -> None:
        self.named: dict[str, Any] = {}
        self._enclosing: set[int] = set()

    def describe(self, value: Any, keys: Keys) -> Any:
        kind = type(value)  # a subclass would come back as its base, so it is refused
        if value is None or kind in (bool, str):
            return value
        if kind is int:
            return value if abs(value) < 2**53 else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": struct.pack(">d", value).hex()}
        if kind is complex:
            return {"complex": struct.pack(">2d", value.real, value.imag).hex()}
        if isinstance(value, Tensor):
            return {"tensor": self._name(value, keys)}
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            try:
                as_dtype(value.dtype)
            except TypeError as error:
                raise TypeError(f"save: {_shown(keys)} cannot be saved, because {error}") from None
            return {"array" if isinstance(value, np.ndarray) else "scalar": self._name(value, keys)}
        if kind not in (list, tuple, *_DICT_TAGS):
            raise TypeError(f"save: {_shown(keys)} is a {kind.__name__}, which cannot be saved. {_way_out(value)}")

        if id(value) in self._enclosing:
            raise ValueError(f"save: {_shown(keys)} is a {kind.__name__} that contains itself")
        self._enclosing.add(id(value))
        described: Any
        if kind in _DICT_TAGS:
            described = {_DICT_TAGS[kind]: [self._entry(key, item, keys) for key, item in value.items()]}
        else:
            items = [self.describe(item, (*keys, position)) for position, item in enumerate(value)]
            described = items if kind is list else {"tuple": items}
        self._enclosing.remove(id(value))
        return described

    def _entry(self, key: Any, item: Any, keys: Keys) -> list[Any]:
        if type(key) not in (str, int):
            raise TypeError(f"save: {_shown(keys)} has the key {key!r}, a {type(key).__name__}. Use a str or an int.")
        return [self.describe(key, keys), self.describe(item, (*keys, key))]

    def _name(self, value: Any, keys: Keys) -> str:
        """Names are for people and other libraries. Only the description says where a tensor belongs."""
        name = stem = ".".join(map(str, keys or ["tensor"])).encode(errors="backslashreplace").decode()
        suffixes = itertools.count(2)
        while name in self.named or name == "__metadata__":  # safetensors keeps that one for itself
            name = f"{stem}#{next(suffixes)}"
        self.named[name] = value
        return name


def _shown(keys: Keys) -> str:
    return "state" + "".join(f"[{key!r}]" for key in keys)


def _way_out(value: Any) -> str:
    if hasattr(value, "state_dict"):
        return "Save its state_dict()."
    if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "detach"):
        return "It is PyTorch's: convert it with nb.from_dlpack(t.detach())."
    if hasattr(value, "__array__"):
        return "Convert it with nb.tensor()."
    for base in (dict, list, tuple, int, float, str):
        if isinstance(value, Mapping if base is dict else base):
            return f"Convert it with {base.__name__}()."
    return "Leave it out, or turn it into tensors, arrays, numbers, strings and None, in dicts, lists and tuples."


def join(description: str, tensor: Callable[[str], Any], array: Callable[[str], Array]) -> Any:
    """The pytree, with `tensor` or `array` of each name in it."""

    def rebuild(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(rebuild, part))
        if not isinstance(part, dict):
            return part
        match list(part.items()):
            case [("tensor", str(name))]:
                return tensor(name)
            case [("array", str(name))]:
                return array(name)
            case [("scalar", str(name))]:
                return array(name)[()]
            case [("int", str(digits))]:
                return int(digits, 16)
            case [("float", str(digits))] if len(digits) == 16:
                return struct.unpack(">d", bytes.fromhex(digits))[0]
            case [("complex", str(digits))] if len(digits) == 32:
                return complex(*struct.unpack(">2d", bytes.fromhex(digits)))
            case [("tuple", list(items))]:
                return tuple(map(rebuild, items))
            case [(tag, list(entries))] if tag in _DICTS and all(map(_is_entry, entries)):
                return _DICTS[tag](map(rebuild, entries))
        raise ValueError(f"its structure is damaged at {json.dumps(part):.80}")

    try:
        return rebuild(json.loads(description))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its structure is damaged ({error})") from None


def _is_entry(entry: Any) -> bool:
    match entry:
        case [str() | int() | {"int": _}, _]:
            return True
    return False
