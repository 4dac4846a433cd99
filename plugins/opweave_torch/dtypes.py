"""PyTorch's dtypes as NumPy's, and which tensors opweave can read."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

import opweave as ow
from opweave_torch.errors import UnsupportedError


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict or np.dtype(name) not in ow.dtypes.DTYPES:
        raise UnsupportedError(f"opweave has no {name}")
    return np.dtype(name)


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def require_supported(tensor: Any) -> None:
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"opweave takes PyTorch's tensors on the CPU, not on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("opweave takes no sparse or nested tensors")
    numpy_dtype(tensor.dtype)
