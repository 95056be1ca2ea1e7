"""Logs the attributes that are read from users' objects while a function is traced, by whatever means.

`getattr(config, name)`, `config * x` and `dataclasses.asdict(config)` leave no name in the function's code. So for the
length of the trace, the classes of the objects that it can reach get a `__getattribute__` that takes notes.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..compiler.interruptions import uninterrupted
from ..runtime.locks import fork_safe_lock
from .guards import ABSENT

Outcome = TypeVar("Outcome")
Reads = defaultdict[int, set[str]]  # by the id of the object

_IMMUTABLE_TYPE = 1 << 8  # among a class's flags


class _Listening(threading.local):
    reads: Reads | None = None


_listening = _Listening()
_lock = fork_safe_lock()
_hooked: dict[type, tuple[int, Any]] = {}  # how many traces need the hook, and what the class had in its place


def can_be_logged(kind: type) -> bool:
    """Not if it is built in, or if its metaclass has a say in changes to it."""
    return not kind.__flags__ & _IMMUTABLE_TYPE and type(kind).__setattr__ is type.__setattr__


def own_getattribute(kind: type) -> Any:
    """The one that the class defines, even while another thread's trace has replaced it."""
    with _lock:
        return _hooked[kind][1] if kind in _hooked else vars(kind).get("__getattribute__", ABSENT)


def _hook(kind: Any, own: Any) -> Any:
    def noting(self: object, name: str) -> Any:
        if (reads := _listening.reads) is not None:
            reads[id(self)].add(name)
        return super(kind, self).__getattribute__(name) if own is ABSENT else own(self, name)

    return noting


def _count(kinds: Iterable[type], change: int) -> None:
    with _lock:
        for kind in kinds:
            users, own = _hooked.pop(kind, (0, own_getattribute(kind)))
            if users + change:
                _hooked[kind] = users + change, own
            if not users:
                type.__setattr__(kind, "__getattribute__", _hook(kind, own))
            elif not users + change and own is ABSENT:
                type.__delattr__(kind, "__getattribute__")
            elif not users + change:
                type.__setattr__(kind, "__getattribute__", own)


def logging_reads(kinds: set[type], reads: Reads, work: Callable[[], Outcome]) -> Outcome:
    """`work()`, adding to `reads` what this thread reads from instances of these classes."""
    if not kinds:
        return work()
    outer, hooked = _listening.reads, set[type]()
    try:
        with uninterrupted():
            _count(hooked := kinds, 1)
        _listening.reads = reads
        return work()
    finally:
        _listening.reads = outer
        with uninterrupted():
            _count(hooked, -1)
