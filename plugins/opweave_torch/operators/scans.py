"""Running sums, products and extremes."""

from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import (
    as_expected,
    axis_of,
    positions_along,
    promoted,
    real_only,
    with_an_axis,
)
from opweave_torch.table import operator


def _running(scan: Callable[..., Tensor], *names: str) -> None:
    @operator(*names)
    def _(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
        return as_expected(scan(*promoted(with_an_axis(x)), axis_of(x, dim)))


_running(ow.cumsum, "aten.cumsum")
_running(ow.cumprod, "aten.cumprod")
_running(lambda x, axis: ow.logcumsumexp(real_only(x), axis), "aten.logcumsumexp", "aten._logcumsumexp")


def _running_extreme(reduction: Any, name: str) -> None:
    @operator(name)
    def _(x: Tensor, dim: int) -> list[Tensor]:
        x, axis = with_an_axis(x), axis_of(x, dim)
        leads = (x == reduction.cumulative(ow.stop_gradient(x), axis)) | ow.isnan(x)  # of ties, the last
        index = ow.max.cumulative(ow.where(leads, positions_along(x.shape[axis], axis, x.ndim), 0), axis)
        return as_expected([ow.take_along_axis(x, index, axis), index])


_running_extreme(ow.max, "aten.cummax")
_running_extreme(ow.min, "aten.cummin")
