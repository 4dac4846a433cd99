"""Gradients against differences.

One random direction tests a whole gradient, but in its sum the large elements hide the small. So those
that were too small to matter are tried again on their own, with only the results that they move.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opweave.checker.failure import require
from opweave.checker.rounding import EPSILON, OF_LARGEST, UNDERFLOW, largest, narrowest
from opweave.checker.runs import Run, random_like

# By the width of the narrowest float in play.
STEP = {16: 1e-1, 32: 1e-2, 64: 1e-5}
SLOPE_ERROR = {16: 5e-2, 32: 1e-3, 64: 1e-8}

_MAX_GROUPS = 64  # tried for the elements of one size


def check_derivatives(found: Run, level: int) -> None:
    """Each gradient, along random directions, against central differences of the level before it."""
    if level < len(found.values):
        rng = np.random.default_rng(2)
        for number, source in enumerate(found.sources(level)):
            _Gradient(
                found, level, number, random_like(rng, found.feeds[source], found.feeds[source].dtype)
            ).check()


class _Slope(NamedTuple):
    """Of the weighted sum of a level's values."""

    value: float
    error: float  # of truncation and rounding, as far as its points show them
    moved: np.ndarray  # which of the values changed
    step: float


class _Verdict(NamedTuple):
    claimed: float
    measured: float
    limit: float  # how far apart the two may be

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured)

    @property
    def passed(self) -> bool:
        return self.gap <= self.limit < math.inf


class _Gradient:
    """One array of a level. Arrays are flat here, and a group is the indices of some of its elements."""

    def __init__(self, found: Run, level: int, number: int, direction: np.ndarray) -> None:
        self.found, self.level, self.number = found, level, number
        self.source, self.direction = found.sources(level)[number], direction.ravel()
        self.bits = narrowest([*found.feeds, *found.values[0]])
        self.upstreams = found.upstreams[level - 1]
        weights = np.concatenate([found.feeds[k].ravel() for k in self.upstreams.values()])
        self.used = weights != 0
        self.weights = weights[self.used].astype(complex)
        self.values = self._joined(found.values[level - 1])
        self.peak = found.peak(level - 1)
        self.gradient = found.values[level][number].ravel()
        self.before, self.own = found.computation(level - 1), found.computation(level)

    def check(self) -> None:
        for size, elements in self._by_size():
            groups = deque([elements])
            for _ in range(_MAX_GROUPS):
                if groups:
                    groups += self._check_group(groups.popleft(), size)

    def _by_size(self) -> Iterator[tuple[float, np.ndarray]]:
        """The elements by the power of 100 that their inputs are near, towards 1. Zeros join the largest."""
        x, (elements,) = self.found.feeds[self.source].ravel(), self.direction.nonzero()
        magnitudes = np.where(x == 0, min(1, largest([x])) or 1, abs(x))[elements].astype(float)
        powers = np.trunc(np.log10(np.maximum(magnitudes, UNDERFLOW[self.bits] / STEP[self.bits])) / 2)
        for power in sorted(set(powers), key=abs):
            yield 100.0**power, elements[powers == power]

    def _check_group(self, group: np.ndarray, size: float) -> list[np.ndarray]:
        """Raise if the group's slope is wrong, and return the smaller groups that are still in doubt."""
        # A function may vary on the scale of its input or on that of 1, so both steps are tried.
        fine, *others = (self._slope(group, STEP[self.bits] * scale) for scale in sorted({1, size}))
        verdict = self._compare(group, fine)
        for coarse in others:
            second, apart = self._compare(group, coarse), abs(coarse.value - fine.value)
            blur = self._limit(group, fine._replace(moved=fine.moved | coarse.moved), apart)
            if not verdict.passed:
                if second.passed and second.limit < verdict.gap:  # the short step was lost in rounding
                    verdict = second
            elif apart <= blur < math.inf:  # otherwise the long step went past a kink or a pole
                sharper = second.limit < blur or not second.passed
                verdict = second if sharper else verdict._replace(limit=max(blur, verdict.limit))
        require(
            verdict.passed,
            f"along a random direction of {self.found.name_of(self.source)}, the rules give "
            f"{verdict.claimed:.12g} but differences give {verdict.measured:.12g}",
        )
        terms = abs(self._terms(self.gradient, group))
        hidden = terms * SLOPE_ERROR[self.bits] ** 0.5 < verdict.limit - UNDERFLOW[self.bits] / fine.step
        if not hidden.all():
            return [group[hidden]] if hidden.any() else []
        return np.array_split(group[np.argsort(terms, kind="stable")], 2) if len(group) > 1 else []

    def _compare(self, group: np.ndarray, slope: _Slope) -> _Verdict:
        claimed = self._terms(self.gradient, group).sum()
        return _Verdict(claimed, slope.value, self._limit(group, slope, abs(claimed - slope.value)))

    def _slope(self, group: np.ndarray, step: float) -> _Slope:
        """To fourth order."""

        def at(t: int) -> np.ndarray:
            feeds = list(self.found.feeds)
            feeds[self.source] = x = feeds[self.source].copy()
            x.flat[group] += t * step * self.direction[group]
            return self._joined(self.found.function(*feeds)[self.level - 1])

        points = np.array([at(t) if t else self.values for t in range(-2, 3)])
        near = (points[3] - points[1]) * self.weights / (2 * step)
        far = (points[4] - points[0]) * self.weights / (4 * step)
        rounding = np.minimum(abs(np.diff(points, 4, axis=0)), OF_LARGEST[self.bits] * self.peak / 16)
        error = abs(near - far).sum() / 3 + abs(rounding * self.weights).sum() / step
        return _Slope((4 * near - far).real.sum() / 3, error, (points != self.values).any(0), step)

    def _limit(self, group: np.ndarray, slope: _Slope, gap: float) -> float:
        """The error that a right slope may have. What takes runs to measure counts only if `gap` needs it."""
        terms = abs(self._terms(self.gradient, group)).sum()
        rounded = abs(self.values * self.weights)[slope.moved].sum() * STEP[self.bits] / slope.step
        limit = SLOPE_ERROR[self.bits] * (terms + 0.1 * rounded)
        limit += slope.error + UNDERFLOW[self.bits] / slope.step
        for cause in (self._absorbed, self._noise):
            if limit < gap:
                limit += cause(group, slope)
        return limit

    def _absorbed(self, group: np.ndarray, slope: _Slope) -> float:
        """The slope that differences cannot show, because it is lost in sums that have saturated."""
        moved = np.zeros_like(self.used)
        moved[self.used] = slope.moved
        feeds = list(self.found.feeds)
        for k in self.upstreams.values():
            mask, moved = np.split(moved, [feeds[k].size])
            feeds[k] = feeds[k] * mask.reshape(feeds[k].shape)
        terms = self._terms(self.gradient, group)
        seen = self._terms(self.found.function(*feeds)[self.level][self.number].ravel(), group)
        epsilon = 4 * EPSILON[self.bits]
        # Whole values stand still, as tanh(20) does; or one term does, as in 1 + erf(x) + exp(-x²) at -7.
        whole = np.fmin(abs(terms - seen), epsilon * self.peak / slope.step)
        part = np.fmin(0.1 * abs(terms), epsilon * min(self.peak, largest(self.found.feeds)))
        return (whole + part).sum()

    def _noise(self, group: np.ndarray, slope: _Slope) -> float:
        peak = max(self.peak, largest(self.found.feeds))  # values that lose digits make no rule wrong
        before = self._joined([noise.error(self.bits, peak) for noise in self.before.noise])
        own = self.own.noise[self.number].error(self.bits, self.found.peak(self.level)).ravel()
        return (
            abs(before * self.weights)[slope.moved].sum() / slope.step
            + abs(own * self.direction)[group].sum()
        )

    def _terms(self, gradient: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Complex gradients are not conjugated, so the real part of a plain product pairs them."""
        return (gradient[group].astype(complex) * self.direction[group]).real

    def _joined(self, level: list[np.ndarray]) -> np.ndarray:
        """The elements of the level before that have a weight."""
        return np.concatenate([np.ravel(level[i]) for i in self.upstreams])[self.used].astype(complex)
