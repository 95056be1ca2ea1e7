"""A graph some of whose inputs are frozen, as two programs: one that prepares those, and one that does the rest."""

import copy
import operator
from collections.abc import Callable, Container, Sequence

from ..compiler.backend import Backend
from ..compiler.backends.cpu.backend import host
from ..compiler.backends.cuda.backend import Cuda
from ..compiler.ir import Graph, Size
from ..compiler.loops.program import Update
from ..compiler.pipeline import freeze
from .buffers import Buffer
from .executable import Executable, Outcome, make_executable


def backend_of(gpu: int | None) -> Backend:
    return host() if gpu is None else Cuda()


class Frozen(Executable):
    """Prepares the frozen inputs at the first call, and again if one of them is replaced after all."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        frozen: Sequence[int],
        gpu: int | None,
        updates: Sequence[Update],
        symbols: Sequence[Size],
    ) -> None:
        prelude, main = freeze(graph, frozen, backend_of(gpu))
        self._frozen, self._prelude = frozen, make_executable(f"{name}, once", prelude, gpu)
        self._main = make_executable(name, main, gpu, updates, symbols)
        self.donatable = self._main.donatable
        self._latest: list[tuple[list[Buffer], list[Buffer]]] = []  # the inputs and the results, shared among sizes

    def at(self, sizes: Sequence[int]) -> Executable:
        bound = copy.copy(self)
        bound._main = self._main.at(sizes)
        return bound

    def __call__(
        self, inputs: Sequence[Buffer], then: Callable[[list[Buffer]], Outcome], donated: Container[int] = ()
    ) -> Outcome:
        weights, latest = list(map(inputs.__getitem__, self._frozen)), self._latest[:]
        if not latest or not all(map(operator.is_, weights, latest[0][0])):
            self._latest[:] = latest = [(weights, self._prelude(weights, list))]
        return self._main([*inputs, *latest[0][1]], then, donated)

    def finish_checks(self) -> None:
        self._main.finish_checks()
