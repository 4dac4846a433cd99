"""The array API standard's dtypes, and its questions about them. The dtypes themselves are NumPy's."""

import builtins
import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

bool = bool_ = np.bool
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
float16, float32, float64 = np.float16, np.float32, np.float64
bfloat16 = ow.dtypes.BFLOAT16.type
complex64, complex128 = np.complex64, np.complex128


def _dtype_of(value: Any) -> np.dtype:
    return ow.as_dtype(value.dtype if isinstance(value, Tensor | np.ndarray) else value)


@dataclass(frozen=True)
class FloatLimits:
    """What `np.finfo` tells, in Python numbers, which take the dtype of the tensors that they meet."""

    dtype: np.dtype
    bits: int
    eps: float
    epsneg: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    precision: int
    nmant: int
    nexp: int
    minexp: int
    maxexp: int


def finfo(dtype: Any) -> FloatLimits:
    """The limits of a float or complex dtype, or of a tensor's: `eps`, `max`, `smallest_normal` and more."""
    limits = np.finfo(_dtype_of(dtype))
    numbers = (np.asarray(getattr(limits, field.name)).item() for field in fields(FloatLimits)[1:])
    return FloatLimits(limits.dtype, *numbers)


def iinfo(dtype: Any) -> np.iinfo:
    """The limits of an integer dtype, or of a tensor's: `min`, `max` and `bits`."""
    return np.iinfo(_dtype_of(dtype))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> builtins.bool:
    """Whether a dtype, or a tensor's, can be cast to another by NumPy's rule `casting`."""
    return np.can_cast(_dtype_of(from_), ow.as_dtype(to), casting)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is of a kind: a dtype, a name such as "real floating", or any of a tuple of those."""
    dtype, kinds = ow.as_dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    names = tuple(name for name in kinds if isinstance(name, str))  # NumPy knows no kind of bfloat16
    return np.isdtype(ow.dtypes.computed_as(dtype), names) or any(
        dtype == ow.as_dtype(other) for other in kinds if not isinstance(other, str)
    )


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The dtype of a sum of these tensors, dtypes and Python numbers."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    dtypes, scalars = [], []
    for item in arrays_and_dtypes:
        if type(item) in (builtins.bool, int, float, complex):
            scalars.append(type(item)(0))
        elif isinstance(item, Tensor) and item.shape == ():  # it may stand for a Python number
            scalars.append(item)
        else:
            dtypes.append(_dtype_of(item))
    typed = [ow.constant(0, np.result_type(*dtypes))] if dtypes else []
    scalars.sort(key=lambda item: not isinstance(item, Tensor))
    return ow.as_tensor(functools.reduce(ow.add, [*typed, *scalars])).dtype
