"""Arrays that other libraries lend or borrow through DLPack. NumPy takes bfloat16 only as integers."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from opweave.dtypes import BFLOAT16

CPU = 1  # among the kinds of device
_KINDS, _UNSIGNED, _BFLOAT = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}, 1, 4  # the codes of dtypes
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> np.dtype:
        if (self.code, self.bits, self.lanes) == (_BFLOAT, 16, 1):
            return BFLOAT16
        if self.code not in _KINDS or self.lanes != 1:
            raise TypeError("NumPy has no such dtype: cast the array to float32")
        return np.dtype(f"{_KINDS[self.code]}{self.bits // 8}")


def tensor_in(capsule: Any) -> DLTensor:
    return DLTensor.from_address(_pointer_in(capsule, b"dltensor"))


class _Lender(NamedTuple):
    capsule: Any

    def __dlpack__(self, **_options: Any) -> Any:
        return self.capsule


def borrow(value: Any) -> np.ndarray:
    """Return another library's array on the CPU, in its own memory."""
    if hasattr(value, "resolve_neg"):  # PyTorch may keep a minus sign apart from the memory that it lends
        value = value.resolve_neg()
    if not str(getattr(value, "dtype", "")).endswith("bfloat16"):
        return np.from_dlpack(value)
    tensor_in(capsule := value.__dlpack__()).code = _UNSIGNED
    return np.from_dlpack(_Lender(capsule)).view(BFLOAT16)


def lend(array: np.ndarray, **options: Any) -> Any:
    """Return what `array.__dlpack__` would."""
    if array.dtype != BFLOAT16:
        return array.__dlpack__(**options)
    tensor_in(capsule := array.view(np.uint16).__dlpack__()).code = _BFLOAT
    return capsule
