"""A general op with two results and hand-written kernels. Its gradient is the op itself, run backwards."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda

import opweave as ow


@ow.op
def linear_recurrence(a: ow.Tensor, b: ow.Tensor, start: ow.Tensor) -> tuple[ow.Spec, ow.Spec]:
    """h[t] = a[t] * h[t - 1] + b[t] over (steps, features), from h[-1] = start. Gives all h, and the last."""
    if (a.ndim, b.ndim, start.ndim) != (2, 2, 1):
        raise ValueError("a and b must be (steps, features), and start (features,)")
    steps = ow.same_size(a.shape[0], b.shape[0])
    features = ow.same_size(ow.same_size(a.shape[1], b.shape[1]), start.shape[0])
    dtype = ow.floating(a.dtype, b.dtype, start.dtype)[0]
    return ow.Spec((steps, features), dtype), ow.Spec((features,), dtype)


@linear_recurrence.cpu
def _(a: Any, b: Any, start: Any, states: Any, last: Any, *, part: Any) -> None:
    mine = ow.share(part, len(start))
    for f in mine:
        last[f] = start[f]
    for t in range(len(a)):
        for f in mine:
            last[f] = states[t, f] = a[t, f] * last[f] + b[t, f]


@linear_recurrence.cuda(launch=lambda a, b, start: start.shape[0])
def _(a: Any, b: Any, start: Any, states: Any, last: Any) -> None:
    f = cuda.grid(1)
    if f < len(start):
        last[f] = start[f]
        for t in range(len(a)):
            last[f] = states[t, f] = a[t, f] * last[f] + b[t, f]


@linear_recurrence.gradient
def _(upstream: Any, results: Any, a: ow.Tensor, b: ow.Tensor, start: ow.Tensor) -> Any:
    (d_states, d_last), (states, _) = upstream, results
    # From the end to before the start: g[t] = a[t + 1] * g[t + 1] + d_states[t].
    factors = ow.concatenate([a, ow.ones_like(d_last)[None]])[::-1]
    sources = ow.concatenate([ow.zeros_like(d_last)[None], d_states])[::-1]
    g, d_start = linear_recurrence(factors, sources, d_last)
    g = g[::-1][1:]
    return g * ow.concatenate([start[None], states])[:-1], g, d_start


@linear_recurrence.samples
def _(rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    for steps in (6, 0):
        yield rng.normal(size=(steps, 5)), rng.normal(size=(steps, 5)), rng.normal(size=5)


@linear_recurrence.reference
def _(a: np.ndarray, b: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    states = [start]
    for factor, term in zip(a, b, strict=True):
        states.append(factor * states[-1] + term)
    return np.array(states)[1:], states[-1]
