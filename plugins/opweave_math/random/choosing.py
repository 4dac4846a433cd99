"""Choices from a population, and permutations. Both are gathers, so gradients reach what was picked."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.comparisons import where
from opweave_math.conversions import astype
from opweave_math.exponentials import log
from opweave_math.hashing import below
from opweave_math.random.keys import sampler, stream_for
from opweave_math.random.parameters import float_dtype, guarded, require
from opweave_math.random.words import fraction_of, known_shape, waiting_time_of, words_for
from opweave_math.reductions import sum
from opweave_math.scans import cumsum
from opweave_math.sorting import top_k

_WIDE = np.dtype(np.float64)
_WORKSPACES = 64  # at most this many threads shuffle at once


@sampler
def permutation(x: Any, axis: int = 0, *, key: Any = None) -> Tensor:
    """`x` in a random order along `axis`, or for an integer the numbers up to it, as int64."""
    values, count = _population("permutation", x, axis)
    order = _distinct(stream_for("permutation", key), count, count)
    return order if values is None else ow.take(values, order, axis)


@sampler
def choice(
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
    *,
    key: Any = None,
) -> Tensor:
    """Slices of `a` along `axis`, or for an integer numbers below it, drawn evenly or with probabilities `p`.

    Without `replace`, each is drawn from those that are left. The order is random whatever `shuffle` says.
    """
    values, count = _population("choice", a, axis)
    shape = () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)
    if known_shape(shape := tuple(int(n) if isinstance(n, np.integer) else n for n in shape)) is None:
        raise TypeError(f"random.choice: size must be integers or symbolic sizes, not {size!r}")
    wanted, stream = math.prod(shape), stream_for("choice", key)
    wanted = ow.size_from(_checked_draws, wanted, count, bool(replace))
    if p is not None:
        picks = _weighted(stream, wanted, count, p, replace)
    elif replace:
        picks = _below(stream, ow.full(wanted, count, np.int64))
    else:
        picks = _distinct(stream, wanted, count)
    picks = ow.reshape(picks, shape)
    return picks if values is None else ow.take(values, picks, axis)


def _population(name: str, given: Any, axis: int) -> tuple[Tensor | None, Any]:
    """The values to pick from, or None if they are the indices themselves, and their number."""
    if isinstance(given, ow.Size):
        return None, given
    if isinstance(given, int | np.integer) or (isinstance(given, np.ndarray) and not given.ndim):
        if ow.as_size(given) < 0:
            raise ValueError(f"random.{name}: the population must not be negative, but is {given}")
        return None, ow.as_size(given)
    values = ow.as_tensor(given)
    if not values.shape:
        raise TypeError(
            f"random.{name}: takes a Python integer, a symbolic size, or a tensor with at least one known "
            "axis; under ow.jit, list an integer in static_argnums"
        )
    return values, values.shape[ow.normalize_axis(axis, values.ndim)]


@ow.size_function
def _checked_draws(wanted: int, count: int, replace: bool) -> int:
    if wanted > count and not (replace and count):
        how = "" if replace else " without replacement"
        raise ValueError(f"random.choice: cannot draw {wanted} from a population of {count}{how}")
    return wanted


def _below(stream: Tensor, limits: Tensor) -> Tensor:
    words = (words_for(stream, [limits], None, draw) for draw in (0, 1))
    return astype(below(*words, astype(limits, np.uint64)), np.int64)


def _distinct(stream: Tensor, wanted: Any, count: Any) -> Tensor:
    steps = ow.positions((wanted,))
    return _shuffled((steps + _below(stream, count - steps))[None], count)[0]


def _weighted(stream: Tensor, wanted: Any, count: Any, p: Any, replace: bool) -> Tensor:
    slack = math.sqrt(np.finfo(float_dtype("choice", None, p)).eps)  # NumPy's

    def is_distribution(p: Any) -> Any:
        return (p >= 0) & (abs(p.sum(dtype=_WIDE) - 1) <= slack)

    require("choice", "p must not be negative, and must sum to 1", is_distribution, p)
    p = ow.stop_gradient(ow.as_tensor(p, _WIDE))
    if p.shape is None or p.ndim != 1:
        raise ValueError(f"random.choice: p must be a vector, not of shape {p.shape}")
    ow.same_size(p.shape[0], count, "random.choice: p has {} elements but the population {}")
    stream = guarded(stream, is_distribution(p), "weights")
    if replace:
        # A zero has no width here, but sums in blocks need not come out equal, or even in order.
        ends = ow.max.cumulative(where(p > 0, cumsum(p), 0), axis=0)
        drawn = fraction_of(words_for(stream, [], wanted), _WIDE, 53) * ends[-1]
        return ow.searchsorted(ends, drawn, side="right")
    # The order of arrival in a race of exponential times is that of successive draws.
    words = words_for(guarded(stream, sum(p > 0) >= wanted, "support"), [p], None)
    return top_k(log(p) - log(waiting_time_of(words, _WIDE)), wanted)[1]


@ow.op(name="random_shuffle")
def _shuffled(swaps: Tensor, *, count: Any) -> ow.Spec:
    """For each row, the start of `range(count)` once each place i in turn has swapped with `swaps[i]`."""
    _rows, _steps = swaps.shape
    return ow.Spec(swaps.shape, np.int64)


@_shuffled.scratch
def _(swaps: Tensor, *, count: int) -> ow.Spec:
    """For the numbers beyond the result, unless tracing each of a few picks back is quicker."""
    rows, steps = swaps.shape
    return ow.Spec((min(rows, _WORKSPACES), 0 if steps * steps < count else count - steps), np.int64)


@_shuffled.cpu
@_shuffled.cuda(launch=lambda swaps, *, count: _WORKSPACES)
def _(swaps: Any, out: Any, rests: Any, *, count: int, part: Any) -> None:
    steps, beyond = swaps.shape[1], rests.shape[1]
    for space in ow.share(part, len(rests)):
        for r in ow.share((space, len(rests)), len(swaps)):
            row, order, rest = swaps[r], out[r], rests[space]
            if steps + beyond < count:
                for i in range(steps):
                    place = row[i]
                    for earlier in range(i - 1, -1, -1):
                        place = earlier if row[earlier] == place else place
                    order[i] = place
                continue
            for i in range(steps):
                order[i] = i
            for i in range(beyond):
                rest[i] = steps + i
            for i in range(steps):
                j = min(max(row[i], 0), count - 1)  # a file may hold any graph
                if j < steps:
                    order[i], order[j] = order[j], order[i]
                else:
                    order[i], rest[j - steps] = rest[j - steps], order[i]


@_shuffled.batch
def _(swaps: Tensor, *, count: Any) -> Tensor:
    examples, rows, steps = swaps.shape
    return ow.reshape(_shuffled(ow.reshape(swaps, (examples * rows, steps)), count), swaps.shape)


@_shuffled.samples
def _(_rng: np.random.Generator) -> Iterator[ow.Sample]:
    swaps, expect = np.array([[4, 4, 3], [1, 2, 2]]), np.array([[4, 0, 3], [1, 2, 0]])
    for count in (5, 50):
        yield ow.Sample(swaps, count=count, expect=expect)
