"""How much rounding error each element of a result has, measured on the function that computes it.

A small element may be accurate, as `exp(-30)` is, or be what is left of large terms, as `1 - tanh(15)` is.
Its value does not tell which. But as the inputs move along a line the first changes smoothly, while the
second jumps by the rounding of its terms (Moré and Wild, "Estimating computational noise", 2011).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.dtypes import is_inexact

# By the width of the narrowest float in play.
EPSILON = {16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-52}
OF_LARGEST = {16: 2e-3, 32: 2e-5, 64: 1e-12}  # the most error, as a share of an array's largest terms
OF_ELEMENT = {16: 4e-3, 32: 1e-4, 64: 1e-9}  # the error that needs no explaining, as a share of the element
UNDERFLOW = {16: 2.0**-23, 32: 2.0**-103, 64: 2.0**-970}  # what a term that underflows may have been worth

_MARGIN = 16  # on noise that was measured
_POINTS = np.arange(1, 10)  # without the sample itself, which may lie on a tie
_WIDEST_SPACING = 2.0**-6


@dataclass(frozen=True)
class Noise:
    """For one array."""

    jumps: np.ndarray  # by line and element: how far it strays from a smooth curve, in units of epsilon
    terms: float  # how large the terms of its sums are: about the largest |x * dy/dx|

    def error(self, bits: int, peak: float) -> np.ndarray:
        """What rounding explains of each element's error, among values up to `peak`.

        A formula that loses more than a few digits of those is at fault, however noisy it is.
        """
        peak = max(peak, self.terms)
        rounded = (
            self.jumps * EPSILON[64] <= OF_LARGEST[64] * peak
        )  # higher ones are the function's own steps
        jumps = np.where(rounded, self.jumps, 0).max(0, initial=0)
        return np.minimum(_MARGIN * EPSILON[bits] * jumps, OF_LARGEST[bits] * peak)


class Computation:
    """A function from arrays to a list of arrays, around `feeds`. It runs only if its noise is asked for."""

    def __init__(self, function: Callable[..., Sequence[Any]], feeds: Sequence[np.ndarray]) -> None:
        self.function, self.feeds = function, feeds

    @functools.cached_property
    def noise(self) -> list[Noise]:
        with np.errstate(all="ignore"):
            results = [np.asarray(y) for y in self.function(*self.feeds)]
            lines = dict(self._lines([y.shape for y in results]))
            return [
                _noise(y, {spacing: line[i] for spacing, line in lines.items()}, self.feeds)
                for i, y in enumerate(results)
            ]

    def _lines(self, shapes: list[tuple[int, ...]]) -> Iterator[tuple[float, list[np.ndarray]]]:
        """For ever wider spacings, each result at points that lead towards 0, which few domains exclude."""
        rng, spacing = np.random.default_rng(3), 4 * EPSILON[narrowest(self.feeds)]
        while spacing <= _WIDEST_SPACING:
            rates = [spacing * rng.uniform(0.1, 1, x.shape) for x in self.feeds]
            try:
                points = [self.function(*map(_shrunk, self.feeds, [t * r for r in rates])) for t in _POINTS]
            except Exception:  # outside the function's domain
                return
            if any([np.shape(y) for y in results] != shapes for results in points):
                return
            yield spacing, [np.array(values, complex) for values in zip(*points, strict=True)]
            spacing *= 4


def _shrunk(x: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.asarray(x * (1 - share), x.dtype) if is_float(x) else x


def _noise(y: np.ndarray, lines: dict[float, np.ndarray], feeds: Sequence[np.ndarray]) -> Noise:
    epsilon = EPSILON[narrowest([*feeds, y])]
    jumps, terms = np.zeros((len(lines), *y.shape)), 0.0
    for number, (spacing, line) in enumerate(lines.items()):
        # Fourth differences keep their sign along a smooth curve; a step of 1 gives 1, -3, 3, -1.
        fourth = np.diff(line, 4, axis=0)
        rough = ((fourth[1:] / abs(fourth[1:]) * fourth[:-1].conj()).real < 0).sum(0) >= 2
        jumps[number] = np.where(rough, abs(fourth).max(0) / 3 / epsilon, 0)
        if 1 / 16 <= spacing / epsilon**0.5 <= 16:
            moves = np.median(abs(np.diff(line, axis=0)), axis=0)  # one or two may cross a step
            terms = max(terms, largest([moves]) / spacing)
    if largest([y]) <= _MARGIN * epsilon * largest([jumps[:4]]):  # all is noise, as in sin² + cos² - 1
        terms = max(terms, largest(feeds))
    return Noise(jumps, terms)


def is_float(value: Any) -> bool:
    return is_inexact(value.dtype)


def narrowest(arrays: Sequence[Any]) -> int:
    return min((np.finfo(a.dtype).bits for a in arrays if is_float(a)), default=64)


def largest(arrays: Sequence[Any]) -> float:
    """The largest finite magnitude of the floats."""
    sizes = (np.abs(a[np.isfinite(a)]).max(initial=0) for a in map(np.asarray, arrays) if is_float(a))
    return float(max(sizes, default=0))
