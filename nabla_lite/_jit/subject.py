"""What `show_graph` shows of a jitted call."""

from collections.abc import Callable
from typing import Any

from .._explain.names import Names, variables_of
from .._explain.subjects import Subject
from ..compiler.pipeline import freeze
from ..runtime.frozen import backend_of
from .arguments import Arguments
from .call import follow
from .replay import Replay


def subject_of(function: Callable[..., Any], call: Arguments, replay: Replay) -> Subject:
    found, graph = Names(call.named(function) | variables_of(function)), replay.graph.unpacked()
    tensors = {n: found.of(x._node) for n, x in enumerate(follow(replay.sources, call.cells)) if x is not None}
    tensors |= {new: f"{tensors[old]}.grad" for old, new in replay.gradients if new is not None and tensors.get(old)}
    results = [target for target, _ in replay.returned[: replay.result_count] if target is not None]
    tensors = {target: f"result[{n}]" if results[1:] else "result" for n, target in enumerate(results)} | tensors

    names = {node: tensors[position] for node, position in zip(graph.inputs, replay.read, strict=False)}
    outputs = zip(replay.outputs, graph.outputs, strict=False)
    names |= {node: tensors.get(target) for target, node in outputs if node not in names}
    names |= {graph.outputs[new]: names.get(graph.inputs[old]) for old, new, _ in replay.updates}
    if replay.frozen:
        main = freeze(graph, replay.frozen, backend_of(replay.gpu))[1]
        pairs = (*zip(graph.outputs, main.outputs, strict=True), *zip(graph.inputs, main.inputs, strict=False))
        names = dict.fromkeys(main.inputs, "frozen") | {new: names.get(old) for old, new in pairs}
        graph = main
    return Subject(graph, names, replay.gpu, replay.updates, replay.sizes)
