"""XLA's general convolution, as one of `ow.nn`'s: a plain one, a transposed one, or a filter's gradient.

JAX spells both gradients of a convolution as convolutions. Told apart again, they multiply no zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.conversions import converted
from opweave_jax.primitives.shapes import padded, permuted, reshaped, result_spec
from opweave_jax.table import primitive

_PLAIN = {1: ow.nn.conv1d, 2: ow.nn.conv2d, 3: ow.nn.conv3d}
_TRANSPOSED = {1: ow.nn.conv1d_transpose, 2: ow.nn.conv2d_transpose, 3: ow.nn.conv3d_transpose}

Sides = Sequence[tuple[int, int]]


class Slides(NamedTuple):
    """How a filter moves along each image axis."""

    strides: tuple[int, ...]
    padding: Sides
    spacings: tuple[int, ...]  # of the image's pixels
    dilations: tuple[int, ...]  # of the filter's taps
    counts: tuple[int, ...]  # of the result's pixels


def _bordered(x: Tensor, padding: Sides, spacings: Sequence[int] | None = None) -> Tensor:
    """Return images with zeros around their pixels, and between them."""
    widths = [
        (*sides, spacing - 1) for sides, spacing in zip(padding, spacings or [1] * len(padding), strict=True)
    ]
    return padded(x, ow.constant(0, x.dtype), [(0, 0, 0), *widths])


def _cuts(padding: Sides) -> Sides:
    return tuple((min(before, 0), min(after, 0)) for before, after in padding)


def _borders(padding: Sides) -> Sides:
    return tuple((max(before, 0), max(after, 0)) for before, after in padding)


def _fitted(x: Tensor, padding: Sides) -> tuple[Tensor, Sides]:
    """Return images and a padding that is nowhere negative, which together equal those given."""
    if any(n + sum(sides) <= 0 for n, sides in zip(x.shape[1:-1], _cuts(padding), strict=True)):
        return _bordered(x, padding), ((0, 0),) * len(padding)
    return _bordered(x, _cuts(padding)), _borders(padding)


def _plain(x: Tensor, filter: Tensor, slides: Slides, groups: int) -> Tensor:
    x, padding = _fitted(x, slides.padding)
    if (rank := len(padding)) in _PLAIN:
        return _PLAIN[rank](x, filter, slides.strides, padding, slides.dilations, groups)
    *sizes, inputs, _ = filter.shape
    if rank:
        x = ow.array.extract_windows(x, tuple(sizes), slides.strides, slides.dilations, padding)
    taps = math.prod(sizes)
    pair = ow.reshape(x, (-1, taps, groups, inputs)), ow.reshape(filter, (taps, inputs, groups, -1))
    return ow.reshape(ow.einsum("ntgc,tcgo->ngo", *pair), (x.shape[0], *slides.counts, -1))


def _transposed(x: Tensor, filter: Tensor, slides: Slides, groups: int) -> Tensor:
    """Spread each pixel over the taps of the flipped filter, instead of putting zeros between pixels."""
    *sizes, inputs, outputs = filter.shape
    rank = len(sizes)
    grouped = reshaped(ow.flip(filter, tuple(range(rank))), (*sizes, inputs, groups, outputs // groups))
    turned = reshaped(ow.swapaxes(grouped, -3, -1), (*sizes, outputs // groups, groups * inputs))
    reaches = [(size - 1) * dilation for size, dilation in zip(sizes, slides.dilations, strict=True)]
    extra = [
        (before - reach, after - reach)
        for (before, after), reach in zip(slides.padding, reaches, strict=True)
    ]
    whole = [
        (n - 1) * step + reach + 1
        for n, step, reach in zip(x.shape[1:-1], slides.spacings, reaches, strict=True)
    ]
    if all(n + sum(sides) > 0 for n, sides in zip(whole, _cuts(extra), strict=True)):
        padding, extra = _borders([(-before, -after) for before, after in extra]), list(_borders(extra))
    else:
        padding = ((0, 0),) * rank
    y = _TRANSPOSED[rank](x, turned, slides.spacings, padding, slides.dilations, groups)
    y = _bordered(y, extra)
    return y if set(slides.strides) == {1} else y[:, *(slice(None, None, step) for step in slides.strides)]


def _filter_gradient(x: Tensor, dy: Tensor, slides: Slides, groups: int) -> Tensor:
    """Take the channels of `x` for a batch, the filter for upstream images, and the result for a filter."""
    padding = [
        (before, (count - 1) * stride + (size - 1) * dilation + 1 - before - n)
        for n, size, (before, _), stride, dilation, count in zip(
            x.shape[1:-1],
            dy.shape[:-2],
            slides.padding,
            slides.strides,
            slides.dilations,
            slides.counts,
            strict=True,
        )
    ]
    images, sides = _fitted(permuted(x, (3, 1, 2, 0)), padding)
    shape = (*slides.counts, x.shape[0] // groups, dy.shape[-1])
    y = ow.nn.conv2d_filter_gradient(
        permuted(dy, (2, 0, 1, 3)), images, shape, slides.dilations, sides, slides.strides, groups
    )
    return permuted(y, (2, 0, 1, 3))


def _convolved(x: Tensor, filter: Tensor, slides: Slides, groups: int, batch_groups: int) -> Tensor:
    """Convolve (batch, *pixels, channels) with (*taps, inputs, outputs)."""
    rank, spaced = len(slides.strides), set(slides.spacings) - {1}
    if spaced and rank not in _TRANSPOSED:
        x, spaced = _bordered(x, slides.padding, slides.spacings), set()
        slides = slides._replace(padding=((0, 0),) * rank)
    if rank == 2 and not spaced and groups == 1 and math.prod(filter.shape[:2]) > math.prod(slides.counts):
        return _filter_gradient(x, filter, slides, batch_groups)
    if batch_groups > 1:  # each group of examples becomes a group of channels
        batch, *pixels, channels = x.shape
        x = ow.moveaxis(ow.reshape(x, (batch_groups, batch // batch_groups, *pixels, channels)), 0, -2)
        x, groups = ow.reshape(x, (batch // batch_groups, *pixels, batch_groups * channels)), batch_groups
    return (_transposed if spaced else _plain)(x, filter, slides, groups)


@primitive("conv_general_dilated")
def _(equation: Any, x: Tensor, filter: Tensor) -> Tensor:
    options, spec = equation.params, result_spec(equation)
    if 0 in (*spec.shape, *x.shape, *filter.shape):
        return ow.zeros(spec.shape, spec.dtype)
    x_axes, filter_axes, y_axes = options["dimension_numbers"]
    strides, spacings, dilations = (
        tuple(map(int, options[name])) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding = tuple((int(before), int(after)) for before, after in options["padding"])
    y = _convolved(
        permuted(converted(x, spec.dtype), (x_axes[0], *x_axes[2:], x_axes[1])),
        permuted(converted(filter, spec.dtype), (*filter_axes[2:], filter_axes[1], filter_axes[0])),
        Slides(strides, padding, spacings, dilations, tuple(spec.shape[axis] for axis in y_axes[2:])),
        options["feature_group_count"],
        options["batch_group_count"],
    )
    return permuted(y, np.argsort((y_axes[0], *y_axes[2:], y_axes[1])).tolist())
