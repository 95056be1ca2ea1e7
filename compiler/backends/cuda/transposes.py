"""Tiled transposes. A load that runs across the stores is first copied to shared memory, in its own best order."""

from ...ir import is_symbolic, typical
from ...loops.index import Expr, Index, flatten
from ...loops.ir import Buffer, Load, Nest, Order, Store, aligned
from .layout import contiguous_loop

_SECTOR_BYTES = 32  # the least that a load fetches


def stage_transposes(nest: Nest, room: int) -> tuple[list[Nest], dict[Expr, Load]]:
    """The stages to run first, which take at most `room` bytes, and what then stands for each load that they copy."""
    if len(nest.loops) < 2 or any(x.order is not Order.FREE or is_symbolic(x.var.extent) for x in nest.loops):
        return [], {}
    across, stages, staged = contiguous_loop(nest), [], dict[Expr, Load]()
    for load in nest.expressions:
        if not isinstance(load, Load) or load.guarded or load.buffer.is_scratch:
            continue
        loops = sorted((x for x in nest.loops if x.var in load.variables), key=lambda x: load.index.stride(x.var) == 1)
        size, stride = load.dtype.itemsize, load.index.stride(across.var)
        if not stride or abs(typical(stride)) * size < _SECTOR_BYTES or load.index.stride(loops[-1].var) != 1:
            continue
        # Rows of odd length put the elements of a column in different banks.
        extents = [*(loop.var.extent for loop in loops[:-1]), loops[-1].var.extent | 1]
        place = flatten([Index.of(loop.var) for loop in loops], extents)
        tile = Buffer(load.dtype, place.high + 1, is_scratch=True)
        if extents[-1] * size >= _SECTOR_BYTES and tile.nbytes <= room:
            room -= aligned(tile.nbytes)
            stages.append(Nest(tuple(loops), (Store(tile, place, load),)))
            staged[load] = Load(tile, place)
    return stages, staged
