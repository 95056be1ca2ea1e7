"""Transposes in registers, for a nest that writes along one loop and reads some operands along another.

before:  for i, for j in vectors: y[i, j] = f(x[j, i])                       a scalar load for each lane
after:   for each square: block = transpose(x[j : j + 8, i : i + 8])      for i: y[i, j] = f(block[i])
"""

from ...ir import typical
from ...llvm.memory import Pointer
from ...llvm.scope import Scope, may_be_ragged
from ...llvm.values import Value, count, scalar_type
from ...loops.index import ordered
from ...loops.ir import Load, Loop, Nest, Order, Store
from .vector_loop import Body, emit_loop


def transposed(vectors: list[Value]) -> list[Value]:
    """A square block with its rows and columns swapped. Each round swaps one bit of the row with one of the lane."""
    size = len(vectors)
    vectors = list(vectors)
    for bit in (1 << n for n in range(size.bit_length() - 1)):
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [pick + bit for pick in low]
        for row in range(size):
            if not row & bit:
                first, second = vectors[row], vectors[row + bit]
                vectors[row], vectors[row + bit] = first.shuffle(low, second), first.shuffle(high, second)
    return vectors


def crossing_loads(nest: Nest, vector: Loop, lanes: int) -> tuple[Loop, list[Load]] | None:
    """Another loop along which some strided loads are contiguous, and those loads."""
    loads = (x for x in nest.expressions if isinstance(x, Load) and x.dtype.itemsize >= 4)
    strides = ((load, load.index.stride(vector.var)) for load in loads)
    strided = [load for load, stride in strides if stride and typical(stride) > Scope.widest_shuffled_stride]
    for loop in reversed(nest.loops) if all(x.order is Order.FREE for x in nest.loops) else ():
        found = [load for load in strided if load.index.stride(loop.var) == 1]
        if found and min(typical(loop.var.extent), typical(vector.var.extent)) >= lanes - 2:
            return loop, found
    return None


def emit_squares(scope: Scope, across: Loop, vector: Loop, loads: list[Load], lanes: int, body: Body) -> None:
    code, rows, columns = scope.code, scope.extent(across), scope.extent(vector)
    blocks = [Pointer(code, code.stack_slot(f"[{lanes * lanes} x {scalar_type(x.dtype)}]"), x.dtype) for x in loads]

    def square(inner: Scope) -> None:
        first = inner[vector.var]
        is_whole = inner.vector and inner.vector.mask is None
        steps = [first + n if is_whole else (first + n).at_most(first.like(columns) - 1) for n in range(lanes)]
        for load, block in zip(loads, blocks, strict=True):
            lines = [along.bind(vector.var, step).emit(ordered([load]))[load] for step in steps]
            for place, line in enumerate(transposed(lines)):
                (block + place * lanes).store(line)
        with count(code, left.at_most(lanes) if is_ragged else lanes) as n:
            given = {load: (block + n * lanes).load(lanes) for load, block in zip(loads, blocks, strict=True)}
            body(inner.bind(across.var, row + n).given(given))

    is_ragged = may_be_ragged(across, lanes)
    with count(code, rows, lanes) as row:
        left = row.like(rows) - row
        along = scope.bind(across.var, row, lanes, left if is_ragged else None)
        emit_loop(scope, vector, lanes, square)


def interleaving_stores(nest: Nest, vector: Loop) -> list[list[Store]]:
    """Runs of strided stores that together leave no gap, as those of a complex number's two parts do."""
    rows = []
    for position, first in enumerate(nest.stores):
        width = first.index.stride(vector.var) or 0
        row = list(nest.stores[position : position + width]) if width in (2, 4) else []
        is_plain = all(x.buffer is first.buffer and not (x.reduction or x.accumulate) for x in row)
        if row and is_plain and [x.index for x in row] == [first.index + n for n in range(width)]:
            rows.append(row)
    return rows


def store_interleaved(scope: Scope, row: list[Store]) -> None:
    assert scope.vector
    vectors = [scope[store.value].spread(scope.vector.lanes) for store in row]
    while (half := len(vectors) // 2) > 0:
        picks = [lane + side * vectors[0].lanes for lane in range(vectors[0].lanes) for side in range(2)]
        vectors = [a.shuffle(picks, b) for a, b in zip(vectors[:half], vectors[half:], strict=True)]
    scope.address(row[0].buffer, row[0].index).store(vectors[0])
