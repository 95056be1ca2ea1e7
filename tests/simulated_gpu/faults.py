"""The two ways in which the simulation objects."""


class Fault(AssertionError):  # noqa: N818
    """Something that a GPU would let pass, with an undefined result. Product code catches no AssertionError."""


class UnsupportedPtxError(Exception):
    """PTX that is wrong, or that the interpreter does not know."""
