import contextlib
import inspect
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from unittest import mock

import array_api_compat.numpy
import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.pipeline import build_program

ROOT = Path(__file__).parent.parent
# NumPy, with the standard's meaning for the functions that its version 2.0 lacks or has otherwise
_STANDARD = ["clip", "cumulative_prod", "cumulative_sum", "unstack"]
NUMPY = types.SimpleNamespace(**vars(np) | {name: getattr(array_api_compat.numpy, name) for name in _STANDARD})
needs_posix = pytest.mark.skipif(os.name != "posix", reason="Windows lacks what it tests")
TOLERANCE = {"bfloat16": 1.6e-2, "float16": 2e-3, "float32": 2e-6, "float64": 1e-14}


def assert_same(tensor, expected, slack=1, terms=0):
    """The same shape and dtype; exactly the same integers; each float within `slack` times a few roundings of itself.

    A sum may cancel, and is then only as exact as its `terms`: give their size, for all elements or for each.
    """
    got, expected = np.asarray(tensor), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc" or expected.dtype == nb.bfloat16:
        tolerance = slack * TOLERANCE[expected.real.dtype.name]
        if expected.dtype == nb.bfloat16:
            got, expected = got.astype(np.float32), expected.astype(np.float32)
        floor = tolerance * (np.asarray(terms, float) + np.finfo(expected.dtype).tiny)
        with np.errstate(invalid="ignore"):
            got = np.where(abs(got * np.float64(1) - expected) <= floor + tolerance * abs(expected), expected, got)
        np.testing.assert_allclose(got, expected, rtol=tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def typical(values):
    """The size of the terms, for sums of random numbers: that of a middling result, and not of the largest."""
    sizes = abs(np.asarray(values) * np.float64(1))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return np.median(sizes) if sizes.size else 0


def check_gradient(function, arrays, rng, step=1e-6):
    """Compare `grad` of a float64 function with central differences, along random directions in each argument."""
    weights = rng.standard_normal(function(*map(nb.tensor, arrays)).shape)

    def scalar(*tensors):
        return (function(*tensors) * weights).sum()

    floats = [position for position, array in enumerate(arrays) if array.dtype.kind == "f"]
    gradients = nb.grad(scalar, argnums=floats)(*map(nb.tensor, arrays))
    nb.realize(*gradients)
    for position, gradient in zip(floats, gradients, strict=True):
        assert (gradient.shape, gradient.dtype) == (arrays[position].shape, np.float64)
        for direction in rng.standard_normal((2 if gradient.size else 0, *gradient.shape)):
            moved = [
                [a + sign * step * direction if n == position else a for n, a in enumerate(arrays)] for sign in (1, -1)
            ]
            with numpy_backend():
                above, below = (scalar(*map(nb.tensor, arguments)).item() for arguments in moved)
            np.testing.assert_allclose((gradient.numpy() * direction).sum(), (above - below) / (2 * step), 1e-5, 1e-6)


def numpy_backend():
    return mock.patch.dict(os.environ, NABLA_LITE_BACKEND="numpy")


@contextlib.contextmanager
def counting():
    """Yields a dict that ends up with how much each of `nb.stats()` grew."""
    before, grown = nb.stats(), {}
    yield grown
    grown.update({name: nb.stats()[name] - before[name] for name in ("traces", "compiled", "loaded", "launched")})


def kernels(function, *arrays):
    """How many kernels one jitted call launches. Its results are checked against the NumPy evaluator on the way."""
    tensors = list(map(nb.tensor, arrays))
    with counting() as grown:
        results = nb.jit(function)(*tensors)
    with numpy_backend():
        expected = nb.jit(function)(*tensors)
    for got, wanted in zip(*(r if isinstance(r, tuple | list) else [r] for r in (results, expected)), strict=True):
        assert_same(got, wanted, slack=10, terms=typical(wanted))
    return grown["launched"]


def temporary_bytes(function, *tensors):
    subject = nb.jit(function)._subject(tensors, {})
    return build_program(subject.graph, host(), subject.updates).arena_bytes


def python(source, timeout=120, **environment):
    """Run source in a new process, with `nb` and `np` imported, and return what it prints."""
    program = "import numpy as np\nimport nabla_lite as nb\n" + textwrap.dedent(source)
    env = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def on_a_terminal(source, **environment):
    """Like `python`, with both streams on a terminal."""
    pty, termios = map(pytest.importorskip, ("pty", "termios"))  # Windows has neither
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    program = "import numpy as np\nimport nabla_lite as nb\n" + textwrap.dedent(source)
    env = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    env |= {"TERM": "xterm"} | environment
    with subprocess.Popen([sys.executable, "-c", program], env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux ends it with an error
            while more := terminal.read(4096):
                shown += more
    assert process.returncode == 0, shown
    return shown.decode()


def line_of(function, text):
    """As in "test_x.py:12", for the line of `function` that has this text."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = (n for n, line in enumerate(lines) if text in line)
    return f"{Path(inspect.getsourcefile(inspect.unwrap(function))).name}:{first + offset}"


def softmax(x, axis=-1):
    weights = nb.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / nb.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def normal(rng, dtype, *shape):
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values, dtype)


def assert_close(tensor, expected, slack=1):
    """For a result whose elements are all as exact as its largest, as a factorisation's or a transform's are."""
    expected = np.asarray(expected)
    assert_same(tensor, expected, slack, terms=np.max(abs(expected), initial=0, where=np.isfinite(expected)))


def check_derivatives(function, arrays, rng, orders=2, step=1e-6):
    """Both modes against central differences, for real or complex arguments and results. Then those of the gradient."""
    arrays = list(map(np.asarray, arrays))
    directions = [normal(rng, x.dtype, *x.shape) for x in arrays]
    moved = ([nb.tensor(x + by * d) for x, d in zip(arrays, directions, strict=True)] for by in (step, -step))
    with numpy_backend():
        above, below = (function(*arguments).numpy() for arguments in moved)
    expected, weights = (above - below) / (2 * step), normal(rng, above.dtype, *above.shape)
    margin = 1e-6 * (1 + np.max(abs(expected), initial=0))
    np.testing.assert_allclose(nb.jit(lambda *xs: nb.jvp(function, xs, directions)[1])(*arrays), expected, 0, margin)

    def gradient(*xs):
        found = nb.grad(lambda *xs: (function(*xs) * weights.conj()).real.sum(), range(len(xs)))(*xs)
        return nb.concat([x.flatten() for x in found])

    along = np.vdot(nb.jit(gradient)(*arrays).numpy(), np.concat([x.ravel() for x in directions])).real
    np.testing.assert_allclose(along, np.vdot(weights, expected).real, 0, margin * (1 + weights.size**0.5))
    if orders > 1:
        check_derivatives(gradient, arrays, rng, orders - 1, step)
