"""Arrays as users hand them over, made into arrays that kernels can read."""

import math
from typing import Any

import numpy as np

ALIGNMENT = 64  # a cache line, and the widest vector
_CPU = 1  # among DLPack's kinds of device
_CASTS_INTO = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 2 * ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % ALIGNMENT)


def as_array(value: Any) -> np.ndarray:
    if type(value) in (np.ndarray, float, int):
        return np.asarray(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError("a masked array has no value at its masked places: fill them with .filled()")
    if (
        hasattr(value, "__dlpack__")
        and not isinstance(value, np.ndarray)
        and value.__dlpack_device__()[0] == _CPU
    ):
        return np.from_dlpack(value)
    return np.asarray(value)


def cast_within_kind(value: Any, dtype: np.dtype) -> np.ndarray:
    """`value` as a contiguous array of `dtype`, refusing casts that would change what it means."""
    array = as_array(value)
    if array.dtype != dtype and array.size:
        if array.dtype.kind not in _CASTS_INTO[dtype.kind]:
            raise TypeError(f"{array.dtype} values cannot stand for {dtype}: convert them first")
        if dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
            limits = np.iinfo(dtype)
            for extreme in (int(array.min()), int(array.max())):
                if not limits.min <= extreme <= limits.max:
                    raise ValueError(f"{extreme} is out of range for {dtype}")
    array = np.asarray(array, dtype, order="C")
    # Equal dtypes may differ in their scalar type (long and long long), which native code compares.
    return (array if array.flags.aligned else array.copy()).view(dtype)
