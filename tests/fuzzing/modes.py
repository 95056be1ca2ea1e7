"""The conditions under which a random program is compiled and run. Each is a list of context managers."""

import dataclasses
from unittest import mock

from checked_mode import checked_memory

from nabla_lite._jit import replay
from nabla_lite._recording import lazy
from nabla_lite.compiler import limits
from nabla_lite.compiler.cpu import kernel, matmul_plan, prefetch
from nabla_lite.compiler.cpu.target import Target
from nabla_lite.compiler.passes import (
    bulges,
    deep_matmul,
    definitions,
    layouts,
    lower,
    memory,
    recompute,
    short_axes,
    thin_matmul,
    tile,
)
from nabla_lite.runtime import disk_cache

SMALL_TILES = dataclasses.replace(
    limits.CPU, map_tile=40, reducing_tile=40, most_partials=8, fewest_rows_to_a_partial=2
)


def miniature():
    """Tiles, threads and some passes come into play only on large tensors. This has them act on small ones."""
    thresholds = {
        Target: {"limits": SMALL_TILES},
        bulges: {"_SMALLEST": 1, "_WIDE": 1, "_WIDE_IN_A_BATCH": 1},
        deep_matmul: {"_SHORTEST_PIECE": 16},
        definitions: {"_SMALL_OPERAND": 2**8, "_LONG_REDUCTION": 16, "_LARGE_REDUCTION": 2**7},
        kernel: {"_WORTH_THREADS": 0},
        layouts: {"_LARGE": 8, "_SHORTEST": 2},
        lower: {"_BEYOND_THE_CACHE": 0},
        matmul_plan: {"_PANELS_BYTES": 2**11, "_BLOCK_BYTES": 2**7, "_IN_FIRST_CACHE": 2**8},
        memory: {"_WORTH_LODGING": 1, "_LONG_LIFE": 0},
        prefetch: {"_STAYS_IN_CACHE": 0},
        recompute: {"_LARGE": 1, "MUCH_LATER": 1},
        short_axes: {"_LARGE": 8},
        thin_matmul: {"_LONG": 8},
        tile: {"_BULGE_ROWS": 12, "_SMALLEST_MATMUL_TILE": (6, 16), "_SMALL_MATMUL": 1},
        disk_cache: {"_generator_version": lambda: b"miniature"},
    }
    return [mock.patch.multiple(module, **values) for module, values in thresholds.items()]


MODES = {
    "miniature": lambda: [checked_memory(), *miniature()],
    "miniature, apart": lambda: [*miniature(), checked_memory(apart=True)],
    "plain": lambda: [checked_memory()],
    "apart": lambda: [checked_memory(apart=True)],
    "gpu": lambda: [mock.patch.multiple(module, gpu_of=lambda nodes: 0) for module in (lazy, replay)],
}
