"""Joins the job, and sees to it that a fault in one rank ends all of them.

MPI itself hangs, or mixes up the bytes, when ranks make different calls. So before each exchange they compare a hash of
what they are about to do. A rank that has reached the end of its script takes part in that too, until all have.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import numpy as np

from .. import system, threads
from ..locks import fork_safe_lock

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's; and that of MPICH, Intel MPI and Slurm's PMI-2
_RANK_PROCESS = "_NABLA_LITE_RANK_PROCESS"  # a rank's children inherit the launcher's variables, and are no ranks
_ENDED = "the end of its script"
_LONGEST_NAP = 0.002  # seconds
_LONGEST_INTENT = 300  # characters, in an error

_lock = fork_safe_lock()


def launched_size() -> int:
    """What the launcher says. Reading that needs no mpi4py, so a plain `python train.py` never loads MPI."""
    if os.environ.get(_RANK_PROCESS, str(os.getpid())) != str(os.getpid()):
        return 1
    names = (*_SIZES, *["SLURM_STEP_NUM_TASKS"] * ("PMIX_RANK" in os.environ))
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


class World:
    def __init__(self, size: int) -> None:
        try:
            from mpi4py import MPI  # noqa: PLC0415 - importing it starts MPI
        except ImportError as error:
            raise ImportError(
                f"this process is one of {size} that mpiexec started, and they need mpi4py to work together: "
                "pip install mpi4py"
            ) from error
        if MPI.COMM_WORLD.size != size:
            raise RuntimeError(
                f"mpiexec started {size} processes, but MPI sees {MPI.COMM_WORLD.size}. mpi4py has loaded "
                f"{' '.join(map(str, MPI.get_vendor()))}: use the mpiexec that belongs to that."
            )
        self.mpi: Any = MPI
        self.ranks = self.mpi.COMM_WORLD.Dup()  # so that the user's own messages cannot meet ours
        self.rank: int = self.ranks.rank
        self.size, self._process = size, os.getpid()
        self._report_exception, sys.excepthook = sys.excepthook, self._on_exception
        self._divide_the_cores()

    def _divide_the_cores(self) -> None:
        """A launcher may have bound each rank to cores of its own, or to none."""
        host, own = self.ranks.Split_type(self.mpi.COMM_TYPE_SHARED), system.visible_cores()
        users = Counter(core for visible in host.allgather(own) for core in visible)
        share = min([len(own) // max(users[core] for core in own), *(quota // host.size for quota in system.quotas())])
        threads.set_default(max(1, share))
        self.local_rank: int = host.rank
        host.Free()

    @contextlib.contextmanager
    def meeting(self, intent: str) -> Iterator[Any]:
        """Gives the communicator once every rank has come with the same intent, and else raises in all of them."""
        if os.getpid() != self._process:
            raise RuntimeError("a process that a rank has forked cannot talk to the other ranks")
        with _lock:
            try:
                intents = self._disagreement(intent)
                if not intents:
                    yield self.ranks
            except BaseException:  # the others are half way through an exchange, and cannot be called back
                traceback.print_exc()
                self._abort()
        if intents:
            raise RuntimeError(_explained(intents))

    def _disagreement(self, intent: str) -> list[str]:
        """Each rank's intent, unless all are the same."""
        own = np.frombuffer(hashlib.blake2b(intent.encode(), digest_size=16).digest(), np.uint8)
        hashes = np.empty((self.size, len(own)), np.uint8)
        request, start = self.ranks.Iallgather(own, hashes), time.perf_counter()
        while not request.Test():  # MPI's own wait would spin, and ignore Ctrl-C
            time.sleep(min(_LONGEST_NAP, (time.perf_counter() - start) / 50))
        return [] if (hashes == own).all() else list(self.ranks.allgather(intent))

    def wait_for_the_others(self) -> None:
        while not self.mpi.Is_finalized() and self._disagreement(_ENDED):
            pass

    def _on_exception(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        self._report_exception(kind, error, trace)
        if os.getpid() == self._process and not self.mpi.Is_finalized():
            self._abort()

    def _abort(self) -> None:
        print(f"rank {self.rank} of {self.size} has failed, which ends the job", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # mpiexec drops the output that it has not yet passed on
        self.mpi.COMM_WORLD.Abort(1)


def _explained(intents: list[str]) -> str:
    ranks = defaultdict(list)
    for rank, intent in enumerate(intents):
        ranks[intent].append(str(rank))
    shared = next((n for n, column in enumerate(zip(*ranks, strict=False)) if len(set(column)) > 1), 0)
    start = shared - _LONGEST_INTENT // 2 if shared > _LONGEST_INTENT else 0  # so that the difference shows
    lines = (
        f"  rank {', '.join(numbers)}: {'...' * bool(start)}{intent[start : start + 2 * _LONGEST_INTENT]}"
        for intent, numbers in ranks.items()
    )
    rule = "Every rank must make the same exchanges, in the same order, with the same shapes and dtypes."
    return "\n".join(["the ranks disagree on what comes next:", *lines, rule])


@functools.cache
def _joined() -> World | None:
    return World(size) if (size := launched_size()) > 1 else None


def world() -> World | None:
    """None if this process is alone. The first call waits for the other ranks."""
    with _lock:
        return _joined()


def has_joined() -> bool:
    return _joined.cache_info().currsize > 0 and _joined() is not None


def _leave() -> None:
    """A rank that ends before its first exchange joins now, since the others may be waiting for it to."""
    is_users_mpi = "mpi4py.MPI" in sys.modules and not has_joined()
    if launched_size() > 1 and not is_users_mpi:
        with contextlib.suppress(ImportError, RuntimeError):  # then no other rank can have joined
            if joined := world():
                joined.wait_for_the_others()


if launched_size() > 1:
    os.environ[_RANK_PROCESS] = str(os.getpid())
    atexit.register(_leave)
