"""Convolution in one to three dimensions, its transpose, and the unfolding of images into columns."""

import math
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.images import channels_first, channels_last, per_axis
from opweave_torch.operators.padding import with_border
from opweave_torch.table import operator, pullback


@operator("aten.convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    if not 1 <= rank <= 3 or x.shape[1] == 0:
        raise UnsupportedError("a convolution needs one to three axes of pixels, and a channel")
    image, filter = channels_last(x, rank), ow.transpose(weight, (*range(2, rank + 2), 1, 0))
    strides, pads, dilations, extras = (
        tuple(map(int, per_axis(option, rank))) for option in (stride, padding, dilation, output_padding)
    )
    if transposed:
        y = _transposed(image, filter, strides, pads, dilations, extras, groups)
    else:
        convolve = (ow.nn.conv1d, ow.nn.conv2d, ow.nn.conv3d)[rank - 1]
        y = convolve(image, filter, strides, tuple((n, n) for n in pads), dilations, groups)
    return channels_first(y if bias is None else y + bias, x)


def _transposed(
    image: Tensor,
    filter: Tensor,
    strides: tuple[int, ...],
    pads: tuple[int, ...],
    dilations: tuple[int, ...],
    extras: tuple[int, ...],
    groups: int,
) -> Tensor:
    convolve = (ow.nn.conv1d_transpose, ow.nn.conv2d_transpose, ow.nn.conv3d_transpose)[len(pads) - 1]
    if any(extra >= stride for extra, stride in zip(extras, strides, strict=True)):
        # A dilation allows that, but then no convolution of the result has the image's size.
        borders = [(-pad, extra - pad) for pad, extra in zip(pads, extras, strict=True)]
        return with_border(convolve(image, filter, strides, 0, dilations, groups), [(0, 0), *borders, (0, 0)])
    axes = zip(image.shape[1:-1], filter.shape[:-2], strides, pads, dilations, extras, strict=True)
    lengths = tuple((n - 1) * s - 2 * p + (k - 1) * d + extra + 1 for n, k, s, p, d, extra in axes)
    return convolve(image, filter, strides, tuple((n, n) for n in pads), dilations, groups, lengths)


@operator("aten.convolution_backward")
def _(dy: Tensor, x: Tensor, weight: Tensor, _bias_sizes: Any, *rest: Any) -> list[Tensor | None]:
    *options, wanted = rest
    gradients = pullback(lambda x, weight: convolution(x, weight, None, *options), [x, weight], dy)
    gradients.append(ow.sum(dy, (0, *range(2, dy.ndim))))
    return [gradient if needed else None for gradient, needed in zip(gradients, wanted, strict=True)]


@operator("aten.im2col")
def im2col(x: Tensor, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    sizes, strides, dilations, pads = (per_axis(each, 2) for each in (kernel_size, stride, dilation, padding))
    windows = ow.array.extract_windows(channels_last(x, 2), sizes, strides, dilations, pads)
    shape = (*x.shape[:-3], x.shape[-3] * math.prod(sizes), math.prod(windows.shape[1:3]))
    return ow.reshape(ow.transpose(windows, (0, 5, 3, 4, 1, 2)), shape)


@operator("aten.col2im")
def _(columns: Tensor, output_size: Any, kernel_size: Any, *options: Any) -> Tensor:
    channels = columns.shape[-2] // math.prod(per_axis(kernel_size, 2))
    image = ow.zeros((*columns.shape[:-2], channels, *per_axis(output_size, 2)), columns.dtype)
    if not ow.dtypes.is_inexact(columns.dtype):
        raise UnsupportedError(f"columns of {columns.dtype}")
    return pullback(lambda x: im2col(x, kernel_size, *options), [image], columns)[0]
