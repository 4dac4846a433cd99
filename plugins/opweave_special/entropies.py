"""Products with a logarithm, in which 0 log(0) is 0."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import deviance, log_ratio
from opweave_special.precision import real
from opweave_special.samples import ANY, POSITIVE, sample


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """x / y, where 0 / 0 is 0."""
    return ow.where((x == 0) & (y == 0), 0, x / y)


@ow.elementwise(types=real)
def xlogy(x: Any, y: Any) -> Any:
    """`x * log(y)`, and 0 where `x` is 0."""
    return 0.0 if (x == 0.0) & (y == y) else x * math.log(y)


@xlogy.gradient
def _(dy: Tensor, _result: Tensor, x: Tensor, y: Tensor) -> Any:
    return dy * ow.log(y), dy * _quotient(x, y)


@ow.elementwise(types=real)
def xlog1py(x: Any, y: Any) -> Any:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    return 0.0 if (x == 0.0) & (y == y) else x * math.log1p(y)


@xlog1py.gradient
def _(dy: Tensor, _result: Tensor, x: Tensor, y: Tensor) -> Any:
    return dy * ow.log1p(y), dy * _quotient(x, 1 + y)


@ow.elementwise(types=real)
def entr(x: Any) -> Any:
    """`-x * log(x)`: a term of an entropy. It is 0 at 0, and -inf below."""
    return -math.inf if x < 0.0 else 0.0 if x == 0.0 else -x * math.log(x)


@entr.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (-1 - ow.log(x))


@ow.elementwise(types=real)
def rel_entr(x: Any, y: Any) -> Any:
    """`x * log(x / y)`: a term of a relative entropy. It is 0 where `x` is, and inf for negative numbers."""
    if x == 0.0 and y >= 0.0:
        return 0.0
    return math.inf if min(x, y) <= 0.0 else x * log_ratio(x, y)


@rel_entr.gradient
def _(dy: Tensor, _result: Tensor, x: Tensor, y: Tensor) -> Any:
    return dy * (log_quotient(x, y) + 1), -dy * _quotient(x, y)


@ow.elementwise(types=real)
def kl_div(x: Any, y: Any) -> Any:
    """`rel_entr(x, y) - x + y`, accurate where the two are close."""
    if x == 0.0 and y >= 0.0:
        return y
    return math.inf if min(x, y) <= 0.0 else deviance(x, y)


@kl_div.gradient
def _(dy: Tensor, _result: Tensor, x: Tensor, y: Tensor) -> Any:
    close = abs(y - x) < 0.5 * y  # there 1 - x / y cancels, and elsewhere the derivative of (y - x) / y does
    return dy * log_quotient(x, y), dy * ow.where(close, (y - x) / y, 1 - _quotient(x, y))


@ow.elementwise(types=real)
def log_quotient(x: Any, y: Any) -> Any:
    """`log(x / y)` for positive numbers, accurate where they are close or far apart."""
    return math.nan if min(x, y) < 0.0 else log_ratio(x, y)


@log_quotient.gradient
def _(dy: Tensor, _result: Tensor, x: Tensor, y: Tensor) -> Any:
    return dy / x, -dy / y


sample(xlogy, ANY, POSITIVE)
sample(xlog1py, ANY, (-0.5, 3.0))
sample(entr, POSITIVE)
sample(rel_entr, POSITIVE, POSITIVE)
sample(kl_div, POSITIVE, POSITIVE)
sample(log_quotient, POSITIVE, POSITIVE, like=lambda scipy, x, y: scipy.rel_entr(x, y) / x)
