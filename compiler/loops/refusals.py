"""Why a kernel is not a part of the one whose result it reads, in the words that `show_graph` prints."""

import enum


class Refusal(enum.StrEnum):
    NEVER_FUSES = "a sort, cumsum, scatter or long concat always has kernels of its own"
    LIBRARY = "cuBLAS runs a matmul by itself"
    REGION = "a loop, a branch, an FFT or a call to LAPACK or Python takes and gives its values in memory"
    TOO_LARGE = "one kernel would be too large to compile quickly"
    UNFINISHED = "it needs a reduction over all of that kernel's tiles"
    NEEDS_ALL = "each of its tiles reads from many of that kernel's tiles"
    WIDE_MATMUL = "a matmul this large is tiled by columns as well as rows, and whole rows are needed here"
    OTHER_MATMULS = "a kernel holds at most two large matmuls, with the same rows"
    LONG_ROWS = "the rows that they share are too long to keep in cache, or too few to share among threads"
    TOO_EARLY = "its large result would be held in memory long before it is used"
    CYCLE = "another kernel has to run between them"
    ATTENTION = "it is tiled around a large product, such as attention's scores, which is then never stored"
    JOINED_ANOTHER = "the op that reads that result was fused with another of its operands"
