"""Groups of dtypes for which an op may have a scalar function of its own, and shared type rules."""

from collections.abc import Sequence

import numpy as np

import opweave as ow

SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
COMPLEX = ("complex64", "complex128")


def inexact(dtype: np.dtype) -> np.dtype:
    """The dtype of a mean, which for integers is float64."""
    return dtype if ow.dtypes.is_inexact(dtype) else np.dtype(np.float64)


def real_floating(dtype: np.dtype) -> Sequence[np.dtype]:
    """The type rule of a function that is defined on the real line only."""
    if ow.dtypes.is_complex(dtype):
        raise TypeError(f"is not defined for {dtype}")
    return [dtype if ow.dtypes.is_float(dtype) else np.promote_types(dtype, np.float16)] * 2


def accumulated(dtype: np.dtype) -> Sequence[np.dtype]:
    """The type rule of a sum or product, which takes booleans and narrow integers to 64 bits."""
    return [np.zeros(0, dtype).sum().dtype] * 2
