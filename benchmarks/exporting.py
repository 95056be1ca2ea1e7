"""The MiniLM and ResNet-18 examples, exported: in ONNX Runtime beside PyTorch's export, and in C beside `jit`."""

import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import bert
import resnet

import nabla_lite as nb

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Features(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def in_turns(*functions: Callable[[], object], rounds: int = 8) -> list[float]:
    """The least milliseconds of each."""
    best = [np.inf] * len(functions)
    for _ in range(rounds):
        for n, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[n] = min(best[n], 1000 * (time.perf_counter() - start))
    return best


def in_onnx_runtime(path: Path, inputs: tuple[np.ndarray, ...]) -> Callable[[], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or one session would slow the other
    session = onnxruntime.InferenceSession(path, options)
    feed = dict(zip((x.name for x in session.get_inputs()), inputs, strict=True))
    return lambda: session.run(None, feed)[0]


def in_c(path: Path, inputs: tuple[np.ndarray, ...], like: np.ndarray) -> Callable[[], np.ndarray]:
    subprocess.run(["cc", "-shared", path, "-lm", "-o", path.with_suffix(".so")], check=True)
    function = getattr(ctypes.CDLL(path.with_suffix(".so")), path.stem)
    nbytes = int(path.with_suffix(".h").read_text().partition("WORKSPACE_BYTES ")[2].split()[0])
    arrays = *inputs, np.empty_like(like), np.empty(nbytes, np.uint8)

    def call() -> np.ndarray:
        if function(*(ctypes.c_void_p(x.ctypes.data) for x in arrays)):
            raise RuntimeError("the exported function failed")
        return arrays[-2]

    return call


def compare(
    name: str, model: nb.nn.Module, peer: torch.nn.Module, inputs: tuple[np.ndarray, ...], folder: Path
) -> None:
    jitted = nb.jit(nb.no_grad()(model))
    expected = jitted(*inputs).numpy()
    for suffix in (".onnx", ".o"):
        nb.export(model, inputs, folder / f"{name}{suffix}")
    torch.onnx.export(Features(peer).eval(), tuple(map(torch.tensor, inputs)), folder / "peer.onnx", verbose=False)
    ours, theirs = (in_onnx_runtime(folder / f"{stem}.onnx", inputs) for stem in (name, "peer"))
    compiled = in_c(folder / f"{name}.o", inputs, expected)
    errors = [abs(run() - expected).max() for run in (ours, compiled)]
    print(f"{name}: largest differences from jit: ONNX {errors[0]:.1e}, C {errors[1]:.1e}")
    print("  ONNX Runtime, ms: our export {:.1f}, PyTorch's {:.1f}".format(*in_turns(ours, theirs)))
    print("  one thread, ms: C {:.1f}, jit {:.1f}".format(*in_turns(compiled, lambda: jitted(*inputs))), flush=True)


def main() -> None:
    nb.set_num_threads(1)
    rng = np.random.default_rng(0)
    sentences, images = (rng.integers(1000, 9000, (8, 64)), np.ones((8, 64), bool)), rng.random((1, 3, 224, 224), "f4")
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    with tempfile.TemporaryDirectory() as folder:
        compare(
            "minilm", bert.load_model(MINILM), transformers.AutoModel.from_pretrained(MINILM), sentences, Path(folder)
        )
        ours, peer = resnet.load_model("timm/resnet18.a1_in1k")[0], transformers.ResNetForImageClassification(config)
        compare("resnet18", ours, peer, (images,), Path(folder))


if __name__ == "__main__":
    main()
