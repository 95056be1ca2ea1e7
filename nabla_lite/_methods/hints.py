"""Names from PyTorch and JAX that do not exist here, and what to write instead."""

import dis
from types import FrameType
from typing import Any

from .._tracing.origins import is_method_call
from ..compiler.ir import Node

_NO_KEYS = "There are no keys: call nb.manual_seed(0) once, then nb.randn, nb.rand or nb.randint, inside nb.jit too."
_VALUES_ONLY = "max, min and sort give only the values here. For the indices, use argmax, argmin, argsort or topk."

_IN_THE_PACKAGE = {
    "compile": "Use nb.jit, on the whole training step.",
    "autograd": "Use nb.grad for a gradient as a function, and nb.custom_vjp or nb.Op for a derivative of your own.",
    "utils": "DataLoader and Dataset are in nb.data, and checkpoint is nb.checkpoint.",
    "random PRNGKey": _NO_KEYS,
    "lax": "Use nb.scan, nb.cond, nb.while_loop and nb.stop_gradient.",
    "numpy": "The array functions are at the top level, as in nb.exp.",
    "amp": "Use nb.autocast. In bfloat16 it needs no GradScaler.",
    "pmap shard_map": "Use nb.distributed, and start the script with mpiexec.",
    "tree_util": "Use nb.tree.map.",
    "debug": "Use nb.debug_print.",
    "make_jaxpr": "Use nb.show_graph or nb.xpr.",
}
_ON_TENSORS = {
    "values indices": _VALUES_ONLY,
    "sort": "Use nb.sort(x) for the values, and x.argsort() for the indices.",
    "grad_fn": "x.requires_grad says whether it has a history, and nb.show_graph(x) shows it.",
}
_IN_NN = {"DataParallel parallel": "Use nb.distributed.data_parallel, and start the script with mpiexec."}


def _by_name(hints: dict[str, str]) -> dict[str, str]:
    return {name: hint for names, hint in hints.items() for name in names.split()}


_IN_MODULES = {"nabla_lite": _by_name(_IN_THE_PACKAGE), "nabla_lite.nn": _by_name(_IN_NN)}


def missing_from(module: str, name: str) -> AttributeError:
    hint = _IN_MODULES[module].get(name)
    return AttributeError(f"module {module!r} has no attribute {name!r}" + (f". {hint}" if hint else ""))


class _Missing:
    """A `__getattr__` on the class would slow every attribute of every tensor."""

    def __init__(self, name: str, hint: str) -> None:
        self._message = f"'Tensor' object has no attribute {name!r}. {hint}"

    def __get__(self, tensor: object, kind: object = None) -> Any:
        if tensor is None:
            return self
        raise AttributeError(self._message)


def add_hints(tensor_class: type) -> None:
    for name, hint in _by_name(_ON_TENSORS).items():
        setattr(tensor_class, name, _Missing(name, hint))


def _instruction(frame: FrameType) -> tuple[str, int]:
    """Some mistakes show only in what the user's code does next. A look at that leaves the values themselves plain."""
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return dis.opname[opcode], argument


def refuse_size_call(caller: FrameType) -> None:
    if is_method_call(*_instruction(caller)):
        raise TypeError("x.size is the number of elements here, as in NumPy, and no method. Use x.shape[0] or x.shape.")


def refuse_pair(caller: FrameType, node: Node) -> None:
    """As in `values, indices = x.max(1)`: the call that made `node` is followed at once by an unpacking into two."""
    origin = node.origin
    if origin and origin.call in ("max", "min", "sort") and _instruction(caller) == ("UNPACK_SEQUENCE", 2):
        between = caller.f_code.co_code[origin.instruction + 2 : caller.f_lasti : 2]
        is_at_once = origin.line == caller.f_lineno and {dis.opname[opcode] for opcode in between} <= {"CACHE"}
        if is_at_once and node.shape[0] != 2:
            raise ValueError(f"a tensor of shape {node.shape} does not unpack into two. {_VALUES_ONLY}")
