"""The discrete Fourier transform along one axis, on which all functions of this plugin are built."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_fft import kernel
from opweave_fft.planning import Plan, Problem, plan_for, prime_factors, roots_of_unity

_LARGEST_RADIX = 100  # beyond it, a convolution is faster than the butterfly
_OTHER_SIDE = {None: None, "input": "output", "output": "input"}


def checked_length(n: int) -> int:
    if n < 1:
        raise ValueError(f"a transform needs at least 1 point, not {n}")
    return n


def _spec(x: Tensor, *, n: Any, axis: int, real: str | None, **_attrs: Any) -> ow.Spec:
    if real not in _OTHER_SIDE:
        raise ValueError(f"real must be None, 'input' or 'output', not {real!r}")
    if x.dtype not in ((np.float32, np.float64) if real == "input" else (np.complex64, np.complex128)):
        raise TypeError(f"x must be {'float32 or float64' if real == 'input' else 'complex'}")
    dtype = ow.dtypes.real_part(x.dtype) if real == "output" else np.result_type(x.dtype, np.complex64)
    if x.shape is None:
        return ow.Spec(None, dtype)
    axis = ow.normalize_axis(axis, x.ndim)
    if isinstance(n, int):
        checked_length(n)
    ow.same_size(x.shape[axis], n // 2 + 1 if real == "output" else n)
    return ow.Spec((*x.shape[:axis], n // 2 + 1 if real == "input" else n, *x.shape[axis + 1 :]), dtype)


@ow.op(along="axis", flat=True)
def stockham(
    x: Tensor, *, n: Any, axis: int, real: str | None, inverse: bool, power: float, mirrored: bool
) -> ow.Spec:
    """`dft` by butterflies. Real numbers must lie along the last axis, and be even in number."""
    spec = _spec(x, n=n, axis=axis, real=real)
    if real and (ow.normalize_axis(axis, x.ndim) != x.ndim - 1 or (isinstance(n, int) and n % 2)):
        raise ValueError("real numbers must lie along the last axis, and be even in number")
    return spec


def _plan(
    x: Tensor, *, n: int, axis: int, real: str | None, inverse: bool, power: float, mirrored: bool
) -> Plan:
    axis, dtype = ow.normalize_axis(axis, x.ndim), np.result_type(x.dtype, np.complex64)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return plan_for(Problem(outer, n, inner, dtype, real, bool(inverse), 1 / n**power, bool(mirrored)))


stockham.cpu(kernel.run)


@stockham.tables
def _(x: Tensor, **attrs: Any) -> list[np.ndarray]:
    plan = _plan(x, **attrs)
    return [plan.items, plan.steps, plan.table]


@stockham.scratch
def _(x: Tensor, **attrs: Any) -> ow.Spec:
    plan = _plan(x, **attrs)
    return ow.Spec(plan.scratch, plan.table.dtype)


@stockham.cost
def _(x: Tensor, **attrs: Any) -> tuple[float, int]:
    plan = _plan(x, **attrs)
    return plan.cycles, plan.scratch[0]


@stockham.batch
def _(x: Tensor, *, axis: int, **attrs: Any) -> Tensor:
    return stockham(x, axis=ow.normalize_axis(axis, x.ndim - 1) + 1, **attrs)


def _has_butterflies(n: int) -> bool:
    return max(prime_factors(n), default=1) <= _LARGEST_RADIX


def along(values: np.ndarray, x: Tensor, axis: int, dtype: Any) -> Tensor:
    """A constant that broadcasts against `x`, with its `values` along `axis`."""
    return ow.constant(values.reshape(-1, *[1] * (x.ndim - 1 - axis)), dtype)


def resized(x: Tensor, n: Any, axis: int) -> Tensor:
    """`x` cut, or padded with zeros, to the length `n` along `axis`."""
    return x if x.shape[axis] == n else _resized(x, n=n, axis=axis)


@ow.index_map(name="resized")
def _resized(x: Any, *, n: Any, axis: int) -> Any:
    """`x` cut, or padded with zeros, to the length `n` along `axis`."""
    axis = ow.normalize_axis(axis, len(x.shape))
    return (*x.shape[:axis], n, *x.shape[axis + 1 :]), lambda *index: x[index].padded(0)


def _bluestein(x: Tensor, axis: int, inverse: bool, power: float) -> Tensor:
    """The transform as a convolution of a convenient length, by `jk = (j**2 + k**2 - (k - j)**2) / 2`."""
    n = x.shape[axis]
    length = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25))
    chirp = roots_of_unity(np.arange(n) ** 2, 2 * n, inverse=inverse)
    taps = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    chirps, response = (along(a, x, axis, x.dtype) for a in (chirp, np.fft.fft(taps) / (length * n**power)))
    attrs = {"n": length, "axis": axis, "real": None, "power": 0, "mirrored": False}
    spectrum = stockham(resized(x * chirps, length, axis), inverse=False, **attrs)
    return resized(stockham(spectrum * response, inverse=True, **attrs), n, axis) * chirps


def _weighted(half: Tensor, n: int, axis: int, weight: float) -> Tensor:
    """Half of a spectrum, with only the real part of the frequencies that are their own mirror image."""
    edges = along(2 * np.arange(n // 2 + 1) % n == 0, half, axis, bool)
    inner = half if weight == 1 else half + half
    return ow.where(edges, ow.real(half), inner)


@ow.composite
def dft(
    x: Tensor,
    *,
    n: Any,
    axis: int = -1,
    real: str | None = None,
    inverse: bool = False,
    power: float = 0,
    mirrored: bool = False,
) -> Tensor:
    """The sums of `x[j] * exp(-2j * pi * j * k / n) / n**power` along `axis`, with a plus sign if `inverse`.

    `real` may name the "input" or the "output". The other side then has only the frequencies up to `n // 2`,
    and with `mirrored` each that has a mirror image counts twice. A real output is the sum's real part.
    """
    _spec(x, n=n, axis=axis, real=real)
    n, axis = int(n), ow.normalize_axis(axis, x.ndim)
    attrs = {"n": n, "inverse": inverse, "power": power, "mirrored": mirrored}
    if real is None:
        if _has_butterflies(n):
            return stockham(x, axis=axis, real=None, **attrs)
        return _bluestein(x, axis, inverse, power)
    if n % 2 == 0 and _has_butterflies(n):
        return ow.moveaxis(stockham(ow.moveaxis(x, axis, -1), axis=-1, real=real, **attrs), -1, axis)
    if real == "input":
        whole = dft(ow.astype(x, np.result_type(x.dtype, np.complex64)), axis=axis, **attrs)
        return _weighted(resized(whole, n // 2 + 1, axis), n, axis, 1 + mirrored)
    return ow.real(dft(resized(_weighted(x, n, axis, 1 + mirrored), n, axis), axis=axis, **attrs))


dft.shape(_spec)


@dft.gradient
@stockham.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, real: str | None, **attrs: Any) -> Tensor:
    return dft(dy, real=_OTHER_SIDE[real], **attrs)  # the matrix is symmetric


def _drawn(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@stockham.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    z, x = _drawn(rng, 14, 3), rng.normal(size=(2, 30))
    attrs = {"inverse": False, "power": 0, "mirrored": False}
    yield Sample(z, n=14, axis=0, real=None, **attrs, expect=np.fft.fft(z, axis=0))
    yield Sample(x, n=30, axis=1, real="input", **attrs, expect=np.fft.rfft(x))


@dft.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    z = _drawn(rng, 2, 5)
    yield Sample(z, n=8, real="output", inverse=True, power=1, mirrored=True, expect=np.fft.irfft(z))


@_resized.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 3))
    yield Sample(x, n=5, axis=1, expect=np.pad(x, ((0, 0), (0, 2))))
