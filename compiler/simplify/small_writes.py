"""In-place updates: a write to a small slice of a large tensor becomes a scatter, which touches only that slice.

    before:  cache' = update_slice(cache, row, start)      which passes over all of it
    after:   cache' = scatter(cache, row, [start])

Buffer donation then spares the copy that a scatter begins with.
"""

from collections.abc import Iterable

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Node, stamp
from ..primitives.indexing import as_scatter, is_small_part


def write_in_place(graph: Graph, job: Job) -> Graph:
    versions = versions_of((graph.inputs[update.old], graph.outputs[update.new]) for update in job.updates)
    if not any(node.op is p.update_slice for node in versions):
        return graph
    copies = {node: node for node in graph.inputs}
    for node in graph.nodes:
        copy = node.with_inputs(map(copies.__getitem__, node.inputs))
        is_write = node in versions and node.op is p.update_slice
        copies[node] = stamp(as_scatter(copy, accumulate=False), node.origin) if is_write else copy
    return graph.copied_as(copies)


def versions_of(updates: Iterable[tuple[Node, Node]]) -> set[Node]:
    """The values on the way from each old one to its new one, if only small writes lead there."""
    versions: set[Node] = set()
    for old, new in updates:
        chain = [new]
        while chain[-1] is not old and (chain[-1].op in (p.reshape, p.scatter) or _is_small_update(chain[-1])):
            chain.append(chain[-1].inputs[0])
        versions.update(chain if chain[-1] is old else ())
    return versions


def _is_small_update(node: Node) -> bool:
    return node.op is p.update_slice and is_small_part(node.inputs[1], node)
