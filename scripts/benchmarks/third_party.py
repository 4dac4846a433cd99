"""One op of each of five kinds, declared as someone would who has read only the manual."""

import math
from typing import Any

import numpy as np

import opweave as ow


@ow.elementwise
def mish(x: Any) -> Any:
    return x * math.tanh(math.log1p(math.exp(x)))


@ow.index_map
def pixel_shuffle(x: Any, *, factor: int) -> Any:
    """Of NHWC images: each pixel's channels become a square of pixels."""
    batch, height, width, channels = x.shape
    kept = channels // factor**2

    def element(n: Any, i: Any, j: Any, c: Any) -> Any:
        return x[n, i // factor, j // factor, (i % factor * factor + j % factor) * kept + c]

    return (batch, height * factor, width * factor, kept), element


@ow.reduction(start=0.0)
def cubic_norm(a: Any, b: Any) -> Any:
    return a + b


@cubic_norm.enter
def _(x: Any) -> Any:
    return abs(x) ** 3


@cubic_norm.finish
def _(total: Any) -> Any:
    return total ** (1 / 3)


@cubic_norm.gradient
def _(dy: Any, y: Any, x: Any, *, axis: Any) -> Any:
    return dy / (y * y) * x * abs(x)


@ow.contraction
def filter_bank(signals: Any, taps: Any) -> Any:
    """Correlates each channel of (batch, time, channels) with its own column of taps."""
    (batch, time, channels), length = signals.shape, taps.shape[0]
    return (
        (batch, time - length + 1, channels),
        (length,),
        lambda n, t, c, k: signals[n, t + k, c] * taps[k, c],
    )


@ow.op
def leaky_memory(x: Any, keep: Any, *, reverse: bool = False) -> ow.Spec:
    """y[t] = keep[t] * y[t - 1] + x[t] on (batch, time, channels); or with `reverse`, its adjoint."""
    return x.spec


@leaky_memory.cpu
def _(x: Any, keep: Any, y: Any, *, reverse: bool, part: Any) -> None:
    batch, time, channels = x.shape
    for n in ow.share(part, batch):
        first = time - 1 if reverse else 0
        for c in range(channels):
            y[n, first, c] = x[n, first, c]
        for step in range(1, time):
            t, before = (time - 1 - step, time - step) if reverse else (step, step - 1)
            new, old, gate, given = y[n, t], y[n, before], keep[n, max(t, before)], x[n, t]
            for c in range(channels):
                new[c] = gate[c] * old[c] + given[c]


@leaky_memory.gradient
def _(dy: Any, y: Any, _x: Any, keep: Any, *, reverse: bool) -> Any:
    dx = leaky_memory(dy, keep, reverse=not reverse)
    later, earlier = (y, dx) if reverse else (dx, y)
    return dx, later * ow.pad(earlier[:, :-1], np.array([[0, 0], [1, 0], [0, 0]]))
