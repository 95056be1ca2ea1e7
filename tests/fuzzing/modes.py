"""The conditions under which a random program is compiled and run. Each is a list of context managers."""

from unittest import mock

from checked_mode import checked_memory

from nabla_lite._jit import replay
from nabla_lite._tracing import lazy
from nabla_lite.compiler import costs
from nabla_lite.compiler.primitives import convolution, indexing
from nabla_lite.runtime import disk_cache

# Tiles, threads and some passes come into play only on large tensors. These have them act on small ones.
MINIATURE = {
    "first_cache": 2**8, "second_cache": 2**11, "core_cache": 0, "last_cache": 0, "worth_threads": 0,
    "worth_busy_threads": 0, "much_later": 1, "worth_reusing_an_output": 1, "long_life": 0,
    "large": 8, "worth_a_layout": 8, "vector_axis": 2, "long_reduction": 16, "large_reduction": 2**7,
    "most_partials": 8, "fewest_rows_to_a_partial": 2, "map_tile": 40, "reducing_tile": 40,
    "smallest_matmul_tile": (6, 16), "small_matmul": 1, "small_operand": 2**8, "inner_block": 2**7,
    "long_columns": 8, "split_k_piece": 16, "tall": 9, "dot_depths": (3, 2**14), "work_between_polls": 500,
    "smallest_scores": 1, "wide": 1, "wide_in_a_batch": 1, "attention_rows": 12,
    "resident_panel": 2**12, "paired_depth": 2,
}  # fmt: skip
MINIATURE_GPU = {"fused_matmul": 0, "sorted_block": 4, "selection_chunk": 2, "most_steps_at_once": 3}


def miniature():
    version = mock.patch.object(disk_cache, "_generator_version", return_value=b"miniature")
    parts = mock.patch.multiple(indexing, _MANY_PARTS=2, _LARGE_WHOLE=4)
    return [mock.patch.multiple(costs.CPU, **MINIATURE), parts, mock.patch.object(convolution, "_DEEP", 1), version]


def miniature_gpu():
    version = mock.patch.object(disk_cache, "_generator_version", return_value=b"miniature")
    return [mock.patch.multiple(costs.GPU, **MINIATURE_GPU), version]


def on_the_gpu():
    return [mock.patch.multiple(module, gpu_of=lambda nodes: 0) for module in (lazy, replay)]


MODES = {
    "miniature": lambda: [checked_memory(), *miniature()],
    "miniature, apart": lambda: [*miniature(), checked_memory(apart=True)],
    "plain": lambda: [checked_memory()],
    "apart": lambda: [checked_memory(apart=True)],
    "gpu": on_the_gpu,
    "gpu, miniature": lambda: [*on_the_gpu(), *miniature_gpu()],
}
