"""How work is divided among threads and registers. `kernels` also checks values against the NumPy evaluator."""

import math

import numpy as np
import pytest
from helpers import kernels

import nabla_lite as nb
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.backends.cpu.matmul_plan import MatmulPlan
from nabla_lite.compiler.loops.ir import Matmul
from nabla_lite.compiler.pipeline import build_program

pytestmark = pytest.mark.usefixtures("checked")
PANEL = host().register_tile(np.dtype(np.float32), 6, 1024)[1]  # which differs fourfold among CPUs


def kernels_of(function, *arrays):
    graph = nb.jit(function)._subject(list(map(nb.tensor, arrays)), {}).graph
    return build_program(graph, host()).steps


@pytest.mark.parametrize(
    ("rows", "inner", "panels", "after"),
    [(49, 960, 10, nb.tanh), (196, 320, 20, nb.tanh), (64, 256, 16, lambda y: y - y.mean(-1, keepdims=True))],
)
def test_a_matmuls_tiles_can_be_shared_evenly(rows, inner, panels, after, rng):
    columns = panels * PANEL
    arrays = rng.standard_normal((rows, inner), np.float32) / 30, rng.standard_normal((inner, columns), np.float32)
    tiles = math.prod(var.extent for var in kernels_of(lambda x, w: after(x @ w), *arrays)[0].grid)
    assert tiles % 2 / tiles < 0.1  # the share of the time for which one of two threads waits
    kernels(lambda x, w: after(x @ w), *arrays)


@pytest.mark.parametrize(("channels", "side", "taps", "step"), [(32, 13, 3, 1), (43, 17, 5, 2), (24, 9, 7, 1)])
def test_a_depthwise_convolution_takes_several_pixels_at_once(channels, side, taps, step, rng):
    def convolve(x, w):
        return nb.nn.functional.conv2d(x.permute(0, 3, 1, 2), w, stride=step, groups=channels).permute(0, 2, 3, 1)

    x = rng.standard_normal((2, side + taps, side + taps, channels), np.float32)
    w = rng.standard_normal((channels, 1, taps, taps), np.float32)
    assert any("fmuladd" in host().generate(kernel).llvm_ir() for kernel in kernels_of(convolve, x, w))
    kernels(convolve, x, w)


def test_windows_whose_pixels_collide_in_the_cache_are_copied(rng):
    def kernel_gradient(x, w):
        return nb.grad(lambda w: nb.nn.functional.conv2d(x.permute(0, 3, 1, 2), w).square().sum())(w)

    x, w = rng.standard_normal((2, 12, 11, 256), np.float32), rng.standard_normal((256, 256, 3, 3), np.float32)
    stages = [stage for kernel in kernels_of(kernel_gradient, x, w) for stage in kernel.stages]
    assert any(MatmulPlan(stage, host(), None).copies_strip for stage in stages if isinstance(stage, Matmul))
    kernels(kernel_gradient, x, w)
    kernels(kernel_gradient, x[:, :7, :6], w[:130])  # the last panel is ragged
