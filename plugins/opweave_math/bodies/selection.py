"""Numba's `max` drops NaN and its `math.floor` gives an integer; these keep NaN and the dtype."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.arithmetic import maximum, minimum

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
