"""Faults that the random programs have found, each cut down to a small case."""

import numpy as np
from checked_mode import checked_memory

import nabla_lite as nb
from nabla_lite.nn import functional


def test_a_padded_read_in_a_tail_of_several_registers_stays_inside_its_buffer():
    with checked_memory(apart=True):
        convolve = nb.jit(lambda x, w: functional.conv2d(x, w, padding=1, groups=8))
        assert convolve(np.ones((1, 8, 1, 147), np.float32), nb.ones(8, 1, 2, 3)).numpy().sum() == 8 * 2 * (3 * 147 - 2)
