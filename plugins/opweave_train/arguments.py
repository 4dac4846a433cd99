"""Checks of what layers, optimizers and the loop are given. Each error names the `owner` and the `role`."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

import opweave as ow


def _as_float(value: Any) -> float:
    """NaN, which fails every comparison, for what is not one real number."""
    number = value[()] if isinstance(value, np.ndarray) else value
    return float(number) if isinstance(number, Real) else math.nan


def count(owner: str, role: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{owner}: {role} must be a positive integer, not {value!r}")
    return int(value)


def positive(owner: str, role: str, value: Any) -> float:
    if not _as_float(value) > 0:
        raise ValueError(f"{owner}: {role} must be a positive number, not {value!r}")
    return float(value)


def up_to(owner: str, role: str, value: Any, high: float) -> float:
    if not 0 <= _as_float(value) <= high:
        raise ValueError(f"{owner}: {role} must be a number from 0 to {high}, not {value!r}")
    return float(value)


def below(owner: str, role: str, value: Any, high: float) -> float:
    if not 0 <= _as_float(value) < high:
        raise ValueError(f"{owner}: {role} must be a number in [0, {high}), not {value!r}")
    return float(value)


def function(owner: str, role: str, value: Any, example: str) -> Any:
    if not callable(value):
        raise TypeError(f"{owner}: {role} must be a function such as {example}, not {value!r}")
    return value


def trainable(owner: str, variables: Iterable[ow.Variable]) -> list[ow.Variable]:
    listed: list[Any] = [variables] if isinstance(variables, ow.Tensor) else list(variables)
    if not listed:
        raise ValueError(f"{owner}: there are no variables to update")
    for variable in listed:
        if not isinstance(variable, ow.Variable) or not ow.dtypes.is_inexact(variable.dtype):
            raise TypeError(
                f"{owner}: can only update variables of a complex or float dtype, not {variable!r}"
            )
    return listed
