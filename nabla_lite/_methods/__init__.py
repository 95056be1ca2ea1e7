"""The methods of `Tensor`. Importing each of these modules adds some to the class."""

from . import attributes, construction, gradients, operators, pytorch, values  # noqa: F401
