"""Turns a routine into a kernel with one `Call` stage, after a copy for each array that it updates in place."""

from collections.abc import Sequence

from ..backend import Job
from ..ir import Node, Type, least, typical
from ..loops.index import Index, Var
from ..loops.ir import Buffer, Call, Kernel, Loop
from ..regions.routines import lapack
from ..scipy_symbols import address_of


def routine_kernel(node: Node, inputs: Sequence[Buffer], outputs: Sequence[Buffer], job: Job) -> Kernel:
    """A call is for one matrix, or for one vector's worth of transforms. Small ones are shared among our threads."""
    params, costs, spaces = dict(node.params), job.costs, []
    if node.op is lapack:
        address_of(params["name"])  # loads SciPy before the compiler starts its threads
        calls, work = params["count"], typical(params["side"]) ** 2 * (typical(params["side"]) // 4 + 8) + 500
        is_shared = typical(params["side"]) <= costs.shared_matrix and typical(calls) >= costs.several_rows
        spaces = [Buffer(x.dtype, x.shape.size, is_shared) for x in params["arguments"] if isinstance(x, Type)]
    else:
        matrices, rows, columns, *_ = node.inputs[0].shape
        params["transforms"], lanes = rows if params["reads_rows"] else columns, job.backend.lanes(inputs[0].dtype)
        calls, is_shared = matrices * -(-params["transforms"] // lanes), True
        work = 6 * lanes * params["length"] * params["length"].bit_length()
        spaces = [Buffer(inputs[0].dtype, 4 * lanes * (params["length"] + lanes), is_scratch=True)]
    is_shared = is_shared and typical(calls) * work > costs.worth_threads
    at_once = max(1, costs.worth_threads // (2 * work)) if is_shared else calls
    grid, step = (Var(-(-calls // at_once)),) * is_shared, Var(least(at_once, calls) if type(calls) is int else at_once)
    first = Index.of(grid[0]) * at_once if is_shared else Index.of(0)
    loop = Loop(step, Index.of(calls) - first if is_shared else None)
    read = tuple(None if position in params["sources"] else x for position, x in enumerate(inputs))
    call = Call(node.op.name, loop, first + Index.of(step), read, tuple(outputs), tuple(spaces), params, work)
    return Kernel(grid, (call,), (node,))
