"""A number lies at the end of a chain of Python objects, and a jitted function reads each link in some way.

Between calls, links are changed or replaced. The function must always give what it would without `jit`.
"""

import argparse
import copy
import dataclasses
import operator
import types
from typing import NamedTuple

from hypothesis import strategies as st

import nabla_lite as nb

NAME = "k"


class Reading:
    def __mul__(self, x):
        return x * self.k

    __rmul__ = __mul__

    def __float__(self):
        return float(self.k)

    def __enter__(self):
        return self.k

    def __exit__(self, *_):
        pass


class Plain(Reading):
    def __init__(self, k):
        self.k, self.steps = k, 0


class Slotted(Reading):
    __slots__ = ("k", "steps")
    __init__ = Plain.__init__


@dataclasses.dataclass
class Record:
    k: int
    steps: int = 0


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class Copier:
    def __init__(self, config):
        self.factor = config.k


def as_module(k):
    module = types.ModuleType("settings")
    module.k = k
    return module


def as_layer(k):
    layer = nb.nn.Module()
    layer.k = k
    return layer


def matched(config):
    match config:
        case object(k=k):
            return k


def entered(config):
    with config as k:
        return k


HOLDERS = {
    "an instance": Plain,
    "slots": Slotted,
    "a dataclass": Record,
    "a namespace": lambda k: types.SimpleNamespace(k=k),
    "arguments": lambda k: argparse.Namespace(k=k),
    "a class": lambda k: type("Settings", (), {"k": k}),
    "a module": as_module,
    "a layer": as_layer,
    "a dict with attributes": lambda k: AttributeDict(k=k),
}
GET = operator.attrgetter("k")
READS = {
    "getattr": lambda c: getattr(c, "k"),  # noqa: B009
    "a default": lambda c: getattr(c, "k", 9),
    "a name in a variable": lambda c: getattr(c, NAME),
    "a computed name": lambda c: getattr(c, "K".lower()),
    "attrgetter": lambda c: operator.attrgetter("k")(c),
    "a kept attrgetter": lambda c: GET(c),
    "match": matched,
    "format": lambda c: int("{.k}".format(c)),  # noqa: UP032
    "a constructor": lambda c: Copier(c).factor,
}
WHOLE = {"vars": lambda c: vars(c)["k"], "__dict__": lambda c: c.__dict__["k"]}
SPECIAL = {
    "*": lambda c: c * 1,
    "reflected": lambda c: 1 * c,
    "float": float,
    "with": entered,
    "copy": lambda c: copy.copy(c) * 1,
}
CASES = [
    *((holder, read) for holder in HOLDERS for read in READS),
    *((holder, read) for holder in HOLDERS for read in WHOLE if holder not in ("slots", "a dict with attributes")),
    *((holder, read) for holder in ("an instance", "slots") for read in SPECIAL),
    ("a dataclass", "asdict"),
]
EVERY_READ = READS | WHOLE | SPECIAL | {"asdict": lambda c: dataclasses.asdict(c)["k"]}
NEED_A_NUMBER = {"format", "asdict", *SPECIAL}


class Chain(NamedTuple):
    links: list[tuple[str, str]]  # a kind of holder, and a way to read it; the outermost first
    changes: list[tuple[int, int]]  # how deep a link is replaced, and how many calls follow


def chains():
    inner = st.sampled_from([case for case in CASES if case[1] not in NEED_A_NUMBER])
    links = st.builds(lambda first, last: [*first, last], st.lists(inner, max_size=2), st.sampled_from(CASES))
    return st.builds(
        Chain, links, st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 5])), min_size=2, max_size=4)
    )


def built(links, number):
    return HOLDERS[links[0][0]](built(links[1:], number)) if links else number


def check(chain):
    root, readers, x = built(chain.links, 1), [EVERY_READ[read] for _, read in chain.links], nb.ones(2).realize()

    def function(x):
        value = root
        for reader in readers:
            value = reader(value)
        return x * value

    jitted = nb.jit(function)
    for number, (depth, calls) in enumerate(chain.changes, start=2):
        depth, holder = depth % len(chain.links), root
        for _ in range(depth):
            holder = holder.k
        holder.k = built(chain.links[depth + 1 :], number)
        assert [jitted(x).tolist() for _ in range(calls)] == [[number] * 2] * calls
