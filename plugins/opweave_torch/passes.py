"""A forward or a backward pass: an opweave function on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.memory import Order, as_torch, borrowed, inverse, unless_plain
from opweave_torch.threads import shared_threads


@dataclass(frozen=True)
class Feed:
    """An input of the function, and how a value for it comes from an argument of the pass."""

    input: Tensor
    order: Order | None = None  # of a tensor's axes, if it is not the plain one
    convert: Callable[[Any], np.ndarray] | None = None  # for an argument that is no tensor


@dataclass(frozen=True)
class Result:
    tensor: Tensor  # with its axes as they lie in memory
    axes: Order | None = None  # that transpose it to PyTorch's shape

    @property
    def order(self) -> Order | None:
        return self.axes and inverse(self.axes)

    @staticmethod
    def laid_out(tensor: Tensor, order: Order) -> Result:
        if unless_plain(order) is None:
            return Result(tensor)
        return Result(ow.transpose(tensor, order), inverse(order))


@dataclass(frozen=True)
class Pass:
    function: ow.Function
    run: Callable[..., list[torch.Tensor]]


def size_carrier(size: int) -> np.ndarray:
    """An empty array gives a named size its value."""
    return np.empty((size, 0), bool)


def drawn_key(_argument: None) -> np.ndarray:
    """Return a key from PyTorch's generator, so that `torch.manual_seed` decides what a run draws."""
    return torch.randint(-(2**63), 2**63 - 1, (2,), device="cpu").numpy().view(np.uint64)


def compiled_pass(
    name: str,
    feeds: Sequence[Feed],
    results: Sequence[Result],
    effects: Sequence[Tensor],
    precision: str | None,
) -> Pass:
    function = ow.compile(
        [x.input for x in feeds], [*(y.tensor for y in results), *effects], name=name, precision=precision
    )
    readers = [(x.convert, x.input.dtype, x.order) for x in feeds]
    all_axes = [y.axes for y in results]

    def run(*arguments: Any) -> list[torch.Tensor]:
        arrays = [
            borrowed(x, dtype, order) if convert is None else convert(x)
            for x, (convert, dtype, order) in zip(arguments, readers, strict=True)
        ]
        try:
            with shared_threads:
                found = function(*arrays)
        except ValueError as error:
            if type(error) is not ValueError or hasattr(error, "__notes__"):
                raise
            # As PyTorch's own kernels do. Programs catch the error of a matrix that they cannot factor.
            kind = torch.linalg.LinAlgError if ": a matrix is " in str(error) else RuntimeError
            raise kind(str(error)) from None
        return list(map(as_torch, found, all_axes))

    return Pass(function, run)
