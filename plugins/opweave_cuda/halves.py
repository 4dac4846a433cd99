"""Floats of 16 bits in a kernel's source. Each is held as the float32 of equal value."""

from __future__ import annotations

from typing import Any

import numpy as np

import opweave as ow
from opweave.backend import BFLOAT16, is_half


def loaded(element: str, dtype: np.dtype) -> str:
    """Print the value of an array's element of any dtype."""
    if not is_half(dtype):
        return element
    return f"bfloat16_value({element})" if dtype == BFLOAT16 else f"float32({element})"


def stored(value: str, dtype: np.dtype) -> str:
    """Print the element that holds a value, rounded to 16 bits if the dtype has no more."""
    if not is_half(dtype):
        return value
    return f"bfloat16_bits(float32({value}))" if dtype == BFLOAT16 else f"float16({value})"


def bfloat16_value(bits: Any) -> Any:
    return ow.from_bits(np.int32(np.int32(bits) << 16), np.float32(0))


def bfloat16_bits(x: Any) -> Any:
    """To the nearest, and a tie to even."""
    bits = np.int64(ow.to_bits(x))
    return np.uint16((bits | 0x400000 if x != x else bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
