"""Each primitive's ONNX operators, or the reason that it has none."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from ...compiler import primitives as p
from ...compiler.ir import BOOL, FLOAT32, INT64, UINT64, Graph, Kind, Lengths, Node, Type, is_symbolic
from ...compiler.regions.scan import parts
from ..tracing import refusal
from .lowering import lowered
from .writer import Writer, element_type

_NO_OPERATOR = "ONNX has no such operator"
_SPECIAL = "polygamma digamma lgamma erfc erfinv ndtr ndtri erfcx log_ndtr i0e i1e"
REASONS = {
    **dict.fromkeys(_SPECIAL.split(), _NO_OPERATOR),
    **dict.fromkeys(["nextafter", "nextafter_float16", "nextafter_bfloat16"], "ONNX cannot reach a float's bits"),
    **dict.fromkeys(["threefry", "high_product"], "random numbers need a state"),
    **dict.fromkeys(["callback", "collective", "deferred"], "it calls Python"),
    "lapack": "it needs LAPACK. Only matrices of up to 6 rows are solved without it",
    "unset": "the tensor has no data",
}

_SAME = {
    **{name: name.capitalize() for name in "add abs sqrt exp log tanh erf sin cos tan asin acos atan pow".split()},  # noqa: SIM905
    **{name: name.capitalize() for name in "sinh cosh asinh acosh atanh floor ceil round equal less".split()},  # noqa: SIM905
    **{"negative": "Neg", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "less_equal": "LessOrEqual"},
    **{"maximum": "Max", "minimum": "Min", "copy": "Identity", "barrier": "Identity", "sign": "Sign"},
}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "prod": "ReduceProd"}


class _Value(NamedTuple):
    name: str
    shape: Lengths  # which broadcasts to its node's. It is expanded only for an operator that would not do that itself.


class Translator:
    """Of one graph. A translation gets the writer and its node's operands, and gives the names of its results."""

    def __init__(self, writer: Writer, graph: Graph, inputs: Sequence[str]) -> None:
        self.writer, graph = writer, lowered(graph)
        self.values = {node: _Value(name, node.shape) for node, name in zip(graph.inputs, inputs, strict=True)}
        self.results: dict[Node, list[str]] = {}
        for node in Graph(graph.inputs, graph.outputs).nodes:
            self._translate(node)
        self.outputs, self.types = list(map(self.whole, graph.outputs)), [node.type for node in graph.outputs]

    def whole(self, node: Node) -> str:
        if (value := self.values[node]).shape != node.shape:
            return self.writer("Expand", value.name, self.writer.shape(node.shape))
        return value.name

    def _translate(self, node: Node) -> None:
        writer, name = self.writer, node.op.name
        if node.op is p.literal:
            self.values[node] = _Value(writer.constant(p.constant(node), node.dtype), ())
        elif name == "size":
            self.values[node] = _Value(writer.cast(writer.scalar(node.params["size"]), node.dtype), ())
        elif node.op is p.broadcast:
            self.values[node] = self.values[node.inputs[0]]
        elif node.op is p.result:
            self.values[node] = _Value(self.results[node.inputs[0]][node.params["index"]], node.shape)
        elif name not in TRANSLATIONS:
            called = getattr(node.params.get("function"), "name", "") or name
            raise refusal(f"the op {called}", node, REASONS.get(name, "it is a function that Numba compiles"))
        elif node.op.kind is Kind.MAP:
            operands = list(map(self.values.__getitem__, node.inputs))
            shape = _broadcast([x.shape for x in operands])
            self.values[node] = _Value(TRANSLATIONS[name](writer, node, *(x.name for x in operands)), shape)
        elif node.op.kind is Kind.REGION:
            self.results[node] = TRANSLATIONS[name](writer, node, *map(self.whole, node.inputs))
        else:
            is_padding = node.op is p.update_slice  # which needs only the number
            names = (self.values[x].name if is_padding and n == 0 else self.whole(x) for n, x in enumerate(node.inputs))
            self.values[node] = _Value(TRANSLATIONS[name](writer, node, *names), node.shape)


def _broadcast(shapes: list[Lengths]) -> Lengths:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(next((n for n in lengths if n != 1), 1) for lengths in zip(*padded, strict=True))


def _plain(operator: str) -> Callable[..., str]:
    return lambda w, node, *operands: w(operator, *operands)


def _bits(operator: str) -> Callable[..., str]:
    return lambda w, node, *operands: w(operator if node.dtype == BOOL else f"Bitwise{operator}", *operands)


def _where(w: Writer, node: Node, condition: str, x: str, y: str) -> str:
    test, low, other = node.inputs
    is_relu = test.op is p.less_equal and test.inputs[0] is other and p.constant(test.inputs[1]) == p.constant(low) == 0
    return w("Relu", y) if is_relu and node.dtype.kind == "f" else w("Where", condition, x, y)


def _division(w: Writer, node: Node, x: str, y: str) -> str:
    """`//` and `%`, rounding down. The machine's division of integers would trap on 0 and might on -1."""
    zero, one, minus_one = (w.constant(np.array(n).astype(node.dtype), node.dtype) for n in (0, 1, -1))
    if node.dtype.kind == "f":
        rest = w("Mod", x, y, fmod=1)
        is_behind = w("And", w("Not", w("Equal", rest, zero)), w("Xor", w("Less", rest, zero), w("Less", y, zero)))
        if node.op is p.remainder:
            return w("Where", is_behind, w("Add", rest, y), rest)
        whole = w("Sub", w("Round", w("Div", w("Sub", x, rest), y)), w.cast(is_behind, node.dtype))
        return w("Where", w("Equal", y, zero), w("Div", x, y), whole)
    is_zero = w.cast(w("Equal", w.cast(y, INT64), w.constant(0)), node.dtype)
    is_negation = zero if node.dtype == UINT64 else w.cast(w("Equal", y, minus_one), node.dtype)
    safe = w("Add", w("Add", y, is_zero), w("Add", is_negation, is_negation))  # 1 in place of both
    rest = w("Mod", x, safe)
    if node.op is p.remainder:
        return rest
    whole = w("Div", x, safe)
    if node.dtype != UINT64:
        is_behind = w("And", w("Not", w("Equal", rest, zero)), w("Xor", w("Less", x, zero), w("Less", safe, zero)))
        whole = w("Sub", whole, w.cast(is_behind, node.dtype))
    return w("Mul", whole, w("Sub", w("Sub", one, is_zero), w("Add", is_negation, is_negation)))


def _shift(direction: str) -> Callable[..., str]:
    def translation(w: Writer, node: Node, x: str, places: str) -> str:
        count = w.cast(places, INT64)
        fits = w("Equal", w("BitwiseAnd", count, w.constant(-64)), w.constant(0))
        moved = w(
            "BitShift", w.cast(x, UINT64), w.cast(w("BitwiseAnd", count, w.constant(63)), UINT64), direction=direction
        )
        return w.cast(w("Where", fits, w.cast(moved, INT64), w.constant(0)), node.dtype)

    return translation


def _reduction(w: Writer, node: Node, x: str) -> str:
    return w(_REDUCTIONS[node.op.name], x, w.constant(node.params["axes"]), noop_with_empty_axes=1)


def _starts(w: Writer, starts: Sequence[str]) -> str:
    return w("Concat", *(w.reshape(start, (1,)) for start in starts), axis=0)


def _slice(w: Writer, node: Node, x: str, *starts: str) -> str:
    steps = node.params["steps"]
    if not starts:
        return x
    first = _starts(w, starts)
    stop = w("Add", first, w.shape([length * step for length, step in zip(node.shape, steps, strict=True)]))
    if min(steps) < 0:  # -1 would count from the end
        stop = w("Where", w("Less", stop, w.constant(0)), w.constant(-(2**62)), stop)
    return w("Slice", x, first, stop, w.constant(range(node.ndim)), w.constant(steps))


def _pad(w: Writer, node: Node, fill: str, part: str, *starts: str) -> str:
    before, dtype = _starts(w, starts), node.dtype
    after = w("Sub", w.shape([a - b for a, b in zip(node.shape, node.inputs[1].shape, strict=True)]), before)
    wide = dtype if dtype.itemsize >= 4 else INT64 if dtype.kind != "f" else FLOAT32
    part, fill = (x if wide == dtype else w.cast(x, wide) for x in (part, fill))
    padded = w("Pad", part, w("Concat", before, after, axis=0), fill)
    return padded if wide == dtype else w.cast(padded, dtype)


def _windows(w: Writer, node: Node, x: str) -> str:
    axis = node.params["axis"]
    firsts = w("Mul", w.reshape(w.range(node.shape[axis]), (node.shape[axis], 1)), w.scalar(node.params["step"]))
    return w("Gather", x, w("Add", firsts, w.range(node.params["size"])), axis=axis)


def _check_index(w: Writer, node: Node, indices: str) -> str:
    """Gather makes the check, and counts negative indices from the end."""
    length = node.params["length"]
    if not node.params.get("wraps", True):
        indices = w("Where", w("Less", indices, w.constant(0)), w.scalar(length), indices)
    return w("Gather", w.range(length), indices)


def _scatter(w: Writer, node: Node, x: str, updates: str, index: str) -> str:
    shape = node.inputs[1].shape
    spread = w("Expand", w.reshape(index, (shape[0], *[1] * (len(shape) - 1))), w.shape(shape))
    reduction = {True: "add", False: "none", "max": "max"}[node.params["accumulate"]]
    return w("ScatterElements", x, spread, updates, reduction=reduction)


def _argsort(w: Writer, node: Node, x: str) -> str:
    axis = node.params["axis"]
    return w.several("TopK", [x, w.size(node.shape[axis])], 2, axis=axis, largest=int(node.params["descending"]))[1]


def _operator(w: Writer, node: Node, *operands: str) -> str:
    return w(node.params["name"], *operands, **dict(node.params["attributes"]))


def described(name: str, type: Type, spell: Callable[[int], str | None] = lambda length: None) -> Any:
    shape = [spell(length) if is_symbolic(length) else length for length in type.shape]
    return helper.make_tensor_value_info(name, element_type(type.dtype), shape)


def _subgraph(w: Writer, formals: Sequence[Type], write: Callable[..., list[tuple[str, Type]]]) -> Any:
    """It may use the names around it. `write` is given those of its inputs."""
    names = [w.name() for _ in formals]
    with w.into([]) as nodes:
        outputs = [described(w("Identity", name), type) for name, type in write(*names)]
    return helper.make_graph(nodes, w.name(), list(map(described, names, formals)), outputs)


def _called(w: Writer, body: Graph, operands: Sequence[str]) -> list[tuple[str, Type]]:
    inner = Translator(w, body, operands)
    return list(zip(inner.outputs, inner.types, strict=True))


_COUNTER, _FLAG = Type((), INT64), Type((), BOOL)


def _scan(w: Writer, node: Node, *operands: str) -> list[str]:
    body, length, is_reversed = (node.params[name] for name in ("body", "length", "reverse"))
    carries, xs, constants = parts(operands, node.params)

    def step(turn: str, goes_on: str, *carried: str) -> list[tuple[str, Type]]:
        position = w("Sub", w.scalar(length - 1), turn) if is_reversed else turn
        return [(goes_on, _FLAG), *_called(w, body, [*carried, *(w("Gather", x, position) for x in xs), *constants])]

    graph = _subgraph(w, [_COUNTER, _FLAG, *(x.type for x in body.inputs[: len(carries)])], step)
    results = w.several("Loop", [w.scalar(length), w.constant(True, bool), *carries], len(body.outputs), body=graph)
    backwards = [w.size(n) for n in (-1, -(2**62), 0, -1)]
    return [w("Slice", y, *backwards) if is_reversed and n >= len(carries) else y for n, y in enumerate(results)]


def _while(w: Writer, node: Node, *operands: str) -> list[str]:
    test, body = node.params["test"], node.params["body"]
    count = len(body.outputs)

    def step(turn: str, goes_on: str, *carried: str) -> list[tuple[str, Type]]:
        following = _called(w, body, [*carried, *operands[count:]])
        return [*_called(w, test, [*(name for name, _ in following), *operands[count:]]), *following]

    graph = _subgraph(w, [_COUNTER, _FLAG, *(x.type for x in body.inputs[:count])], step)
    return w.several("Loop", ["", _called(w, test, operands)[0][0], *operands[:count]], count, body=graph)


def _cond(w: Writer, node: Node, predicate: str, *operands: str) -> list[str]:
    sides = {"then_branch": node.params["if_true"], "else_branch": node.params["if_false"]}
    graphs = {name: _subgraph(w, [], lambda side=side: _called(w, side, operands)) for name, side in sides.items()}
    return w.several("If", [predicate], len(node.params["if_true"].outputs), **graphs)


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(operator) for name, operator in _SAME.items()},
    **{name: _bits(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(["floor_divide", "remainder"], _division),
    "not_equal": lambda w, node, x, y: w("Not", w("Equal", x, y)),
    "where": _where,
    "cast": lambda w, node, x: w.cast(x, node.dtype),
    "shift_left": _shift("LEFT"),
    "shift_right": _shift("RIGHT"),
    "iota": lambda w, node: w.range(node.size),
    "reshape": lambda w, node, x: w.reshape(x, node.shape),
    "permute": lambda w, node, x: w("Transpose", x, perm=node.params["axes"]),
    "slice": _slice,
    "update_slice": _pad,
    "windows": _windows,
    "concat": lambda w, node, *pieces: w("Concat", *pieces, axis=node.params["axis"]),
    "check_index": _check_index,
    "gather": _plain("Gather"),
    "scatter": _scatter,
    "matmul": _plain("MatMul"),
    "cumsum": lambda w, node, x: w("CumSum", x, w.constant(node.params["axis"])),
    "argsort": _argsort,
    "operator": _operator,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
