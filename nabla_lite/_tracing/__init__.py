"""How tensors record a graph, when it runs, and how gradients flow back along it."""

from .modes import enable_grad, no_grad
from .origins import users_line, warn, warn_once
from .recording import detached, here, new_tensor, peek, read, record, settled
from .tensor import Tensor, tensor_methods
from .trace import Trace
from .untraced import require_untraced
from .updates import update
