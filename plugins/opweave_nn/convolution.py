"""Convolution, as deep learning has it: the filter is not flipped."""

from typing import Any

import opweave as ow
from opweave import Operand, Tensor


@ow.contraction
def convolve(x: Operand, filter: Operand, *, strides: Any, padding: Any, dilations: Any, groups: int) -> Any:
    """`conv2d`, with the outputs of each group on an axis of their own."""
    if filter.ndim != 4:
        raise ValueError("the filter must have the four axes height, width, inputs and outputs")
    rows, columns = ow.array.windows(x.shape, filter.shape[:2], strides, dilations, padding)
    inputs, outputs = filter.shape[2:]
    if groups < 1 or (isinstance(outputs, int) and outputs % groups):
        raise ValueError(f"the filter's {outputs} outputs do not divide into {groups} groups")
    ow.same_size(x.shape[3], inputs * groups, "x has {} channels but the filter expects {}")

    def term(n: Any, i: Any, j: Any, g: Any, o: Any, u: Any, v: Any, c: Any) -> Any:
        pixel = x.viewed((*x.shape[:3], groups, inputs))[n, rows.source(i, u), columns.source(j, v), g, c]
        return pixel.padded() * filter.viewed((*filter.shape[:3], groups, outputs // groups))[u, v, c, g, o]

    return (
        (x.shape[0], rows.count, columns.count, groups, outputs // groups),
        (rows.size, columns.size, inputs),
        term,
    )


@ow.composite
def conv2d(
    x: Tensor, filter: Tensor, *, strides: Any = 1, padding: Any = "SAME", dilations: Any = 1, groups: int = 1
) -> Tensor:
    """y[n, i, j, o] = Σ x[n, i * stride + u * dilation, j * stride + v * dilation, c] * filter[u, v, c, o]

    `padding` is "SAME", "VALID", a number, one for each axis, or ((top, bottom), (left, right)). With
    `groups`, each group of outputs reads only its own group of channels.
    """
    y = convolve(x, filter, strides, padding, dilations, groups)
    return ow.reshape(y, (*y.shape[:3], filter.shape[3]))


def _gradient(position: int, dy: Tensor, x: Tensor, filter: Tensor, *options: Any) -> Tensor:
    wanted = convolve(x, filter, *options).shape
    if dy.ndim != 4:
        raise ValueError("dy must have the four axes batch, height, width and channels")
    for found, size in zip(dy.shape, (*wanted[:3], filter.shape[3]), strict=True):
        ow.same_size(found, size, "dy has a size of {} where the convolution gives {}")
    return convolve.gradient_for(position, ow.reshape(dy, wanted), x, filter, *options)


@ow.composite
def conv2d_input_gradient(
    dy: Tensor,
    filter: Tensor,
    *,
    shape: Any,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for an `x` of this shape."""
    return _gradient(0, dy, ow.full(shape, 0, dy.dtype), filter, strides, padding, dilations, groups)


@ow.composite
def conv2d_filter_gradient(
    dy: Tensor,
    x: Tensor,
    *,
    shape: Any,
    strides: Any = 1,
    padding: Any = "SAME",
    dilations: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for a filter of this shape."""
    return _gradient(1, dy, x, ow.full(shape, 0, dy.dtype), strides, padding, dilations, groups)
