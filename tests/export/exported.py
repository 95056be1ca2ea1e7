"""Runs exported files as their users would."""

import ctypes
import re
import subprocess

import numpy as np
import onnx
import onnxruntime

import nabla_lite as nb


def onnx_function(function, args, path, **options):
    nb.export(function, args, path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, settings)
    names = [x.name for x in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def c_function(function, args, path, **options):
    """Takes the inputs, the results to fill in, and the sizes. Gives the code. Buffers are aligned as by malloc."""
    nb.export(function, args, path, **options)
    subprocess.run(["cc", "-shared", "-Wl,--no-undefined", path, "-lm", "-o", path.with_suffix(".so")], check=True)
    library, header = ctypes.CDLL(path.with_suffix(".so")), path.with_suffix(".h").read_text()

    def call(inputs, results, *sizes):
        sizes = list(map(ctypes.c_int64, sizes))
        measure = getattr(library, f"{path.stem}_workspace_bytes", None)
        nbytes = measure(*sizes) if measure else int(re.search(r"WORKSPACE_BYTES (\d+)", header)[1])
        arrays = [*map(np.asarray, inputs), *results, np.full(nbytes, 0xFF, np.uint8)]
        blocks = [np.full(x.nbytes + 256, 0xA5, np.uint8) for x in arrays]
        starts = [80 + -block.ctypes.data % 64 for block in blocks]
        for x, block, start in zip(arrays, blocks, starts, strict=True):
            block[start : start + x.nbytes] = np.frombuffer(x.tobytes(), np.uint8)
        pointers = [ctypes.c_void_p(block.ctypes.data + start) for block, start in zip(blocks, starts, strict=True)]
        code = getattr(library, path.stem)(*pointers, *sizes)
        for n, (x, block, start) in enumerate(zip(arrays, blocks, starts, strict=True)):
            assert {*block[:start], *block[start + x.nbytes :]} == {0xA5}
            now = block[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
            if n < len(inputs):
                assert now.tobytes() == x.tobytes()
            else:
                x[...] = now
        return code

    return call
