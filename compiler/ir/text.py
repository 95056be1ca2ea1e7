"""The printer of the graph IR."""

import linecache
import os
from collections.abc import Iterable, Iterator

from .graph import Graph, Node, Origin
from .sources import constant, literal

_NOT_SHOWN = ("type", "types", "shape", "dtype", "rules")


def name_nodes(graph: Graph) -> dict[Node, str]:
    """Names that depend only on position. Literals are written where they are used."""
    names = {node: f"in{position}" for position, node in enumerate(graph.inputs)}
    operations = [node for node in graph.nodes if node.op is not literal]
    names.update((node, f"%{position}") for position, node in enumerate(operations))
    names.update((node, str(constant(node))) for node in graph.nodes if node.op is literal)
    return names


def printable(text: str) -> str:
    """Users' names may hold newlines, or a terminal's control codes."""
    return text if text.isprintable() else repr(text)


def place(origin: Origin) -> str:
    return f"{printable(os.path.basename(origin.file))}:{origin.line}"


def source_code(origin: Origin) -> str:
    """Empty if there is no file, as at an interactive prompt."""
    return printable(linecache.getline(origin.file, origin.line).expandtabs().strip())


def _source_line(node: Node) -> str:
    return f"  # {'gradient of ' * node.origin.backward}{place(node.origin)}" if node.origin else ""


def node_lines(nodes: Iterable[Node], names: dict[Node, str]) -> Iterator[str]:
    """A line for each node, with its source line wherever that changes."""
    previous = ""
    for node in nodes:
        if node.op is literal:
            continue
        bodies = node.bodies
        params = [
            f"{key}={value}"
            for key, value in node.params.items()
            if key not in _NOT_SHOWN and value not in bodies and not callable(value)
        ]
        params += [repr(value.purpose) for value in node.params.values() if hasattr(value, "purpose")]
        text = f"{names[node]}: {node.type} = {node.op}({', '.join([*map(names.__getitem__, node.inputs), *params])})"
        source = _source_line(node)
        yield text if source == previous else f"{text:60}{source}".rstrip()
        previous = source
        for body in bodies:
            yield from (f"  {line}" for line in format_graph(body).splitlines())


def signature(graph: Graph, names: dict[Node, str]) -> str:
    return ", ".join(f"{names[node]}: {node.type}" for node in graph.inputs)


def format_graph(graph: Graph) -> str:
    names = name_nodes(graph)
    body = [*node_lines(graph.nodes, names), f"return {', '.join(names[node] for node in graph.outputs)}"]
    return "\n  ".join([f"graph({signature(graph, names)}):", *body])


def called(node: Node) -> str:
    """The function that the user called to make `node`."""
    return (node.origin and node.origin.call) or node.op.name
