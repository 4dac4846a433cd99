"""ONNX's element types, and the dtypes that stand for them."""

from typing import Any

import numpy as np

import opweave as ow
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.library import onnx

_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
    16: "bfloat16",
}  # fmt: skip
_CODES = {name: code for code, name in _NAMES.items()}


def dtype_of(code: int) -> np.dtype:
    if code in _NAMES:
        return np.dtype(_NAMES[code])
    if code and code in onnx.TensorProto.DataType.values():
        raise UnsupportedError(f"the type {onnx.TensorProto.DataType.Name(code).lower()}")
    raise ValueError(f"{code} is no element type")


def code_of(dtype: Any) -> int:
    return _CODES[np.dtype(dtype).name]


def type_name(dtype: Any) -> str:
    """Return a dtype's name as a schema spells it, such as `tensor(float)`."""
    return f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})"


def lowest(dtype: np.dtype) -> Any:
    return (
        -np.inf if ow.dtypes.is_float(dtype) else False if ow.dtypes.is_bool(dtype) else np.iinfo(dtype).min
    )


def highest(dtype: np.dtype) -> Any:
    return np.inf if ow.dtypes.is_float(dtype) else True if ow.dtypes.is_bool(dtype) else np.iinfo(dtype).max
