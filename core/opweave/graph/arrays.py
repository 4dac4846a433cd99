"""Arrays as users hand them over, made into arrays that kernels can read."""

import math
from typing import Any

import numpy as np

from opweave.dtypes import is_bool, is_integer, kind
from opweave.graph import dlpack

ALIGNMENT = 64  # a cache line, and the widest vector
_CASTS_INTO = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 2 * ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % ALIGNMENT)


def as_array(value: Any) -> np.ndarray:
    if type(value) in (np.ndarray, float, int):
        return np.asarray(value)
    if (
        hasattr(value, "__dlpack_device__")
        and not isinstance(value, np.ndarray)
        and value.__dlpack_device__()[0] == dlpack.CPU
    ):
        try:
            return dlpack.borrow(value)
        except RuntimeError as error:
            raise TypeError(f"NumPy cannot read this {getattr(value, 'dtype', 'array')}: {error}") from None
    array = np.asarray(value)
    _refuse_masks(value, array.ndim)
    return array


def _refuse_masks(value: Any, rank: int) -> None:
    if isinstance(value, list | tuple):
        for row in value if rank > 1 else ():
            _refuse_masks(row, rank - 1)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError("a masked array has no value at its masked places: fill them with .filled()")


def cast_within_kind(value: Any, dtype: np.dtype) -> np.ndarray:
    """`value` as a contiguous array of `dtype`, refusing casts that would change what it means."""
    array = as_array(value)
    if array.dtype != dtype and array.size:
        if kind(array.dtype) not in _CASTS_INTO[kind(dtype)]:
            if is_bool(dtype) or not _is_python_integers(value):
                raise TypeError(f"{array.dtype} values cannot stand for {dtype}: convert them first")
            array = np.array(value, object)
        if is_integer(dtype) and not np.can_cast(array.dtype, dtype):
            limits = np.iinfo(dtype)
            for extreme in (int(array.min()), int(array.max())):
                if not limits.min <= extreme <= limits.max:
                    raise ValueError(f"{extreme} is out of range for {dtype}")
    array = np.asarray(array, dtype, order="C")
    # Equal dtypes may differ in their scalar type (long and long long), which native code compares.
    return (array if array.flags.aligned else array.copy()).view(dtype)


def _is_python_integers(value: Any) -> bool:
    """Of which NumPy makes floats or objects if one is beyond int64."""
    return all(map(_is_python_integers, value)) if isinstance(value, list | tuple) else type(value) is int
