"""Fourier and cosine transforms. The error of each result is bounded by the magnitudes of its whole row."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from fuzzer import bounded
from fuzzer.bounded import Link, Value, cast, kind
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, conj, moved, real
from fuzzer.steps import step

_NORMS = (None, None, "ortho", "forward")
_ROUNDINGS = 8
_LONGEST_MATRIX = 300


def _arguments(b: Builder, x: Ref) -> dict[str, Any]:
    require(b[x].inexact and b[x].ndim)
    axis = b.below(b[x].ndim)
    n = b.one_of([b[x].shape[axis], b[x].shape[axis], 2 * b[x].shape[axis], b.size(), 30, 103])
    require(n and b[x].size)
    return {"n": n, "axis": axis, "norm": b.one_of(_NORMS)}


@step(3)
def fourier(b: Builder, x: Ref) -> Ref:
    names = "fft ifft irfft hfft".split() + ["rfft", "rfft", "ihfft"] * (kind(b[x].dtype) == "f")
    return b.call(f"fft.{b.one_of(names)}", x, **_arguments(b, x))


@step(1)
def cosine(b: Builder, x: Ref) -> Ref:
    arguments = _arguments(b, x)
    require(kind(b[x].dtype) == "f" and 1 < arguments["n"] <= _LONGEST_MATRIX)
    return b.call(f"fft.{b.one_of('dct idct dst idst'.split())}", x, type=1 + b.below(4), **arguments)


def _resized(x: Value, n: int, axis: int, least: Any) -> Value:
    x = cast(x, np.result_type(x.dtype, least))
    widths = [(0, max(n - size, 0) * (at == axis)) for at, size in enumerate(x.shape)]
    return moved(lambda places: np.take(np.pad(places, widths), np.arange(n), axis), x)


def _linear(x: Value, array: np.ndarray, axis: int, gain: float, pull: Callable[[Value], Value]) -> Value:
    """`array`, whose rows are those of `x` times a matrix with no element beyond `gain`."""
    own = _ROUNDINGS * bounded.rounding(x.dtype, x.magnitude)
    # Which parts of which results a NaN reaches depends on the algorithm.
    error = gain * np.where(np.isnan(x.array), np.inf, x.error + own).sum(axis, keepdims=True)
    return bounded.rounded(array, x.dtype, error, [Link(x, pull)])


def _complex(name: str, x: Value, n: int, axis: int, norm: str | None) -> Value:
    x, transform = _resized(x, n, axis, np.complex64), getattr(np.fft, name)
    gain = abs(transform(np.eye(1, n), norm=norm)[0, 0])
    pull = functools.partial(_complex, name, n=n, axis=axis, norm=norm)  # the matrix is symmetric
    return _linear(x, transform(x.array, n, axis, norm), axis, gain, pull)


def _from_real(name: str, x: Value, n: int, axis: int, norm: str | None) -> Value:
    return _resized(_complex(name, x, n, axis, norm), n // 2 + 1, axis, np.complex64)


def _to_real(name: str, x: Value, n: int, axis: int, norm: str | None) -> Value:
    x, k = _resized(x, n // 2 + 1, axis, np.complex64), np.arange(n)
    whole = moved(np.take, x, np.minimum(k, n - k), axis)
    mirrored = Value((2 * k > n).reshape(-1, *[1] * (x.ndim - 1 - axis)), bool)
    return real(_complex(name, bounded.where(mirrored, conj(whole), whole), n, axis, norm))


def _times_matrix(x: Value, matrix: np.ndarray, axis: int) -> Value:
    array = np.moveaxis(np.moveaxis(x.array, axis, -1) @ matrix, -1, axis)
    return _linear(x, array, axis, 2 * abs(matrix).max(), lambda dy: _times_matrix(dy, matrix.T, axis))


def _cosines(name: str, x: Value, type: int, n: int, axis: int, norm: str | None) -> Value:
    matrix = getattr(scipy.fft, name)(np.eye(n), type, norm=norm)
    return _times_matrix(_resized(x, n, axis, np.float32), matrix, axis)


for _form, _names in (
    (_complex, {"fft": "fft", "ifft": "ifft"}),
    (_from_real, {"rfft": "fft", "ihfft": "ifft"}),
    (_to_real, {"hfft": "fft", "irfft": "ifft"}),
    (_cosines, {name: name for name in ("dct", "idct", "dst", "idst")}),
):
    FUNCTIONS.update({f"fft.{name}": functools.partial(_form, base) for name, base in _names.items()})
