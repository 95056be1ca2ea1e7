"""What a checkpoint adds to a safetensors header: a version, the structure of the state, and checksums."""

import json
import zlib
from typing import NamedTuple

from ..compiler.ir import Array

VERSION = 1

_PREFIX = "nabla_lite."
_PAIRS = _PREFIX + "complex128"
_FIELDS = ("version", "structure", "structure_checksum", "checksums")


def checksum(array: Array) -> int:
    """It covers the type too, since one changed letter in the header turns F32 into I32."""
    heading = " ".join([array.dtype.name, *map(str, array.shape)])
    return zlib.crc32(array.reshape(-1).view("u1").data, zlib.crc32(heading.encode()))


class Metadata(NamedTuple):
    structure: str
    checksums: dict[str, int]  # by tensor name
    pairs: list[str]  # the names of the complex128 tensors, which safetensors can hold only as pairs of float64


def to_header(metadata: Metadata) -> dict[str, str]:
    values = VERSION, metadata.structure, zlib.crc32(metadata.structure.encode()), json.dumps(metadata.checksums)
    own = {_PREFIX + field: str(value) for field, value in zip(_FIELDS, values, strict=True)}
    own |= {_PAIRS: json.dumps(metadata.pairs)} if metadata.pairs else {}
    return {"format": "pt"} | own  # tells Hugging Face's libraries that the layouts are PyTorch's


def from_header(header: dict[str, str]) -> Metadata | None:
    """None for a file that another library wrote."""
    version, structure, structure_checksum, checksums = values = [header.get(_PREFIX + field, "") for field in _FIELDS]
    if not any(values):
        return None
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"it has checkpoint format {version}, and this nabla_lite reads formats up to {VERSION}. Upgrade nabla_lite"
        )
    if version != str(VERSION):
        raise ValueError(f"its metadata is damaged: the format's version is {version!r}")
    if structure_checksum != str(zlib.crc32(structure.encode())):
        raise ValueError("its metadata is damaged: the structure does not match its checksum")
    try:
        return Metadata(structure, {**json.loads(checksums)}, [*json.loads(header.get(_PAIRS, "[]"))])
    except (ValueError, TypeError):
        raise ValueError("its metadata is damaged: the tensors' checksums cannot be read") from None
