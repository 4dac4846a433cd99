"""Pooling over the image axes of an NHWC tensor. Padding is never data.

`window` and `strides` are a number or a pair, and the strides default to the window. `padding` is as for
`conv2d`, but smaller than the window.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, refuse_complex, require_shape, widened
from opweave_nn.taps import taps

_WINDOW = (3, 4)  # the axes of one window in `extract_windows`


def _options(x: Tensor, window: Any, strides: Any, padding: Any) -> dict[str, Any]:
    """The arguments for `extract_windows`."""
    strides = window if strides is None else strides
    slides = ow.array.windows(x.shape, window, strides, 1, padding)
    if not isinstance(padding, str):
        for slide, pad in zip(slides, padding if isinstance(padding, tuple) else [padding] * 2, strict=True):
            if (max(pad) if isinstance(pad, tuple) else pad) >= slide.size:
                raise ValueError(f"the padding {padding} must be smaller than the window {window}")
    return {"sizes": window, "strides": strides, "padding": padding}


def _per_window(dy: Tensor, x: Tensor, options: dict[str, Any]) -> Tensor:
    """`dy`, held to one value for each window of `x`."""
    shape = ow.array.extract_windows(x, **options).shape
    return require_shape(dy, (*shape[:3], shape[5]), "dy")


def _real_taps(x: Tensor, options: dict[str, Any]) -> Tensor:
    """For each place of each window, whether it lies in the image."""
    return ow.array.extract_windows(ow.full((1, *x.shape[1:3], 1), True), **options, fill=False)


def _contenders(x: Tensor, options: dict[str, Any]) -> Tensor:
    """The windows, padded with the lowest value that there is."""
    refuse_complex(x.dtype)
    kind = x.dtype.kind
    lowest = -math.inf if kind == "f" else False if kind == "b" else np.iinfo(x.dtype).min
    return ow.array.extract_windows(x, **options, fill=lowest)


def _winners(x: Tensor, options: dict[str, Any]) -> Tensor:
    """For each place of each window, whether it is the first to hold the largest value."""
    values = _contenders(x, options)
    places = ow.astype(ow.positions((*values.shape[3:5], 1)), np.int32)
    # Padding comes last, so that it loses even to -inf.
    return places == ow.argmax_of(values, ow.where(_real_taps(x, options), places, 2**31 - 1), _WINDOW, True)


@ow.composite
def max_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The largest value of each window. Of equal ones, the first gets the gradient."""
    return ow.max(_contenders(x, _options(x, window, strides, padding)), _WINDOW)


@max_pool2d.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    return max_pool2d_gradient(dy, x, **attrs)


@ow.composite
def max_pool2d_gradient(
    dy: Tensor, x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID"
) -> Tensor:
    """The gradient of `max_pool2d`: each of `dy`, added where its window of `x` is largest."""
    options = _options(x, window, strides, padding)
    routed = ow.where(_winners(x, options), _per_window(dy, x, options)[:, :, :, None, None], 0)
    return ow.array.extract_windows.adjoint(ow.zeros_like(x, dtype=routed.dtype), routed, **options)


@max_pool2d_gradient.gradient
def _(ddx: Tensor, _dx: Tensor, _dy: Tensor, x: Tensor, **attrs: Any) -> Any:
    return max_pool2d_select(ddx, x, **attrs), None


@ow.composite
def max_pool2d_select(
    values: Tensor, x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID"
) -> Tensor:
    """From each window of `values`, the element at the place where that window of `x` is largest."""
    options = _options(x, window, strides, padding)
    windows = ow.array.extract_windows(require_shape(values, x.shape, "values"), **options)
    return ow.astype(ow.sum(ow.where(_winners(x, options), windows, 0), _WINDOW), values.dtype)


@max_pool2d_select.gradient
def _(dy: Tensor, _y: Tensor, _values: Tensor, x: Tensor, **attrs: Any) -> Any:
    return max_pool2d_gradient(dy, x, **attrs), None


def _averaged(totals: Tensor, x: Tensor, options: dict[str, Any]) -> Tensor:
    """`totals`, each divided by the number of pixels in its window of `x`."""
    inside = _real_taps(x, options)
    if options["padding"] == "VALID":
        return totals / (inside.shape[3] * inside.shape[4])
    return totals / ow.sum(ow.astype(inside, totals.dtype), _WINDOW)


@ow.composite
def avg_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The mean of the part of each window that lies in the image."""
    options = _options(x, window, strides, padding)
    totals = ow.sum(ow.array.extract_windows(widened(x), **options), _WINDOW)
    return ow.astype(_averaged(totals, x, options), float_dtype(x))


@ow.composite
def avg_pool2d_gradient(
    dy: Tensor, *, shape: Any, window: Any, strides: Any = None, padding: Any = "VALID"
) -> Tensor:
    """The gradient of `avg_pool2d` for an `x` of this shape."""
    x = ow.full(shape, 0, widened(dy).dtype)
    options = _options(x, window, strides, padding)
    shares = _averaged(widened(_per_window(dy, x, options)), x, options)[:, :, :, None, None]
    return ow.astype(ow.array.extract_windows.adjoint(x, shares, **options), float_dtype(dy))


def _cases(rng: np.random.Generator, largest: bool) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """An image, pooling as weights [n, i, j, c, h, w] on its pixels, and the attributes."""
    for rows, columns, attrs in [
        (taps(5, 2, 2), taps(6, 2, 2), {"window": 2}),
        (
            taps(5, 3, 2, (1, 1)),
            taps(6, 2, 1, (0, 1)),
            {"window": (3, 2), "strides": (2, 1), "padding": "SAME"},
        ),
    ]:
        x = rng.permutation(180).reshape(2, 5, 6, 3) / 50 - 2
        weights = np.einsum("iuh,jvw,nhwc->nijchw", rows, columns, np.ones_like(x))
        if largest:
            seen = np.where(weights, x.transpose(0, 3, 1, 2)[:, None, None], -np.inf)
            weights = seen == seen.max((4, 5), keepdims=True)
        yield x, weights / weights.sum((4, 5), keepdims=True), attrs


_POOL, _SPREAD = "nijchw,nhwc->nijc", "nijchw,nijc->nhwc"


@max_pool2d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x, weights, attrs in _cases(rng, largest=True):
        yield Sample(x, expect=np.einsum(_POOL, weights, x), **attrs)


@max_pool2d_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x, weights, attrs in _cases(rng, largest=True):
        dy = rng.normal(size=weights.shape[:4])
        yield Sample(dy, x, expect=np.einsum(_SPREAD, weights, dy), **attrs)


@max_pool2d_select.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x, weights, attrs in _cases(rng, largest=True):
        values = rng.normal(size=x.shape)
        yield Sample(values, x, expect=np.einsum(_POOL, weights, values), **attrs)


@avg_pool2d.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x, weights, attrs in _cases(rng, largest=False):
        yield Sample(x, expect=np.einsum(_POOL, weights, x), **attrs)


@avg_pool2d_gradient.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x, weights, attrs in _cases(rng, largest=False):
        dy = rng.normal(size=weights.shape[:4])
        yield Sample(dy, expect=np.einsum(_SPREAD, weights, dy), shape=x.shape, **attrs)
