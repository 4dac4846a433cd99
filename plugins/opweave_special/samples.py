"""Samples whose expected values come from SciPy."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow

ANY, POSITIVE, PROBABILITY = (-3.0, 3.0), (0.4, 14.0), (0.05, 0.95)


def sample(
    op: ow.Op, *domains: tuple[Any, Any], like: Callable[..., Any] | None = None, **attrs: Any
) -> None:
    """Check `op` against `like(scipy.special, *arrays)`, or else against SciPy's function of its name."""

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
        scipy = importlib.import_module("scipy.special")
        args = [rng.uniform(*domain, (7,) if i else (3, 7)) for i, domain in enumerate(domains)]
        yield ow.Sample(*args, expect=like(scipy, *args) if like else getattr(scipy, op.name)(*args), **attrs)


def slope(function: Callable[[Any], Any], x: Any, step: float = 2e-3) -> Any:
    """A central difference of sixth order."""
    weights = {1: 45, 2: -9, 3: 1}
    return sum(w * (function(x + k * step) - function(x - k * step)) for k, w in weights.items()) / (
        60 * step
    )
