"""Says why a function is traced again and again."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from .. import _tree
from .._guards.guards import DATA, Guard, Guards, entry
from .._guards.logged import LoggedAttributes
from .._tracing import Tensor, users_line, warn
from .._tracing.floats import FloatLog
from ..compiler.ir import Graph, Origin
from .arguments import Arguments, static_key
from .call import follow, signature
from .replay import Replay

_MANY_VALUES = 5  # training and evaluation, each with a short last batch, make four
_MANY_COPIES = 10

_ONE_SHAPE = "Use nb.jit(fn, dynamic=True). If there are only a few shapes, and they come again, all is well."
_SYMBOLIC = (
    "There Python needs a size's value, as in `if`, `range`, `len` or a NumPy function. Write x.shape[0] for len(x), "
    "nb.arange for range, and nb.scan for a loop."
)
_ONE_LAYOUT = "Give it a fixed length and fixed keys."
_FULL_SIZE = "Allocate it at its full size, and write into it; or use nb.jit(fn, dynamic=True)."
_AS_TENSOR = "Only tensors, arrays and floats can change for free: pass it as nb.tensor({}), or as a float."
_ONE_OBJECT = "It is compared by identity or equality: make it once, outside the loop."
_DO_NOT_LOOK = "Python code looks at its value, as in `if` or `math.sqrt`: use nb.where, nb.sqrt or `** 0.5` instead."
_PASS_IT = "Pass it as an argument, as a tensor or a float, or keep it in a tensor and update that in place."


class _Sighting(NamedTuple):
    """What one thing was at one trace."""

    subject: str
    key: Hashable
    text: str
    advice: str


class Retraces:
    """Counts the values that each thing has had when a function was traced, and warns once."""

    obstacle = ""  # the error that last kept it from being traced with symbolic sizes

    def __init__(self) -> None:
        self.traces = 0
        self._seen: defaultdict[str, dict[Hashable, str]] | None = defaultdict(dict)

    def note(
        self,
        name: str,
        function: Callable[..., Any],
        call: Arguments,
        latest: tuple[Replay, Guards] | None,
        guard: Origin | None,
        is_dynamic: bool,
    ) -> None:
        """`latest` is the last trace for such arguments, and `guard` the line of a size's guard that failed."""
        self.traces += 1
        if (seen := self._seen) is None:
            return
        sightings = _state(function, call, *latest) if latest else _arguments(function, call)
        if guard:
            shapes = " and ".join([*map(_text, call.cells), *map(str, call.integers)])
            sightings = iter([_Sighting(f"a size at {guard}", self.traces, shapes, _SYMBOLIC)])
        for subject, key, text, advice in sightings:
            if is_dynamic and advice in (_ONE_SHAPE, _FULL_SIZE):
                advice = f"With symbolic sizes it raised {self.obstacle}" if self.obstacle else _SYMBOLIC
            seen[subject][key] = text
            if len(seen[subject]) >= _MANY_VALUES:
                self._seen, values = None, ", ".join(list(seen[subject].values())[-3:])
                warn(
                    f"nb.jit has traced {name} {self.traces} times, because {subject} keeps changing: {values}. "
                    f"Each trace compiles a new program. {advice}"
                )
                return


def _key(value: Any) -> Hashable:
    """A number, so that it keeps nothing alive."""
    return hash(static_key(value)) if isinstance(value, DATA) else id(value)


def _text(value: Any) -> str:
    if isinstance(value, Tensor):
        return str(value._node.type) + (f" named {name!r}" if (name := vars(value).get("name")) else "")
    return reprlib.repr(value) if value is None or isinstance(value, DATA) else f"a {type(value).__name__}"


def _leaves(name: str, argument: Any) -> Iterator[tuple[str, Any]]:
    leaves, structure = _tree.flatten(argument)
    return zip(_tree.paths(structure, name), leaves, strict=True)


def _arguments(function: Callable[..., Any], call: Arguments) -> Iterator[_Sighting]:
    fixed = {id(leaf) for leaf in _tree.flatten(call.fixed)[0]}
    for name, argument in call.named(function).items():
        leaves, structure = _tree.flatten(argument)
        if structure:
            length = f"a {type(argument).__name__} of {len(leaves)}"
            yield _Sighting(f"the layout of its argument `{name}`", hash(structure), length, _ONE_LAYOUT)
        for path, leaf in _leaves(name, argument):
            subject = f"its argument `{path}`"
            if isinstance(leaf, Tensor):
                yield _Sighting(subject, hash(signature(leaf)), _text(leaf), _ONE_SHAPE)
            elif not isinstance(leaf, LoggedAttributes) and (type(leaf) is not float or id(leaf) in fixed):
                advice = _AS_TENSOR.format(path) if isinstance(leaf, int | float) else _ONE_OBJECT
                advice += " Take it out of static_argnums, too." * (id(leaf) in fixed and isinstance(leaf, int | float))
                yield _Sighting(subject, hash(static_key(leaf)), _text(leaf), advice)


def _state(function: Callable[..., Any], call: Arguments, replay: Replay, guards: Guards) -> Iterator[_Sighting]:
    """Why a trace does not fit, though its arguments are of the same kind."""
    if broken := next((guard for guard in guards if not guard.still_holds()), None):
        now = broken.look_up(*broken.where)
        yield _Sighting(_described(function, broken), tuple(map(_key, now)), _text(now[-1] if now else None), _PASS_IT)
        return
    for cell, (before, _) in zip(follow(replay.sources, call.cells), replay.situation, strict=True):
        if cell is not None and before is not None and signature(cell) != before:
            yield _Sighting("the shape of an outside tensor", hash(signature(cell)), _text(cell), _FULL_SIZE)
            return
    yield from _floats(function, call, replay.floats)


def _floats(function: Callable[..., Any], call: Arguments, log: FloatLog) -> Iterator[_Sighting]:
    """Those whose new value alone would give Python code another answer."""
    traced = log.values[: len(call.floats)]
    if log.replay(traced) is None:
        yield _Sighting("an option of an optimiser", id(log), "a new value", _DO_NOT_LOOK)
        return
    paths = {id(leaf): path for named in call.named(function).items() for path, leaf in _leaves(*named)}
    for position, value in enumerate(call.floats):
        if log.replay([*traced[:position], value, *traced[position + 1 :]]) is None:
            yield _Sighting(f"its argument `{paths[id(value)]}`", _key(value), _text(value), _DO_NOT_LOOK)


def _described(function: Callable[..., Any], guard: Guard) -> str:
    if guard.look_up is entry:
        return f"the variable or attribute `{guard.where[1]}`"
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if any(part is cell for part in guard.where):
                return f"the variable `{name}`"
    return "a variable or a container that it reads"


# For each line that calls new jitted functions: the hash of the last one's graph, and how often that has come.
_first_traces: dict[tuple[str, int], tuple[int, int]] = {}


def note_first_trace(name: str, graph: Graph) -> None:
    line, program = users_line()[:2], hash(graph.structure)
    last, count = _first_traces.get(line, (program, 0))
    _first_traces[line] = program, count + 1 if last == program or count >= _MANY_COPIES else 1
    if _first_traces[line][1] == _MANY_COPIES:
        warn(
            f"nb.jit has traced {name} {_MANY_COPIES} times to the same program, because each call is to a new jitted "
            "function. Call nb.jit once, outside the loop, and keep what it returns."
        )
