"""Pickles name private modules. These are the old names of modules and functions that have moved since a release."""

import sys

from ._array import complex_numbers, elementwise
from ._guards import logged
from ._methods import construction, values
from ._tracing import modes

_MOVED = {"_core": values, "_jit.logged": logged, "_recording.modes": modes, "_tensor": construction}
sys.modules.update({f"{__package__}.{name}": module for name, module in _MOVED.items()})
vars(elementwise).update(conj=complex_numbers.conj, real=complex_numbers.real)
