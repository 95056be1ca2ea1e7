"""`export`: a traced function as an ONNX model, or as an object file for C."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._tracing import require_untraced
from .c_files import write_object
from .tracing import DynamicAxes, Signature


def export(
    fn: Callable[..., Any],
    args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    dynamic_axes: DynamicAxes | None = None,
    target: str | None = None,
) -> None:
    """Write `fn`, for arguments like `args`, to a `.onnx` file, or to a `.o` file with a C header beside it.

    Weights and other outside tensors are built in. `dynamic_axes={"x": {0: "batch"}}` leaves lengths to the caller.
    `target` is the object file's CPU, such as "x86-64-v3" or "aarch64", and by default this one. If this raises, no
    file has been written or changed.
    """
    require_untraced("nb.export()")
    path = Path(path)
    if path.suffix not in (".onnx", ".o"):
        raise ValueError(f"export: the path must end in .onnx or .o, and is {os.fspath(path)!r}")
    if path.suffix == ".onnx" and target is not None:
        raise ValueError("export: target is for an object file. An ONNX model runs on any CPU")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"export: there is no folder {path.parent} to write {path.name} in")
    signature = Signature(fn, args, dynamic_axes or {})
    with tempfile.TemporaryDirectory(prefix=".export.", dir=path.parent) as folder:
        if path.suffix == ".o":
            write_object(signature, Path(folder, path.name), target)
        else:
            _onnx_writer()(signature, Path(folder, path.name))
        for draft in sorted(Path(folder).iterdir(), key=lambda draft: draft.name == path.name):
            draft.replace(path.with_name(draft.name))


def _onnx_writer() -> Callable[[Signature, Path], None]:
    try:
        from .onnx.model import write_model  # noqa: PLC0415 - the package is an extra
    except ModuleNotFoundError as error:
        raise ImportError("export: a .onnx file needs the onnx package: pip install 'nabla_lite[onnx]'") from error
    return write_model
