"""A rewrite. The module is an extension, so it is loaded at the first compile of any graph."""

from typing import Any

import opweave as ow
from example_ops.soft_maximum import log_sum_exp


@ow.rewrite(log_sum_exp)
def one_pass_for_two(y: ow.Tensor, x: ow.Tensor, *, axis: Any, keepdims: bool) -> ow.Tensor | None:
    """log_sum_exp(log_sum_exp(x, axis), all axes) -> log_sum_exp(x, all axes)"""
    if x.op is log_sum_exp and y.size == 1:
        return ow.primitives.reshaped(log_sum_exp(x.inputs[0]), y.shape)
    return None
