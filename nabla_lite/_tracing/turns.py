"""Threads that update the same state take turns. All others run side by side.

An update reads a tensor, computes, and repoints it, so two at once would lose one. Each therefore queues a claim on the
objects that it will change, and waits for the earlier claims that name any of them. Nobody waits for a later claim, so
there is no deadlock; and without contention, nobody looks at what a claim names.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..runtime.system import at_fork
from .modes import modes
from .tensor import Tensor

Outcome = TypeVar("Outcome")
Method = TypeVar("Method", bound=Callable[..., Any])

_claims: dict[threading.Lock, tuple[int, Iterable[object]]] = {}  # in order: a lock that is held, its thread, its state
finished = 0  # turns. While this stands still, whatever was read of the state holds.


def in_turn(state: Iterable[object], work: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """`work(*arguments)`, while no other thread updates any of `state`: tensors, and dicts of attributes or options."""
    global finished
    with (lock := threading.Lock()):  # a built-in's `with`, which no Ctrl-C can leave half entered
        try:
            _claims[lock] = threading.get_ident(), state
            if len(_claims) > 1:
                _wait(lock, state)
            return work(*arguments)
        finally:
            finished += 1
            modes.turns += 1
            _claims.pop(lock, None)


def finished_elsewhere() -> int:
    """The turns that other threads have had."""
    return finished - modes.turns


def _wait(own: threading.Lock, state: Iterable[object]) -> None:
    claims = _claims.copy()
    earlier = list(claims.items())[: list(claims).index(own)]
    if any(thread == threading.get_ident() for _, (thread, _) in earlier):
        return  # within a turn of its own, which others may be waiting for
    wanted = _identities(state)
    for lock, (_, theirs) in earlier:
        if not wanted.isdisjoint(_identities(theirs)):
            with lock:
                pass


def _identities(state: Iterable[Any]) -> set[int]:
    """An update of a view also changes the tensors that it is a view of."""
    found = set()
    for thing in state:
        while thing is not None:
            found.add(id(thing))
            thing = thing._view.parent() if isinstance(thing, Tensor) and thing._view else None
    return found


def updates_in_place(method: Method) -> Method:
    """For a function that reads its first argument, and then updates it."""

    @functools.wraps(method)
    def taking_turns(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if modes.trace is not None:
            return method(tensor, *args, **kwargs)
        return in_turn((tensor,), lambda: method(tensor, *args, **kwargs))

    return taking_turns  # type: ignore[return-value]


def _forget_other_threads() -> None:
    for lock, (thread, _) in list(_claims.items()):
        if thread != threading.get_ident():
            del _claims[lock]


at_fork(after_in_child=_forget_other_threads)
