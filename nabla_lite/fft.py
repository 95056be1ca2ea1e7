"""Discrete Fourier transforms of any length: the array API's `fft` extension, and its two-dimensional cases.

`n` or `s` gives the lengths of the signal, to which it is cut or padded with zeros. `norm` says which direction is
divided by the length: "backward", "forward", or "ortho" for both by its root. `axis` and `axes` may be spelled `dim`.
"""

from ._array.fourier import (
    fft,
    fft2,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip
