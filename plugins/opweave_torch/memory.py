"""Tensors as arrays and back, without copies. An array has its axes in the order that they have in memory."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import opweave as ow

Order = tuple[int, ...]
_BFLOAT16 = ow.dtypes.BFLOAT16

# `Tensor.numpy` would forbid the caller's tensor ever to grow, so an array is a window on the address space.
_FIRST_ADDRESS = 64
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(_FIRST_ADDRESS))


def memory_order(fake: Any) -> Order:
    """Return a fake tensor's axes from the outermost in memory to the innermost."""
    strides = [n if isinstance(n, int) else n.node.hint for n in fake.stride()]
    axes = list(range(fake.ndim))
    if None in strides:
        return tuple(axes)
    # An axis of one element, or one that repeats, stays where it is.
    placed = [a for a, n in enumerate(fake.shape) if strides[a] and not (isinstance(n, int) and n <= 1)]
    for place, axis in zip(placed, sorted(placed, key=lambda axis: -strides[axis]), strict=True):
        axes[place] = axis
    return tuple(axes)


def is_dense(fake: Any) -> bool:
    """Say whether a fake tensor is sure to fill its memory, without gaps or repeats."""
    step: Any = 1
    for axis in reversed(memory_order(fake)):
        size = fake.shape[axis]
        if not _surely_equal(size, 1) and not _surely_equal(fake.stride(axis), step):
            return False
        step = step * size
    return True


def _surely_equal(a: Any, b: Any) -> bool:
    return torch.fx.experimental.symbolic_shapes.statically_known_true(a == b)


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def unless_plain(order: Order) -> Order | None:
    return None if order == tuple(range(len(order))) else order


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Return an array on the memory of a tensor. PyTorch's own conversions refuse bfloat16."""
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    return tensor.detach().resolve_neg().view(torch.int16).numpy().view(_BFLOAT16)


def from_numpy(array: np.ndarray) -> torch.Tensor:
    if array.dtype != _BFLOAT16:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def borrowed(tensor: torch.Tensor, dtype: np.dtype, order: Order | None) -> np.ndarray:
    """Return a contiguous array that is valid only as long as the caller holds `tensor`."""
    address = tensor.data_ptr()
    if address < _FIRST_ADDRESS or tensor.is_neg() or (dtype.kind == "c" and tensor.is_conj()):
        array = to_numpy(tensor)
    elif order is None and tensor.is_contiguous():
        return np.ndarray(tensor.shape, dtype, _MEMORY, address - _FIRST_ADDRESS)
    else:
        strides = [n * dtype.itemsize for n in tensor.stride()]
        array = np.ndarray(tensor.shape, dtype, _MEMORY, address - _FIRST_ADDRESS, strides)
    return np.asarray(array if order is None else array.transpose(order), order="C")


def as_torch(array: Any, axes: Order | None) -> torch.Tensor:
    """Return a tensor on the memory of an array, transposed by `axes`. To autograd it is no view."""
    return from_numpy(array if axes is None else array.transpose(axes))
