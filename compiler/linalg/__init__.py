"""Linear algebra: its primitives, and the two ways in which each is computed.

`solves.py` and `factorizations.py` have the primitives and their derivatives. `expand/linear_algebra.py` later turns
each into the straight-line code of `small.py`, or into the calls of `lapack.py`. Every one takes batches of matrices,
along any leading axes.
"""
