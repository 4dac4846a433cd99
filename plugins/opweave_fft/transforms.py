"""NumPy's transforms, along one axis and along several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_fft.dft import dft, length_of

# The power of the length that divides a forward transform.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def power_of(norm: str | None, *, inverse: bool) -> float:
    if norm not in _POWERS:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return 1 - _POWERS[norm] if inverse else _POWERS[norm]


def inexact(a: Any) -> Tensor:
    """`a` in single or double precision. Integers and bools become double, as in NumPy."""
    x = ow.as_tensor(a)
    return ow.astype(x, np.result_type(x.dtype, np.float32) if ow.dtypes.is_inexact(x.dtype) else np.float64)


def _transformed(a: Any, n: Any, axis: int, norm: str | None, real: str | None, inverse: bool) -> Tensor:
    x = inexact(a)
    if real != "input":
        x = ow.astype(x, np.result_type(x.dtype, np.complex64))
    elif ow.dtypes.is_complex(x.dtype):
        raise TypeError(f"the transform of a real signal cannot take {x.dtype}: use ow.real, or ow.fft.fft")
    axis = ow.normalize_axis(axis, x.ndim)
    n = length_of((2 * (x.shape[axis] - 1) if real == "output" else x.shape[axis]) if n is None else n)
    power = power_of(norm, inverse=inverse)
    return dft(x, n, axis, real, inverse=inverse, power=power, mirrored=real == "output")


def fft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along `axis`, which is first cut or padded to the length `n`."""
    return _transformed(a, n, axis, norm, None, inverse=False)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _transformed(a, n, axis, norm, None, inverse=True)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first `n // 2 + 1` frequencies of a real signal. The others are their conjugates."""
    return _transformed(a, n, axis, norm, "input", inverse=False)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`: a real signal of the length `n`, which is even unless it is given."""
    return _transformed(a, n, axis, norm, "output", inverse=True)


def hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum, of the length `n`, of a signal with Hermitian symmetry whose first half is `a`."""
    return _transformed(a, n, axis, norm, "output", inverse=False)


def ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _transformed(a, n, axis, norm, "input", inverse=True)


def lengths_and_axes(x: Tensor, s: Sequence[Any] | None, axes: Sequence[int] | None) -> list[tuple[Any, int]]:
    """Pair each axis with its length. That is None where `s` is, and -1 stands for the length in `x`."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths, but there are {len(axes)} axes")
    axes = [ow.normalize_axis(axis, x.ndim) for axis in axes]
    lengths = [None] * len(axes) if s is None else s
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes, strict=True)]


def _along_each(transform: Any, x: Tensor, pairs: Sequence[tuple[Any, int]], norm: str | None) -> Tensor:
    power_of(norm, inverse=False)
    for n, axis in pairs:
        x = transform(x, n, axis, norm)
    return x


def _real_axis_apart(x: Tensor, s: Any, axes: Any) -> tuple[list[tuple[Any, int]], tuple[Any, int]]:
    if not (pairs := lengths_and_axes(x, s, axes)):
        raise ValueError("a transform of real numbers needs at least one axis")
    return pairs[:-1], pairs[-1]


def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`fft` along each of `axes`, or along all, with the lengths `s`."""
    x = ow.as_tensor(a)
    return _along_each(fft, x, lengths_and_axes(x, s, axes)[::-1], norm)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    x = ow.as_tensor(a)
    return _along_each(ifft, x, lengths_and_axes(x, s, axes)[::-1], norm)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    x = ow.as_tensor(a)
    others, last = _real_axis_apart(x, s, axes)
    return _along_each(fft, rfft(x, *last, norm), others[::-1], norm)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`. `s` has the lengths of the result."""
    x = ow.as_tensor(a)
    others, last = _real_axis_apart(x, s, axes)
    return irfft(_along_each(ifft, x, others, norm), *last, norm)


def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn` along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn` along the last two axes."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn` along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn` along the last two axes."""
    return irfftn(a, s, axes, norm)
