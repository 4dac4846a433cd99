"""`ow.jvp` of an op against its gradient, or against differences if it has none.

For any upstream `u` and direction `t`, `u · jvp(t) = vjp(u) · t`. The second direction that is tried is large
where the gradient is small, so that those elements count as much as the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

import opweave as ow
from opweave.checker import runs, values
from opweave.checker.derivatives import check_derivatives
from opweave.checker.failure import require
from opweave.checker.rounding import UNDERFLOW, Computation, is_float, narrowest
from opweave.checker.runs import Run, random_like
from opweave.dtypes import is_complex

Arrays = Sequence[np.ndarray]


def check_against_gradient(op: ow.Op, sample: ow.Sample, found: Run) -> None:
    """`found` has the op's gradients, unless there are no floats to differentiate."""
    if found.upstreams:
        _check_pairs(_forward_modes(op, sample), found)


def check_against_differences(op: ow.Op, sample: ow.Sample) -> None:
    """The gradient that the tangents imply is checked like any other. Then the rule must be linear."""
    plain = runs.build(op, sample, 0).run()
    targets = [n for n, y in enumerate(plain.values[0]) if is_float(y)]
    if not targets or not any(map(is_float, plain.feeds)):
        return
    rng, modes = np.random.default_rng(1), _forward_modes(op, sample)
    weights = [random_like(rng, plain.values[0][n], plain.values[0][n].dtype) for n in targets]
    upstreams = {n: len(plain.feeds) + k for k, n in enumerate(targets)}
    function = cast(ow.Function, lambda *feeds: _ImpliedLevels(plain, modes, feeds))
    feeds = [*plain.feeds, *weights]
    found = Run(plain.inputs, feeds, plain.tensors, [upstreams], function, list(function(*feeds)))
    check_derivatives(found, 1)
    _check_pairs(modes, found)


def _forward_modes(op: ow.Op, sample: ow.Sample) -> list[ow.Function]:
    """Return a function for each float array, from all arrays and its direction to the floats' tangents."""
    inputs, call = runs.build(op, sample, 0).inputs, runs.on_tensors(op, sample)

    def along(source: int) -> ow.Function:
        def floats(x: ow.Tensor) -> list[ow.Tensor]:
            return list(filter(is_float, call(*inputs[:source], x, *inputs[source + 1 :])))

        direction = ow.input("direction", inputs[source].shape, inputs[source].dtype)
        return ow.compile([*inputs, direction], ow.jvp(floats, [inputs[source]], [direction])[1])

    return [along(n) for n, x in enumerate(inputs) if is_float(x)]


@dataclass(frozen=True)
class _ImpliedLevels:
    """An op's results, and on demand the gradients from its tangents, at one run for each element."""

    plain: Run
    modes: Sequence[ow.Function]
    feeds: Arrays  # the op's arrays, then the upstreams

    def __getitem__(self, level: int) -> list[np.ndarray]:
        if level > 1:
            raise IndexError(level)
        arrays = self.feeds[: len(self.plain.feeds)]
        if level == 0:
            return self.plain.function(*arrays)[0]
        return list(map(self._gradient, self.modes, filter(is_float, arrays)))

    def _gradient(self, mode: ow.Function, x: np.ndarray) -> np.ndarray:
        arrays, weights = self.feeds[: len(self.plain.feeds)], self.feeds[len(self.plain.feeds) :]
        gradient = np.zeros_like(x)
        for at in np.ndindex(x.shape):
            for unit in (1, 1j) if is_complex(x.dtype) else (1,):
                direction = np.zeros_like(x)
                direction[at] = unit
                gradient[at] += _paired(weights, mode(*arrays, direction)) / unit
        return gradient


def _check_pairs(modes: Sequence[ow.Function], found: Run) -> None:
    rng = np.random.default_rng(4)
    for number, (mode, source) in enumerate(zip(modes, found.sources(1), strict=True)):
        x, gradient = found.feeds[source], found.values[1][number]
        direction = np.where(np.isfinite(gradient), random_like(rng, x, x.dtype), 0)
        _check_pair(mode, found, number, direction)
        sizes = abs(gradient).astype(float)
        sizes = np.where(sizes > UNDERFLOW[narrowest(found.feeds)] ** 0.25, sizes, 1)
        _check_pair(mode, found, number, np.asarray(direction / sizes, x.dtype))


def _check_pair(mode: ow.Function, found: Run, number: int, direction: np.ndarray) -> None:
    places = list(found.upstreams[0].values())
    forward = Computation(mode, [*found.feeds[: places[0]], direction])
    tangents = mode(*forward.feeds)
    if not np.isfinite(found.values[1][number]).all():  # at a pole, a direction of 0 still gives NaN
        feeds = list(found.feeds)
        for place, tangent in zip(places, tangents, strict=True):
            feeds[place] = np.where(np.isfinite(tangent), feeds[place], 0)
        found = found.on(feeds)
    weights, gradient = [found.feeds[place] for place in places], found.values[1][number]
    claimed, wanted = _paired(weights, tangents), _paired([direction], [gradient])
    bits, reverse = narrowest([*found.feeds, *found.values[0]]), found.computation(1)

    def limits(weight: np.ndarray, array: np.ndarray, way: Computation, position: int) -> Iterator[float]:
        noises = (lazy.noise[position] for lazy in [way])  # measured only if the sums need it
        for allowed in values.allowances(array, noises, bits, found.peak(0)):
            yield _paired([abs(weight)], [allowed])

    sides = [
        limits(direction, gradient, reverse, number),
        *(limits(u, dy, forward, n) for n, (u, dy) in enumerate(zip(weights, tangents, strict=True))),
    ]
    require(
        any(abs(claimed - wanted) <= sum(limit) for limit in zip(*sides, strict=True)),
        f"along a random direction of {found.name_of(found.sources(1)[number])}, the tangent gives "
        f"{claimed:.12g} but the gradient gives {wanted:.12g}",
    )


def _paired(weights: Arrays, arrays: Arrays) -> float:
    """Complex gradients are not conjugated, so the real part of a plain product pairs them."""
    terms = (w[w != 0].astype(complex) * np.asarray(x)[w != 0] for w, x in zip(weights, arrays, strict=True))
    return float(sum(term.real.sum() for term in terms))
