import gc
import importlib
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

# Set before any kernel is built. Each run starts from an empty cache, which its worker processes share.
os.environ["NABLA_LITE_VERIFY"] = "1"
os.environ.pop("NABLA_LITE_BACKEND", None)
_folders = [*map(str, Path(__file__).parents[1::-1]), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _folders))  # for the processes that tests start
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many processes that tests start compiles the package
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="nabla_lite_tests")
    os.environ["NABLA_LITE_CACHE_DIR"] = _cache.name


def pytest_addoption(parser):
    parser.addoption(
        "--real-gpu", action="store_true", help="run the GPU's tests on hardware, not on the simulated GPU"
    )
    parser.addoption("--real-bindings", action="store_true", help="reach the simulated GPU through NVIDIA's bindings")
    parser.addoption("--all-on-gpu", action="store_true", help="run every program on the GPU, whatever its device")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    if not config.getoption("--real-gpu"):
        importlib.import_module("simulated_gpu").install(config.getoption("--real-bindings"))
    if config.getoption("--all-on-gpu"):
        for name in ("_tracing.lazy", "_jit.replay"):
            importlib.import_module(f"nabla_lite.{name}").gpu_of = lambda nodes: 0


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        _cache.cleanup()


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Or each full garbage collection would visit every test, all of PyTorch, and what earlier files have cached."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["lazy", "jit"])
def run(request):
    """Calls a function on tensors, once without `jit` and once with it."""
    import nabla_lite as nb  # noqa: PLC0415 - after the environment is set

    wrap = nb.jit if request.param == "jit" else lambda function: function
    return lambda function, *arrays: wrap(function)(*map(nb.tensor, arrays))


@pytest.fixture
def checked():
    with importlib.import_module("checked_mode").checked_memory():
        yield
