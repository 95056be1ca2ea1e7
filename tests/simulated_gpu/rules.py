"""The table of instructions that compute one register from others, and touch nothing else."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .faults import UnsupportedPtxError
from .parser import TYPES


class Rule(NamedTuple):
    result: np.dtype
    operands: list[np.dtype]
    compute: Callable


_PATTERNS = []


def rule(pattern):
    """Registers a function from the pattern's groups to a `Rule`. A group that names a type arrives as a dtype.

    The pattern must match the whole opcode, so a modifier that nobody thought of is refused rather than ignored.
    """

    def register(make):
        _PATTERNS.append((re.compile(pattern), make))
        return make

    return register


@functools.cache
def rule_for(opcode):
    for pattern, make in _PATTERNS:
        if match := pattern.fullmatch(opcode):
            return make(*(TYPES.get(group, group) for group in match.groups()))
    raise UnsupportedPtxError("unknown instruction")
