"""The core of the Tensor class: the methods and operators of a cell."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._array import elementwise, indexing, logic, manipulation, reductions
from ._array.axes import integers, no_more, one_spelling
from ._array.devices import Device, DeviceLike, cpu, cuda
from ._array.dtypes import DTypeLike
from ._array.matmul import matmul
from ._array.operands import TensorLike, as_node, is_tensor_like
from ._inspection import picture, stages, subjects
from ._recording import backward, cell, lazy, updates
from ._recording.cell import Cell, here
from ._recording.lost_writes import warns_if_lost
from ._recording.modes import modes
from ._recording.origins import users_line, warn
from ._recording.placement import gpu_in
from ._recording.turns import updates_in_place
from ._spellings import hints
from .compiler import primitives as p
from .compiler.ir.dtypes import Array, DType, Shape
from .compiler.ir.graph import stamp
from .runtime.cuda import interchange

if TYPE_CHECKING:
    from ._tensor import Tensor

Function = Callable[[TensorLike, TensorLike], "Tensor"]
Operator = Callable[[Any, TensorLike], "Tensor"]

_lent: dict[
    int, dict[int, interchange.DeviceArray]
] = {}  # by tensor, the memory on a GPU that other libraries were told of


def _forward(function: Function) -> Operator:
    return lambda self, other: function(self, other) if is_tensor_like(other) else NotImplemented


def _operators(function: Function) -> tuple[Operator, Operator, Operator]:
    """`x + y`, `y + x` and `x += y`."""

    @updates_in_place
    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        old, new = here(self)._node, function(self, other)._node
        if new.shape != old.shape:
            raise ValueError(f"{function.__name__}: a result of shape {new.shape} cannot update shape {old.shape}")
        if not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise TypeError(f"{function.__name__}: a {new.dtype} result cannot update an {old.dtype} tensor")
        updates.update(
            self, p.convert(new, old.dtype), by_tracked=isinstance(other, CoreTensor) and other.requires_grad
        )
        return self

    return _forward(function), _forward(lambda self, other: function(other, self)), in_place


class CoreTensor(Cell):
    __array_priority__ = 1000  # so that `array + tensor` comes here

    # What it is

    @property
    def name(self) -> str | None:
        """What `show_graph` and `plot_dag` call this tensor."""
        name: str | None = vars(self).get("name")
        return name

    @name.setter
    def name(self, name: str | None) -> None:
        vars(self)["name"] = name
        if origin := stamp(self._node, users_line()).origin:  # the graph may outlive this tensor
            self._node.origin = origin._replace(name=None if name is None else str(name))

    @property
    def shape(self) -> Shape:
        return here(self)._node.shape

    @property
    def dtype(self) -> DType:
        return here(self)._node.dtype

    @property
    def ndim(self) -> int:
        return here(self)._node.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        hints.refuse_size_call(sys._getframe(1))
        return here(self)._node.size

    @property
    def device(self) -> Device:
        return cpu() if self._gpu is None else cuda(self._gpu)

    @property
    def _gpu(self) -> int | None:
        return gpu_in(here(self)._node.devices)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """This tensor if it is there already, and else a copy, through which gradients flow back."""
        return elementwise.astype(self, self.dtype, copy=False, device=device)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        rows = range(len(self))
        hints.refuse_pair(sys._getframe(1), self._node)
        return map(self.__getitem__, rows)

    # Its value

    def realize(self) -> Self:
        """Compute the value now. Inside a jitted function this does nothing."""
        if modes.trace is None and self._node.value is None:
            lazy.realize([here(self)._node])
        return self

    @property
    def cached_data(self) -> Array | None:
        """`numpy()` if the value is computed, and else None."""
        return None if here(self)._node.value is None or modes.trace else self.numpy()

    def numpy(self, force: bool = False) -> Array:
        """The value, in memory that this tensor shares: later operations see writes to it.

        With `force`, or from a GPU, it is a copy.
        """
        return self._array("numpy()", None, force or None)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        self._warn_if_cut("NumPy")
        return self._array("converting to a NumPy array", dtype, copy)

    def _warn_if_cut(self, reader: str) -> None:
        if modes.derivatives and modes.grad_enabled and modes.trace is None and self._node.tracked:
            warn(
                f"{reader} has read a tensor in a function that is being differentiated, and no gradient flows through "
                "that. Use nabla_lite's own functions, as in nb.sin(x), or x.detach() if that is what you mean."
            )

    def _array(self, doing: str, dtype: DTypeLike, copy: bool | None) -> Array:
        if self._gpu is None:
            return np.array((cell.peek if copy else cell.export)(self, doing), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"{doing}: copy=False, but the tensor is on {self.device}")
        return np.array(cell.peek(self, doing), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        gpu = self._gpu
        if gpu is None or options.get("dl_device") == (interchange.DLPACK_CPU, 0):
            return self._array("DLPack", None, None if gpu is None else options.get("copy")).__dlpack__(**options)
        node = cell.unshared(self.clone() if options.get("copy") else self, "DLPack")
        return interchange.to_dlpack(
            interchange.lend(node.value, node.type), options.get("stream"), options.get("max_version")
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return (interchange.DLPACK_CPU, 0) if self._gpu is None else (interchange.DLPACK_CUDA, self._gpu)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._gpu is None:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        node = cell.unshared(self, "__cuda_array_interface__")
        lent = interchange.lend(node.value, node.type)
        # The consumer holds only this tensor, and never says when it is done.
        if id(self) not in _lent:
            weakref.finalize(self, _lent.pop, id(self))
        _lent.setdefault(id(self), {})[lent.address] = lent
        return interchange.to_array_interface(lent)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"version {api_version!r} of the array API standard is not supported")
        return sys.modules[__package__]

    def tolist(self) -> Any:
        return cell.peek(self, "tolist()").tolist()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._one_element("item()")

    def _one_element(self, doing: str, way_out: str = "Reduce it, as with mean(), or use tolist().") -> Any:
        if self.size != 1:
            raise ValueError(f"{doing} needs a tensor with one element, not one of shape {self.shape}. {way_out}")
        return cell.peek(self, doing).item()

    def __bool__(self) -> bool:
        way_out = "Use any() or all(); & and | for `and` and `or`; or nb.where to choose element by element."
        return bool(self._one_element("a truth test", way_out))

    def __float__(self) -> float:
        self._warn_if_cut("float(), or a function from `math`,")
        return float(self._one_element("float()"))

    def __int__(self) -> int:
        return int(self._one_element("int()"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"a {self.dtype} tensor cannot be used as an integer")
        return operator.index(self._one_element("using a tensor as an integer", "Pass Python integers."))

    def __format__(self, spec: str) -> str:
        return format(self._one_element("formatting"), spec) if spec else str(self)

    def __repr__(self) -> str:
        if modes.trace or self._trace:
            return f"Tensor(traced {(here(self) if self._trace is None else self)._node.type})"
        text = np.array2string(cell.peek(self, "printing"), separator=", ", prefix="Tensor(")
        device = "" if self._gpu is None else f", device='{self.device}'"
        return f"Tensor({text}, dtype={self.dtype}{device}{', requires_grad=True' * self.requires_grad})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles have the value, `requires_grad` and attributes such as the name, and no history."""
        arguments = self.numpy(force=True), self.requires_grad
        attributes = {name: value for name, value in vars(self).items() if name != backward.REPLICA}
        if self._gpu is None:
            return type(self), arguments, attributes
        return operator.methodcaller("to_gpu", self._gpu), (type(self)(*arguments),), attributes  # type: ignore[call-arg]

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return here(self)._node.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        own = here(self)
        if wanted != own._node.tracked:
            own._node = cell.leaf(own._node, own) if wanted else cell.detached(own._node)

    def requires_grad_(self, val: bool = True) -> Self:
        self.requires_grad = val
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has found for this tensor since it was last cleared."""
        return cell.gradient_of(self)

    @grad.setter
    def grad(self, gradient: TensorLike | None) -> None:
        if gradient is not None:
            gradient = elementwise.astype(gradient, self.dtype, copy=False, device=self.device)
            if gradient.shape != self.shape:
                raise ValueError(f"grad: a gradient of shape {gradient.shape} does not fit shape {self.shape}")
            gradient = here(gradient)
        here(self)._grad = gradient

    def clear_grad(self) -> None:
        self.grad = None

    def retain_grad(self) -> None:
        """Have `backward()` fill in `grad` for this tensor, though it is not a leaf."""
        own = here(self)
        if not own._node.tracked:
            raise RuntimeError("retain_grad() needs a tensor that requires a gradient")
        node = cell.unexported(own._node)
        backward.require_whole_gradient(node)
        node.owner = weakref.ref(own)

    def detach(self) -> Tensor:
        """The same value, with no history."""
        return cell.record(cell.detached(cell.read(self)))

    def clone(self) -> Tensor:
        """The same value and history, in a tensor that can be updated separately."""
        return cell.record(cell.read(self))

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

    # Shapes

    def reshape(self, shape: Any = (), *lengths: int) -> Tensor:
        """`reshape(2, 3)` or `reshape((2, 3))`. One length may be -1."""
        return manipulation.reshape(self, (shape, *lengths))

    def permute(self, axes: Any = (), *more: int) -> Tensor:
        return manipulation.permute_dims(self, (axes, *more))

    def transpose(self, axes: Any = None, *more: int) -> Tensor:
        """With no argument, reverse the axes. Two axes are swapped, and a tuple of all of them is a permutation."""
        if axes is None:
            return self.permute(range(self.ndim)[::-1])
        named = integers("transpose", "axes", (axes, *more))
        if len(named) == 2 and (more or self.ndim != 2):
            return manipulation.swap_axes("transpose", self, named)
        return self.permute(named)

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The last two axes swapped."""
        return manipulation.swap_axes("mT", self, (-2, -1))

    __getitem__ = indexing.getitem
    __setitem__ = warns_if_lost(indexing.setitem)

    # Arithmetic

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        return elementwise.astype(self, dtype, copy=copy)

    abs = __abs__ = elementwise.abs
    cos = elementwise.cos
    erf = elementwise.erf
    exp = elementwise.exp
    log = elementwise.log
    pow = elementwise.pow
    sin = elementwise.sin
    sqrt = elementwise.sqrt
    tanh = elementwise.tanh

    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    sum = reductions.sum

    __neg__ = elementwise.negative
    __pos__ = clone
    __invert__ = elementwise.bitwise_invert
    __add__, __radd__, __iadd__ = _operators(elementwise.add)
    __sub__, __rsub__, __isub__ = _operators(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _operators(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = _operators(elementwise.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(matmul)
    __and__, __rand__, __iand__ = _operators(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = _operators(elementwise.bitwise_or)
    __lshift__, __rlshift__, __ilshift__ = _operators(logic.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(logic.bitwise_right_shift)
    __xor__, __rxor__, __ixor__ = _operators(elementwise.bitwise_xor)

    __eq__ = _forward(elementwise.equal)  # type: ignore[assignment]
    __ne__ = _forward(elementwise.not_equal)  # type: ignore[assignment]
    __lt__ = _forward(elementwise.less)
    __le__ = _forward(elementwise.less_equal)
    __gt__ = _forward(elementwise.greater)
    __ge__ = _forward(elementwise.greater_equal)
    __hash__ = object.__hash__


def realize(*tensors: Tensor) -> None:
    """Compute several tensors in one program, which shares their common work."""
    for tensor in tensors:
        if not isinstance(tensor, CoreTensor):
            raise TypeError(f"realize: expected tensors, not {type(tensor).__name__}")
    if modes.trace is None:
        lazy.realize([here(tensor)._node for tensor in tensors])
