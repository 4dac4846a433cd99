"""Convolution, as deep learning has it: the filter is not flipped."""

from typing import Any

import opweave as ow
from opweave import Operand, Tensor


@ow.contraction
def conv2d(
    x: Operand, filter: Operand, *, strides: Any = 1, padding: Any = "SAME", dilations: Any = 1
) -> Any:
    """y[n, i, j, o] = Σ x[n, i * stride + u * dilation, j * stride + v * dilation, c] * filter[u, v, c, o]

    `padding` is "SAME", "VALID", a number, one for each axis, or ((top, bottom), (left, right)).
    """
    if filter.ndim != 4:
        raise ValueError("the filter must have the four axes height, width, inputs and outputs")
    rows, columns = ow.array.windows(x.shape, filter.shape[:2], strides, dilations, padding)
    channels = ow.same_size(x.shape[3], filter.shape[2], "x has {} channels but the filter expects {}")

    def term(n: Any, i: Any, j: Any, o: Any, u: Any, v: Any, c: Any) -> Any:
        return x[n, rows.source(i, u), columns.source(j, v), c].padded() * filter[u, v, c, o]

    return (x.shape[0], rows.count, columns.count, filter.shape[3]), (rows.size, columns.size, channels), term


def conv2d_input_gradient(dy: Any, filter: Any, shape: Any, **options: Any) -> Tensor:
    """The gradient of `conv2d(x, filter, **options)` for an `x` of this shape."""
    dy = ow.as_tensor(dy)
    return conv2d.gradient_for(0, dy, ow.full(shape, 0, dy.dtype), filter, **options)


def conv2d_filter_gradient(dy: Any, x: Any, shape: Any, **options: Any) -> Tensor:
    """The gradient of `conv2d(x, filter, **options)` for a filter of this shape."""
    dy = ow.as_tensor(dy)
    return conv2d.gradient_for(1, dy, x, ow.full(shape, 0, dy.dtype), **options)
