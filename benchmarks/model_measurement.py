"""One of `architectures.py` on one framework. As a script it serves a `Worker`."""

# ruff: noqa: PLC0415

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from architectures import build
from measurement import Measurement, serve

CORES = len(os.sched_getaffinity(0))


def onnxruntime(path):
    from onnxruntime import InferenceSession, SessionOptions

    (options := SessionOptions()).intra_op_num_threads = CORES
    session = InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x.numpy()})[0]


def openvino(path):
    from openvino import Core

    options = {"INFERENCE_NUM_THREADS": CORES, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_HYPER_THREADING": True}
    compiled = Core().compile_model(path, "CPU", options)
    return lambda x: compiled(x.numpy())[0]


ENGINES = {"onnxruntime": onnxruntime, "openvino": openvino}  # they do not train


class ModelMeasurement(Measurement):
    def __init__(self, case, framework, device, size, folder):
        group, name = case.split(".")
        (forward, x, weights), is_training = build(group, name), group == "train"
        model = forward
        torch.set_grad_enabled(is_training)
        if framework == "reference":
            forward, x = model.double(), x.double() if x.is_floating_point() else x
        elif framework in ENGINES:
            if not (path := Path(folder, f"{case}.onnx")).exists():
                torch.onnx.export(model, (x,), path, verbose=False)
            forward = ENGINES[framework](path)
        elif framework != "eager":
            torch._inductor.config.freezing = framework == "inductor" and not is_training  # Dynamo reads it too
            forward = torch.compile(model, backend=framework, options={"freezing": not is_training})

        def gradients():
            model.zero_grad()
            (forward(x) * weights).mean().backward()
            return [weight.grad for weight in model.parameters() if weight.grad is not None]

        self._call = gradients if is_training else lambda: [forward(x)]
        self._xp = SimpleNamespace(submit=id, finish=id, fetch=np.asarray)
        self._expected, self._input_bytes, self._operations = Path(folder, f"{case}.npz"), 0, 0

    def _values(self):
        """As one, since some gradients are all rounding error."""
        return [np.concatenate([value.ravel() for value in super()._values()])]


if __name__ == "__main__":
    serve(ModelMeasurement, *sys.argv[1:])
