"""Fourier transforms. PyTorch has padded, cut and checked the signal already."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.table import operator

# PyTorch's `normalization` is 0 for none, 1 for the root of the length and 2 for the length.
_FORWARD = ("backward", "ortho", "forward")
_INVERSE = _FORWARD[::-1]


@operator("aten._fft_c2c")
def _complex(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    if not dims:
        return x
    if forward:
        return ow.fft.fftn(x, axes=tuple(dims), norm=_FORWARD[normalization])
    return ow.fft.ifftn(x, axes=tuple(dims), norm=_INVERSE[normalization])


@operator("aten._fft_r2c")
def _of_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    return (ow.fft.rfftn if onesided else ow.fft.fftn)(x, axes=tuple(dims), norm=_FORWARD[normalization])


@operator("aten._fft_c2r")
def _to_real(x: Tensor, dims: Sequence[int], normalization: int, length: Any) -> Tensor:
    x = _complex(x, dims[:-1], normalization, False)
    return ow.fft.irfft(x, length, dims[-1], _INVERSE[normalization])


operator("prims.fft_c2c")(lambda x, *, dim, forward: _complex(x, dim, 0, forward))
operator("prims.fft_r2c")(lambda x, *, dim, onesided: _of_real(x, dim, 0, onesided))
operator("prims.fft_c2r")(lambda x, *, dim, last_dim_size: _to_real(x, dim, 0, last_dim_size))


@operator("aten.fft_fftfreq")
def _(n: Any, d: float = 1.0, **_options: Any) -> Tensor:
    return ow.fft.fftfreq(n, d, dtype="float64")


@operator("aten.fft_rfftfreq")
def _(n: Any, d: float = 1.0, **_options: Any) -> Tensor:
    return ow.fft.rfftfreq(n, d, dtype="float64")
