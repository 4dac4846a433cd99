"""Comparisons, and the choice that they drive. Complex numbers are ordered by real, then imaginary part."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.conversions import astype
from opweave_math.dtypes import COMPLEX
from opweave_math.samples import ANY, TRUTH, WHOLE, sample_like


@ow.elementwise(types=np.equal)
def equal(x: Any, y: Any) -> Any:
    """`x == y`."""
    return x == y


@ow.elementwise(types=np.not_equal)
def not_equal(x: Any, y: Any) -> Any:
    """`x != y`."""
    return x != y


@ow.elementwise(types=np.less)
def less(x: Any, y: Any) -> Any:
    """`x < y`."""
    return x < y


@ow.elementwise(types=np.less_equal)
def less_equal(x: Any, y: Any) -> Any:
    """`x <= y`."""
    return x <= y


@ow.elementwise(types=np.greater)
def greater(x: Any, y: Any) -> Any:
    """`x > y`."""
    return x > y


@ow.elementwise(types=np.greater_equal)
def greater_equal(x: Any, y: Any) -> Any:
    """`x >= y`."""
    return x >= y


# Numba's operators do not order complex numbers, but its ufuncs do.
ow.scalar_body(less.function, dtypes=COMPLEX)(lambda x, y: np.less(x, y))
ow.scalar_body(less_equal.function, dtypes=COMPLEX)(lambda x, y: np.less_equal(x, y))
ow.scalar_body(greater.function, dtypes=COMPLEX)(lambda x, y: np.greater(x, y))
ow.scalar_body(greater_equal.function, dtypes=COMPLEX)(lambda x, y: np.greater_equal(x, y))


@ow.elementwise(types=np.isnan)
def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return x != x


@ow.elementwise(types=np.isinf)
def isinf(x: Any) -> Any:
    """Whether `x` is infinite, of either sign."""
    return np.isinf(x)


@ow.elementwise(types=np.isfinite)
def isfinite(x: Any) -> Any:
    """Whether `x` is neither infinite nor NaN."""
    return x - x == 0


@ow.elementwise(types=lambda _, x, y: (bool, *ow.promoted(x, y)))
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` holds and `y` elsewhere. The branch not taken adds no NaN to a gradient.
    `where(condition)` is `nonzero(condition)`.
    """
    return x if condition else y


@where.variant
def _(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is not None or y is not None:
        raise ValueError("give both x and y, or neither")
    return ow.nonzero(condition)


@where.gradient
def _(dy: Tensor, _y: Tensor, condition: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return None, ow.Masked(dy, condition), ow.Masked(dy, ow.logical_not(condition))


@isnan.samples
def _(_rng: np.random.Generator) -> Any:
    yield ow.Sample(np.array([0.5, np.nan, -np.inf]), expect=np.array([False, True, False]))


@isinf.samples
def _(_rng: np.random.Generator) -> Any:
    yield ow.Sample(np.array([0.5, np.nan, -np.inf]), expect=np.array([False, False, True]))


@isfinite.samples
def _(_rng: np.random.Generator) -> Any:
    yield ow.Sample(np.array([0.5, np.nan, -np.inf]), expect=np.array([True, False, False]))


sample_like(equal, np.equal, (0, 3), (0, 3))
sample_like(not_equal, np.not_equal, (0, 3), (0, 3))
sample_like(less, np.less, ANY, ANY)
sample_like(less_equal, np.less_equal, WHOLE, WHOLE)
sample_like(greater, np.greater, ANY, ANY)
sample_like(greater_equal, np.greater_equal, WHOLE, WHOLE)
sample_like(where, np.where, TRUTH, ANY, ANY)


def _lower_mixed_signs(op: Any, compare: Callable[[int, int], bool]) -> None:
    @op.lowering
    def _(x: Tensor, y: Tensor) -> Tensor | None:
        """int64 < uint64 -> by the sign, or else as uint64. Numba would round both to float64."""
        if x.dtype == y.dtype:
            return None
        signed, by_sign = (x, compare(-1, 0)) if x.dtype == np.int64 else (y, compare(0, -1))
        return where(signed < 0, by_sign, op(astype(x, np.uint64), astype(y, np.uint64)))


_lower_mixed_signs(equal, operator.eq)
_lower_mixed_signs(not_equal, operator.ne)
_lower_mixed_signs(less, operator.lt)
_lower_mixed_signs(less_equal, operator.le)
_lower_mixed_signs(greater, operator.gt)
_lower_mixed_signs(greater_equal, operator.ge)
