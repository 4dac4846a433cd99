"""Gradients against differences."""

from __future__ import annotations

import numpy as np

from opweave.checker.failure import require
from opweave.checker.runs import Run, narrowest, random_like

# By the width of the narrowest float in play.
STEP = {16: 1e-1, 32: 1e-2, 64: 1e-5}
SLOPE_ERROR = {16: 5e-2, 32: 1e-3, 64: 1e-8}


def check_derivatives(found: Run, level: int) -> None:
    """Each gradient, along a random direction, against central differences of the level before it."""
    rng = np.random.default_rng(2)
    bits = narrowest([*found.feeds, *found.values[0]])
    if level < len(found.values):
        for source, gradient in zip(found.sources(level), found.values[level], strict=True):
            direction = random_like(rng, found.feeds[source], gradient.dtype)
            terms = _products(gradient, direction)
            wanted, size = _slope(found, level - 1, source, direction, STEP[bits])
            require(
                abs(terms.sum() - wanted) <= SLOPE_ERROR[bits] * (np.abs(terms).sum() + 0.1 * size) < np.inf,
                f"along a random direction of {found.name_of(source)}, the rules give {terms.sum():.12g} "
                f"but differences give {wanted:.12g}",
            )


def _products(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Complex gradients are not conjugated, so the real part of a plain product pairs them."""
    return (values[weights != 0].astype(complex) * weights[weights != 0]).real


def _slope(found: Run, level: int, source: int, direction: np.ndarray, step: float) -> tuple[float, float]:
    """The slope of a level's weighted sum, to fourth order, and the size of the terms that were rounded."""

    def terms(t: int) -> np.ndarray:
        feeds = list(found.feeds)
        feeds[source] = feeds[source] + t * step * direction
        values = found.on(feeds).values[level]
        return np.concatenate([_products(values[i], feeds[k]) for i, k in found.upstreams[level].items()])

    slopes = (8 * (terms(1) - terms(-1)) - (terms(2) - terms(-2))) / (12 * step)
    return slopes.sum(), np.abs(terms(0)).sum()
