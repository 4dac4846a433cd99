"""Running results by pairs, in the order by which JAX shares a gradient among ties."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

Combine = Callable[[Tensor, Tensor], Tensor]


def associative_scan(combine: Combine, x: Tensor, axis: int, reverse: bool) -> Tensor:
    """Return the running results along `axis`, from as many levels of pairs as its size has binary digits."""
    x = ow.moveaxis(x, axis, 0)
    return ow.moveaxis(_by_pairs(combine, x[::-1])[::-1] if reverse else _by_pairs(combine, x), 0, axis)


def _by_pairs(combine: Combine, x: Tensor) -> Tensor:
    if (length := int(x.shape[0])) < 2:
        return x
    odd = _by_pairs(combine, combine(x[:-1:2], x[1::2]))
    return x.at[1::2].set(odd).at[2::2].set(combine(odd[: (length - 1) // 2], x[2::2]))


@ow.composite
def running_extreme(x: Tensor, *, largest: bool, axis: int, reverse: bool) -> Tensor:
    """The largest or the smallest element up to each one along `axis`."""
    return (ow.max if largest else ow.min).cumulative(x, axis, reverse)


@running_extreme.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, largest: bool, axis: int, reverse: bool) -> Any:
    combine = ow.maximum if largest else ow.minimum
    return ow.vjp(lambda x: associative_scan(combine, x, axis, reverse), x)[1](dy)[0]


@running_extreme.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 5))
    yield Sample(x, largest=True, axis=1, reverse=False, expect=np.maximum.accumulate(x, 1))
