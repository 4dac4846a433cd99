"""Discrete Fourier, cosine and sine transforms of any length, under NumPy's and SciPy's names."""

from opweave_fft.cosines import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from opweave_fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from opweave_fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "idct", "idctn",
    "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft", "irfft2", "irfftn", "rfft",
    "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip
