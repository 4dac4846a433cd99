"""Max and average pooling in one to three dimensions, with fixed, adaptive or fractional windows.

An index counts the pixels of one channel of one image. Of equal maxima the first wins, and of NaNs the last.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.images import channels_first, channels_last, per_axis, widened
from opweave_torch.table import operator, pullback


@dataclass(frozen=True)
class _Slide:
    """How a window slides along one axis."""

    length: Any
    size: int
    stride: int
    pad: int
    dilation: int
    ceil: bool

    @property
    def count(self) -> Any:
        room = self.length + 2 * self.pad - (self.size - 1) * self.dilation - 1
        if not self.ceil:
            return room // self.stride + 1
        # The last window may overhang, but it starts in the image.
        return ow.size_from(min, room + self.stride - 1, self.length + self.pad - 1) // self.stride + 1

    @property
    def padding(self) -> tuple[int, int]:
        """Under which there are `count` whole windows."""
        if not self.ceil:
            return self.pad, self.pad
        reach = (self.size - 1) * self.dilation
        if isinstance(self.length, ow.Size):  # the most that any length needs
            return self.pad, min(self.pad + self.stride - 1, reach)
        end = (self.count - 1) * self.stride + reach + 1
        return self.pad, max(int(end - self.length - self.pad), 0)

    def divisors(self, with_padding: bool) -> Any:
        """Return the pixels that each window counts."""
        if not self.ceil and (with_padding or not self.pad):
            return self.size
        starts, beyond = ow.positions(self.count) * self.stride - self.pad, self.pad * with_padding
        return ow.minimum(starts + self.size, self.length + beyond) - ow.maximum(starts, -beyond)


def _slides(x: Tensor, rank: int, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Any:
    options = (map(int, per_axis(option, rank)) for option in (size, stride or size, padding, dilation))
    return [_Slide(*axis, ceil) for axis in zip(x.shape[-rank:], *options, strict=True)]  # type: ignore[call-arg]


def _placement(slides: Sequence[_Slide]) -> dict[str, Any]:
    """Return the arguments for `extract_windows`."""
    fields = {"sizes": "size", "strides": "stride", "dilations": "dilation", "padding": "padding"}
    return {name: tuple(getattr(slide, field) for slide in slides) for name, field in fields.items()}


def _taps(rank: int) -> tuple[int, ...]:
    """Return the axes of one window in the result of `extract_windows`."""
    return tuple(range(rank + 1, 2 * rank + 1))


def _pixel_numbers(slides: Sequence[_Slide]) -> Tensor:
    """Return the index of each pixel of each window. Padding has one that loses every tie."""
    count = math.prod(slide.length for slide in slides)
    if not isinstance(count, ow.Size) and count >= 2**31 - 1:
        raise UnsupportedError("an image of 2**31 pixels")
    numbers = ow.astype(ow.positions((1, *(slide.length for slide in slides), 1)), np.int32)
    return ow.array.extract_windows(numbers, **_placement(slides), fill=2**31 - 1)


def _winners(values: Tensor, largest: Tensor, numbers: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return the number of the value that is the `largest` along these axes."""
    last = np.iinfo(numbers.dtype).max
    ranks = ow.where(values == ow.expand_dims(largest, axes), numbers, last)
    return abs(ow.min(ow.where(values != values, -numbers, ranks), axes))


def _max_pool(x: Tensor, slides: Sequence[_Slide]) -> list[Tensor]:
    rank, placement = len(slides), _placement(slides)
    image, numbers = channels_last(x, rank), _pixel_numbers(slides)
    windows = ow.array.extract_windows(image, **placement, fill=ow.dtypes.extremes(x.dtype)[0])
    if all(slide.dilation == 1 for slide in slides):
        pool = (ow.nn.max_pool1d, ow.nn.max_pool2d, ow.nn.max_pool3d)[rank - 1]
        y = pool(image, placement["sizes"], placement["strides"], placement["padding"])
        indices = _winners(windows, y, numbers, _taps(rank))
    else:  # `ow.max` would share the gradient among ties
        indices = _winners(windows, ow.max(windows, _taps(rank)), numbers, _taps(rank))
        y = ow.sum(ow.where(numbers == ow.expand_dims(indices, _taps(rank)), windows, 0), _taps(rank))
    return [channels_first(y, x), channels_first(indices, x)]


def _max_pool_gradient(dy: Tensor, x: Tensor, indices: Tensor, slides: Sequence[_Slide]) -> Tensor:
    """Comparing with each pixel of the window works on whole vectors of channels, unlike a scatter."""
    rank = len(slides)
    upstream, winners = (ow.expand_dims(channels_last(each, rank), _taps(rank)) for each in (dy, indices))
    routed = ow.where(_pixel_numbers(slides) == ow.astype(winners, np.int32), upstream, 0)
    like = channels_last(ow.zeros(x.shape, dy.dtype), rank)
    return channels_first(ow.array.extract_windows.adjoint(like, routed, **_placement(slides)), x)


def _average_pool(x: Tensor, slides: Sequence[_Slide], with_padding: bool, divisor: Any) -> Tensor:
    rank = len(slides)
    totals = ow.sum(
        ow.array.extract_windows(channels_last(widened(x), rank), **_placement(slides)), _taps(rank)
    )
    if divisor is None:
        counts = [slide.divisors(with_padding) for slide in slides]
        divisor = math.prod(
            ow.expand_dims(n, tuple(range(1, rank - axis + 1))) if isinstance(n, Tensor) else n
            for axis, n in enumerate(counts)
        )
    if not ow.dtypes.is_inexact(x.dtype):  # rounded towards zero
        return channels_first(abs(totals) // abs(divisor) * ow.sign(totals * divisor), x)
    return channels_first(totals / ow.as_tensor(divisor, totals.dtype), x)


def _adaptive_windows(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels of each window, with its last repeated to fill the row, and which are not repeats."""
    starts, ends = np.arange(count) * length // count, -(-np.arange(1, count + 1) * length // count)
    pixels = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(pixels, ends[:, None] - 1), pixels < ends[:, None]


def _adaptive_average(x: Tensor, counts: Sequence[Any]) -> Tensor:
    if any(count == 0 for count in counts):
        return ow.zeros((*x.shape[: -len(counts)], *counts), x.dtype)
    y = channels_last(widened(x), len(counts))
    for axis, count in enumerate(map(int, counts), 1):
        before, length, after = y.shape[:axis], y.shape[axis], y.shape[axis + 1 :]
        if count == 1 or int(length) % count == 0:
            y = ow.mean(ow.reshape(y, (*before, count, length // count, *after)), axis + 1)
        else:
            pixels, real = _adaptive_windows(int(length), count)
            real = real.reshape(*real.shape, *(1,) * len(after))
            y = ow.sum(ow.where(real, ow.take(y, pixels, axis), 0), axis + 1) / real.sum(1).astype(y.dtype)
    return channels_first(y, x)


def _picked(x: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Return the pixels of `x` that pooling chose."""
    planes = x.shape[:-rank]
    flat = [ow.reshape(each, (*planes, math.prod(each.shape[len(planes) :]))) for each in (x, indices)]
    return ow.reshape(ow.take_along_axis(*flat, -1), indices.shape)


def _max_of(x: Tensor, windows: Sequence[Any]) -> list[Tensor]:
    """Pool over any windows. Those of each axis are its pixels (place, tap), maybe for each channel."""
    rank, numbers = len(windows), ow.zeros((*x.shape[: -len(windows)], *(1,) * 2 * len(windows)), np.int64)
    for axis, pixels in enumerate(windows):
        others = tuple(k - 2 * rank for k in range(2 * rank) if k % rank != axis)
        numbers = numbers * x.shape[axis - rank] + ow.expand_dims(pixels, others)
    values, taps = _picked(x, numbers, rank), tuple(range(-rank, 0))
    indices = _winners(values, ow.max(values, taps), numbers, taps)
    return [_picked(x, indices, rank), indices]


def _fractional_windows(length: int, size: int, count: int, draws: Tensor) -> Tensor:
    step = draws.dtype.type(length - size) / draws.dtype.type(max(count - 1, 1))
    places, shift = np.arange(count), draws[..., None]
    starts = ow.trunc((places.astype(draws.dtype) + shift) * step) - ow.trunc(shift * step)
    return ow.where(places == count - 1, length - size, ow.astype(starts, np.int64))[..., None] + np.arange(
        size
    )


def _declare(rank: int) -> None:
    @operator(f"aten.max_pool{rank}d_with_indices")
    def _(x: Tensor, *options: Any) -> list[Tensor]:
        return _max_pool(x, _slides(x, rank, *options))

    @operator(f"aten.max_pool{rank}d_with_indices_backward")
    def _(dy: Tensor, x: Tensor, *rest: Any) -> Tensor:
        *options, indices = rest
        return _max_pool_gradient(dy, x, indices, _slides(x, rank, *options))

    @operator(f"aten.avg_pool{rank}d")
    def average_pool(x: Tensor, size: Any, stride: Any, padding: Any, ceil: bool, *counting: Any) -> Tensor:
        return _average_pool(x, _slides(x, rank, size, stride, padding, 1, ceil), *counting)

    @operator(f"aten.avg_pool{rank}d_backward")
    def _(dy: Tensor, x: Tensor, *options: Any) -> Tensor:
        return pullback(lambda x: average_pool(x, *options), [ow.zeros_like(widened(x))], widened(dy))[0]

    @operator(f"aten._adaptive_avg_pool{rank}d")
    def _(x: Tensor, counts: Any) -> Tensor:
        return _adaptive_average(x, per_axis(counts, rank))

    @operator(f"aten._adaptive_avg_pool{rank}d_backward")
    def _(dy: Tensor, x: Tensor) -> Tensor:
        like = ow.zeros_like(widened(x))
        return pullback(lambda x: _adaptive_average(x, dy.shape[-rank:]), [like], widened(dy))[0]

    @operator(f"aten.adaptive_max_pool{rank}d")
    def _(x: Tensor, counts: Any) -> list[Tensor]:
        axes = zip(x.shape[-rank:], per_axis(counts, rank), strict=True)
        return _max_of(x, [_adaptive_windows(int(length), int(count))[0] for length, count in axes])

    @operator(f"aten.fractional_max_pool{rank}d")
    def _(x: Tensor, sizes: Any, counts: Any, draws: Tensor) -> list[Tensor]:
        draws = draws[: x.shape[0]] if x.ndim == rank + 2 else draws[0]
        order = (1, 0) if rank == 2 else (0, 1, 2)  # in two dimensions the width's draw comes first
        axes = zip(x.shape[-rank:], per_axis(sizes, rank), per_axis(counts, rank), order, strict=True)
        return _max_of(x, [_fractional_windows(int(n), int(k), int(m), draws[..., i]) for n, k, m, i in axes])

    @operator(f"aten.adaptive_max_pool{rank}d_backward", f"aten.fractional_max_pool{rank}d_backward")
    def _(dy: Tensor, x: Tensor, *rest: Any) -> Tensor:
        return pullback(lambda x: _picked(x, rest[-1], rank), [ow.zeros_like(x)], dy)[0]


_declare(2)
_declare(3)
