"""What the pipeline asks of a device, and what it tells each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from .costs import CostModel
from .ir import DType, Graph, Node
from .loops.ir import Buffer, Kernel
from .loops.program import Program, Update
from .primitives.shapes import behind_reshapes

Pass = Callable[[Any, "Job"], Any]  # takes a graph, a schedule or a program, and gives one


class KernelCode(Protocol):
    threads: int  # that work on one tile

    @property
    def scratch_bytes(self) -> int: ...

    @property
    def key(self) -> str:
        """Differs whenever the code does."""

    def llvm_ir(self) -> str: ...


class Backend:
    """A kind of device. Its `repr` is a part of each kernel's cache key."""

    costs: ClassVar[CostModel]
    passes: ClassVar[frozenset[Pass]]  # those that it wants, of the pipeline's optional ones
    calls_blas: ClassVar[bool] = False  # for matmuls, which then fuse with nothing
    has_atomics: ClassVar[bool] = False  # so that a scatter's updates can run side by side
    runs_routines: ClassVar[bool] = False  # such as LAPACK's, in a kernel. If not, they go by way of the host.
    assembly_comment: ClassVar[str] = "#"

    def lanes(self, dtype: DType) -> int:
        """Of a vector. Not needed by a GPU."""
        raise NotImplementedError

    def register_tile(self, dtype: DType, rows: int, columns: int) -> tuple[int, int]:
        """The block of a matmul's result that is held in registers. Not needed if it calls BLAS."""
        raise NotImplementedError

    def generate(self, kernel: Kernel) -> KernelCode:
        raise NotImplementedError

    def machine_code(self, llvm_ir: str) -> bytes:
        raise NotImplementedError

    def assembly(self, llvm_ir: str) -> str:
        return self.machine_code(llvm_ir).decode()


@dataclass
class Job:
    """One graph's way through the pipeline."""

    backend: Backend
    lower_body: Callable[..., Program]  # from a graph, its inputs' and outputs' buffers, and its updates
    updates: Sequence[Update] = ()
    buffers: Sequence[Buffer] | None = None  # for a region's body: those of its inputs, and then of its outputs
    schedules: list[Any] = field(default_factory=list)  # for people to read: its own, and then its bodies'
    homes: dict[Buffer, Buffer] = field(default_factory=dict)  # of the bodies' temporaries, as in `Program`

    @property
    def is_body(self) -> bool:
        return self.buffers is not None

    @property
    def costs(self) -> CostModel:
        return self.backend.costs

    def donors(self, graph: Graph) -> dict[Node, Node]:
        """For each output that may take over an input's memory, that input."""
        return {behind_reshapes(graph.outputs[new]): graph.inputs[old] for old, new, donates in self.updates if donates}
