"""Operations on truth values."""

from typing import Any

import numpy as np

import opweave as ow


def _bools(*dtypes: np.dtype) -> list[type]:
    return [bool] * (len(dtypes) + 1)


@ow.elementwise(types=_bools)
def logical_and(x: Any, y: Any) -> Any:
    return x & y


@ow.elementwise(types=_bools)
def logical_or(x: Any, y: Any) -> Any:
    return x | y


@ow.elementwise(types=_bools)
def logical_not(x: Any) -> Any:
    return not x
