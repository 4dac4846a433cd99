"""Fourier transforms along the last axes."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.shapes import result_spec
from opweave_jax.table import primitive

_TRANSFORMS = {"FFT": ow.fft.fftn, "IFFT": ow.fft.ifftn, "RFFT": ow.fft.rfftn, "IRFFT": ow.fft.irfftn}


@primitive("fft")
def _(equation: Any, x: Tensor) -> Tensor:
    lengths, spec = tuple(map(int, equation.params["fft_lengths"])), result_spec(equation)
    if 0 in (*x.shape, *spec.shape):
        return ow.zeros(spec.shape, spec.dtype)
    return _TRANSFORMS[equation.params["fft_type"].name](x, lengths, tuple(range(-len(lengths), 0)))
