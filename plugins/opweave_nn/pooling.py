"""Pooling over the axes between the batch and the channels. Padding is never data.

`window` and `strides` are a number or one for each axis, and the strides default to the window. `padding` is
as for a convolution, but smaller than the window.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, refuse_complex, require_rank, require_shape, widened
from opweave_nn.taps import taps


def _options(x: Tensor, window: Any, strides: Any, padding: Any, rank: int = 2) -> dict[str, Any]:
    """The arguments for `extract_windows`."""
    strides = window if strides is None else strides
    slides = ow.array.windows(require_rank(x, rank).shape, window, strides, 1, padding)
    # A single pixel grows by just the padding, in whatever form that is given.
    for slide, pixel in zip(slides, ow.array.windows((1,) * x.ndim, 1, 1, 1, padding), strict=True):
        if (widest := max(pixel.before, pixel.count - 1 - pixel.before)) and widest >= slide.size:
            raise ValueError(f"the padding {padding} must be smaller than the window {window}")
    return {"sizes": window, "strides": strides, "padding": padding}


def _window_axes(x: Tensor) -> tuple[int, ...]:
    """The axes of one window in `extract_windows(x)`."""
    return tuple(range(x.ndim - 1, 2 * x.ndim - 3))


def _per_window(dy: Tensor, x: Tensor, options: dict[str, Any]) -> Tensor:
    """`dy`, held to one value for each window of `x`, and ready to broadcast against the windows."""
    shape = ow.array.extract_windows(x, **options).shape
    return ow.expand_dims(require_shape(dy, (*shape[: x.ndim - 1], shape[-1]), "dy"), _window_axes(x))


def _real_taps(x: Tensor, options: dict[str, Any]) -> Tensor:
    """For each place of each window, whether it lies in the image."""
    return ow.array.extract_windows(ow.full((1, *x.shape[1:-1], 1), True), **options, fill=False)


def _contenders(x: Tensor, options: dict[str, Any]) -> Tensor:
    """The windows, padded with the lowest value that there is."""
    refuse_complex(x.dtype)
    kind = ow.dtypes.kind(x.dtype)
    lowest = -math.inf if kind == "f" else False if kind == "b" else np.iinfo(x.dtype).min
    return ow.array.extract_windows(x, **options, fill=lowest)


def _winners(x: Tensor, options: dict[str, Any]) -> Tensor:
    """For each place of each window, whether it is the first to hold the largest value."""
    values = _contenders(x, options)
    places = ow.astype(ow.positions((*values.shape[x.ndim - 1 : -1], 1)), np.int32)
    # Padding comes last, so that it loses even to -inf.
    return places == ow.argmax_of(
        values, ow.where(_real_taps(x, options), places, 2**31 - 1), _window_axes(x), True
    )


def _largest(x: Tensor, options: dict[str, Any]) -> Tensor:
    return ow.max(_contenders(x, options), _window_axes(x))


def _routed(dy: Tensor, x: Tensor, options: dict[str, Any]) -> Tensor:
    routed = ow.where(_winners(x, options), _per_window(dy, x, options), 0)
    return ow.array.extract_windows.adjoint(ow.zeros_like(x, dtype=routed.dtype), routed, **options)


@ow.composite
def max_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The largest value of each window. Of equal ones, the first gets the gradient."""
    return _largest(x, _options(x, window, strides, padding))


@ow.composite
def max_pool1d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """`max_pool2d` on sequences (batch, width, channels)."""
    return _largest(x, _options(x, window, strides, padding, 1))


@ow.composite
def max_pool3d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """`max_pool2d` on volumes (batch, depth, height, width, channels)."""
    return _largest(x, _options(x, window, strides, padding, 3))


@max_pool1d.gradient
@max_pool3d.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    return _routed(dy, x, _options(x, **attrs, rank=x.ndim - 2))


@max_pool2d.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    return max_pool2d_gradient(dy, x, **attrs)


@ow.composite
def max_pool2d_gradient(
    dy: Tensor, x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID"
) -> Tensor:
    """The gradient of `max_pool2d`: each of `dy`, added where its window of `x` is largest."""
    return _routed(dy, x, _options(x, window, strides, padding))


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
    return ow.astype(ow.sum(ow.where(_winners(x, options), windows, 0), _window_axes(x)), values.dtype)


@max_pool2d_select.gradient
def _(dy: Tensor, _y: Tensor, _values: Tensor, x: Tensor, **attrs: Any) -> Any:
    return max_pool2d_gradient(dy, x, **attrs), None


def _averaged(totals: Tensor, x: Tensor, options: dict[str, Any]) -> Tensor:
    """`totals`, each divided by the number of pixels in its window of `x`."""
    inside = _real_taps(x, options)
    if options["padding"] == "VALID":
        return totals / math.prod(inside.shape[x.ndim - 1 : -1])
    return totals / ow.sum(ow.astype(inside, totals.dtype), _window_axes(x), totals.ndim > x.ndim)


def _mean(x: Tensor, options: dict[str, Any]) -> Tensor:
    totals = ow.sum(ow.array.extract_windows(widened(x), **options), _window_axes(x))
    return ow.astype(_averaged(totals, x, options), float_dtype(x))


@ow.composite
def avg_pool2d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """The mean of the part of each window that lies in the image."""
    return _mean(x, _options(x, window, strides, padding))


@ow.composite
def avg_pool1d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """`avg_pool2d` on sequences (batch, width, channels)."""
    return _mean(x, _options(x, window, strides, padding, 1))


@ow.composite
def avg_pool3d(x: Tensor, *, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """`avg_pool2d` on volumes (batch, depth, height, width, channels)."""
    return _mean(x, _options(x, window, strides, padding, 3))


@ow.composite
def avg_pool2d_gradient(
    dy: Tensor, *, shape: Any, window: Any, strides: Any = None, padding: Any = "VALID"
) -> Tensor:
    """The gradient of `avg_pool2d` for an `x` of this shape."""
    x = ow.full(shape, 0, widened(dy).dtype)
    options = _options(x, window, strides, padding)
    shares = _averaged(widened(_per_window(dy, x, options)), x, options)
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


def _sample_tiles(op: ow.Op, reduce: Any, rank: int) -> None:
    @op.samples
    def _(rng: np.random.Generator) -> Iterator[Sample]:
        tiles = rng.permutation(3 * 4**rank).reshape(1, *(2, 2) * rank, 3) / 50 - 2
        expect = reduce(tiles, tuple(range(2, 2 * rank + 1, 2)))
        yield Sample(tiles.reshape(1, *(4,) * rank, 3), window=2, expect=expect)


_sample_tiles(max_pool1d, np.max, 1)
_sample_tiles(max_pool3d, np.max, 3)
_sample_tiles(avg_pool1d, np.mean, 1)
_sample_tiles(avg_pool3d, np.mean, 3)
