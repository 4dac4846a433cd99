"""SciPy's discrete cosine and sine transforms, as parts of a Fourier transform of twice the length.

Each sums `2 * x[j] * cos(pi * (j + a) * (k + b) / m)`, or the sine, where `a` and `b` are whole or half.
"""

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_fft.dft import dft, length_of, resized
from opweave_fft.roots import roots_of_unity
from opweave_fft.transforms import inexact, lengths_and_axes, power_of

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _spec(x: Tensor, *, sine: bool, type: int, axis: int, **_attrs: Any) -> ow.Spec:
    if type not in _INVERSE_TYPES:
        raise ValueError(f"type must be 1, 2, 3 or 4, not {type!r}")
    n = None if x.shape is None else x.shape[ow.normalize_axis(axis, x.ndim)]
    if isinstance(n, int) and length_of(n) == 1 and type == 1 and not sine:
        raise ValueError("a cosine transform of type 1 needs at least 2 points")
    return x.spec


@ow.composite
def cosine_transform(
    x: Tensor, *, sine: bool, type: int, axis: int, power: float, orthogonal: bool
) -> Tensor:
    """The cosine or sine transform of real numbers, divided by its period to the `power`."""
    _spec(x, sine=sine, type=type, axis=axis)
    axis, complex_dtype = ow.normalize_axis(axis, x.ndim), np.result_type(x.dtype, np.complex64)
    n = int(x.shape[axis])
    m = n if type > 1 else n + 1 if sine else n - 1
    # In halves: the places `j + a` and `k + b`.
    a, b = (1 if half else 2 * sine for half in (type in (2, 4), type in (3, 4)))
    j, k = 2 * np.arange(n) + a, 2 * np.arange(n) + b
    # A point that is its own mirror image counts once.
    before = np.where(j % (2 * m) == 0, math.sqrt(0.5) if orthogonal else 0.5, 1)
    after = np.where((k % (2 * m) == 0) & orthogonal, math.sqrt(0.5), 1) * 2 / (2 * m) ** power
    turn = 1j if sine else 1  # which makes the sine the real part

    def times(y: Tensor, factors: np.ndarray) -> Tensor:
        dtype = complex_dtype if np.iscomplexobj(factors) else x.dtype
        return (
            y
            if (factors == 1).all()
            else y * ow.constant(factors.reshape(-1, *[1] * (x.ndim - 1 - axis)), dtype)
        )

    def window(y: Tensor, start: int) -> Tensor:
        return y[(slice(None),) * axis + (slice(start, start + n),)]

    if type < 3:
        spectrum = dft(times(x, before), 2 * m, axis, "input")
        phases = roots_of_unity(a * k, 8 * m, inverse=False)
        return ow.real(times(window(spectrum, b // 2), after * turn * phases))
    turned = ow.astype(
        times(x, before * after * turn * roots_of_unity(j, 8 * m, inverse=False)), complex_dtype
    )
    if type == 3:
        padded = ow.pad(turned, [(a // 2, 1 - a // 2) if at == axis else (0, 0) for at in range(x.ndim)])
        return window(dft(padded, 2 * m, axis, "output"), 0)
    spectrum = dft(turned, 2 * m, axis)
    return ow.real(times(window(spectrum, 0), roots_of_unity(np.arange(n), 4 * m, inverse=False)))


cosine_transform.shape(_spec)


@cosine_transform.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 5))
    cosines = np.cos(np.pi / 5 * np.outer(np.arange(5) + 0.5, np.arange(5)))
    yield Sample(x, sine=False, type=2, axis=1, power=0, orthogonal=False, expect=2 * x @ cosines)


def _transformed(
    a: Any,
    type: int,
    s: Any,
    axes: Any,
    norm: str | None,
    orthogonalize: bool | None,
    sine: bool,
    inverse: bool,
) -> Tensor:
    x, power = inexact(a), power_of(norm, inverse=inverse)
    if ow.dtypes.is_complex(x.dtype):
        parts = (
            _transformed(part(x), type, s, axes, norm, orthogonalize, sine, inverse)
            for part in (ow.real, ow.imag)
        )
        return next(parts) + 1j * next(parts)
    s, axes = ([given] if isinstance(given, numbers.Integral) else given for given in (s, axes))
    pairs = lengths_and_axes(x, s, axes)
    if len({axis for _, axis in pairs}) < len(pairs):
        raise ValueError(f"axes must not repeat, as they do in {tuple(axes)}")
    type = _INVERSE_TYPES.get(type, type) if inverse else type
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for n, axis in pairs:
        x = x if n is None else resized(x, length_of(n), axis)
        x = cosine_transform(x, sine, type, axis, power, orthogonal)
    return x


def _lengths(n: Any) -> list[Any] | None:
    return None if n is None else [length_of(n)]


def dct(
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """The discrete cosine transform of `type` 1, 2, 3 or 4 along `axis`, as SciPy defines it."""
    return dctn(x, type, _lengths(n), [axis], norm, orthogonalize=orthogonalize)


def idct(
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """The inverse of `dct` of that `type`."""
    return idctn(x, type, _lengths(n), [axis], norm, orthogonalize=orthogonalize)


def dst(
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """The discrete sine transform of `type` 1, 2, 3 or 4 along `axis`, as SciPy defines it."""
    return dstn(x, type, _lengths(n), [axis], norm, orthogonalize=orthogonalize)


def idst(
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """The inverse of `dst` of that `type`."""
    return idstn(x, type, _lengths(n), [axis], norm, orthogonalize=orthogonalize)


def dctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """`dct` along each of `axes`, or along all, with the lengths `s`."""
    return _transformed(x, type, s, axes, norm, orthogonalize, sine=False, inverse=False)


def idctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """`idct` along each of `axes`, or along all, with the lengths `s`."""
    return _transformed(x, type, s, axes, norm, orthogonalize, sine=False, inverse=True)


def dstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """`dst` along each of `axes`, or along all, with the lengths `s`."""
    return _transformed(x, type, s, axes, norm, orthogonalize, sine=True, inverse=False)


def idstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: Any = None,
) -> Tensor:
    """`idst` along each of `axes`, or along all, with the lengths `s`."""
    return _transformed(x, type, s, axes, norm, orthogonalize, sine=True, inverse=True)
