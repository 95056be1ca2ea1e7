"""The `jit` decorator: sorts a call's arguments, and finds or makes the trace that fits them."""

from __future__ import annotations

import functools
import gc
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any, overload

from .. import _tree
from .._explain import picture, stages, subjects
from .._guards.finder import GuardFinder
from .._guards.guards import Guard, Guards
from .._guards.logged import LoggedAttributes
from .._guards.side_effects import SideEffects
from .._tracing import Tensor, Trace, turns
from .._tracing.floats import FloatLog
from .._tracing.modes import modes
from ..compiler.ir import Origin
from ..compiler.ir.text import printable
from ..runtime import profiling
from ..runtime.stats import counts
from .arguments import Arguments, is_data, set_aside
from .call import follow, situation, without_sizes
from .check import is_checking, require_same
from .dynamic import Symbols, shapes_of
from .fast_path import MISSED, FastPath, write_fast_path
from .replay import Replay
from .retraces import Retraces, note_first_trace
from .subject import subject_of

_MOST_SIGNATURES = 256
_MOST_VARIANTS = 16  # of one signature: they differ in the state that they met
_MOST_FAST_PATHS = 4
_USES_BEFORE_A_FAST_PATH = 3
_COLLECTIONS = 10  # one does nothing while another thread's is under way

_KEEP_STATE = (
    "Return it instead; or, to keep state, assign it to an attribute of an nn.Module, or update an existing tensor, as "
    "in `w.data = new` or `w -= step`."
)


@dataclass
class _Variant:
    replay: Replay
    guards: Guards
    recognisable: frozenset[int]
    identities: list[int]
    symbols: Symbols
    watchers: tuple[weakref.ref[Any], ...] = ()  # of the modules and optimisers among the arguments
    uses: int = 0
    fast_path: FastPath | None = None


class _Variants(dict[Hashable, list[_Variant]]):
    """By the key of the arguments. Under `dynamic`, each trace is also kept under their key without sizes."""

    fast_paths: tuple[weakref.ref[FastPath], ...] = ()  # the latest to be used. Each goes when its variant does.

    def __init__(self) -> None:
        self.retraces = Retraces()


class Jitted:
    """A function that is traced once for each kind of call, and from then on runs as one native call."""

    _is_dynamic = _freezes = False  # for pickles that have none

    def __init__(
        self,
        function: Callable[..., Any],
        static: frozenset[int | str],
        show_graph: bool,
        is_dynamic: bool = False,
        freezes: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static, self._show_graph = function, static, show_graph
        self._is_dynamic, self._freezes, self._variants = is_dynamic, freezes, _Variants()
        self._variants_by_instance: dict[int, _Variants] = {}
        self._instances: list[object] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without traces, which belong to the original's tensors."""
        return {**vars(self), "_variants": _Variants(), "_variants_by_instance": {}, "_instances": []}

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        """As a method, it keeps separate traces for each instance, for as long as that lives."""
        if instance is None:
            return self
        if id(instance) not in self._variants_by_instance:
            self._variants_by_instance[id(instance)] = _Variants()
            if type(instance).__weakrefoffset__:
                weakref.finalize(instance, self._variants_by_instance.pop, id(instance), None)
            else:  # its death cannot be seen, so it is kept alive, and its id stays its own
                self._instances.append(instance)
        bound = object.__new__(Jitted)
        vars(bound).update(vars(self), _variants=self._variants_by_instance[id(instance)])
        bound._function = bound.__wrapped__ = MethodType(self._function, instance)  # type: ignore[attr-defined]
        if self._static:
            bound._static = frozenset(name - 1 if isinstance(name, int) else name for name in self._static)
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if modes.trace is not None:  # inside another jitted function, it becomes a part of that one's program
            return self._function(*args, **kwargs)
        fixed: dict[Any, Any] = {}
        if self._static:
            args, kwargs, fixed = set_aside(args, kwargs, self._static)
        for reference in self._variants.fast_paths:
            if (fast_path := reference()) and (result := fast_path(args, kwargs, fixed)) is not MISSED:
                return result

        call, seen = Arguments(args, kwargs, fixed), turns.finished_elsewhere()
        variant, cells, floats = self._prepare(call)
        variant.uses += not modes.unchecked
        if variant.uses == 1 == self._variants.retraces.traces and isinstance(self._function, FunctionType):
            note_first_trace(self._name, variant.replay.graph.unpacked())
        if variant.uses == _USES_BEFORE_A_FAST_PATH and not (variant.fast_path or is_checking()):
            variant.fast_path = write_fast_path(call, variant.replay, variant.guards, variant.recognisable)
        if variant.fast_path:
            latest = dict.fromkeys((weakref.ref(variant.fast_path), *self._variants.fast_paths))
            self._variants.fast_paths = tuple(latest)[:_MOST_FAST_PATHS]
        if not variant.replay.changes_state:
            return variant.replay.run(cells, floats)
        claimed = variant.replay.state_among(cells)

        def run() -> Any:
            nonlocal variant, cells, floats, claimed
            if turns.finished_elsewhere() != seen:  # what it was prepared for may have changed
                variant, cells, floats = self._prepare(call)
                held, claimed = claimed, variant.replay.state_among(cells)
                if not set(map(id, claimed)) <= set(map(id, held)):
                    return MISSED
            return variant.replay.run(cells, floats)

        while (result := turns.in_turn(claimed, run)) is MISSED:
            pass
        return result

    def plot_dag(self, *args: Any, full_graph: bool = False, path: picture.PathLike = None, **kwargs: Any) -> Any:
        """Draw the kernels that a call with these arguments would run. See `Tensor.plot_dag`."""
        return picture.plot(self._subject(args, kwargs), full_graph, path)

    @property
    def _name(self) -> str:
        return printable(getattr(self._function, "__name__", type(self._function).__name__))

    def _subject(self, args: Sequence[Any], kwargs: dict[str, Any]) -> subjects.Subject:
        if modes.trace is not None:
            raise RuntimeError("the graph of a function cannot be shown from inside a jitted function")
        call = Arguments(*set_aside(args, kwargs, self._static))
        return subject_of(self._function, call, self._prepare(call)[0].replay)

    def _prepare(self, call: Arguments) -> tuple[_Variant, list[Any], list[Any]]:
        """The variant that fits, with the outside tensors and the floats that it needs."""
        for variant in self._variants.get(call.key, ()):
            if not variant.guards.still_hold():
                continue
            replay = variant.replay
            cells = follow(replay.sources, call.cells)
            if situation(cells) == replay.situation and call.identities(variant.recognisable) == variant.identities:
                floats = replay.floats.replay(call.floats)
                if floats is not None:
                    if is_checking():
                        fresh = self._trace(call, Symbols(call)).replay
                        now = fresh, follow(fresh.sources, call.cells), fresh.floats.values
                        require_same(self._name, (replay, cells, floats), now)
                    return variant, cells, floats

        is_dynamic, obstacle = self._is_dynamic and not is_checking(), None
        family = call.key_without_sizes if is_dynamic else None
        for general in self._variants.get(family, ()):
            if isinstance(fit := _fit(general, call), Origin):
                obstacle = obstacle or fit
            elif fit:
                self._variants[family] = self._variants.pop(family, [])  # so that it is not the oldest
                self._keep(call.key, fit[0], call)
                return fit

        latest = next(((x.replay, x.guards) for x in self._variants.get(call.key, ())), None)
        self._variants.retraces.note(self._name, self._function, call, latest, obstacle, self._is_dynamic)
        with profiling.preparing(f"trace {self._name}"):
            variant = self._trace_generally(call, self._variants.get(family, []))
        for variants in list(self._variants.values()):
            variants[:] = filter(_may_fit_again, variants)
        if is_dynamic:
            self._keep(family, variant, call)
        cells, floats = follow(variant.replay.sources, call.cells), variant.replay.floats.values
        if variant.replay.solution:
            variant = replace(variant, replay=variant.replay.at(variant.symbols.log.values, cells))
        if self._show_graph or variant.replay.shows_graph:
            text = stages.describe(subject_of(self._function, call, variant.replay), is_printed=True)
            variant.replay.kernels_text = (variant.replay.general or variant.replay).kernels_text = text
        if self._show_graph:
            print(variant.replay.kernels_text)
        self._keep(call.key, variant, call)
        return variant, cells, floats

    def _keep(self, key: Hashable, variant: _Variant, call: Arguments) -> None:
        passed = (*call.leaves, *_tree.flatten(call.fixed)[0])
        forget = functools.partial(self._variants.pop, key)
        variant.watchers += tuple(weakref.ref(leaf, forget) for leaf in passed if isinstance(leaf, LoggedAttributes))
        # State that grows would leave one for each of its sizes, and they are cheap to make again.
        others = (x for x in self._variants.get(key, ()) if not (x.replay.general and x.symbols is variant.symbols))
        self._variants[key] = [variant, *others][:_MOST_VARIANTS]
        if len(self._variants) > _MOST_SIGNATURES:
            self._variants.pop(next(iter(self._variants)), None)

    def trace(self, call: Arguments, symbols: Symbols) -> Replay:
        """For an exporter. It is not kept."""
        return self._trace(call, symbols).replay

    def _trace_generally(self, call: Arguments, family: list[_Variant]) -> _Variant:
        """With a symbol for each size that has changed since one of these traces."""
        symbols = Symbols(call)
        for earlier in family:
            cells = follow(earlier.replay.sources, call.cells) if earlier.guards.still_hold() else call.cells
            symbols.learn(earlier.symbols, call, cells)
        if symbols.is_wanted:
            try:
                return self._trace(call, symbols)
            except Exception as error:  # plain sizes then raise the plain function's error, or else do no harm
                self._variants.retraces.obstacle = f"{type(error).__name__}: {error}"
        return self._trace(call, Symbols(call))

    def _trace(self, call: Arguments, symbols: Symbols) -> _Variant:
        counts.traces += 1
        statics = [leaf for leaf in call.leaves if not is_data(leaf)]
        finder = GuardFinder([self._function, *call.fixed.values(), *statics])
        recognisable = finder.recognisable
        trace, floats = Trace(), FloatLog(call.floats)
        symbols.begin(floats)
        if symbols.is_wanted:
            trace.type_of = symbols.type_of
        modes.trace = trace
        try:
            replay, logged, found = finder.observing(lambda: self._record(call, trace, floats, symbols, recognisable))
        finally:
            modes.trace, floats.is_open, symbols.log.is_open = None, False, False
            trace.close()
        symbols.finish(call, trace.cells)
        _require_no_escape(trace.made)
        guards = finder.guards((source for source in replay.sources if isinstance(source, Tensor)), found)
        if any(guard.holds(Tensor) and not guard.still_holds() for guard in guards):
            raise RuntimeError(f"a jitted function rebinds a variable or an item that held a tensor. {_KEEP_STATE}")
        # Whatever else the function rebinds, such as a counter, is a side effect and no reason to trace again.
        watched = Guards([*filter(Guard.still_holds, guards), *logged])
        return _Variant(replay, watched, recognisable, call.identities(recognisable), symbols)

    def _record(
        self, call: Arguments, trace: Trace, floats: FloatLog, symbols: Symbols, recognisable: frozenset[int]
    ) -> tuple[Replay, list[Guard], list[Any]]:
        leaves = call.traced(trace, floats, symbols.integers(call), recognisable)
        side_effects = trace.side_effects = SideEffects(trace, floats, recognisable)
        args, kwargs = _tree.unflatten(call.structure, leaves)
        returned = self._function(
            *(call.fixed.get(position, arg) for position, arg in enumerate(args)),
            **{name: call.fixed.get(name, value) for name, value in kwargs.items()},
        )
        if _tree.has_changed((args, kwargs), leaves, call.structure) or side_effects.changed_a_copy:
            raise RuntimeError(
                "a jitted function changed a list, dict or dataclass among its arguments, or one that holds tensors "
                f"in a module. {_KEEP_STATE}"
            )
        arrays = (
            x for x, leaf in zip(leaves, call.leaves, strict=True) if is_data(leaf) and not isinstance(leaf, Tensor)
        )
        if any(tensor._version for tensor in arrays):
            raise RuntimeError(
                "a jitted function cannot update a NumPy argument in place. Write `x = x + y`, or pass a tensor."
            )
        replay = Replay(self._name, trace, floats, returned, side_effects)
        if self._freezes:
            replay.freeze()
        if symbols.log.values:
            replay.generalize(symbols.log)
        return replay, side_effects.guards, side_effects.found


def _fit(general: _Variant, call: Arguments) -> tuple[_Variant, list[Any], list[Any]] | Origin | None:
    """A trace that has symbolic sizes, at those of this call; or else where a guard on those sizes came from."""
    replay, solution = general.replay, general.replay.solution
    if not (solution and general.guards.still_hold()) or call.identities(general.recognisable) != general.identities:
        return None
    cells = follow(replay.sources, call.cells)
    now, then = ([(without_sizes(x), first) for x, first in each] for each in (situation(cells), replay.situation))
    values = general.symbols.values_in(shapes_of(call, cells), [first for _, first in now]) if now == then else None
    if values is None or (broken := solution.broken_guard(values)):
        return None if values is None else broken
    bound = replay.at(values, cells)
    floats = bound.floats.replay(call.floats)
    return None if floats is None else (replace(general, replay=bound, watchers=(), uses=0), cells, floats)


def _may_fit_again(variant: _Variant) -> bool:
    """A flag may flip back, but a trace of a replaced tensor, module or optimiser would only keep that alive."""
    weighty = (guard for guard in variant.guards if guard.holds(Tensor, LoggedAttributes))
    return variant.guards.still_hold() or all(map(Guard.still_holds, weighty))


def _require_no_escape(made: Iterable[weakref.ref[Tensor]]) -> None:
    alive = [reference for reference in made if reference() is not None]
    if alive:  # they may be garbage in a cycle, which is most likely young, and a full collection is slow
        gc.collect(1)
    for attempt in range(_COLLECTIONS if threading.active_count() > 1 else 1):
        if any(reference() is not None for reference in alive):
            time.sleep(0.001 * attempt)
            gc.collect()
    for reference in alive:
        if (tensor := reference()) is not None:
            origin = tensor._node.origin
            place = f" from {origin}" if origin else ""
            raise RuntimeError(
                f"a traced tensor ({tensor._node.type}{place}) escaped from a jitted function, into a list, an "
                f"attribute or a global, where it would have no value. {_KEEP_STATE}"
            )


def _static_arguments(
    function: Callable[..., Any], numbers: Sequence[int], names: Sequence[str]
) -> frozenset[int | str]:
    """Each by position and by name, since a caller may pass it either way."""
    if not numbers and not names:
        return frozenset()
    parameters = inspect.signature(function).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    positional = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    static: set[int | str] = {*names, *(positional.index(name) for name in names if name in positional)}
    for number in numbers:
        if -len(positional) <= number < len(positional):
            static |= {number % len(positional), positional[number]}
        elif number >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            static.add(number)
        else:
            raise ValueError(f"jit: static_argnums has {number}, but the function takes {len(positional)} by position")
    unknown = set(names) - {parameter.name for parameter in parameters}
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise ValueError(f"jit: static_argnames has {min(unknown)!r}, but the function has no such argument")
    return frozenset(static)


@overload
def jit(
    fn: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    show_graph: bool = False,
    dynamic: bool = False,
    freeze: bool = False,
) -> Jitted: ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    show_graph: bool = False,
    dynamic: bool = False,
    freeze: bool = False,
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    fn: Callable[..., Any] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    show_graph: bool = False,
    dynamic: bool = False,
    freeze: bool = False,
) -> Any:
    """Compile a function, with any `backward()` and updates in it, into one native call.

    Tensors, arrays and floats are run-time inputs. Other arguments, and those listed as static, are constants of the
    trace. Outside tensors that the function reads or updates are found without being declared. `show_graph` prints the
    kernels at each trace. With `dynamic`, a length or an int argument that changes becomes a run-time input too, and
    from then on a new shape needs no new program. `freeze` says that the weights will not change, so work on them alone
    is done once: batch norms are folded, and matrices are packed.

    >>> @nb.jit
    ... def scaled(x, factor):
    ...     return nb.relu(x) * factor
    >>> scaled(nb.tensor([-1.0, 2.0]), 3.0).tolist()
    [0.0, 6.0]
    """
    numbers = [static_argnums] if isinstance(static_argnums, int) else list(static_argnums)
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise TypeError(f"jit: expected a function, not {type(function).__name__}")
        return Jitted(function, _static_arguments(function, numbers, names), show_graph, bool(dynamic), bool(freeze))

    return decorate if fn is None else decorate(fn)
