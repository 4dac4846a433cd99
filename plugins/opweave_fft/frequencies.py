"""The frequencies of a transform, and the order in which they come."""

import contextlib
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_fft.dft import length_of


def _scaled(cycles: Callable[[Any], Tensor], n: Any, d: Any, dtype: Any, device: str | None) -> Tensor:
    """`cycles(n) / (n * d)`, which is rounded only once."""
    n = length_of(n)
    if dtype is not None and not ow.dtypes.is_float(ow.as_dtype(dtype)):
        raise TypeError(f"frequencies need a dtype of real floats, not {ow.as_dtype(dtype)}")
    default = ow.floating(ow.as_tensor(d).dtype)[0]

    def build(dtype: Any) -> Tensor:
        exact = ow.astype(cycles(n), np.float64) / (ow.astype(d, np.float64) * n)
        return ow.astype(exact, default if dtype is None else dtype)

    with contextlib.nullcontext() if device is None else ow.device(device):
        return ow.default_floats(build, d) if dtype is None else build(dtype)


def _signed(n: Any) -> Tensor:
    k = ow.arange(n)
    return ow.where(2 * k < n, k, k - n)


def fftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequencies that `fft` gives for `n` samples at the distance `d`. The negative come last."""
    return _scaled(_signed, n, d, dtype, device)


def rfftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequencies that `rfft` gives for `n` samples at the distance `d`."""
    return _scaled(lambda n: ow.arange(n // 2 + 1), n, d, dtype, device)


def _rolled(a: Any, axes: Any, sign: int) -> Tensor:
    x = ow.as_tensor(a)
    chosen = range(x.ndim) if axes is None else [axes] if isinstance(axes, numbers.Integral) else axes
    axes = tuple(ow.normalize_axis(axis, x.ndim) for axis in chosen)
    return ow.roll(x, tuple(sign * (x.shape[axis] // 2) for axis in axes), axes) if axes else x


def fftshift(x: Any, axes: Any = None) -> Tensor:
    """`x` with the frequency zero moved to the middle of each of `axes`, or of all."""
    return _rolled(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled(x, axes, -1)
