"""Reductions over sliding windows, and the derivatives of those that choose an element."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.errors import UnsupportedError
from opweave_jax.primitives.reductions import reduced
from opweave_jax.primitives.shapes import padded, reshaped, result_spec
from opweave_jax.table import primitive

_MAX_POOLS = {1: ow.nn.max_pool1d, 2: ow.nn.max_pool2d, 3: ow.nn.max_pool3d}


class Windows:
    """An equation's windows, for an operand that is seen as (batch, *pixels, channels).

    The leading and the trailing axes along which nothing slides become the batch and the channels.
    """

    def __init__(self, shape: tuple[int, ...], params: Mapping[str, Any]) -> None:
        ones = [1] * len(shape)
        sizes, strides, dilations, spacings = (
            tuple(map(int, params.get(name) or ones))
            for name in ("window_dimensions", "window_strides", "window_dilation", "base_dilation")
        )
        padding = [(int(before), int(after)) for before, after in params["padding"]]
        sliding = [
            a
            for a in range(len(shape))
            if (sizes[a], strides[a], spacings[a], *padding[a]) != (1, 1, 1, 0, 0)
        ]
        pixels = slice(sliding[0], sliding[-1] + 1) if sliding else slice(0, 1)
        self.view = (math.prod(shape[: pixels.start]), *shape[pixels], math.prod(shape[pixels.stop :]))
        self.sizes, self.strides, self.dilations = sizes[pixels], strides[pixels], dilations[pixels]
        self.padding, self.spacings = tuple(padding[pixels]), spacings[pixels]
        self.rank = len(self.sizes)
        self.axes = tuple(range(1 + self.rank, 1 + 2 * self.rank))  # of one window, in `of(x)`
        self._only_borders = set(self.spacings) == {1} and min(map(min, self.padding)) >= 0

    def of(self, x: Tensor, fill: Any) -> Tensor:
        """Return every window as (batch, *places, *pixels of a window, channels)."""
        x, options = reshaped(x, self.view), (self.sizes, self.strides, self.dilations)
        if self._only_borders:
            return ow.array.extract_windows(x, *options, self.padding, fill)
        widths = [(*sides, spacing - 1) for sides, spacing in zip(self.padding, self.spacings, strict=True)]
        return ow.array.extract_windows(
            padded(x, ow.as_tensor(fill, x.dtype), [(0, 0, 0), *widths]), *options
        )

    def flattened(self, x: Tensor, fill: Any) -> Tensor:
        """Return every window as (batch and places, pixels of a window, channels)."""
        return ow.reshape(self.of(x, fill), (-1, math.prod(self.sizes), self.view[-1]))

    def winners(self, x: Tensor, largest: bool) -> Tensor:
        """Return the index of the first extreme in each of the `flattened` windows."""
        return (ow.argmax if largest else ow.argmin)(self.flattened(x, _neutral(x, largest)), 1, True)

    def pool_options(self, x: Tensor) -> tuple[Any, ...] | None:
        """Return the arguments for one of `ow.nn`'s max pools, if they can do the job."""
        narrow = all(max(sides) < size for sides, size in zip(self.padding, self.sizes, strict=True))
        plain = self._only_borders and narrow and set(self.dilations) == {1} and self.rank in _MAX_POOLS
        return (self.sizes, self.strides, self.padding) if plain and ow.dtypes.is_float(x.dtype) else None


def _neutral(x: Tensor, largest: bool) -> Any:
    return ow.dtypes.extremes(x.dtype)[not largest]


def _selects_largest(equation: Any) -> bool:
    if (name := equation.params["select_prim"].name) not in ("ge", "le"):
        raise UnsupportedError(f"selecting by {name} is not supported")
    return name == "ge"


@primitive("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _(equation: Any, x: Tensor) -> Tensor:
    shape, name = result_spec(equation).shape, equation.primitive.name
    largest = name == "reduce_window_max"
    fill = 0 if name == "reduce_window_sum" else _neutral(x, largest)
    if 0 in (*shape, *x.shape):
        return ow.full(shape, np.array(fill, x.dtype))
    if not shape:
        return x
    windows = Windows(x.shape, equation.params)
    if name == "reduce_window_sum":
        y = ow.sum(windows.of(x, 0), windows.axes)
    elif (options := windows.pool_options(x)) is not None:
        sign = ow.as_tensor if largest else ow.negative
        y = sign(_MAX_POOLS[windows.rank](sign(reshaped(x, windows.view)), *options))
    elif ow.dtypes.is_inexact(x.dtype):  # of equal elements the first gets the gradient
        y = ow.take_along_axis(windows.flattened(x, fill), windows.winners(x, largest), 1)
    else:
        y = (ow.max if largest else ow.min)(windows.of(x, fill), windows.axes)
    return reshaped(y, shape)


@primitive("reduce_window")
def _(equation: Any, *tensors: Tensor) -> list[Tensor]:
    shape, count = result_spec(equation).shape, len(tensors) // 2
    operands, starts = tensors[:count], tensors[count:]
    if equation.params["consts"]:
        raise UnsupportedError("a function that closes over arrays is not supported")
    if 0 in (*shape, *operands[0].shape):
        return [ow.broadcast_to(start, shape) for start in starts]
    if not shape:
        return reduced(equation.params["jaxpr"], operands, starts, ())
    windows = Windows(operands[0].shape, equation.params)
    views, inside = [windows.of(x, 0) for x in operands], windows.of(ow.ones_like(operands[0], bool), False)
    return [
        reshaped(y, shape) for y in reduced(equation.params["jaxpr"], views, starts, windows.axes, inside)
    ]


@primitive("select_and_gather_add")
def _(equation: Any, tangents: Tensor, x: Tensor) -> Tensor:
    shape, largest = result_spec(equation).shape, _selects_largest(equation)
    if 0 in (*shape, *x.shape):
        return ow.zeros(shape, tangents.dtype)
    if not shape:
        return tangents
    windows = Windows(x.shape, equation.params)
    return reshaped(ow.take_along_axis(windows.flattened(tangents, 0), windows.winners(x, largest), 1), shape)


@primitive("select_and_scatter_add")
def _(equation: Any, source: Tensor, x: Tensor) -> Tensor:
    largest = _selects_largest(equation)
    if 0 in (*source.shape, *x.shape):
        return ow.zeros_like(x, source.dtype)
    if not x.ndim:
        return source
    windows, x = Windows(x.shape, equation.params), ow.stop_gradient(x)
    if (options := windows.pool_options(x)) is not None:
        image = reshaped(x if largest else -x, windows.view)
        y, pull_back = ow.vjp(lambda image: _MAX_POOLS[windows.rank](image, *options), image)
        return reshaped(pull_back(reshaped(source, y.shape))[0], x.shape)
    places = windows.flattened(ow.positions(x.shape), x.size)
    chosen = ow.take_along_axis(places, windows.winners(x, largest), 1)
    sums = ow.zeros(x.size, source.dtype).at[ow.ravel(chosen)].add(ow.ravel(source), mode="drop")
    return reshaped(sums, x.shape)
