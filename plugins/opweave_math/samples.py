"""Samples for the ops that NumPy has too."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow

ANY, POSITIVE, WITHIN_ONE = (-2.0, 2.0), (0.5, 3.0), (-0.8, 0.8)
WHOLE, TRUTH = (-9, 10), (False, True)
PLANE = (-2 - 2j, 2 + 2j)


def draw(rng: np.random.Generator, domain: tuple[Any, Any], shape: tuple[int, ...]) -> np.ndarray:
    """Numbers between two bounds, of the bounds' kind."""
    low, high = domain
    if isinstance(low, bool):
        return rng.random(shape) < 0.5
    if isinstance(low, complex):
        return rng.uniform(low.real, high.real, shape) + 1j * rng.uniform(low.imag, high.imag, shape)
    return rng.integers(low, high, shape) if isinstance(low, int) else rng.uniform(low, high, shape)


def sample_like(op: ow.Op, reference: Callable[..., Any], *domains: tuple[Any, Any], **attrs: Any) -> None:
    """Check `op` against `reference`, with one domain for each tensor. All but the first are broadcast."""

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
        args = [draw(rng, domain, (7,) if i else (3, 7)) for i, domain in enumerate(domains)]
        yield ow.Sample(*args, expect=reference(*args, **attrs), **attrs)


def sample_along_axes(
    op: ow.Op, reference: Callable[..., Any], domain: tuple[Any, Any], *options: dict[str, Any]
) -> None:
    """Check `op` against `reference` on one tensor of three axes, once for each set of attributes."""

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
        for attrs in options:
            x = draw(rng, domain, (2, 3, 5))
            yield ow.Sample(x, expect=reference(x, **attrs), **attrs)
