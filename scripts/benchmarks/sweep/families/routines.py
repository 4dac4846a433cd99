"""Selection, searching, interpolation, counting, convolution and the small functions of NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.sweep.case import Spelled, both, forward
from benchmarks.sweep.inputs import Input, distinct, indices, normal, positive

_QUARTILES = [0.25, 0.5, 0.75]


def _rising(count: int) -> Input:
    return Input((count,), lambda rng, count: np.linspace(-3, 3, count) + rng.random(count) / count)


def _as_in_numpy(function: Callable[..., Any], **peers: Callable[..., Any]) -> Spelled:
    return Spelled(function, jax=lambda jax, *inputs: function(jax.numpy, *inputs), **peers)


def _everywhere(function: Callable[..., Any], **peers: Callable[..., Any]) -> Spelled:
    return _as_in_numpy(function, torch=function, **peers)


_MEDIAN = _as_in_numpy(lambda m, x: m.median(x, -1), torch=lambda torch, x: torch.median(x, -1).values)
_SEARCH = _everywhere(lambda m, a, v: m.searchsorted(a, v), tf=lambda tf, a, v: tf.searchsorted(a, v))
_INTERP = _as_in_numpy(lambda m, x, xp, fp: m.interp(x, xp, fp))
_CORRELATE = _as_in_numpy(
    lambda m, a, v: m.correlate(a, v, "same"),
    torch=lambda torch, a, v: torch.conv1d(a[None, None], v[None, None], padding="same")[0, 0],
)

CASES = [
    both("median of a vector", _MEDIAN, distinct(200_001)),
    both("median of rows", _MEDIAN, distinct(2000, 101)),
    both("median small", _MEDIAN, distinct(33)),
    both(
        "quantile",
        _as_in_numpy(
            lambda m, x: m.quantile(x, np.array(_QUARTILES, "float32"), 0),
            torch=lambda torch, x: torch.quantile(x, torch.tensor(_QUARTILES), 0),
        ),
        distinct(1001, 200),
    ),
    forward("searchsorted", _SEARCH, _rising(1000), normal(200_000)),
    forward("searchsorted small", _SEARCH, _rising(100), normal(16)),
    both("interp", _INTERP, normal(200_000), _rising(1000), normal(1000)),
    both("interp small", _INTERP, normal(16), _rising(20), normal(20)),
    forward(
        "histogram",
        _as_in_numpy(
            lambda m, x: m.histogram(x, 64, (-4, 4))[0],
            torch=lambda torch, x: torch.histogram(x, 64, range=(-4, 4)).hist.long(),
        ),
        normal(500_000),
    ),
    forward(
        "bincount",
        _as_in_numpy(
            lambda m, x: m.bincount(x, length=256),
            torch=lambda torch, x: torch.bincount(x, minlength=256),
            tf=lambda tf, x: tf.math.bincount(x, minlength=256),
        ),
        indices(500_000, below=256),
    ),
    both("correlate 31 taps", _CORRELATE, normal(200_000), normal(31)),
    both("correlate 1001 taps", _CORRELATE, normal(10_000), normal(1001)),
    both("correlate small", _CORRELATE, normal(64), normal(5)),
    both("polyval", _as_in_numpy(lambda m, p, x: m.polyval(p, x)), normal(8), normal(500_000)),
    both("cov", _everywhere(lambda m, x: m.cov(x)), normal(64, 5000)),
    both("kron", _everywhere(lambda m, a, b: m.kron(a, b)), normal(32, 32), normal(24, 24)),
    both(
        "cross",
        _as_in_numpy(
            lambda m, a, b: m.cross(a, b),
            torch=lambda torch, a, b: torch.linalg.cross(a, b),
            tf=lambda tf, a, b: tf.linalg.cross(a, b),
        ),
        normal(100_000, 3),
        normal(100_000, 3),
    ),
    both("diff", _everywhere(lambda m, x: m.diff(x)), normal(512, 1024)),
    both(
        "gradient",
        _as_in_numpy(lambda m, x: m.gradient(x, axis=1), torch=lambda torch, x: torch.gradient(x, dim=1)[0]),
        normal(512, 1024),
    ),
    both("nanmean", _everywhere(lambda m, x: m.nanmean(x, 1)), normal(512, 1024)),
    both("nanstd", _as_in_numpy(lambda m, x: m.nanstd(x, 1)), normal(512, 1024)),
    both("sinc", _everywhere(lambda m, x: m.sinc(x)), normal(512, 1024)),
    both("logaddexp2", _everywhere(lambda m, a, b: m.logaddexp2(a, b)), normal(512, 1024), normal(512, 1024)),
    both("fmod", _everywhere(lambda m, a, b: m.fmod(a, b)), normal(512, 1024), positive(512, 1024)),
    forward("heaviside", _everywhere(lambda m, a, b: m.heaviside(a, b)), normal(512, 1024), normal(1024)),
    forward("frexp", _everywhere(lambda m, x: m.frexp(x)[0]), normal(512, 1024)),
    forward("gcd", _everywhere(lambda m, a, b: m.gcd(a, b)), *[indices(50_000, below=10**6)] * 2),
    both("cbrt", _as_in_numpy(lambda m, x: m.cbrt(x)), normal(512, 1024)),
]
