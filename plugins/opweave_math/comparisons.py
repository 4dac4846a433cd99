"""Comparisons, and the choice that they drive."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.elementwise(types=np.equal)
def equal(x: Any, y: Any) -> Any:
    return x == y


@ow.elementwise(types=np.not_equal)
def not_equal(x: Any, y: Any) -> Any:
    return x != y


@ow.elementwise(types=np.less)
def less(x: Any, y: Any) -> Any:
    return x < y


@ow.elementwise(types=np.less_equal)
def less_equal(x: Any, y: Any) -> Any:
    return x <= y


@ow.elementwise(types=np.greater)
def greater(x: Any, y: Any) -> Any:
    return x > y


@ow.elementwise(types=np.greater_equal)
def greater_equal(x: Any, y: Any) -> Any:
    return x >= y


@ow.elementwise(types=lambda _, x, y: (bool, *ow.promoted(x, y)))
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` holds and `y` elsewhere. The branch not taken adds no NaN to a gradient."""
    return x if condition else y


@where.gradient
def _(dy: Tensor, _y: Tensor, condition: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return None, ow.Masked(dy, condition), ow.Masked(dy, ow.logical_not(condition))
