"""Interpolation, sampling at the points of a grid, and moving pixels into channels and back."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.images import channels_first, channels_last, widened
from opweave_torch.table import operator, pullback

_LINEAR, _NEAREST, _CUBIC = range(3)  # the modes of `grid_sample`
_ZEROS, _BORDER, _REFLECTION = range(3)
_OUTSIDE = -2  # a coordinate with no pixel beside it


def _step(old: int, new: int, scale: float | None, dtype: Any) -> Any:
    """Return the old pixels for each new one, rounded as PyTorch does."""
    return dtype(1 / scale) if scale else dtype(old) / dtype(new)


def _nearest(x: Tensor, axis: int, new: Any, scale: float | None, *, shift: float) -> Tensor:
    before, old, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    factor = scale or int(new) / int(old)
    if factor in (1, 2, 4, 8, 16):  # exact in floats
        copies = ow.broadcast_to(ow.expand_dims(x, axis + 1), (*before, old, int(factor), *after))
        return ow.reshape(copies, (*before, old * int(factor), *after))
    old, new = int(old), int(new)
    at = ((np.arange(new) + shift) * _step(old, new, scale, np.float32)).astype(np.float32)
    if not shift and x.ndim > 3 and new in (old, 2 * old):  # PyTorch then ignores the scale
        at = np.arange(new) * old // new
    return ow.take(x, np.minimum(at.astype(np.int64), old - 1), axis)


def _smooth(
    x: Tensor, axis: int, new: Any, scale: float | None, corners: bool, *, method: str, antialias: bool
) -> Tensor:
    if not ow.dtypes.is_float(x.dtype):
        raise UnsupportedError(f"{method} interpolation of {x.dtype}")
    x, old, new = widened(x), int(x.shape[axis]), int(new)
    if new == old and (method == "linear" or antialias):
        return x
    real = x.dtype.type
    step = (
        (real(old - 1) / real(new - 1) if new > 1 else real(0)) if corners else _step(old, new, scale, real)
    )
    places = np.arange(new, dtype=real)
    at = (places * step if corners and not antialias else (places + 0.5) * step - 0.5).astype(np.float64)
    if antialias:
        return ow.nn.resample(
            x, at, axis, method, stretch=max(float(step), 1), slope=-0.5, repeat_edges=False
        )
    return ow.nn.resample(x, at, axis, method)


def _declare(name: str, rank: int, along: Callable[..., Tensor]) -> None:
    """Declare an interpolation, which goes axis by axis. A smooth one's first option is `align_corners`."""

    def resized(x: Tensor, sizes: Sequence[Any], scales: Sequence[Any], corners: Sequence[bool]) -> Tensor:
        y = channels_last(x, rank)
        for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 1):
            y = along(y, axis, size, scale, *corners)
        return channels_first(y, x)

    @operator(f"aten.{name}.default")
    def _(x: Tensor, sizes: Sequence[Any], *options: Any) -> Tensor:
        return resized(x, sizes, options[-rank:], options[:-rank])

    @operator(f"aten.{name}.vec")
    def _(x: Tensor, sizes: Sequence[Any] | None, *options: Any) -> Tensor:
        *corners, scales = options
        if sizes is None:
            sizes = [
                n * int(s) if s == int(s) else int(int(n) * s)
                for n, s in zip(x.shape[2:], scales, strict=True)
            ]
        return resized(x, sizes, scales or [None] * rank, corners)

    @operator(f"aten.{name}_backward.default")
    def _(dy: Tensor, sizes: Sequence[Any], shape: Sequence[Any], *options: Any) -> Tensor:
        like = ow.zeros(tuple(shape), widened(dy).dtype)
        return pullback(lambda x: resized(x, sizes, options[-rank:], options[:-rank]), [like], widened(dy))[0]


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare(f"upsample_nearest{_rank}d", _rank, functools.partial(_nearest, shift=0))
    _declare(f"_upsample_nearest_exact{_rank}d", _rank, functools.partial(_nearest, shift=0.5))
    _declare(
        f"upsample_{_linear}{_rank}d", _rank, functools.partial(_smooth, method="linear", antialias=False)
    )
_declare("upsample_bicubic2d", 2, functools.partial(_smooth, method="cubic", antialias=False))
_declare("_upsample_bilinear2d_aa", 2, functools.partial(_smooth, method="linear", antialias=True))
_declare("_upsample_bicubic2d_aa", 2, functools.partial(_smooth, method="cubic", antialias=True))


class _Tap(NamedTuple):
    pixel: Tensor
    weight: Any


def _inward(at: Tensor, length: Any, padding: int, corners: bool) -> Tensor:
    """Bring a coordinate into the image, unless that is padded with zeros. On the edge it has no gradient."""
    if padding == _REFLECTION:
        low, width = (0, ow.size_from(max, length - 1, 1)) if corners else (-0.5, length)
        within = abs(at - low) % (2 * width)
        at = low + ow.where(within < width, within, 2 * width - within)
    return at if padding == _ZEROS else ow.where(at <= 0, 0, ow.where(at >= length - 1, length - 1, at))


def _coordinates(
    x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool, *, backward: bool = False
) -> list[Tensor]:
    """Return the points of the grid in pixels, for each axis of the image."""
    found = []
    for k, length in enumerate(x.shape[2:]):
        at = grid[..., -1 - k] + 1
        at = at / 2 * (length - 1) if corners else (at * length - 1) / 2
        if mode != _CUBIC:
            at = _inward(at, length, padding, corners)
        # PyTorch's kernels for images and for volumes each have their own place for a lost point.
        if x.ndim == 5:
            at = ow.where(ow.isfinite(at), at, _OUTSIDE if backward or padding == _ZEROS else length - 1)
        elif mode != _CUBIC and padding != _ZEROS:
            at = ow.where(ow.isnan(at), 0, at)
        found.append(at)
    return found


def _taps(at: Tensor, length: Any, mode: int, padding: int, corners: bool) -> list[_Tap]:
    """Return the pixels that are read along one axis."""
    if mode == _NEAREST:
        return [_Tap(ow.rint(at), ow.ones_like(at))]
    left = ow.floor(at)
    if mode == _LINEAR:
        return [_Tap(left, left + 1 - at), _Tap(left + 1, at - left)]
    distances = {k: left + k - at if k > 0 else at - left - k for k in range(-1, 3)}
    return [
        _Tap(_inward(left + k, length, padding, corners), ow.nn.cubic_weight(distance, -0.75))
        for k, distance in distances.items()
    ]


def _sampled(x: Tensor, coordinates: Sequence[Tensor], *options: Any) -> Tensor:
    rank = x.ndim - 2
    image = channels_last(widened(x), rank)
    axes = [_taps(at, length, *options) for at, length in zip(coordinates, x.shape[2:], strict=True)]
    batch = ow.broadcast_to(ow.positions((x.shape[0], *(1,) * rank)), coordinates[0].shape)
    terms = []
    for corner in itertools.product(*axes):
        pixels = [ow.astype(ow.where(abs(tap.pixel) < 2**31, tap.pixel, -1), np.int64) for tap in corner]
        weight = functools.reduce(ow.multiply, (tap.weight for tap in corner))
        terms.append(ow.gather_nd(image, ow.stack([batch, *pixels], -1), "drop") * weight[..., None])
    return channels_first(functools.reduce(ow.add, terms), x)


@operator("aten.grid_sampler_2d", "aten.grid_sampler_3d", "aten._grid_sampler_2d_cpu_fallback")
def _(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return _sampled(x, _coordinates(x, widened(grid), *options), *options)


@operator("aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward")
def _(dy: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool, _wanted: Any) -> Any:
    grid, options = widened(grid), (mode, padding, corners)

    def located(grid: Tensor) -> list[Tensor]:
        return _coordinates(x, grid, *options, backward=True)

    primals = [widened(x), *located(grid)]
    dx, *moves = pullback(lambda x, *at: _sampled(x, at, *options), primals, widened(dy))
    # A product, since in PyTorch a NaN stays one where the slope is 0.
    (slopes,) = pullback(lambda grid: functools.reduce(ow.add, located(grid)), [grid], ow.ones_like(moves[0]))
    return dx, ow.stack(moves[::-1], -1) * slopes


@operator("aten.pixel_shuffle")
def _(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    count, channels = math.prod(batch), channels // factor**2
    blocks = ow.transpose(ow.reshape(x, (count, channels, factor, factor, height, width)), (0, 4, 2, 5, 3, 1))
    return _as_images(blocks, batch, channels, height * factor, width * factor)


@operator("aten.pixel_unshuffle")
def _(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    count, height, width = math.prod(batch), height // factor, width // factor
    blocks = ow.transpose(ow.reshape(x, (count, channels, height, factor, width, factor)), (0, 2, 4, 1, 3, 5))
    return _as_images(blocks, batch, channels * factor**2, height, width)


def _as_images(blocks: Tensor, batch: Sequence[Any], channels: Any, height: Any, width: Any) -> Tensor:
    """Return blocks whose channels come last as PyTorch's images."""
    images = ow.reshape(blocks, (blocks.shape[0], height, width, channels))
    return ow.reshape(channels_first(images, images), (*batch, channels, height, width))
