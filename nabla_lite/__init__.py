"""A tracing tensor compiler: PyTorch's way of writing, compiled to fused native kernels.

The names in `__all__` are the public API. Every other module inside this package is internal.
"""

import typing as _typing

from . import _methods, _released, data, distributed, distributions, fft, linalg, nn, ops, optim, special, tree  # noqa: F401
from ._array import namespace as _namespace
from ._array.devices import cuda, set_float32_matmul_precision
from ._array.dtypes import get_default_dtype, set_default_dtype
from ._array.mixed_precision import autocast
from ._array.namespace import *  # noqa: F403
from ._checkpoints.reading import load
from ._checkpoints.writing import save
from ._debug_print import debug_print
from ._export import export
from ._inspection.anomalies import detect_anomaly
from ._inspection.graphs import show_graph, xpr
from ._inspection.profiles import profile, stats
from ._jit.jitted import jit
from ._methods.hints import missing_from as _missing_from
from ._methods.values import realize
from ._random import get_rng_state, manual_seed, rand, rand_like, randint, randn, randn_like, randperm, set_rng_state
from ._sampling import multinomial
from ._spellings.functions import SPELLINGS as _SPELLINGS
from ._spellings.functions import as_tensor, is_tensor
from ._spellings.graph import compute_gradients, find_topo_sort
from ._spellings.methods import select_backend
from ._spellings.op import Op, TensorOp, TensorTuple, TensorTupleOp
from ._torch.conversion import from_torch
from ._tracing.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from ._tracing.tensor import Tensor
from ._transforms.associative import associative_scan
from ._transforms.control import cond, fori_loop, scan, switch, while_loop
from ._transforms.custom import checkpoint, custom_vjp
from ._transforms.custom_jvp import custom_jvp
from ._transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from ._transforms.elementwise import elementwise
from ._transforms.jacobians import hessian, jacfwd, jacrev
from ._transforms.vmap import vmap
from .runtime.cuda.errors import GPUDisabledException
from .runtime.threads import set_num_threads

__version__ = "0.1.0"

__all__ = [
    "GPUDisabledException", "Op", "Tensor", "TensorOp", "TensorTuple", "TensorTupleOp", "as_tensor", "associative_scan",
    "autocast", "checkpoint", "compute_gradients", "cond", "cuda", "custom_jvp", "custom_vjp", "data", "debug_print",
    "detect_anomaly", "distributed", "distributions", "elementwise", "enable_grad", "export",
    "fft", "find_topo_sort",
    "fori_loop", "from_torch", "get_default_dtype", "get_rng_state", "grad", "hessian", "is_grad_enabled", "is_tensor",
    "jacfwd", "jacrev", "jit", "jvp", "linalg", "load", "manual_seed", "multinomial", "nn", "no_grad", "ops", "optim",
    "profile", "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "realize", "save", "scan",
    "select_backend", "set_default_dtype", "set_float32_matmul_precision", "set_grad_enabled", "set_num_threads",
    "set_rng_state", "show_graph", "special", "stats", "stop_gradient", "switch", "tree", "value_and_grad", "vjp",
    "vmap", "while_loop", "xpr",
]  # fmt: skip
__all__ += _namespace.__all__


if not _typing.TYPE_CHECKING:  # or else a type checker would accept any name

    def __getattr__(name):
        if name in _SPELLINGS:
            return _SPELLINGS[name]
        raise _missing_from(__name__, name)
