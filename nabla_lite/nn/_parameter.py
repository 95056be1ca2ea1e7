"""The tensors that a module trains."""

from .._array.operands import TensorLike
from .._tracing import Tensor, no_grad


class Parameter(Tensor):
    """A leaf with the value of `data`. Assigning one to a module's attribute makes it one of the `parameters()`."""

    __module__ = "nabla_lite.nn"  # the name that pickles keep
    _is_parameter = True

    def __init__(self, data: TensorLike = (), requires_grad: bool = True) -> None:
        with no_grad():
            super().__init__(data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
