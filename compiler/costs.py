"""The cost model: the machine's figures, and each threshold that a pass or a code generator decides by.

Sizes count elements unless they say bytes. Work is in the units of `Primitive.cost`, about one instruction for one
element. Nothing here depends on the number of threads, so a program gives the same bits however it is shared out.

A symbolic size counts as its typical value. But where a choice would cost all the threads, or quadratic memory, should
the size turn out large, it counts as large.
"""

import itertools
import math
from dataclasses import dataclass

from .ir import Kind, Node, is_symbolic, typical


def at_most(length: int) -> float:
    """For a choice that must still be good if a symbolic length turns out large."""
    return math.inf if is_symbolic(length) else length


@dataclass
class CostModel:
    """The defaults are a CPU's."""

    # The machine, in bytes
    first_cache: int = 2**13  # the share of each cache that one operand can count on
    second_cache: int = 2**18
    core_cache: int = 2**20  # a larger value is worth prefetching, and worth computing twice to save memory
    last_cache: int = 12 * 2**20  # larger results are streamed past the caches
    colliding_stride: int = 2**10  # reaches only a few of the first cache's sets
    stream_prefetch_distance: int = 2**9  # for each of several that are read side by side
    scratch: int = 2**62  # tiles shrink until their scratch fits
    worth_threads: int = 100_000  # work: about ten microseconds
    worth_busy_threads: int = 5_000  # just after such a kernel, when they are awake and have its data in their caches

    # Storing or inlining
    cheap: int = 6  # up to this work, computing a value again beats storing it
    cheap_to_broadcast: int = 6
    often: int = 256  # reads of each element, for which even a copy pays
    hoists_scalars: bool = True  # out of a tile's loops, of which a GPU's thread takes only a step or two
    dearest_to_rematerialize: int = 64
    much_later: int = 3  # matmuls
    worth_reusing_an_output: int = 2**18  # bytes
    long_life: int = 8  # steps

    # Axes
    large: int = 2**14  # below this, special loops cost more to compile than they save
    worth_a_layout: int = 2**12  # a smaller value is stored in the order of its axes
    short_axis: int = 4  # is unrolled
    overlap: int = 4  # of windows, from which padding is stored and not worked out in each
    small_window: int = 64  # counts once towards a tile's size, if windows overlap
    pads_in_place: bool = True  # which takes more kernels, and less memory traffic
    vector_axis: int = 8  # the shortest that is worth running along
    long_reduction: int = 512  # leading axes this long, of an operand this large, are split among tiles
    large_reduction: int = 2**15
    most_partials: int = 256
    fewest_rows_to_a_partial: int = 32
    combining_tile: int = 2**62  # of the kernel that adds up the partial results
    # Where one block of threads takes a whole row, a few long rows are cut into pieces. A running sum has only a warp.
    few_reduced_rows: int = 128
    long_reduced_row: int = 2**16
    reduced_piece: int = 2**13
    few_running_rows: int = 4096
    running_piece: int = 1024

    # Tiles. A row is never divided, so fusion must not make a long one unless there are several to share out.
    map_tile: int = 4096
    reducing_tile: int = 4096
    long_row: int = 2**17
    longest_row: int = 2**22
    several_rows: int = 4
    outer_run: int = 32  # whole cache lines along a contiguous axis, when that is not the last one

    # Loops
    most_kernels_in_a_step: int = 32  # for a loop to become one kernel
    work_between_polls: int = 2**28  # such a kernel returns after this much, so that Ctrl-C can stop the loop
    most_steps_at_once: int = 2**62  # the same, where a step takes longer than its work suggests
    one_tile_in_a_step: int = 0  # work that one tile does sooner than a launch of several would start
    most_scalar_work: int = 2000  # of a body that is written out element by element
    stage_work: int = 16  # what handing values from one stage to the next costs

    # Sorts, where a block of threads takes a row
    sorted_block: int = 4096  # fills shared memory
    selection_chunk: int = 32

    # Matmuls
    fused_matmul: int = 2**18  # multiplications that take no longer as a reduction than a call of a library would
    matmul_tile: tuple[int, int] = (288, 256)
    smallest_matmul_tile: tuple[int, int] = (48, 64)
    few_rows: int = 16  # a matmul with no more is bound by reading its right operand
    few_dot_rows: int = 50  # up to so many, dot products beat packing a transposed operand
    few_decoding_rows: int = 6  # the same for a narrow operand, which packing decodes only once
    # Shorter, adding up a dot product's lanes costs too much. Longer, its error grows.
    dot_depths: tuple[int, int] = (256, 2**14)
    thin_tile_widths: tuple[int, int] = (384, 2048)  # so that it reads that in long runs
    enough_matmul_tiles: int = 8
    balanced_threads: int = 4  # tiles come in multiples of this, where that costs little
    rows_to_load_a_panel: float = 0.7  # what the right operand adds to an inner step, as so many more rows
    rows_to_start_a_tile: tuple[float, float] = (0.5, 1.5)  # fetching it, and packing it too, for each lane of a vector
    columns_to_start_a_tile: int = 4  # fetching the left operand
    small_matmul: int = 2**17  # multiplications that are not worth dividing
    small_operand: int = 2**16  # with no larger a right operand, a tile loses little by having whole rows
    tiny_operand: int = 2**12  # matmuls with no larger a right operand share a kernel in any number
    tall: int = 128  # rows
    most_prefetched_lines: int = 4  # in a turn of the inner loop. With more, the matmul is bound by memory anyway.
    inner_block: int = 1024  # bytes of one row along the inner axis
    paired_depth: int = 16  # the shortest inner axis that repays adding up the two halves of a pair
    resident_panel: int = 2**15  # bytes of a block of the right operand, which stays in the first cache
    passing_strips: int = 5 * 2**15  # bytes of a block of the left one, which is then read again for each panel
    long_columns: int = 256  # a vector times a matrix this large stays a matmul
    split_k_result: int = 2**13  # the largest that is split
    split_k_piece: int = 1024  # the shortest
    winograd_channels: int = 40  # the fewest that repay its transforms, as the harmonic mean of those in and out
    winograd_vectors: int = 4  # the same in vectors, since wider ones speed up the products more than the transforms
    winograd_patches: int = 64  # the fewest that repay transforming the kernel at each call
    winograd_piece: int = 2**22  # bytes of transformed images at a time
    many_channels: int = 256  # of a convolution that may store its patches
    light_epilogue: int = 10  # work, of a map that takes a matmul's sums from their registers
    many_products: int = 4  # of one matrix

    # Linear algebra and FFTs
    small_matrix: int = 6  # the longest side of one that is written out entry by entry
    small_complex_matrix: int = 4
    tiny_sides: range = range(2, 5)  # of matrices whose products are too, if there are many
    many_matrices: int = 64
    shared_matrix: int = 256  # our threads share a batch of these. LAPACK shares each larger one among its own.
    few_transforms: int = 4  # fewer leave most of a vector empty
    short_fft: int = 64  # is not worth dividing
    long_fft: int = 4096  # a vector of longer ones does not fit in the second cache

    # Attention
    smallest_scores: int = 2**18
    deepest_head: int = 128  # inner axis that is cheap to multiply along a second time
    widest_exit: int = 512
    wide: int = 8  # times the inner axis. One matrix is likely a layer's, and faster in square tiles.
    wide_in_a_batch: int = 2
    attention_rows: int = 48

    def is_large(self, node: Node) -> bool:
        return typical(node.nbytes) >= self.core_cache

    def is_wide(self, node: Node) -> bool:
        """Whether it is a matmul whose result is far larger than its operands, as attention's scores are."""
        if node.op.kind is not Kind.MATMUL or node.dtype.kind != "f" or at_most(node.size) < self.smallest_scores:
            return False
        (rows, columns), inner = map(at_most, node.shape[-2:]), at_most(node.inputs[0].shape[-1])
        if typical(math.prod(node.shape[:-2])) > 1:
            return 0 < inner <= self.deepest_head and min(rows, columns) >= self.wide_in_a_batch * inner
        is_square = columns <= 2 * rows and (columns == math.inf or typical(node.size) >= self.smallest_scores)
        return 0 < inner <= self.deepest_head and self.wide * inner <= columns and is_square

    def sums_rows(self, product: Node) -> bool:
        """Whether it is `x.T @ g` for tall matrices, as a small layer's gradient is. Each tile can add its rows."""
        is_tall = product.ndim == 2 and typical(product.inputs[0].shape[1]) >= max(
            self.tall, *map(typical, product.shape)
        )
        return is_tall and product.inputs[0].op.name == "permute" and typical(product.size) <= self.tiny_operand

    def may_be_scores(self, node: Node) -> bool:
        """The same for deeper heads and any shape of matrix, where a layer's product would pass too."""
        if node.op.kind is not Kind.MATMUL or node.dtype.kind != "f" or at_most(node.size) < self.smallest_scores:
            return False
        inner = at_most(node.inputs[0].shape[-1])
        return 0 < inner <= self.widest_exit and min(map(at_most, node.shape[-2:])) >= self.wide_in_a_batch * inner

    def split_axes(self, reduction: Node) -> list[int]:
        """The leading axes that it reduces, if it pays for each tile to take some of their rows."""
        leading = list(itertools.takewhile(lambda axis: reduction.shape[axis] == 1, range(reduction.ndim)))
        (x,) = reduction.inputs
        rows = math.prod(x.shape[: len(leading)])
        is_long = at_most(x.size) > self.large_reduction and at_most(rows) >= self.long_reduction
        return leading if is_long else []


CPU = CostModel()
GPU = CostModel(
    scratch=40 * 1024,  # of the 48 KB of static shared memory, the rest being for reductions
    cheap=32,
    hoists_scalars=False,
    small_window=0,
    pads_in_place=False,
    most_partials=2048,
    fewest_rows_to_a_partial=8,
    combining_tile=8,  # one sector, so that there are enough blocks
    map_tile=1024,
    long_row=2**13,
    longest_row=2**17,
    several_rows=32,
    most_steps_at_once=1024,
    one_tile_in_a_step=2**19,
    stage_work=64,
)
