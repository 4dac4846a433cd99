"""All that opweave knows about dtypes: which it supports, their families, and how they are computed."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16, FLOAT32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)
DTYPES = frozenset([*map(np.dtype, "bool i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()), BFLOAT16])
_CANONICAL = {dtype: dtype for dtype in DTYPES}  # equal dtypes may differ, as long and long long do


def as_dtype(dtype: Any) -> np.dtype:
    """Return a supported dtype in this machine's byte order, or raise TypeError."""
    given = np.dtype(dtype)
    if (result := _CANONICAL.get(given if given.isnative else given.newbyteorder("="))) is None:
        raise TypeError(f"dtype {given} is not supported: use a bool, integer, float or complex")
    return result


def kind(dtype: np.dtype) -> str:
    """Return NumPy's letter for a dtype's family. NumPy itself files bfloat16 under raw bytes."""
    return "f" if dtype.type is ml_dtypes.bfloat16 else dtype.kind


def is_bool(dtype: np.dtype) -> bool:
    return dtype.kind == "b"


def is_integer(dtype: np.dtype) -> bool:
    """A bool is not an integer."""
    return dtype.kind in "iu"


def is_float(dtype: np.dtype) -> bool:
    """A complex dtype is not a float."""
    return dtype.kind == "f" or dtype.type is ml_dtypes.bfloat16


def is_half(dtype: np.dtype) -> bool:
    """The floats of 16 bits are float16 and bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_complex(dtype: np.dtype) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: np.dtype) -> bool:
    """Floats and complex numbers are inexact: they round, and they have gradients."""
    return is_float(dtype) or is_complex(dtype)


def is_numeric(dtype: np.dtype) -> bool:
    return is_bool(dtype) or is_integer(dtype) or is_inexact(dtype)


def computed_as(dtype: np.dtype) -> np.dtype:
    """Return the dtype that arithmetic on `dtype` is done in. A float of 16 bits is only stored as such."""
    return FLOAT32 if is_half(dtype) else dtype


def real_part(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if is_complex(dtype) else dtype


def part_count(dtype: np.dtype) -> int:
    """A complex number has two parts, and any other number one."""
    return 2 if is_complex(dtype) else 1


def extremes(dtype: np.dtype) -> tuple[Any, Any]:
    """Return the values that nothing is below and above. Complex numbers are ordered by their parts."""
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if is_bool(dtype):
        return False, True
    highest = complex(math.inf, math.inf) if is_complex(dtype) else math.inf
    return -highest, highest


def wider(dtype: np.dtype) -> np.dtype | None:
    """Return the inexact dtype with the next more digits, or None if there is none."""
    name = "float32" if is_half(dtype) else {"float32": "float64", "complex64": "complex128"}.get(dtype.name)
    return None if name is None else np.dtype(name)
