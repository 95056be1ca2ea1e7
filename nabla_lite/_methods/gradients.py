"""A tensor's gradient and its history."""

import weakref
from typing import Any, Self

from .._array import elementwise
from .._array.axes import no_more, one_spelling
from .._array.operands import TensorLike, as_node
from .._explain import picture, stages, subjects
from .._tracing import Tensor, backward, here, hooks, lazy, recording, tensor_methods, updates
from .._tracing.modes import modes
from ..compiler import primitives as p


def _with_a_gradient(name: str, tensor: Tensor) -> Tensor:
    own = here(tensor)
    if not own._node.tracked:
        raise RuntimeError(f"{name}() needs a tensor that requires a gradient")
    backward.require_whole_gradient(name, recording.unexported(own._node))
    return own


@tensor_methods
class Gradients(Tensor):
    @property
    def requires_grad(self) -> bool:
        """Whether operations on this tensor record history for `backward()`. It can be set on a leaf."""
        return bool(here(self)._node.tracked)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        own = here(self)
        if wanted != own._node.tracked:
            own._node = recording.leaf(own._node, own) if wanted else recording.detached(own._node)

    def requires_grad_(self, val: bool = True) -> Self:
        """Set `requires_grad` to `val`, and return this tensor."""
        self.requires_grad = val
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has found for this tensor since it was last cleared."""
        return recording.gradient_of(self)

    @grad.setter
    def grad(self, gradient: TensorLike | None) -> None:
        if gradient is not None:
            gradient = elementwise.astype(gradient, self.dtype, copy=False, device=self.device)
            if gradient.shape != self.shape:
                raise ValueError(f"grad: a gradient of shape {gradient.shape} does not fit shape {self.shape}")
            gradient = here(gradient)
        here(self)._grad = gradient

    def clear_grad(self) -> None:
        """Set `grad` to None."""
        self.grad = None

    def retain_grad(self) -> None:
        """Have `backward()` fill in `grad` for this tensor, though it is not a leaf."""
        own = _with_a_gradient("retain_grad", self)
        recording.unexported(own._node).owner = weakref.ref(own)

    def register_hook(self, hook: hooks.Hook) -> hooks.Handle:
        """Have `hook(gradient)` called on the way back. It may return a tensor to take the gradient's place.

        Like all Python code in a jitted function, it then runs only while that is traced.
        """
        return hooks.register(_with_a_gradient("register_hook", self), hook)

    def detach(self) -> Tensor:
        """The same value, with no history."""
        return recording.record(recording.detached(recording.read(self)))

    def clone(self) -> Tensor:
        """The same value and history, in a tensor that can be updated separately."""
        return recording.record(recording.read(self))

    @property
    def data(self) -> Tensor:
        """Like `detach()`, but updates and assignments reach this tensor, unseen by autodiff."""
        value = self.detach()
        updates.take_view(value, self)
        return value

    @data.setter
    def data(self, value: TensorLike) -> None:
        updates.update(self, as_node(value), by_tracked=False, unseen=True)

    def backward(
        self,
        grad: TensorLike = None,
        retain_graph: bool | None = None,
        show_graph: bool = False,
        *,
        clip: float | None = None,
        create_graph: bool = False,
        **spellings: Any,
    ) -> None:
        """Add this tensor's gradient to the `grad` of each leaf that it depends on.

        `grad` weights the elements, and is ones by default. `clip` clamps the gradients of this call to [-clip, clip].
        `create_graph` makes them differentiable. The graph is freed unless `retain_graph` or `create_graph` is set;
        inside a jitted function, when the function returns.
        """
        grad = one_spelling("backward", grad, None, spellings, "out_grad", "vector")
        no_more("backward", spellings)
        root = here(self)._node
        if not root.tracked:
            raise RuntimeError(
                "backward(): this tensor depends on none with requires_grad=True, or was made under no_grad. "
                "Call requires_grad_() on the inputs first. argmax, comparisons, detach(), item() and nb.tensor(x) "
                "cut the history."
            )
        if isinstance(grad, int | float):
            raise TypeError("backward(): grad must be a tensor or an array. To clamp the gradients, pass clip=")
        if grad is None and root.dtype.kind == "c":
            raise TypeError(f"backward(): a loss must be real, and this is {root.dtype}. Take its real or abs first.")
        seed = p.full_like(root, 1) if grad is None else as_node(grad, root.dtype)
        if seed.shape != root.shape:
            raise ValueError(f"backward(): grad has shape {seed.shape}, and the tensor has shape {root.shape}")
        if clip is not None and not clip >= 0:
            raise ValueError(f"backward(): clip must not be negative, and is {clip}")

        limit = None if clip is None else lambda dtype: as_node(clip, dtype)
        gradients = backward.backward(root, seed, retain_graph=retain_graph, clip=limit, create_graph=create_graph)
        if show_graph and modes.trace:
            modes.trace.shows_graph = True
        elif show_graph:
            print(stages.describe(subjects.of_nodes(gradients), is_printed=True))
        if modes.unchecked and modes.trace is None:
            lazy.realize(gradients)
        lazy.limit_depth(gradients)

    def plot_dag(self, full_graph: bool = False, path: picture.PathLike = None) -> Any:
        """Draw the kernels that compute this tensor, in a notebook or to an SVG, PNG, PDF or DOT file.

        `full_graph` draws every primitive of every layer, and also the gradients that `backward()` has recorded.
        """
        return picture.plot(subjects.of_tensors([self], with_gradients=full_graph), full_graph, path)
