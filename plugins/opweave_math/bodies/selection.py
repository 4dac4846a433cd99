"""Numba's `max` drops NaN and its `math.floor` gives an integer; these keep NaN and the dtype.

The others are functions that it has only for arrays, or not at all.
"""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.arithmetic import maximum, minimum

_NUMBERS = ("float32", "float64", "int16", "int32", "int64")

ow.scalar_body(max)(maximum.function)
ow.scalar_body(min)(minimum.function)


@ow.scalar_body(math.floor)
def floor(x: Any) -> Any:
    return np.floor(x)


@ow.scalar_body(math.ceil)
def ceil(x: Any) -> Any:
    return np.ceil(x)


@ow.scalar_body(math.trunc)
def trunc(x: Any) -> Any:
    return np.trunc(x)


@ow.scalar_body(np.clip, dtypes=_NUMBERS)
def clip(x: Any, low: Any, high: Any) -> Any:
    return low if x < low <= high else high if (x > high) | (low > high) & (x == x) else x


@ow.scalar_body(np.where, dtypes=_NUMBERS)
def where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


@ow.scalar_body(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    return 1.0 if x > 0.0 else 0.0 if x < 0.0 else at_zero if x == 0.0 else x


@ow.scalar_body(math.factorial, dtypes=("int16", "int32", "int64"))
def factorial(n: Any) -> Any:
    product = 1
    for factor in range(2, n + 1):
        product *= factor
    return product
