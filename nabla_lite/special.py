"""Special functions, under the names that SciPy and PyTorch give them."""

from ._array.activations import sigmoid as expit
from ._array.elementwise import erf
from ._array.special import (
    digamma,
    erfc,
    erfinv,
    i0e,
    i1e,
    lgamma,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    polygamma,
    xlog1py,
    xlogy,
)
from ._array.statistics import logsumexp

gammaln = lgamma

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "lgamma", "log_ndtr", "logit", "logsumexp",
    "ndtr", "ndtri", "polygamma", "xlog1py", "xlogy",
]  # fmt: skip
