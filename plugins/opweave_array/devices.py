"""The standard's `device` arguments. A device is its name, and None leaves the choice to `ow.compile`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


def placed_on(device: str | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if device is None else ow.device(device)


@ow.elementwise(types=ow.promoted)
def transfer(x: Any) -> Any:
    """`x`, computed on the device of the block that the call stands in."""
    return x


@transfer.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return dy


@transfer.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=5)
    yield Sample(x, expect=x)


def to_device(x: Tensor, device: str | None) -> Tensor:
    if device is None or device == x.device:
        return x
    with ow.device(device):
        return transfer(x)
