"""What differs between the devices before code generation: the sizes that fusion and tiling aim for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    is_gpu: bool
    cheap: int  # up to this cost, computing a value again beats storing it
    # The elements of one tile. On a CPU its stages share them in cache, and on a GPU it is one block of threads.
    map_tile: int
    reducing_tile: int
    scratch_bytes: int  # tiles shrink until their scratch fits
    # A row is never divided, so fusion must not make a long one unless there are several to share out.
    long_row: int
    longest_row: int
    several_rows: int
    # A split reduction has a partial result for each tile.
    most_partials: int
    fewest_rows_to_a_partial: int


CPU = Limits(
    is_gpu=False,
    cheap=6,
    map_tile=4096,
    reducing_tile=4096,
    scratch_bytes=2**62,
    long_row=2**17,
    longest_row=2**22,
    several_rows=4,
    most_partials=256,
    fewest_rows_to_a_partial=32,
)

GPU = Limits(
    is_gpu=True,
    cheap=32,
    map_tile=1024,
    reducing_tile=4096,
    scratch_bytes=40 * 1024,  # of the 48 KB of static shared memory, the rest being for reductions
    long_row=2**13,
    longest_row=2**17,
    several_rows=32,
    most_partials=2048,
    fewest_rows_to_a_partial=8,
)
